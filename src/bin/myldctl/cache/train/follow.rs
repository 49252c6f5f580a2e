//! Running a command under ptrace. Unlike a hook in the loader, that also sees a program that is killed, that clears
//! its environment or that never calls `exit`.

use std::collections::HashMap;
use std::ffi::OsString;
use std::ops::Range;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, anyhow, bail};
use myld::sys::Errno;
use myld::sys::ptrace::Tracee;
use myld::text;
use nix::sys::signal::{SigSet, Signal, kill, raise};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use rustix::process::{WaitOptions, wait};

use crate::output::Name;

const AT_SYSTEM_CALL: i32 = libc::SIGTRAP | 0x80;
const ALL_ADDRESSES: Range<u64> = 0..u64::MAX;

pub trait Observer {
    /// A process has a new program, of which nothing has run. Returns a number for it, if it is of interest.
    fn started(&mut self, process: i32) -> Option<usize>;

    /// The process is about to lose what it has mapped at these addresses.
    fn leaving(&mut self, program: usize, process: i32, addresses: Range<u64>);
}

#[derive(Clone, Copy)]
struct Thread {
    program: usize,
    is_first: bool,
}

/// The child's side: waits to be traced, and becomes the command. Returns only if that fails.
pub fn become_command(words: &[OsString]) -> std::io::Error {
    // With huge pages, one touch would count for all that such a page holds.
    let _ = nix::sys::prctl::set_thp_disable(true);
    raise(Signal::SIGSTOP).map_or_else(Into::into, |()| Command::new(&words[0]).args(&words[1..]).exec())
}

/// Starts the command with myld as the system's loader, or else as it stands, and holds it before its exec.
pub fn start(loader: &Path, folder: &Path, words: &[OsString]) -> Result<Tracee> {
    let myldctl = std::env::current_exe().context("cannot find myldctl itself")?;
    let covered = || {
        let mut command = Command::new(&myldctl);
        command.args(["run", "--loader"]).arg(loader).arg("--").arg(&myldctl).env("MYLD_HUGE_CODE", "0");
        command
    };
    let can_cover = covered().arg("--version").output().is_ok_and(|tried| tried.status.success());
    if !can_cover {
        log::warn!("`myldctl run` does not work here, so what glibc's loader reads counts as used too");
    }
    let mut command = if can_cover { covered() } else { Command::new(&myldctl) };
    command.args(["cache", "trainee", "--"]).args(words).env("MYLD_PREBUILT", folder);
    let child = Pid::from_raw(command.spawn().context("cannot run the command")?.id() as i32);
    if !matches!(waitpid(child, Some(WaitPidFlag::WUNTRACED))?, WaitStatus::Stopped(..)) {
        bail!("the command ended before it could be traced");
    }
    let tracee = Tracee(child.as_raw());
    let seized = tracee.seize();
    kill(child, if seized.is_ok() { Signal::SIGCONT } else { Signal::SIGKILL })?;
    seized.map(|()| tracee).map_err(|errno| anyhow!("training needs ptrace: {}", Name(text![errno])))
}

/// Returns the command's status as a shell would report it. What it has left running goes on once we have exited.
pub fn follow(command: Tracee, observer: &mut impl Observer) -> Result<u8> {
    // Ctrl-C ends a server, and what it has used is still noted.
    SigSet::from(Signal::SIGINT).thread_block()?;
    let mut threads: HashMap<Tracee, Thread> = HashMap::new();
    loop {
        let (tracee, status) = match wait(WaitOptions::from_bits_retain(libc::__WALL as u32)) {
            Ok(Some((id, status))) => (Tracee(id.as_raw_nonzero().get()), status),
            Ok(None) | Err(Errno::INTR) => continue,
            Err(errno) => bail!("cannot wait for the command: {}", Name(text![errno])),
        };
        if let Some(signal) = status.stopping_signal() {
            // It fails only if the thread has been killed meanwhile.
            let _ = handle_stop(tracee, (signal, status.as_raw() >> 16), &mut threads, observer);
            continue;
        }
        threads.remove(&tracee);
        if tracee == command {
            for (process, thread) in threads.iter().filter(|(_, thread)| thread.is_first) {
                observer.leaving(thread.program, process.0, ALL_ADDRESSES);
            }
            return Ok(status.exit_status().or(status.terminating_signal().map(|it| 128 + it)).unwrap_or(0) as u8);
        }
    }
}

fn handle_stop(
    tracee: Tracee,
    (signal, event): (i32, i32),
    threads: &mut HashMap<Tracee, Thread>,
    observer: &mut impl Observer,
) -> Result<(), Errno> {
    match (event, threads.get(&tracee).copied()) {
        (0, _) if signal != AT_SYSTEM_CALL => return tracee.resume(signal),
        (0, Some(thread)) => {
            unmapped_by_call(tracee).into_iter().for_each(|range| observer.leaving(thread.program, tracee.0, range));
        }
        (libc::PTRACE_EVENT_STOP, _) if signal != libc::SIGTRAP => return tracee.listen(),
        (libc::PTRACE_EVENT_EXEC, _) => {
            threads.remove(&tracee);
            threads.extend(observer.started(tracee.0).map(|program| (tracee, Thread { program, is_first: true })));
        }
        (libc::PTRACE_EVENT_FORK | libc::PTRACE_EVENT_VFORK | libc::PTRACE_EVENT_CLONE, Some(thread)) => {
            // The child may have got as far as its own exec already.
            let inherited = Thread { is_first: event != libc::PTRACE_EVENT_CLONE, ..thread };
            threads.entry(tracee.newborn()?).or_insert(inherited);
        }
        (libc::PTRACE_EVENT_EXIT, Some(thread)) if thread.is_first => {
            observer.leaving(thread.program, tracee.0, ALL_ADDRESSES);
        }
        _ => {}
    }
    tracee.resume(0)
}

fn unmapped_by_call(tracee: Tracee) -> Option<Range<u64>> {
    let call = tracee.entered_call()?;
    match call.number as libc::c_long {
        libc::SYS_execve | libc::SYS_execveat => Some(ALL_ADDRESSES),
        libc::SYS_munmap => Some(call.arguments[0]..call.arguments[0].saturating_add(call.arguments[1])),
        _ => None,
    }
}
