//! Typed events, rendered as LD_DEBUG text or as MYLD_TRACE's JSON lines.

mod event;
mod glibc_text;
mod json;
mod meter;
mod topics;

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU32, AtomicU64};

pub use event::{CacheOutcome, Event, NoDelete, Stage, Statistics};
pub use json::json_text;
use rustix::fd::OwnedFd;
use rustix::fs::{self, Mode, OFlags};
pub use topics::Topics;

use crate::sys::file::{FileSystem, write_all};
use crate::sys::process::{print_error, process_id};
use crate::sys::shared::Once;
use crate::text;
use crate::text::Text;

static ENABLED: AtomicU32 = AtomicU32::new(0);
static LOOKUPS: AtomicU64 = AtomicU64::new(0);
static REUSED_LOOKUPS: AtomicU64 = AtomicU64::new(0);
static DEBUG_OUTPUT: Once<OwnedFd> = Once::empty();
static TRACE_PATH: Once<Text> = Once::empty();

const APPEND: OFlags = OFlags::WRONLY.union(OFlags::APPEND).union(OFlags::CREATE).union(OFlags::CLOEXEC);
const FILE_MODE: Mode = Mode::from_bits_retain(0o666);

/// Turns tracing on. `debug_output` and `trace_file` are the values of LD_DEBUG_OUTPUT and MYLD_TRACE.
pub fn start(mut topics: Topics, debug_output: Option<&[u8]>, trace_file: Option<&[u8]>) {
    if let Some(prefix) = debug_output.filter(|_| !topics.is_empty()) {
        let path = text![prefix, ".", u64::from(process_id())];
        if let Ok(file) = fs::openat(fs::CWD, path, APPEND | OFlags::NOFOLLOW, FILE_MODE) {
            DEBUG_OUTPUT.get_or_init(|| file);
        }
    }
    if let Some(path) = trace_file.and_then(|path| FileSystem::OWN.absolute(path)) {
        TRACE_PATH.get_or_init(|| path);
        topics |= Topics::JSON;
    }
    ENABLED.store(topics.bits(), Relaxed);
}

#[inline]
pub fn enabled(topics: Topics) -> bool {
    ENABLED.load(Relaxed) & topics.bits() != 0
}

/// Costs one test when nobody listens.
#[inline(always)]
pub fn emit(event: Event) {
    if enabled(event.topics()) {
        write(&event);
    }
}

/// Adds to the totals that LD_DEBUG=statistics shows at exit.
#[inline]
pub fn count_lookups(made: u64, reused: u64) {
    if enabled(Topics::STATISTICS) {
        LOOKUPS.fetch_add(made, Relaxed);
        REUSED_LOOKUPS.fetch_add(reused, Relaxed);
    }
}

pub fn emit_final_statistics() {
    let (lookups, reused_lookups) = (LOOKUPS.load(Relaxed), REUSED_LOOKUPS.load(Relaxed));
    emit(Event::FinalStatistics(&Statistics { lookups, reused_lookups, ..Statistics::default() }));
}

/// Runs `work` between two events, so that a trace shows how long it took.
#[inline]
pub fn stage<R>(stage: Stage, file: Option<&[u8]>, work: impl FnOnce() -> R) -> R {
    emit(Event::Begin { stage, file });
    let result = work();
    emit(Event::End { stage, file });
    result
}

#[cold]
fn write(event: &Event) {
    if enabled(event.topics() - Topics::JSON - Topics::OUTCOME) {
        let lines = glibc_text::lines(event, process_id());
        match DEBUG_OUTPUT.get() {
            Some(file) => drop(write_all(file, &lines)),
            None => print_error(&lines),
        }
    }
    if let Some(path) = TRACE_PATH.get().filter(|_| event.topics().contains(Topics::JSON)) {
        json::append(path, event);
    }
    if enabled(event.topics() & Topics::OUTCOME) {
        json::print(event);
    }
}
