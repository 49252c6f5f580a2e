//! When a launch uses the cache. Whatever goes wrong here is only traced.

use core::ffi::CStr;

use super::cache_key::{Placement, Settings};
use super::program;
use crate::arch;
use crate::cache::{
    Closure, Entry, Folder, FolderVariables, Key, Location, Mode, OWN_EXECUTABLE, Program, Replay, Site, Unusable,
    note_use,
};
use crate::error::Result;
use crate::memory::{Mapping, Placer, coarse_time};
use crate::runtime::load::{Libc, Replayed};
use crate::runtime::state::config::{self, Config};
use crate::runtime::state::placers::is_randomized;
use crate::runtime::state::process::Process;
use crate::sys::file::{File, FileSystem, Stamp};
use crate::sys::process::clock;
use crate::sys::sandbox;
use crate::sys::stack::InitialStack;
use crate::text;
use crate::text::{Piece, Text};
use crate::trace::{self, CacheOutcome, Event, Stage, Topics};

/// The cache as one launch sees it.
pub struct Cache {
    pub key: Key,
    pub build: Text,
    /// The user has asked for this mode.
    pub is_chosen: bool,
    /// The user's own, unless the launch is only to prebuild a closure.
    pub folder: Option<Location>,
    pub user: u32,
    pub program: (&'static [u8], Stamp),
    pub program_file: Option<File>,
    pub profile_text: Option<&'static [u8]>,
    is_absent: bool,
    /// A hit has to be noted, for the sake of eviction.
    is_overtaken: bool,
    /// When the launch found that it has to search.
    pub missed_at: i64,
}

pub fn report(outcome: CacheOutcome, mode: Mode, reason: &dyn Piece) {
    if trace::enabled(Topics::CACHE | Topics::JSON) {
        trace::emit(Event::Cache { outcome, mode: mode.name(), reason: &text![reason] });
    }
}

/// What keeps a launch from the cache, because it has to see each step or must trust no file of the user's.
fn reason_to_bypass(config: &Config) -> Option<&'static str> {
    let reasons = [
        (config.secure, "the program is privileged"),
        (config.mode != config::Mode::Run, "the program is only listed"),
        (!config.audit.is_empty(), "the launch is audited"),
        (config.profile.is_some(), "the launch is profiled"),
        (!(config.debug - Topics::CACHE - Topics::STATISTICS).is_empty(), "LD_DEBUG shows each step"),
    ];
    reasons.into_iter().find_map(|(applies, reason)| applies.then_some(reason))
}

impl Cache {
    /// `path` is the program's if the command line names it.
    pub fn new(
        wanted: Mode,
        config: &Config,
        stack: &InitialStack,
        path: Option<&'static CStr>,
        own: &Mapping,
        profile_text: Option<&'static [u8]>,
    ) -> Option<Cache> {
        // An image made without randomization, as in a debugger, would give known addresses to all later launches.
        // And valgrind aborts if a library's data is not mapped from its own file.
        let allows_image = wanted == Mode::Image && is_randomized(stack) && !arch::valgrind::is_running();
        let Config { cache_folder: myld_cache_dir, xdg_runtime_dir, xdg_cache_home, home, .. } = *config;
        let variables = FolderVariables { myld_cache_dir, xdg_runtime_dir, xdg_cache_home, home };
        let user = stack.auxiliary(libc::AT_EUID)? as u32;
        let (folder, mode) = Location::choose(if allows_image { Mode::Image } else { Mode::Closure }, variables, user);
        let skip = |reason: &dyn Piece| {
            report(CacheOutcome::Skipped, mode, reason);
            None
        };
        if let Some(reason) = reason_to_bypass(config) {
            return skip(&reason);
        }
        let program = match path.map(CStr::to_bytes) {
            // qemu-user and valgrind answer with their own file unless the link is opened.
            None => FileSystem::OWN.status_by_opening(OWN_EXECUTABLE).map(|it| (OWN_EXECUTABLE, it.stamp, None)),
            Some(path) if path.contains(&b'/') => {
                FileSystem::OWN.open(path).map(|file| (path, file.status.stamp, Some(file)))
            }
            Some(_) => return skip(&"the program is searched for"),
        };
        let Ok((program_path, stamp, program_file)) = program else {
            return skip(&Unusable::Unidentified);
        };
        let is_near_program = path.is_some() && config.wants_direct_plt();
        let placement = Placement { is_near_program, is_low: own.bias() < arch::USUAL_MAPPINGS_START };
        Some(Cache {
            key: Settings { config, stack, profile_text, placement, anchor: None }.add_to(Key::new(mode, &stamp)),
            build: own.build_id()?.to_vec(),
            is_chosen: config.chooses_cache(),
            folder: config.prebuild.is_none().then_some(folder),
            user,
            program: (program_path, stamp),
            program_file,
            profile_text,
            is_absent: false,
            is_overtaken: false,
            missed_at: 0,
        })
    }

    /// A miss is only told of once no prebuilt closure has made up for it.
    fn or_miss<T>(&mut self, result: Result<T, Unusable>) -> Option<T> {
        match &result {
            Ok(_) => {}
            Err(Unusable::Absent) => self.is_absent = true,
            Err(why) => report(CacheOutcome::Rejected, self.key.mode, why),
        }
        result.ok()
    }

    pub fn read_entry(&mut self) -> Option<Entry> {
        let folder = Folder::open(self.folder.as_ref()?);
        let file = folder.and_then(|folder| folder.open_to_use(&self.key.file_name()));
        self.is_overtaken = matches!(file, Ok((_, true)));
        self.or_miss(file.and_then(|(file, _)| Entry::read(file)))
    }

    pub fn replay<'a>(&mut self, entry: &'a Entry) -> Option<Replay<'a>> {
        self.or_miss(self.key.complete(&self.build).map_err(Unusable::from).and_then(|key| Replay::new(entry, &key)))
    }

    /// Maps a recording from the user's own folder.
    pub fn map_own<'a>(
        &mut self,
        replay: Replay<'a>,
        process: &Process,
        stack: &InitialStack,
        placer: &mut Placer,
    ) -> Option<Replayed<'a>> {
        let replayed = self.or_miss(self.map(replay, process, stack, placer, &mut |_, _| {}))?;
        if self.is_overtaken && sandbox::allows_extra_calls() {
            note_use(replayed.replay.file());
        }
        let mode = replayed.placed.mode;
        report(CacheOutcome::Hit, mode, &(mode != self.key.mode).then_some("the launch has no image that it can use"));
        Some(replayed)
    }

    pub fn map<'a>(
        &self,
        replay: Replay<'a>,
        process: &Process,
        stack: &InitialStack,
        placer: &mut Placer,
        progress: &mut dyn FnMut(&Closure, usize),
    ) -> Result<Replayed<'a>, Unusable> {
        let profile = process.profiles.resolve(&bytemuck::cast(replay.facts().profile)).map_err(Unusable::Changed)?;
        let (path, stamp) = &self.program;
        let program = self.program_file.as_ref().map_or(Program::Kernel(stamp), |file| Program::Open(path, file));
        placer.pool = replay.pool(program);
        let (first_library, hwcaps) = (program::first_library(stack), &process.settings.hwcaps);
        let site = &mut Site { first_library, hwcaps, placer, progress };
        let placed = trace::stage(Stage::Replay, None, || replay.map(program, site))?;
        let (object, functions) = (replay.facts().libc, bytemuck::cast(replay.facts().libc_functions));
        let libc = profile.map(|profile| Libc { object, profile, functions });
        Ok(Replayed { replay, placed, libc, options: process.bind_options(true) })
    }

    /// Call this when the launch turns to searching, before it reads any file. Returns the program's, if it is open.
    pub fn give_up(&mut self, stack: &InitialStack) -> Option<File> {
        if self.is_absent {
            report(CacheOutcome::Miss, self.key.mode, &Unusable::Absent);
        }
        let by_system_call = || sandbox::allows_extra_calls().then(|| clock(libc::CLOCK_REALTIME));
        self.missed_at = coarse_time(stack).or_else(by_system_call).unwrap_or(0);
        self.program_file.take()
    }
}
