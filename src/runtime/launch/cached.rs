//! Asking the plan's stores for a recording that holds. Whatever goes wrong here is only traced.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::cell::OnceCell;
use core::ffi::CStr;

use super::program;
use crate::arch::cpu::Cpu;
use crate::cache::{
    self, Closure, Copies, Hit, Invocation, Mode, ProgramFile, ReplayContext, Selector, Store, Stored, Unusable,
    UsedFiles, data_files, note_use,
};
use crate::memory::{self, Mapping, Placer};
use crate::plan::Plan;
use crate::runtime::state::process::Process;
use crate::search::Settings;
use crate::sys::process::has_read_from_disk;
use crate::sys::sandbox;
use crate::sys::stack::InitialStack;
use crate::text;
use crate::text::Piece;
use crate::trace::{self, CacheOutcome, Event, Stage, Topics};

/// With fewer members and no training, there is too little to read ahead to ask whether that is allowed.
const WORTH_READING_AHEAD: usize = 5;
/// How many libraries a launch maps between two looks at whether it has met the disk.
const LIBRARIES_BETWEEN_LOOKS: usize = 16;

/// The cache as one launch sees it.
pub struct LaunchCache {
    selector: Selector<'static>,
    stores: Vec<Store<'static>>,
    /// What each store has, once it is asked.
    fetched: [OnceCell<Result<Box<Stored>, Unusable>>; 3],
}

fn is_traced() -> bool {
    trace::enabled(Topics::CACHE | Topics::JSON | Topics::OUTCOME)
}

pub fn report(outcome: CacheOutcome, mode: Mode, reason: &dyn Piece, is_transient: bool) {
    if is_traced() {
        trace::emit(Event::Cache { outcome, mode: mode.name(), reason: &text![reason], is_transient });
    }
}

pub fn report_skip(mode: impl FnOnce() -> Mode, why: &Unusable) {
    if is_traced() {
        report(CacheOutcome::Skipped, mode(), why, matches!(why, Unusable::TooRecent(_)));
    }
}

impl LaunchCache {
    pub fn open(plan: &'static Plan, stack: &InitialStack, loader: &Mapping) -> Option<LaunchCache> {
        let identify = || match (plan.reason_to_bypass_cache(), &plan.program) {
            (Some(reason), _) => Err(Unusable::Declined(reason)),
            (_, Some(path)) => {
                plan.open_program(path).map(|file| ProgramFile::new(path, file)).or(Err(Unusable::Unidentified))
            }
            (_, None) => ProgramFile::own(stack.auxiliary(libc::AT_ENTRY)).or(Err(Unusable::Unidentified)),
        };
        let program = plan.minds_cache().then(identify)?;
        let program = program.inspect_err(|why| report_skip(|| plan.destination().mode(), why)).ok()?;
        let selector = Selector { program, settings: plan, build: loader.build_id()?.to_vec() };
        Some(LaunchCache { selector, stores: plan.stores(), fetched: Default::default() })
    }

    /// Each store with its recording, which is read when its turn comes.
    fn recordings(&self) -> impl Iterator<Item = (&Store<'static>, &Result<Box<Stored>, Unusable>)> {
        let stores = self.stores.iter().zip(&self.fetched);
        stores.map(|(store, fetched)| (store, fetched.get_or_init(|| store.fetch(&self.selector).map(Box::new))))
    }

    /// The processor, as the user's own recording describes it.
    pub fn recorded_cpu(&self) -> Option<Cpu> {
        self.recordings().next()?.1.as_ref().ok()?.cpu
    }

    /// The first recording that holds, with its objects mapped.
    pub fn first_hit(&self, process: &Process, stack: &InitialStack, placer: &mut Placer) -> Option<Hit<'_>> {
        for (store, stored) in self.recordings() {
            match stored.as_ref().map_err(Unusable::clone).and_then(|it| self.replay(store, it, process, stack, placer))
            {
                Ok(hit) => return Some(hit),
                Err(Unusable::Absent) => {}
                Err(why) => report(CacheOutcome::Rejected, store.mode(), &why, false),
            }
        }
        // A miss is only told of once no prebuilt closure has made up for it.
        if let Some((store, Err(why @ Unusable::Absent))) = self.recordings().next() {
            report(CacheOutcome::Miss, store.mode(), why, false);
        }
        None
    }

    /// The verdict, and around it what makes this launch and the next one faster.
    fn replay<'a>(
        &self,
        store: &Store,
        stored: &'a Stored,
        process: &Process,
        stack: &InitialStack,
        placer: &mut Placer,
    ) -> Result<Hit<'a>, Unusable> {
        let (mut replay, program, is_prebuilt) =
            (stored.decode()?, &self.selector.program, store.mode() == Mode::Prebuilt);
        let own = self.stores[0].location().filter(|_| is_prebuilt);
        let copies = own.and_then(|own| Some((Copies::recall(&mut replay.closure, own)?, own)));
        let is_worth = stored.training.is_some() || replay.closure.members.len() >= WORTH_READING_AHEAD;
        let (mut is_watching, mut requested) = (is_prebuilt && is_worth && sandbox::allows_extra_calls(), None);
        let progress = &mut |closure: &Closure, done: usize| {
            let is_time =
                || done < 2 || done.is_multiple_of(LIBRARIES_BETWEEN_LOOKS) || done == closure.libraries().len();
            if is_watching && is_time() && has_read_from_disk() {
                (is_watching, requested) = (false, Some(read_ahead(store, stored, closure, stack)));
            }
        };
        placer.pool = replay.pool(program);
        let Process { cpu, settings: Settings { hwcaps, .. }, profiles, .. } = process;
        let first_library = program::first_library(stack);
        let context = &mut ReplayContext { cpu, hwcaps, profiles, first_library, placer, progress };
        let hit = trace::stage(Stage::Replay, None, || cache::judge(replay, program, context))?;
        if let Some((copies, own)) = copies {
            // Without the note, the next launch only compares them again.
            let _ = copies.note(&hit.replay.closure, own);
        }
        if stored.is_use_unnoted && sandbox::allows_extra_calls() {
            note_use(&stored.entry.file);
        }
        let mode = if is_prebuilt { Mode::Prebuilt } else { hit.placed.mode };
        let remark = match requested {
            None if mode != store.mode() => Some(text!["the launch has no image that it can use"]),
            requested => requested.map(|bytes| text!["read ahead ", bytes >> 10, " KiB"]),
        };
        report(CacheOutcome::Hit, mode, &remark, false);
        Ok(hit)
    }

    /// Closes the recordings.
    pub fn into_selector(self) -> Selector<'static> {
        self.selector
    }
}

/// Returns how many bytes it has asked for.
#[cold]
#[inline(never)]
fn read_ahead(store: &Store, stored: &Stored, closure: &Closure, stack: &InitialStack) -> u64 {
    // Small pages in the page cache would keep the huge ones out.
    let limit = memory::smallest_with_huge_code();
    let trained = stored.training.as_ref().and_then(|training| UsedFiles::read(&training.used_files).ok());
    let mut used = trained.unwrap_or_else(|| closure.used_files());
    stored.anchor().inspect(|&anchor| used.relocate(anchor));
    let requested = closure.compared_files().request(limit) + used.request(limit);
    let Some(mut data) = data_files_of(store, stored, stack) else { return requested };
    stored.anchor().inspect(|&anchor| data.relocate(anchor));
    let total = requested.saturating_add(data.bytes());
    data_files::request(data, limit);
    total
}

/// What training has noted for the script or module that the arguments name.
fn data_files_of(store: &Store, stored: &Stored, stack: &InitialStack) -> Option<UsedFiles> {
    let closure = &stored.training.as_ref()?.closure;
    let arguments: Vec<_> = stack.arguments().skip(1).map(CStr::to_bytes).collect();
    let directory = rustix::process::getcwd(Vec::new()).unwrap_or_default();
    Invocation::new(&arguments, directory.as_bytes(), stored.anchor()).find_list(&store.open().ok()?, closure)
}
