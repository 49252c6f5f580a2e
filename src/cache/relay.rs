//! Keeping an image's pages clean of the loader's address, which differs in each launch.
//!
//! Many libraries need that address only to bind lazily or to call `__tls_get_addr`. For each of the two, one library
//! is the relay: its word is written at launch, and the others lead to its PLT's jump through that word. Debuggers and
//! unwinders know their way through a PLT, and no page has to be made executable.

use alloc::vec::Vec;

use super::record::members;
use crate::bind::{Late, LateFixup, Options, Target, Value, Width};
use crate::graph::Graph;
use crate::object::{Object, ObjectId, Role};

/// The link-time addresses of the loader's functions that libraries reach through a relay.
#[derive(Clone, Copy)]
pub struct Relayed {
    pub lazy_binding: u64,
    pub tls_get_addr: u64,
}

/// A word that an image has in place of what the recorded launch has there.
pub struct Patch {
    pub object: ObjectId,
    pub place: u64,
    pub value: u64,
}

/// Turns what it can of `floating` into patches, and adds what lazy binding needs to both. `libc` is the best relay,
/// since every launch writes to its GOT anyway.
pub fn plan(graph: &Graph, libc: ObjectId, options: Options, to: Relayed, floating: &mut Vec<LateFixup>) -> Vec<Patch> {
    let mut patches = Vec::new();
    let Some(loader) = graph.loader else { return patches };
    let value = Value::Address(Target { object: loader, offset: 0 });
    let [lazy_binding, tls_get_addr] =
        [to.lazy_binding, to.tls_get_addr].map(|addend| Late::Store { value, addend, width: Width::Full });
    let libraries = members(graph).map(|node| &*node.object).filter(|object| object.role == Role::Library);
    let has_header = |object: &Object| object.plt().is_some_and(|table| table.to_resolver.is_some());
    for object in libraries.filter(|it| options.is_lazy_for(it) || (it.id == libc && has_header(it))) {
        let got = object.dynamic().got;
        // The object's number stands in for its link map, whose address differs in each launch.
        patches.push(Patch { object: object.id, place: got.wrapping_add(8), value: object.id.0.into() });
        floating.push(LateFixup::new(object.id, got.wrapping_add(16), lazy_binding));
    }
    for function in [lazy_binding, tls_get_addr] {
        let mut users: Vec<LateFixup> = floating.extract_if(.., |fixup| fixup.late == function).collect();
        users.sort_by_key(|fixup| fixup.object != libc);
        let relay = users.iter().enumerate().find_map(|(index, fixup)| Some((index, jump_through(graph, fixup)?)));
        if let Some((index, value)) = relay {
            floating.push(users.swap_remove(index));
            patches.extend(users.drain(..).map(|LateFixup { object, place, .. }| Patch { object, place, value }));
        }
        floating.append(&mut users);
    }
    patches
}

/// The address of a jump through the fixup's word. A program is no relay, because the kernel may place it.
fn jump_through(graph: &Graph, fixup: &LateFixup) -> Option<u64> {
    let library = Some(graph.object(fixup.object)).filter(|object| object.role == Role::Library)?;
    let table = library.plt()?;
    let jump = table.to_resolver.iter().chain(&table.jumps).find(|jump| jump.slot == fixup.place)?;
    Some(library.address(jump.place))
}
