//! Following a command and all that it starts, with ptrace. Unlike a hook in the loader, that also sees a program that
//! is killed, that clears its environment or that never calls `exit`.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::FileExt;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode, ExitStatus};

use anyhow::{Context, Result, ensure};
use myld::limits;
use myld::text::{items, until_nul};
use rustix::io::retry_on_intr;
use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, wait, waitpid};

use super::raw::{self, Request};
use super::{become_command, os_error};
use crate::paths::path_of;

/// With PTRACE_O_TRACESYSGOOD.
const AT_SYSTEM_CALL: i32 = libc::SIGTRAP | 0x80;

/// A thread that is traced.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Tracee(pub i32);

/// What a thread has stopped at.
pub enum Stop {
    /// It has not been made yet.
    SystemCall {
        number: i64,
        arguments: [u64; 6],
    },
    /// The last system call has ended.
    Returned,
    /// It has a new program, of which nothing has run.
    Executed,
    Made {
        child: Tracee,
        is_thread: bool,
    },
    /// It is about to get this signal.
    Signal(i32),
    /// It still has its memory.
    Exiting,
    Gone,
}

/// How a thread goes on after a stop.
pub enum Pace {
    ToSystemCall,
    /// At full speed, to its next signal, child, program or exit.
    ToEvent,
    Untraced,
}

/// The child's side, `myldctl tracee`: waits to be traced, and becomes the command.
pub fn be_traced(words: &[OsString]) -> Result<ExitCode> {
    // With huge pages, one touch would count for all that such a page holds.
    let _ = rustix::thread::disable_transparent_huge_pages(true);
    kill_process(getpid(), Signal::STOP).map_err(os_error)?;
    Ok(become_command(Command::new(&words[0]).args(&words[1..])))
}

impl Tracee {
    /// Has `myldctl` start the command, and holds that before its exec.
    pub fn start(myldctl: &mut Command, words: &[OsString]) -> Result<Tracee> {
        let child = myldctl.args(["tracee", "--"]).args(words).spawn().context("cannot run the command")?.id() as i32;
        let process = Pid::from_raw(child).context("the command has no process id")?;
        let waited = waitpid(Some(process), WaitOptions::UNTRACED).map_err(os_error)?;
        ensure!(waited.is_some_and(|(_, status)| status.stopped()), "the command ended before it could be traced");
        let births = libc::PTRACE_O_TRACEFORK | libc::PTRACE_O_TRACEVFORK | libc::PTRACE_O_TRACECLONE;
        let others = libc::PTRACE_O_TRACEEXEC | libc::PTRACE_O_TRACEEXIT | libc::PTRACE_O_TRACESYSGOOD;
        let seized = raw::ptrace(child, Request::Seize { options: births | others });
        kill_process(process, if seized.is_ok() { Signal::CONT } else { Signal::KILL }).map_err(os_error)?;
        seized.map(|_| Tracee(child)).context("training needs ptrace")
    }

    /// Returns when the command has ended. What it has left running goes on once we have exited.
    pub fn follow(self, mut watch: impl FnMut(Tracee, Stop)) -> Result<ExitStatus> {
        self.follow_at_pace(|tracee, stop| {
            stop.into_iter().for_each(|stop| watch(tracee, stop));
            Pace::ToSystemCall
        })
    }

    /// As [`Tracee::follow`]. `watch` also sees the stops that say nothing.
    pub fn follow_at_pace(self, mut watch: impl FnMut(Tracee, Option<Stop>) -> Pace) -> Result<ExitStatus> {
        loop {
            let waited = retry_on_intr(|| wait(WaitOptions::from_bits_retain(libc::__WALL as u32)));
            let Some((id, status)) = waited.map_err(os_error).context("cannot wait for the command")? else { continue };
            let tracee = Tracee(id.as_raw_nonzero().get());
            let Some(signal) = status.stopping_signal() else {
                watch(tracee, Some(Stop::Gone));
                if tracee == self {
                    return Ok(ExitStatus::from_raw(status.as_raw()));
                }
                continue;
            };
            let mut go_on = |stop, signal| match watch(tracee, stop) {
                Pace::ToSystemCall => Request::Resume { signal },
                Pace::ToEvent => Request::Continue { signal },
                Pace::Untraced => Request::Detach,
            };
            let request = match status.as_raw() >> 16 {
                0 if signal != AT_SYSTEM_CALL => go_on(Some(Stop::Signal(signal)), signal),
                libc::PTRACE_EVENT_STOP if signal != libc::SIGTRAP => Request::Listen,
                event => go_on(tracee.stop(event), 0),
            };
            // It fails only if the thread has been killed meanwhile.
            let _ = raw::ptrace(tracee.0, request);
        }
    }

    fn stop(self, event: i32) -> Option<Stop> {
        match event {
            0 => {
                let call = raw::system_call(self.0).ok()?;
                Some(call.map_or(Stop::Returned, |(number, arguments)| Stop::SystemCall { number, arguments }))
            }
            libc::PTRACE_EVENT_EXEC => Some(Stop::Executed),
            libc::PTRACE_EVENT_EXIT => Some(Stop::Exiting),
            libc::PTRACE_EVENT_FORK | libc::PTRACE_EVENT_VFORK | libc::PTRACE_EVENT_CLONE => {
                let child = Tracee(raw::ptrace(self.0, Request::EventMessage).ok()? as i32);
                Some(Stop::Made { child, is_thread: event == libc::PTRACE_EVENT_CLONE })
            }
            _ => None,
        }
    }

    /// The stack pointer and the program counter of a thread that has stopped.
    pub fn position(&self) -> Option<[u64; 2]> {
        let line = fs::read_to_string(format!("/proc/{}/syscall", self.0)).ok()?;
        let mut words =
            line.split_whitespace().rev().map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok());
        let (counter, stack) = (words.next()??, words.next()??);
        Some([stack, counter])
    }

    /// For a thread that is exiting.
    pub fn exit_status(&self) -> Option<ExitStatus> {
        Some(ExitStatus::from_raw(raw::ptrace(self.0, Request::EventMessage).ok()? as i32))
    }

    /// A number of /proc/PID/status, such as `PPid`.
    pub fn status_field(&self, name: &str) -> Option<u32> {
        let status = fs::read(format!("/proc/{}/status", self.0)).ok()?;
        let value = items(&status, b"\n").find_map(|line| line.strip_prefix(name.as_bytes())?.strip_prefix(b":"))?;
        str::from_utf8(value).ok()?.trim().parse().ok()
    }

    /// Whether we may not look into the process, since it is not dumpable.
    pub fn is_hidden(&self) -> bool {
        fs::read_link(format!("/proc/{}/exe", self.0)).is_err_and(|error| error.kind() == ErrorKind::PermissionDenied)
    }

    pub fn program(&self) -> Option<PathBuf> {
        self.link("exe")
    }

    /// As `ps` shows it. Everyone may read that.
    pub fn name(&self) -> Option<Vec<u8>> {
        Some(fs::read(format!("/proc/{}/comm", self.0)).ok()?.trim_ascii_end().to_vec())
    }

    /// The folders of the LD_LIBRARY_PATH that the program was started with, without symbolic links.
    pub fn library_path(&self) -> Option<Vec<PathBuf>> {
        let (environment, start) = (fs::read(format!("/proc/{}/environ", self.0)).ok()?, self.link("cwd")?);
        let list = items(&environment, b"\0").find_map(|variable| variable.strip_prefix(b"LD_LIBRARY_PATH="))?;
        Some(items(list, b":;").filter_map(|folder| start.join(path_of(folder)).canonicalize().ok()).collect())
    }

    pub fn descriptor(&self, number: i32) -> Option<PathBuf> {
        if number == libc::AT_FDCWD { self.link("cwd") } else { self.link(&format!("fd/{number}")) }
    }

    /// The path at an address of the thread's, made absolute from the folder with this descriptor.
    pub fn path(&self, folder: i32, address: u64) -> Option<PathBuf> {
        let mut bytes = [0; limits::PATH];
        let length = File::open(format!("/proc/{}/mem", self.0)).ok()?.read_at(&mut bytes, address).ok()?;
        let path = PathBuf::from(path_of(until_nul(&bytes[..length])));
        if path.is_absolute() { Some(path) } else { Some(self.descriptor(folder)?.join(path)) }
    }

    fn link(&self, name: &str) -> Option<PathBuf> {
        fs::read_link(format!("/proc/{}/{name}", self.0)).ok()
    }
}
