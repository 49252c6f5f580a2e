//! When a launch records itself. Whatever goes wrong here is only traced.

use super::cached::{Cache, report};
use super::prebuilt::Order;
use super::program;
use crate::arch::entry_points::lazy_trampoline;
use crate::bind::{Binder, Target};
use crate::cache::{
    self, Anchor, Collector, Facts, Folder, Found, Location, Mode, PendingFile, Recording, Unusable, has_run_before,
};
use crate::graph::Graph;
use crate::object::{Object, ObjectId};
use crate::runtime::audit;
use crate::runtime::load::Load;
use crate::runtime::load::lazy::FirstUse;
use crate::runtime::state::config::Config;
use crate::runtime::state::process::Process;
use crate::runtime::state::world::World;
use crate::sys::file::File;
use crate::sys::stack::InitialStack;
use crate::sys::{heap, sandbox};
use crate::text;
use crate::trace::{self, CacheOutcome, Stage};

/// Without MYLD_CACHE, a launch is recorded from this many libraries, paths tried, or lookups.
const WORTH_LIBRARIES: usize = 3;
const WORTH_ATTEMPTS: usize = 20;
const WORTH_LOOKUPS: usize = 500;

/// A launch that may be recorded.
pub struct Plan {
    cache: Cache,
    destination: Destination,
}

enum Destination {
    Own(Location),
    Prebuilt(Order),
}

pub struct Recorder {
    recording: Recording,
    cache: Cache,
}

fn pays(graph: &Graph, load: &Load) -> bool {
    load.objects.len() > WORTH_LIBRARIES
        || load.attempts.len() >= WORTH_ATTEMPTS
        || Binder::expected_lookups(graph, &load.objects, load.options) >= WORTH_LOOKUPS
}

/// Far more than recording allocates, since an allocation cannot fail cleanly and the program needs room too.
fn room_to_record(graph: &Graph, load: &Load) -> usize {
    const MARGIN: usize = 8 << 20;
    const PER_RELOCATION: usize = 192;
    let room = |object: &Object| {
        let data: usize = object.data_pages().map(|pages| pages.size as usize).sum();
        data + (object.tables().relocations.len() + object.tables().plt_relocations.len()) * PER_RELOCATION
    };
    load.objects.iter().map(|&id| room(graph.object(id))).fold(MARGIN, usize::saturating_add)
}

fn trampoline(loader: &Object) -> Target {
    Target { object: loader.id, offset: (lazy_trampoline::<FirstUse> as *const () as u64).wrapping_sub(loader.bias()) }
}

fn begin_own(cache: &Cache, location: &Location, found: Found) -> Result<Recording, Unusable> {
    let Cache { ref key, missed_at, .. } = *cache;
    if cache.is_chosen {
        return Recording::begin(key, missed_at, found, || Folder::create(location));
    }
    let (folder, origin) = (Folder::create(location)?, found.graph.program().origin_if_asked());
    if !has_run_before(&folder, key, &cache.program.1, origin.unwrap_or_default())? {
        return Err(Unusable::FirstLaunch);
    }
    Recording::begin(key, missed_at, found, || Ok(folder))
}

impl Plan {
    /// For a launch that turns to searching. Also returns the program's file, if it is open.
    pub fn new(mut cache: Cache, config: &Config, stack: &InitialStack) -> (Option<File>, Option<Plan>) {
        let order = config.prebuild.map(|path| Order::new(path, &cache, config, stack));
        let file = cache.give_up(stack);
        let destination = match order {
            None => cache.folder.take().map(Destination::Own),
            Some(order) => order
                .inspect_err(|why| report(CacheOutcome::Skipped, Mode::Prebuilt, why))
                .ok()
                .map(Destination::Prebuilt),
        };
        (file, destination.map(|destination| Plan { cache, destination }))
    }
}

impl Recorder {
    /// Decides, once the files are known, whether to record the launch.
    pub fn begin(Plan { mut cache, destination }: Plan, process: &Process, graph: &Graph, load: &Load) -> Option<Self> {
        let (settings, libc) = (&process.settings, load.libc.map(|libc| libc.object));
        let found = Found { program: cache.program, graph, settings, attempts: &load.attempts, libc };
        let begun = if audit::is_requested(&process.config, graph.program()) {
            Err(text!["the launch is audited"])
        } else if !cache.is_chosen && !pays(graph, load) {
            Err(text!["the launch is too small to gain by it"])
        } else if !sandbox::allows_extra_calls() {
            Err(text!["a seccomp filter is in force, and MYLD_CACHE is not set"])
        } else if !heap::has_room(room_to_record(graph, load)) {
            Err(text!["memory is short"])
        } else {
            let begun = match destination {
                Destination::Own(location) => begin_own(&cache, &location, found),
                Destination::Prebuilt(Order { folder, key, above }) => {
                    cache.key = key;
                    Recording::prebuild(
                        &cache.key,
                        cache.missed_at,
                        found,
                        folder,
                        above.as_deref().and_then(Anchor::new),
                    )
                }
            };
            begun.map_err(|why| text![why])
        };
        let mut recording = begun.inspect_err(|reason| report(CacheOutcome::Skipped, cache.key.mode, reason)).ok()?;
        if process.config.own_exe || process.config.bundle.is_some() {
            recording.collector.detours = Some((program::LOADER, graph.object(program::LOADER).range()));
        }
        Some(Recorder { recording, cache })
    }

    pub fn collector(&mut self) -> &mut Collector {
        &mut self.recording.collector
    }

    /// A launch that has warned is not recorded, so that the next one warns too.
    pub fn encode(self, process: &Process, world: &World, load: &Load) -> Option<PendingFile> {
        let (Recorder { recording, cache }, libc) = (self, load.libc);
        let has_warned = !load.found.refused_preloads.is_empty() || !load.warnings.is_empty();
        let facts = Facts {
            cpu: if cache.key.mode == Mode::Prebuilt { bytemuck::Zeroable::zeroed() } else { process.cpu },
            libc: libc.map_or(ObjectId::PROGRAM, |libc| libc.object),
            profile: bytemuck::cast(process.profiles.reference(libc.map(|libc| world.graph.object(libc.object)))),
            libc_functions: bytemuck::cast(libc.map(|libc| libc.functions).unwrap_or_default()),
        };
        let write = || {
            let key = cache.key.complete(&cache.build)?;
            let relocated = cache::Relocated {
                graph: &world.graph,
                unique: &world.unique,
                late: &load.late,
                options: load.options,
                trampoline: trampoline(world.graph.object(program::LOADER)),
            };
            recording.encode(&key, &facts, relocated)
        };
        let pending = if has_warned {
            Err(text!["the launch prints a warning"])
        } else {
            trace::stage(Stage::Record, None, write).map_err(|why| text![why])
        };
        pending.inspect_err(|reason| report(CacheOutcome::Skipped, cache.key.mode, reason)).ok()
    }
}

/// Returns whether the file is in place.
pub fn finish(pending: PendingFile, graph: &Graph) -> bool {
    let mode = pending.mode();
    let name = (mode == Mode::Prebuilt).then(|| pending.name().to_vec());
    let finished = trace::stage(Stage::Record, None, || pending.finish(graph));
    match &finished {
        Ok(()) => report(CacheOutcome::Recorded, mode, &name),
        Err(why) => report(CacheOutcome::Skipped, mode, why),
    }
    finished.is_ok()
}
