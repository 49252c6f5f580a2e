//! Running a command under ptrace, which alone shows where a process was when it died, and the deaths of its children.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::iter::successors;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use myld::bind::Definition;
use myld::elf::relocations::symbol_of;
use myld::explain::needed;
use myld::graph::inspect_file;
use myld::object::{Identity, Role};
use myld::sys::file::FileSystem;
use myld::text::{items, split_path};
use rustix::process::geteuid;

use super::crash::{Crash, Scene};
use super::history::Histories;
use super::rebuild::ClashFinder;
use crate::output::Name;
use crate::process::tracer::{Pace, Stop, Tracee};
use crate::process::{self, raw};
use crate::traced::{self, TraceFile};

/// The signals that say that a program is at fault. Others end the children of many a healthy command.
const CRASHES: [i32; 7] =
    [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGABRT, libc::SIGTRAP, libc::SIGSYS];
const MOST_CRASHES: usize = 20;
const STACK_BYTES: usize = 16 << 10;
/// A thread has one tracer at most. Debuggers need to be it, and so does the leak checker of sanitizers.
const TRACING_SYMBOLS: [&[u8]; 3] = [b"ptrace", b"__asan_init", b"__lsan_init"];
const TRACING_LIBRARIES: [&[u8]; 3] = [b"libasan.", b"liblsan.", b"libclang_rt."];

/// Returns the command's status, and its processes that died of a signal.
pub fn run(
    mut command: Command,
    trace: &TraceFile,
    finder: &mut ClashFinder,
    may_ptrace: bool,
) -> Result<(u8, Vec<Crash>)> {
    let words: Vec<OsString> =
        [command.get_program()].into_iter().chain(command.get_args()).map(OsStr::to_owned).collect();
    let (mut watcher, mut myldctl) =
        (Watcher { trace, finder, signals: HashMap::new(), crashes: Vec::new() }, process::myldctl()?);
    let started = may_ptrace.then(|| Tracee::start(trace.attach(&mut myldctl), &words));
    let (process, status, signal) = match started.and_then(|it| it.inspect_err(|error| log::info!("{error:#}")).ok()) {
        Some(tracee) => {
            raw::ignore_interrupts();
            let ended = tracee.follow_at_pace(|thread, stop| watcher.note(thread, stop))?;
            (tracee.0 as u32, process::status_code(ended), ended.signal())
        }
        None => traced::wait_for(trace.attach(&mut command)).map(|run| (run.process, run.status, run.signal))?,
    };
    if let Some(signal) = signal.filter(|_| !watcher.crashes.iter().any(|crash| crash.pid == process)) {
        let histories = Histories::read(&trace.read()?);
        watcher.crashes.push(Crash::new(process, signal, histories.of(process), None, watcher.finder));
    }
    Ok((status, watcher.crashes))
}

/// The kernel grants a traced program no privileges, unless its tracer has them all.
pub fn loses_privileges(program: &Path) -> bool {
    let is_set_id =
        fs::metadata(program).is_ok_and(|it| it.permissions().mode() & (libc::S_ISUID | libc::S_ISGID) != 0);
    let is_capable =
        || rustix::fs::getxattr(program.as_os_str().as_bytes(), "security.capability", &mut [0u8; 0]).is_ok();
    !geteuid().is_root() && (is_set_id || is_capable())
}

struct Watcher<'a> {
    trace: &'a TraceFile,
    finder: &'a mut ClashFinder,
    /// The last of the `CRASHES` that each thread has got. It may have a handler.
    signals: HashMap<Tracee, Delivery>,
    crashes: Vec<Crash>,
}

struct Delivery {
    signal: i32,
    address: Option<u64>,
    position: Option<[u64; 2]>,
    /// As in `Scene`.
    handled: Option<(u64, u64)>,
}

impl Watcher<'_> {
    fn note(&mut self, thread: Tracee, stop: Option<Stop>) -> Pace {
        match stop {
            Some(Stop::Signal(signal)) if CRASHES.contains(&signal) => {
                let address = raw::fault_address(thread.0);
                // A handler that prints a backtrace ends by sending the signal again, or by aborting as Java's does.
                let earlier = self.signals.get(&thread).filter(|_| address.is_none());
                if earlier.is_none_or(|earlier| earlier.signal != signal) {
                    let handled = earlier.and_then(|earlier| Some((earlier.position?[1], earlier.address?)));
                    self.signals.insert(thread, Delivery { signal, address, position: thread.position(), handled });
                }
            }
            Some(Stop::Exiting) if self.crashes.len() < MOST_CRASHES => {
                let fatal = self
                    .signals
                    .remove(&thread)
                    .filter(|it| thread.exit_status().and_then(|it| it.signal()) == Some(it.signal));
                let crash = fatal.and_then(|delivery| self.crash(thread, &delivery));
                self.crashes.extend(crash);
            }
            Some(Stop::Executed) => {
                self.signals.remove(&thread);
                if let Some(program) = thread.program().filter(|program| loses_privileges(program)) {
                    log::warn!("{} gets no privileges under ptrace; use --no-ptrace", Name::of_path(program));
                }
                if needs_ptrace(thread) {
                    return Pace::Untraced;
                }
            }
            Some(Stop::Gone) => _ = self.signals.remove(&thread),
            _ => {}
        }
        Pace::ToEvent
    }

    /// The files are looked at now, before the command goes on to change them.
    fn crash(&mut self, thread: Tracee, delivery: &Delivery) -> Option<Crash> {
        let process = thread.status_field("Tgid").filter(|&id| !self.crashes.iter().any(|crash| crash.pid == id))?;
        let histories = Histories::read(&self.trace.read().ok()?);
        // A child of fork that has loaded nothing has left no trace of its own.
        let mut lineage = successors(Some(process), |&child| Tracee(child as i32).status_field("PPid"));
        let history = lineage.find_map(|process| histories.of(process));
        let scene = delivery.position.and_then(|[stack_pointer, counter]| {
            let mut stack = vec![0; STACK_BYTES];
            let memory = File::open(format!("/proc/{}/mem", thread.0));
            let length = memory.and_then(|memory| memory.read_at(&mut stack, stack_pointer)).unwrap_or(0);
            let stack = stack[..length].as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word)).collect();
            let maps = fs::read(format!("/proc/{}/maps", thread.0)).ok()?;
            Some(Scene {
                name: thread.name(),
                counter,
                address: delivery.address,
                handled: delivery.handled,
                stack,
                maps,
            })
        });
        Some(Crash::new(process, delivery.signal, history, scene, self.finder))
    }
}

/// For a process that has just executed a program.
fn needs_ptrace(process: Tracee) -> bool {
    let read = |name| fs::read(format!("/proc/{}/{name}", process.0)).unwrap_or_default();
    let (words, environment) = (read("cmdline"), read("environ"));
    let file = match items(&words, b"\0").collect::<Vec<_>>()[..] {
        [_, b"--carry", descriptor, ..] => PathBuf::from("fd").join(OsStr::from_bytes(descriptor)),
        _ => PathBuf::from("exe"),
    };
    let path = Path::new("/proc").join(process.0.to_string()).join(file);
    let Ok(program) = inspect_file(&FileSystem::OWN, path.as_os_str().as_bytes(), Identity::apart(Role::Program))
    else {
        return false;
    };
    let preloads =
        items(&environment, b"\0").filter_map(|it| it.strip_prefix(b"LD_PRELOAD=")).flat_map(|it| items(it, b" :"));
    let is_tracing = |path| TRACING_LIBRARIES.iter().any(|start| split_path(path).1.starts_with(start));
    let tables = program.tables();
    let indices = tables.plt_relocations.iter().chain(tables.relocations).map(symbol_of).chain(tables.hash.symbols());
    let mut symbols = indices.filter(|&index| index != 0).filter_map(|index| Definition::at(&program, index).ok());
    // myldctl has `ptrace` too, and starts the command.
    let is_ours = process.program() == std::env::current_exe().ok();
    !is_ours
        && (needed(&program).chain(preloads).any(is_tracing) || symbols.any(|it| TRACING_SYMBOLS.contains(&it.name())))
}
