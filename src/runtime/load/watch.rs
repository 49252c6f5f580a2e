//! Showing auditors a load as it happens.
//!
//! A load edits a private copy of the graph. Auditors call dlinfo, dlsym and even dlopen from their callbacks, so the
//! copy is published before each callback, and taken back afterwards with whatever they have changed.

use alloc::ffi::CString;

use super::link_maps::{self, LockedList};
use crate::graph::{Graph, Watcher};
use crate::object::{NamespaceId, Object, ObjectId};
use crate::runtime::audit::{self, Activity};
use crate::runtime::state::lock::{lock, while_half_loaded};
use crate::runtime::state::world::{self, World};
use crate::search::Rule;
use crate::text::Text;

pub struct Watch {
    namespace: NamespaceId,
    is_audited: bool,
    /// The auditors have been told that objects are coming.
    is_announced: bool,
}

impl Watch {
    pub fn new(namespace: NamespaceId, is_launch: bool) -> Watch {
        Watch { namespace, is_audited: audit::is_audited(namespace), is_announced: is_launch }
    }

    /// For a load that is not to happen.
    pub fn none() -> Watch {
        Watch { namespace: NamespaceId::BASE, is_audited: false, is_announced: false }
    }

    /// Call it when the search is over, with the world whose graph the search has edited.
    pub fn catch_up(&self, world: &mut World) {
        if self.is_audited {
            self.publish_for_audit(&world.graph);
            *world = world::draft();
        }
    }

    /// Publishes objects that are only mapped so far. They are in no scope yet.
    fn publish_for_audit(&self, graph: &Graph) {
        let (lock, mut world) = (lock(), world::draft());
        world.graph = graph.clone();
        let created = link_maps::create(&mut world);
        let world = world.publish(&lock);
        if !created.is_empty() {
            LockedList::wait_for(&lock, self.namespace, false).show(&world, &created, created.len());
        }
    }
}

impl Watcher for Watch {
    fn before_search(&mut self, graph: &Graph) {
        if self.is_audited {
            self.publish_for_audit(graph);
        }
    }

    fn redirect(&mut self, name: Text, requester: &Object, rule: Option<Rule>) -> Option<Text> {
        // glibc does not know who asks for a plain path in another namespace, and so tells no auditor.
        let is_anonymous = requester.namespace != self.namespace && name.contains(&b'/') && !name.contains(&b'$');
        if !self.is_audited || is_anonymous && rule.is_none_or(|rule| rule == Rule::Given) {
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
        self.publish_for_audit(graph);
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
