//! When a launch uses the cache. Whatever goes wrong here is only traced.

use core::ffi::CStr;

use super::program;
use crate::arch;
use crate::cache::{Entry, Folder, Key, Location, Mode, Program, Replay, Unusable};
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

const OWN_EXECUTABLE: &[u8] = b"/proc/self/exe";

/// The cache as one launch sees it.
pub struct Cache {
    pub key: Key,
    pub build: Text,
    /// The user has asked for this mode.
    pub is_chosen: bool,
    pub folder: Location,
    pub user: u32,
    pub program: (&'static [u8], Stamp),
    program_file: Option<File>,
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
        (config.own_exe, "--own-exe changes libc's symbols"),
        (!config.audit.is_empty(), "the launch is audited"),
        (config.profile.is_some(), "the launch is profiled"),
        (!(config.debug - Topics::CACHE - Topics::STATISTICS).is_empty(), "LD_DEBUG shows each step"),
    ];
    reasons.into_iter().find_map(|(applies, reason)| applies.then_some(reason))
}

/// What decides where an image's objects may lie.
#[derive(Clone, Copy, Default)]
struct Placement {
    /// Only a program that we place has its libraries near it.
    is_near_program: bool,
    /// With an unlimited stack the kernel maps upwards from far lower, where ThreadSanitizer accepts nothing.
    is_low: bool,
}

fn key(
    mode: Mode,
    program: &Stamp,
    config: &Config,
    stack: &InitialStack,
    profile_text: Option<&[u8]>,
    placement: Placement,
) -> Key {
    // Every field is named, so that a new setting does not compile until it has been given its place.
    #[rustfmt::skip]
    let Config {
        library_path, preload, origin_path, inhibit_rpath, hwcaps_prepend, hwcaps_mask, ref tunables,
        bind_now, dynamic_weak, inhibit_cache, bundle,
        // These are keyed by their effect: a direct PLT, and the profile's text.
        plt: _, bind_not: _, libc_profile: _,
        // With these the cache is bypassed.
        mode: _, secure: _, own_exe: _, audit: _, profile: _, profile_output: _, debug: _,
        // These choose the cache's file, or a learned profile, which the file refers to.
        cache: _, cache_folder: _, xdg_cache_home: _, xdg_data_home: _, home: _, warm: _,
        // These change nothing that is recorded.
        library_path_is_option: _, warn: _, verbose: _, show_auxv: _, debug_output: _, trace_file: _, strict: _, seal: _,
    } = *config;
    let mut key = Key::new(mode, program);
    let Placement { is_near_program, is_low } = if mode == Mode::Image { placement } else { Placement::default() };
    let (is_direct, has_vdso) = (config.wants_direct_plt(), stack.auxiliary(libc::AT_SYSINFO_EHDR).is_some());
    let flags = [bind_now, dynamic_weak, inhibit_cache, is_direct, has_vdso, is_near_program, is_low];
    key.add(Some(&flags.map(u8::from)));
    let platform = stack.auxiliary_string(libc::AT_PLATFORM).map(CStr::to_bytes);
    let settings = [
        library_path,
        preload.variable,
        preload.option,
        origin_path,
        inhibit_rpath,
        hwcaps_prepend,
        hwcaps_mask,
        platform,
        profile_text,
        bundle.map(|it| it.root),
        bundle.map(|it| it.manifest),
    ];
    settings.into_iter().chain(tunables.iter().copied().map(Some)).for_each(|setting| key.add(setting));
    key
}

impl Cache {
    /// `path` is the program's if the command line names it.
    pub fn new(
        wanted: Mode,
        config: &Config,
        stack: &InitialStack,
        path: Option<&'static CStr>,
        own: &Mapping,
        profile_text: Option<&[u8]>,
    ) -> Option<Cache> {
        // An image made without randomization, as in a debugger, would give known addresses to all later launches.
        let mode = match wanted {
            Mode::Image if is_randomized(stack) => Mode::Image,
            _ => Mode::Closure,
        };
        let skip = |reason: &dyn Piece| {
            report(CacheOutcome::Skipped, mode, reason);
            None
        };
        if let Some(reason) = reason_to_bypass(config) {
            return skip(&reason);
        }
        let Some(folder) = Location::choose([config.cache_folder, config.xdg_cache_home, config.home]) else {
            return skip(&Location::UNSET);
        };
        let program = match path.map(CStr::to_bytes) {
            None => FileSystem::OWN.status(OWN_EXECUTABLE).map(|status| (OWN_EXECUTABLE, status.stamp, None)),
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
            key: key(mode, &stamp, config, stack, profile_text, placement),
            build: own.build_id()?.to_vec(),
            is_chosen: config.chooses_cache(),
            folder,
            user: stack.auxiliary(libc::AT_EUID)? as u32,
            program: (program_path, stamp),
            program_file,
            missed_at: 0,
        })
    }

    fn or_miss<T>(&self, result: Result<T, Unusable>) -> Option<T> {
        let outcome =
            |why: &Unusable| if *why == Unusable::Absent { CacheOutcome::Miss } else { CacheOutcome::Rejected };
        result.inspect_err(|why| report(outcome(why), self.key.mode, why)).ok()
    }

    pub fn read_entry(&self) -> Option<Entry> {
        let file =
            Folder::open(&self.folder.path, self.user).and_then(|folder| folder.open_file(&self.key.file_name()));
        self.or_miss(file.and_then(Entry::read))
    }

    pub fn replay<'a>(&self, entry: &'a Entry) -> Option<Replay<'a>> {
        self.or_miss(self.key.complete(&self.build).map_err(Unusable::from).and_then(|key| Replay::new(entry, &key)))
    }

    pub fn map<'a>(
        &self,
        replay: Replay<'a>,
        process: &Process,
        stack: &InitialStack,
        placer: &mut Placer,
    ) -> Option<Replayed<'a>> {
        let profile = process.profiles.resolve(&bytemuck::cast(replay.facts().profile));
        let profile = self.or_miss(profile.map_err(Unusable::Changed))?;
        let (path, stamp) = &self.program;
        let program = self.program_file.as_ref().map_or(Program::Kernel(stamp), |file| Program::Open(path, file));
        placer.pool = replay.pool(program);
        let mapped = trace::stage(Stage::Replay, None, || replay.map(program, program::first_library(stack), placer));
        let mapped = self.or_miss(mapped)?;
        let fell_back = mapped.mode != self.key.mode;
        report(CacheOutcome::Hit, mapped.mode, &fell_back.then_some("the launch has no image that it can use"));
        let (object, functions) = (replay.facts().libc, bytemuck::cast(replay.facts().libc_functions));
        let libc = profile.inspect(|it| process.profiles.choose(it)).map(|profile| Libc { object, profile, functions });
        Some(Replayed { replay, placed: mapped, libc, options: process.bind_options(true) })
    }

    /// Call this when the launch turns to searching, before it reads any file.
    pub fn give_up(&mut self, stack: &InitialStack) -> Option<File> {
        let by_system_call = || sandbox::allows_extra_calls().then(|| clock(libc::CLOCK_REALTIME));
        self.missed_at = coarse_time(stack).or_else(by_system_call).unwrap_or(0);
        self.program_file.take()
    }
}
