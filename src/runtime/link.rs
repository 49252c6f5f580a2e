//! From mapped objects to relocated ones, for a launch and for dlopen alike. None of their code runs here, and
//! nothing outside the unpublished world changes, so a failure needs no undoing.

use alloc::vec::Vec;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use super::platform;
use super::process::Process;
use super::world::World;
use crate::bind::{Apply, Binder, LateFixup, Options, relocating};
use crate::cache::Collector;
use crate::elf::dynamic::DF_1_INITFIRST;
use crate::error::{Cause, Error, Result};
use crate::glibc::calls::Functions;
use crate::glibc::library;
use crate::glibc::profile::Profile;
use crate::graph::{Graph, VersionFault, check_isa_level, check_versions};
use crate::object::{NamespaceId, ObjectId};
use crate::text;
use crate::trace::{self, Event, Stage, Statistics, Topics};
use crate::warning::Warning;

/// Roughly. Growing the list to this size would leave a page of the heap behind.
const LIBCS_LATE_FIXUPS: usize = 64;

/// Lookups since the launch began, for LD_DEBUG=statistics.
pub static LOOKUPS: AtomicU64 = AtomicU64::new(0);
pub static REUSED_LOOKUPS: AtomicU64 = AtomicU64::new(0);

#[derive(Clone, Copy)]
pub struct Libc {
    pub object: ObjectId,
    pub profile: &'static Profile,
    pub functions: Functions,
}

/// One load: the objects that it adds to a namespace, and what is left to do for them.
pub struct Load {
    pub namespace: NamespaceId,
    pub root: ObjectId,
    /// The new objects that myld links, in the order of their late fixups.
    pub objects: Vec<ObjectId>,
    pub libc: Option<Libc>,
    pub options: Options,
    pub late: Vec<LateFixup>,
    /// Each user, with an unloadable object whose symbols it is bound to.
    pub bindings: Vec<(ObjectId, ObjectId)>,
    /// For a launch to print.
    pub warnings: Vec<Warning>,
}

impl Load {
    /// `added` are the new objects, in the order in which they were mapped; `root` has been made a root.
    pub fn new(world: &mut World, root: ObjectId, added: &[ObjectId], options: Options) -> Load {
        let graph = &world.graph;
        let mut is_new = graph.empty_set();
        for &id in added.iter().filter(|&&id| graph.object(id).is_ours_to_link()) {
            is_new.insert(id);
            if world.tls.module(id).is_none() {
                world.tls.add(id, graph.object(id).layout().outline.tls);
            }
        }
        let namespace = graph.object(root).namespace;
        let order = graph[root].root.iter().flat_map(|root| root.order.iter().rev());
        let mut objects: Vec<ObjectId> = order.copied().filter(|&id| is_new.contains(id)).collect();
        // Others' IFUNC resolvers call into libc, whether or not their files say that they need it.
        if let Some(position) = objects.iter().position(|&id| Some(id) == libc_of(graph, namespace)) {
            objects[..=position].rotate_right(1);
        }
        // Every launch calls through libc's few slots, and each lazy lookup would fault in every library's tables.
        let options = Options { libc: libc_of(graph, namespace), ..options };
        let (late, bindings, warnings) = (Vec::new(), Vec::new(), Vec::new());
        Load { namespace, root, objects, libc: None, options, late, bindings, warnings }
    }

    pub fn identify_libc(&mut self, process: &Process, graph: &Graph) -> Result<()> {
        let Some(id) = libc_of(graph, self.namespace).filter(|id| self.objects.first() == Some(id)) else {
            return Ok(());
        };
        let libc = graph.object(id);
        let profile = process.accept_libc(libc, graph)?;
        if let Some(other) =
            platform::if_started().map(|platform| platform.globals.profile).filter(|it| !core::ptr::eq(*it, profile))
        {
            return Err(Error::of(
                libc,
                Cause::UnsupportedLibc(text!["the process is set up for ", other.name(), ", not ", profile.name()]),
            ));
        }
        self.libc = Some(Libc { object: id, profile, functions: Functions::of(libc) });
        Ok(())
    }

    /// Returns all that is wrong with versions and instruction sets.
    pub fn check(&mut self, process: &Process, graph: &Graph) -> Result<(), Vec<Error>> {
        let mut errors = Vec::new();
        let is_new = graph.set_of(&self.objects);
        for object in graph.members(self.root).iter().filter(|&&id| is_new.contains(id)).map(|&id| graph.object(id)) {
            let checked = check_versions(graph, object, |fault| match fault {
                VersionFault::Missing(error) => errors.push(*error),
                VersionFault::Warning(warning) => self.warnings.push(Warning::Version(warning)),
            });
            errors.extend(
                checked.and_then(|()| check_isa_level(object, process.settings.hwcaps.isa_levels)).err().map(|it| *it),
            );
        }
        if errors.is_empty() { Ok(()) } else { Err(errors) }
    }

    /// Applies every word fixup, and keeps the late ones.
    pub fn bind(&mut self, world: &mut World, mut collector: Option<&mut Collector>) -> Result<Statistics> {
        let graph = &world.graph;
        let mut binder = Binder::new(graph, &self.objects, &mut world.tls, &mut world.unique, self.options);
        self.late.reserve(if self.libc.is_some() { LIBCS_LATE_FIXUPS } else { 0 });
        for object in self.objects.iter().map(|&id| graph.object(id)) {
            if trace::enabled(Topics::SCOPES) {
                trace_scopes(graph, object.id);
            }
            let first_late = self.late.len();
            let providers = trace::stage(Stage::Bind, Some(object.path()), || {
                relocating(object, |writer| {
                    let mut sink = Apply { object, writer, late: &mut self.late, providers: Vec::new() };
                    match collector.as_deref_mut() {
                        None => binder.bind(object, &mut sink).map(|()| sink.providers),
                        Some(collector) => binder.bind(object, &mut collector.begin(sink)).map(|()| Vec::new()),
                    }
                })
            });
            self.warnings.append(&mut binder.warnings);
            let providers = providers?;
            if let Some(collector) = &mut collector {
                collector.end(object, graph, binder.slot_targets(object));
            }
            // They mostly are in order, and sorting takes a page of the stack.
            if !self.late[first_late..].is_sorted_by_key(LateFixup::rank) {
                self.late[first_late..].sort_by_key(LateFixup::rank);
            }
            let unloadable =
                providers.into_iter().filter(|&provider| provider != object.id && !graph[provider].is_permanent());
            self.bindings.extend(unloadable.map(|provider| (object.id, provider)));
        }
        LOOKUPS.fetch_add(binder.statistics.lookups, Relaxed);
        REUSED_LOOKUPS.fetch_add(binder.statistics.reused_lookups, Relaxed);
        Ok(binder.statistics)
    }

    /// The object that is linked with `-z initfirst`. Of several, the last loaded counts.
    pub fn first_to_initialize(&self, graph: &Graph) -> Option<ObjectId> {
        let asks = |id: &ObjectId| graph.object(*id).dynamic().has_flag_1(DF_1_INITFIRST) && self.objects.contains(id);
        graph.members(self.root).iter().copied().rfind(asks)
    }
}

fn libc_of(graph: &Graph, namespace: NamespaceId) -> Option<ObjectId> {
    graph.find_name(namespace, library::SONAME).map(|node| node.object.id)
}

#[cold]
#[inline(never)]
fn trace_scopes(graph: &Graph, id: ObjectId) {
    let object = graph.object(id);
    let members = |&scope| graph.scope(object, scope).iter().map(|&member| graph.object(member)).collect();
    trace::emit(Event::Scopes { object, scopes: &graph[id].scopes.iter().map(members).collect::<Vec<_>>() });
}
