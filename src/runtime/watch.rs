//! Showing auditors a load as it happens.
//!
//! A load edits a private copy of the graph. Auditors call dlinfo, dlsym and even dlopen from their callbacks, so the
//! copy is published before each callback, and taken back afterwards with whatever they have changed.

use alloc::ffi::CString;

use super::audit::{self, Activity};
use super::commit;
use super::world::{self, World, while_half_loaded};
use crate::graph::{Graph, Watcher};
use crate::object::{NamespaceId, Object, ObjectId};
use crate::search::Rule;
use crate::text::Text;

pub struct Watch {
    namespace: NamespaceId,
    is_audited: bool,
    /// The auditors have been told that objects are coming.
    is_announced: bool,
}

impl Watch {
    pub fn of_launch() -> Watch {
        Watch { is_announced: true, ..Watch::of_dlopen(NamespaceId::BASE) }
    }

    pub fn of_dlopen(namespace: NamespaceId) -> Watch {
        Watch { namespace, is_audited: audit::is_audited(namespace), is_announced: false }
    }

    /// Call it when the search is over, with the world whose graph the search has edited.
    pub fn catch_up(&self, world: &mut World) {
        if self.is_audited {
            self.publish(&world.graph);
            *world = World::clone(&world::current());
        }
    }

    fn publish(&self, graph: &Graph) {
        let mut world = World::clone(&world::current());
        world.graph = graph.clone();
        commit::preview(&world::lock(), world, self.namespace);
    }
}

impl Watcher for Watch {
    fn before_search(&mut self, graph: &Graph) {
        if self.is_audited {
            self.publish(graph);
        }
    }

    fn redirect(&mut self, name: Text, requester: &Object, rule: Option<Rule>) -> Option<Text> {
        if !self.is_audited {
            return Some(name);
        }
        let (name, requester) = (CString::new(name).ok()?, world::current().resident(requester.id).clone());
        while_half_loaded(self.namespace, || audit::redirect(name, &requester, rule)).map(CString::into_bytes)
    }

    fn after_search(&mut self, graph: &mut Graph) {
        if self.is_audited {
            *graph = world::current().graph.clone();
        }
    }

    fn mapped(&mut self, graph: &mut Graph, id: ObjectId) {
        if !self.is_audited {
            return;
        }
        self.publish(graph);
        let resident = world::current().resident(id).clone();
        while_half_loaded(self.namespace, || {
            if !core::mem::replace(&mut self.is_announced, true) {
                audit::announce(self.namespace, Activity::Adding);
            }
            audit::opened(&resident);
        });
        *graph = world::current().graph.clone();
    }
}
