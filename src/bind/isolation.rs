//! The lookups of an isolated library. It takes a name from its own dependencies, unless the process can only have one
//! definition of that name.

use super::{Class, Definition, Request};
use crate::arch;
use crate::elf::Rela;
use crate::elf::relocations::{Kind, symbol_of, type_of};
use crate::graph::{Graph, Node};
use crate::object::{Object, ObjectId, Role};
use crate::text;
use crate::text::items;

const C_ALLOCATOR: &[u8] = b"malloc calloc realloc reallocarray free cfree free_sized free_aligned_sized memalign \
    aligned_alloc posix_memalign valloc pvalloc malloc_usable_size";
/// How the names of `operator new`, `new[]`, `delete` and `delete[]` begin.
const CXX_ALLOCATOR: [&[u8]; 4] = [b"_Znw", b"_Zna", b"_Zdl", b"_Zda"];

impl<'a> Request<'a> {
    /// What `user` gets, where a library that is not isolated would get `usual`.
    #[inline]
    pub fn for_user(&self, graph: &'a Graph, user: &Node, usual: Definition<'a>) -> Definition<'a> {
        match &user.own_scope {
            Some(scope) if usual.object.id != user.object.id => self.isolated(graph, user, scope, usual),
            _ => usual,
        }
    }

    /// The unique symbol that a dependency of `user` has, if that is isolated only because another library has brought it.
    /// The two would have had one definition if `user` had come first.
    pub(super) fn in_brought_dependency(&self, graph: &'a Graph, user: ObjectId) -> Option<Definition<'a>> {
        graph[user].needs.iter().map(|&id| &graph[id]).find_map(|dependency| {
            let scope = dependency.own_scope.as_ref().filter(|scope| scope.first() != Some(&dependency.object.id))?;
            let unique_in = |object| self.within(object).filter(Definition::is_unique);
            unique_in(&dependency.object)?;
            scope.iter().find_map(|&id| unique_in(&graph.get(id).filter(|node| !node.leaving)?.object))
        })
    }

    #[cold]
    #[inline(never)]
    fn isolated(&self, graph: &'a Graph, user: &Node, scope: &[ObjectId], usual: Definition<'a>) -> Definition<'a> {
        let (mut weak, mut members) = (None, graph.preloads_for(&user.object).iter().chain(scope));
        let ask = |&id: &ObjectId| {
            let node = Some(&graph[id]).filter(|node| !node.leaving || user.leaving)?;
            self.strong_in(core::iter::once(&*node.object), &mut weak)
        };
        let Some(own) = members.find_map(ask).or(weak).filter(|own| own.object.id != usual.object.id) else {
            return usual;
        };
        let must_share = usual.serves_whole_process()
            || stands_for(graph, &usual, &own)
            || is_given_up(graph, &own)
            || [usual, own].iter().all(|it| is_type_known_by_address(graph, it));
        if must_share { usual } else { own }
    }
}

impl Definition<'_> {
    /// Whether it belongs to the allocator, or is a sanitizer's interceptor. Those must see every caller.
    pub fn serves_whole_process(&self) -> bool {
        let name = self.name();
        // ThreadSanitizer replaces the guards of C++'s statics outright, so those have no second name.
        let mark = if name.starts_with(b"__cxa_guard_") { text!["__tsan_init"] } else { text!["__interceptor_", name] };
        items(C_ALLOCATOR, b" ").any(|function| function == name)
            || CXX_ALLOCATOR.iter().any(|start| name.starts_with(start))
            || Request::named(&mark, None).within(self.object).is_some()
    }

    /// Whether it is the program's copy of a library's variable, or its canonical PLT entry for a library's function.
    pub fn is_stand_in(&self) -> bool {
        let is_copy = |relocation: &Rela| {
            relocation.r_offset == self.symbol.st_value
                && arch::relocation_kind(type_of(relocation)) == Some(Kind::Copy)
        };
        self.object.role == Role::Program
            && (self.is_undefined() || self.is_variable() && symbolic_relocations(self.object).iter().any(is_copy))
    }
}

fn stands_for(graph: &Graph, usual: &Definition, own: &Definition) -> bool {
    let Ok(request) = Request::of(usual.object, usual.index(), Class::Copy) else { return false };
    let original = || graph.members(ObjectId::PROGRAM).iter().skip(1).find_map(|&id| request.within(graph.object(id)));
    usual.is_stand_in() && original().is_some_and(|original| original.object.id == own.object.id)
}

/// Whether it is a variable whose own library is not isolated, and so uses the usual one in its place.
fn is_given_up(graph: &Graph, own: &Definition) -> bool {
    let is_looked_up = || symbolic_relocations(own.object).iter().any(|it| symbol_of(it) == own.index());
    own.is_variable() && !graph.is_isolated(own.object.id) && !own.is_protected() && is_looked_up()
}

/// libc++ takes two copies of a class's `type_info` for two classes, so `catch` and `dynamic_cast` would miss.
fn is_type_known_by_address(graph: &Graph, definition: &Definition) -> bool {
    let is_libcxx = |&id: &ObjectId| graph.object(id).soname().is_some_and(|name| name.starts_with(b"libc++"));
    matches!(definition.name(), [b'_', b'Z', b'T', b'I' | b'S', ..])
        && definition.is_weak()
        && graph[definition.object.id].needs.iter().any(is_libcxx)
}

fn symbolic_relocations(object: &Object) -> &[Rela] {
    let all = object.tables().relocations;
    all.get(object.dynamic().rebase_count as usize..).unwrap_or(all)
}
