//! A load of the running process, from its first stage to its last.
//!
//! A failed one leaves none of its objects behind. As under glibc, stacks that it has made executable stay so, and an
//! older module that it has moved to static TLS stays there.

use alloc::vec::Vec;
use core::mem;

use super::stages::{Load, Query};
use super::watch::Watch;
use super::{commit, unload};
use crate::arch;
use crate::bind::Options;
use crate::cache::{Collector, Hit};
use crate::error::{Error, Result};
use crate::glibc::rendezvous::State;
use crate::graph::{Goal, Graph};
use crate::release::Behaviour;
use crate::runtime::audit::{self, Activity};
use crate::runtime::state::lock::{Drafting, Lock, while_half_loaded};
use crate::runtime::state::process::process;
use crate::runtime::state::world::{self, World};
use crate::trace::{self, Stage, Topics};

/// Where a load learns which objects it has, and how they are bound.
#[allow(clippy::large_enum_variant, reason = "a box would cost each cached launch an allocation")]
pub enum LoadSource<'a, 's> {
    Search(Query<'a, 's>),
    Recording(Hit<'a>, Options),
}

/// Owns a draft of the world. Dropped before it has committed, it takes back all that the process has seen of it.
pub struct Transaction<'a> {
    lock: &'a Lock,
    drafting: Option<Drafting<'a>>,
    pub draft: World,
    pub load: Load,
}

/// The program may have forbidden reading the processor's clock.
fn cycles() -> u64 {
    if trace::enabled(Topics::STATISTICS) { arch::cycles() } else { 0 }
}

/// Tells auditors that a dlopen has no more to add, while its objects are not ready for use.
fn end_addition(load: &Load) {
    if load.adds_objects() && !load.is_launch() {
        while_half_loaded(load.namespace, || audit::announce(load.namespace, Activity::Consistent));
    }
}

impl<'a> Transaction<'a> {
    pub fn begin(lock: &'a Lock, draft: impl FnOnce() -> World) -> Self {
        Transaction { lock, drafting: Some(lock.begin_draft()), draft: draft(), load: Load::default() }
    }

    /// Finds, checks and binds. `before_binding` sees the objects once they are known to fit together, and may ask
    /// to be shown their fixups. A recording has been through these stages, so it is only applied.
    pub fn link<'c>(
        &mut self,
        source: LoadSource,
        before_binding: impl FnOnce(&Graph, &Load) -> Result<Option<&'c mut Collector>>,
    ) -> Result<(), Vec<Error>> {
        let (Transaction { draft, load, .. }, began) = (self, cycles());
        let query = match source {
            LoadSource::Search(query) => query,
            LoadSource::Recording(hit, options) => {
                *load = Load::replay(draft, hit, options)?;
                load.isolate(&process().settings, &mut draft.graph);
                return Ok(());
            }
        };
        let mut watch = Watch::new(query.policy.namespace, matches!(query.goal, Goal::Program));
        *load = Load::find(draft, query, &mut watch);
        load.found.complete()?;
        load.join(draft);
        load.isolate(&process().settings, &mut draft.graph);
        let found = cycles();
        load.identify_libc(process(), &draft.graph)?;
        load.check(&process().settings, &draft.graph)?;
        load.libc.inspect(|libc| process().follow(libc.profile));
        let collector = before_binding(&draft.graph, load)?;
        load.bind(draft, collector)?;
        load.statistics.loading_cycles = found.wrapping_sub(began);
        load.statistics.relocation_cycles = cycles().wrapping_sub(found);
        Ok(())
    }

    /// Publishes the draft, and finishes its objects up to their constructors.
    pub fn commit(mut self) -> Result<Load> {
        let (lock, load) = (self.lock, &self.load);
        if trace::enabled(Topics::JSON) && load.makes_root {
            load.trace_structure(&self.draft.graph);
        }
        trace::stage(Stage::Commit, None, || {
            let world = commit::publish(lock, mem::take(&mut self.draft), load)?;
            self.drafting = None;
            if audit::is_active() && !process().follows(Behaviour::ActivityEnclosesChanges) {
                end_addition(load);
            }
            let finished = commit::finish(&world, load);
            // A launch announces that itself, once it has given up the lock.
            if load.adds_objects() && !load.is_launch() {
                process().rendezvous.announce(load.namespace, State::Consistent);
            }
            finished.map(|()| audit::start_profile(lock, load.namespace))
        })?;
        if !load.shared.is_empty() {
            world::change(lock, |world| world.graph.share_scope(load.root, &load.shared));
        }
        Ok(mem::take(&mut self.load))
    }
}

impl Drop for Transaction<'_> {
    /// Most failures come before anything is published. A failed launch is not taken back: the process ends.
    fn drop(&mut self) {
        self.drafting = None;
        let (load, is_published) = (&self.load, |&id| world::current().graph.get(id).is_some());
        if !load.is_launch() && load.found.added.first().is_some_and(is_published) {
            if audit::is_active() && process().follows(Behaviour::ActivityEnclosesChanges) {
                end_addition(load);
                while_half_loaded(load.namespace, || audit::announce(load.namespace, Activity::Deleting));
            }
            unload::remove(self.lock, load.namespace, &load.found.added);
        }
    }
}
