//! Keeping an image's pages clean of the loader's address, which differs in each launch.
//!
//! Most libraries need that address only to bind lazily. So one library is the relay: its word is written at launch,
//! and the others lead to its PLT's jump through that word. Debuggers and unwinders know their way through a PLT, and
//! no page has to be made executable. A word that a relocation names is never relayed: programs compare and hook those.

use alloc::vec::Vec;

use crate::arch::plt::{GOT_HANDLE, GOT_RESOLVER};
use crate::bind::{Late, LateFixup, Options, Target, Value, Width};
use crate::cache::format::member::members;
use crate::graph::Graph;
use crate::object::{Object, ObjectId, Role};
use crate::sort::sort_by_number;

/// A word that an image has in place of what the recorded launch has there.
pub struct Patch {
    pub object: ObjectId,
    pub place: u64,
    pub value: u64,
}

/// How the libraries of an image reach the loader's trampoline.
#[derive(Default)]
pub struct Relay {
    pub patches: Vec<Patch>,
    /// What each launch writes.
    pub per_launch: Vec<LateFixup>,
}

impl Relay {
    pub fn plan(graph: &Graph, options: Options, trampoline: Target) -> Relay {
        let objects = members(graph).map(|node| &*node.object);
        let mut users: Vec<&Object> =
            objects.filter(|it| it.role == Role::Library && options.connects_plt(it)).collect();
        // libc is the best, since every launch writes to its GOT anyway.
        sort_by_number(&mut users, |user| Some(user.id) != options.libc);
        let relay = users.iter().find_map(|user| Some((user.id, user.address(user.plt()?.to_resolver?))));

        let mut plan = Relay::default();
        for user in users {
            let [handle, resolver] = [GOT_HANDLE, GOT_RESOLVER].map(|word| user.dynamic().got.wrapping_add(word));
            // GOT[1] holds the object id, not the link map, whose address differs in each launch too.
            plan.patches.push(Patch { object: user.id, place: handle, value: user.id.0.into() });
            match relay.filter(|&(relay, _)| relay != user.id) {
                Some((_, jump)) => plan.patches.push(Patch { object: user.id, place: resolver, value: jump }),
                None => {
                    let store = Late::Store { value: Value::Address(trampoline), addend: 0, width: Width::Full };
                    plan.per_launch.push(LateFixup::new(user.id, resolver, store));
                }
            }
        }
        plan
    }
}
