//! When a launch records itself. Whatever goes wrong here is only traced.

use alloc::vec::Vec;

use super::cached::{report, report_skip};
use super::program;
use crate::arch::entry_points::lazy_trampoline;
use crate::bind::Target;
use crate::cache::{
    self, Anchor, Collector, Facts, Folder, Key, Mode, PendingFile, Recording, SearchResult, Selector, Store, Unusable,
    has_run_before,
};
use crate::glibc::sets::SetReference;
use crate::graph::Graph;
use crate::memory::coarse_time;
use crate::object::{Object, ObjectId};
use crate::plan::{Action, Plan};
use crate::runtime::audit;
use crate::runtime::load::Load;
use crate::runtime::load::lazy::FirstUse;
use crate::runtime::redirect::Redirection;
use crate::runtime::state::process::Process;
use crate::runtime::state::world::World;
use crate::search::Attempt;
use crate::sys::file::File;
use crate::sys::process::clock;
use crate::sys::stack::InitialStack;
use crate::sys::{heap, sandbox};
use crate::trace::{self, CacheOutcome, Stage};

/// A launch for which no store has a recording that holds.
pub struct Miss {
    selector: Selector<'static>,
    /// When it turned to searching.
    time: i64,
    /// The added glibc that it has moved to, and the search that showed the system's to be too old.
    libc_set: SetReference,
    earlier_attempts: Vec<Attempt>,
}

pub struct Recorder {
    recording: Recording,
    key: Key,
    selector: Selector<'static>,
    libc_set: SetReference,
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

impl Miss {
    /// Call this before the search reads any file.
    pub fn new(selector: Selector<'static>, stack: &InitialStack) -> Miss {
        let by_system_call = || sandbox::allows_extra_calls().then(|| clock(libc::CLOCK_REALTIME));
        let time = coarse_time(stack).or_else(by_system_call).unwrap_or(0);
        Miss { selector, time, libc_set: SetReference::default(), earlier_attempts: Vec::new() }
    }

    /// The recording then holds only while the system's libraries stay as they were found.
    pub fn note_move(&mut self, libc_set: SetReference, attempts: Vec<Attempt>) {
        (self.libc_set, self.earlier_attempts) = (libc_set, attempts);
    }

    pub fn take_program_file(&mut self) -> Option<File> {
        self.selector.program.file.take()
    }

    #[inline(never)]
    fn begin(&self, plan: &Plan, found: SearchResult) -> Result<(Recording, Key), Unusable> {
        let store = plan.destination();
        let Store::User(location, mode) = &store else { return self.begin_prebuilt(plan, &store, found) };
        let key = self.selector.user_key(*mode);
        if plan.chooses_cache() {
            return Ok((Recording::begin(&key, self.time, found, || Folder::create(location))?, key));
        }
        let (folder, origin) = (Folder::create(location)?, found.graph.program().origin_if_asked());
        if !has_run_before(&folder, &key, &self.selector.program.stamp, origin.unwrap_or_default())? {
            return Err(Unusable::FirstLaunch);
        }
        Ok((Recording::begin(&key, self.time, found, || Ok(folder))?, key))
    }

    #[cold]
    fn begin_prebuilt(&self, plan: &Plan, store: &Store, found: SearchResult) -> Result<(Recording, Key), Unusable> {
        let folder = store.open().map_err(|why| match why {
            Unusable::Absent => Unusable::Declined("the folder for prebuilt closures does not exist"),
            why => why,
        })?;
        folder.check_trust()?;
        let program = self.selector.program.real_path().ok_or(Unusable::Unidentified)?;
        let is_relocatable = matches!(plan.action, Action::Prebuild { is_relocatable: true, .. });
        let immovable = Unusable::Declined("the program is not below a movable folder that holds the closures");
        let top = is_relocatable.then(|| store.top_above(&folder, &program).ok_or(immovable)).transpose()?;
        let key = self.selector.prebuilt_key(&program, top.as_deref());
        Ok((Recording::prebuild(&key, self.time, found, folder, top.as_deref().and_then(Anchor::new))?, key))
    }
}

impl Recorder {
    /// Decides, once the files are known, whether to record the launch.
    pub fn begin(mut miss: Miss, process: &Process, graph: &Graph, load: &Load) -> Option<Self> {
        let (plan, program, libc) = (process.plan, &mut miss.selector.program, load.libc.map(|libc| libc.object));
        program.address = Some(graph.program().address(graph.program().layout().outline.entry));
        let (program, settings) = ((program.path, program.stamp), &process.settings);
        let begun = if audit::is_requested(&plan.diagnostics, graph.program()) {
            Err(Unusable::Declined("the launch is audited"))
        } else if !sandbox::allows_extra_calls() {
            Err(Unusable::Declined("a seccomp filter is in force, and MYLD_CACHE is not set"))
        } else if !heap::has_room(room_to_record(graph, load)) {
            Err(Unusable::Declined("memory is short"))
        } else {
            let both = (!miss.libc_set.is_none()).then(|| [&miss.earlier_attempts[..], &load.attempts].concat());
            let attempts = both.as_ref().unwrap_or(&load.attempts);
            miss.begin(plan, SearchResult { program, graph, settings, attempts, libc })
        };
        let (mut recording, key) = begun.inspect_err(|why| report_skip(|| plan.destination().mode(), why)).ok()?;
        if Redirection::of(plan).is_some() {
            recording.collector.detours = Some((program::LOADER, graph.object(program::LOADER).range()));
        }
        Some(Recorder { recording, key, selector: miss.selector, libc_set: miss.libc_set })
    }

    pub fn collector(&mut self) -> &mut Collector {
        &mut self.recording.collector
    }

    /// A launch that has warned is not recorded, so that the next one warns too.
    pub fn encode(self, process: &Process, world: &World, load: &Load) -> Option<PendingFile> {
        let (Recorder { recording, key, selector, libc_set }, libc) = (self, load.libc);
        let has_warned = !load.found.refused_preloads.is_empty() || !load.warnings.is_empty();
        let facts = Facts {
            cpu: if key.mode == Mode::Prebuilt { bytemuck::Zeroable::zeroed() } else { process.cpu },
            libc: libc.map_or(ObjectId::PROGRAM, |libc| libc.object),
            padding: Default::default(),
            profile: process.profiles.reference(libc.map(|libc| world.graph.object(libc.object))),
            libc_set,
            libc_functions: libc.map(|libc| libc.functions).unwrap_or_default(),
        };
        let write = || {
            let key = key.complete(&selector.build)?;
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
            Err(Unusable::Declined("the launch prints a warning"))
        } else {
            trace::stage(Stage::Record, None, write)
        };
        pending.inspect_err(|why| report_skip(|| key.mode, why)).ok()
    }
}

/// Returns whether the file is in place.
pub fn finish(pending: PendingFile, graph: &Graph) -> bool {
    let mode = pending.mode();
    let name = (mode == Mode::Prebuilt).then(|| pending.name().to_vec());
    let finished = trace::stage(Stage::Record, None, || pending.finish(graph));
    match &finished {
        Ok(()) => report(CacheOutcome::Recorded, mode, &name, false),
        Err(why) => report_skip(|| mode, why),
    }
    finished.is_ok()
}
