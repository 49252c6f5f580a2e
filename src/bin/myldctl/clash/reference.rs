//! What the symbols that an object's relocations name are bound to.

use myld::bind::{Class, Definition, Request};
use myld::elf::Rela;
use myld::elf::relocations::symbol_of;
use myld::explain::referenced;
use myld::graph::{Graph, IdSet};
use myld::object::{Object, ObjectId};
use myld::text;

use crate::output::Name;

#[derive(Clone, Copy)]
pub struct Reference<'a> {
    /// The entry in its user's symbol table.
    pub symbol: Definition<'a>,
    /// Never the program's copy of a variable or its address for a function, but what that stands for.
    pub target: Definition<'a>,
}

impl<'a> Reference<'a> {
    /// Each symbol once, and without the user's own weak definitions, which are inline functions and templates.
    pub fn all_of(graph: &'a Graph, user: ObjectId) -> Vec<Reference<'a>> {
        let (node, mut seen) = (&graph[user], IdSet::default());
        let scope: Vec<&Object> = graph.visible_to(user).filter(|object| seen.insert(object.id)).collect();
        let mut indices: Vec<u32> = relocations(&node.object).map(symbol_of).filter(|&index| index != 0).collect();
        indices.sort_unstable();
        indices.dedup();
        let bind = |index| {
            let symbol = Definition::at(&node.object, index).ok()?;
            let is_shared_code = symbol.is_weak() && !symbol.is_undefined();
            let request = Request::of(symbol.object, index, Class::Plt).ok().filter(|_| !is_shared_code)?;
            let found = request.for_user(graph, node, request.resolve(scope.iter().copied())?);
            let original =
                || Request::of(found.object, found.index(), Class::Copy).ok()?.resolve(scope.iter().copied());
            Some(Reference { symbol, target: if found.is_stand_in() { original()? } else { found } })
        };
        indices.into_iter().filter_map(bind).collect()
    }

    pub fn user(&self) -> &'a Object {
        self.symbol.object
    }
}

pub fn relocations(object: &Object) -> impl Iterator<Item = &Rela> {
    object.tables().relocations.iter().chain(object.tables().plt_relocations)
}

pub fn calls_dlopen(object: &Object) -> bool {
    referenced(object).any(|symbol| symbol.is_undefined() && symbol.name() == b"dlopen")
}

/// The functions and variables that an object exports.
pub fn exports(object: &Object) -> impl Iterator<Item = Definition<'_>> {
    let all = object.tables().hashed_symbols().map(move |(_, symbol)| Definition { object, symbol });
    all.filter(|it| it.defines(Class::Plt) && !it.is_private() && !it.is_absolute())
}

pub fn export<'a>(object: &'a Object, name: &'a [u8]) -> Option<Definition<'a>> {
    Request::named(name, None).within(object).filter(|found| !found.is_undefined())
}

/// Whether its author meant it to be the only definition. The link editor's own marks, such as `_end`, have no size.
pub fn is_strong(definition: &Definition) -> bool {
    let is_mark = definition.symbol.st_size == 0 && !definition.is_indirect();
    !(definition.is_weak() || definition.is_unique() || is_mark)
}

/// Whether it is an instance of a template, or something that a compiler emits in every file that uses it. Link-time
/// optimisation can make those strong.
pub fn is_emitted_by_each_user(definition: &Definition) -> bool {
    let Some(mangled) = definition.name().strip_prefix(b"_Z") else { return false };
    let is_template =
        || Name::demangled(definition.name()).0.iter().take_while(|&&it| it != b'(').any(|&it| it == b'<');
    let has_guard = || export(definition.object, &text!["_ZGV", mangled]).is_some();
    // Tables of types, guards, and what is local to a function.
    matches!(mangled, [b'T' | b'G' | b'Z', ..]) || has_guard() || is_template()
}
