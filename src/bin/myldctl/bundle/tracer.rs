//! Running a shell command under ptrace, to see the system calls of all that it starts.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Command, ExitStatus};

use anyhow::{Context, Result};
use myld::limits;
use myld::text::{items, until_nul};

/// With PTRACE_O_TRACESYSGOOD.
const SYSTEM_CALL: i32 = libc::SIGTRAP | 0x80;

/// A thread that is stopped before or after a system call.
pub struct Call {
    thread: i32,
    pub number: i64,
    pub arguments: [u64; 6],
}

/// Shows each call to `watch`, until the shell ends. The command's output goes to standard error.
pub fn run(command: &OsStr, mut watch: impl FnMut(&Call)) -> Result<ExitStatus> {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", r#"kill -STOP $$ && exec /bin/sh -c "$0""#]).arg(command).stdout(io::stderr());
    // A closure would hide the names by which libraries are found.
    let mut shell = shell.env("MYLD_CACHE", "off").spawn().context("cannot run /bin/sh")?;
    let first = shell.id() as i32;
    wait(first, libc::WUNTRACED)?;
    let children = libc::PTRACE_O_TRACECLONE | libc::PTRACE_O_TRACEFORK | libc::PTRACE_O_TRACEVFORK;
    if let Err(error) = request(libc::PTRACE_SEIZE, first, children | libc::PTRACE_O_TRACESYSGOOD) {
        shell.kill()?;
        return Err(error).context("ptrace is not allowed here");
    }
    nix::sys::signal::kill(nix::unistd::Pid::from_raw(first), nix::sys::signal::SIGCONT)?;
    loop {
        let (thread, status) = wait(-1, libc::__WALL)?;
        let signal = match status.stopped_signal() {
            None if thread == first => return Ok(status),
            None => continue,
            Some(SYSTEM_CALL) => {
                Call::of(thread).inspect(&mut watch);
                0
            }
            // One of ptrace's own events.
            Some(_) if status.into_raw() >> 16 != 0 => 0,
            Some(signal) => signal,
        };
        // The thread may have been killed meanwhile.
        let _ = request(libc::PTRACE_SYSCALL, thread, signal);
    }
}

/// nix has these two, but knows no real-time signals, and libc's threads use some.
fn request(kind: libc::c_uint, thread: i32, data: i32) -> io::Result<()> {
    // SAFETY: the requests of this module take a number, and touch no memory of ours.
    let result = unsafe { libc::ptrace(kind, thread, 0usize, data as usize) };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

fn wait(process: i32, options: i32) -> io::Result<(i32, ExitStatus)> {
    let mut status = 0;
    // SAFETY: `status` is room for the result.
    match unsafe { libc::waitpid(process, &raw mut status, options) } {
        ..0 => Err(io::Error::last_os_error()),
        thread => Ok((thread, ExitStatus::from_raw(status))),
    }
}

impl Call {
    /// /proc has the registers in the same form on every processor.
    fn of(thread: i32) -> Option<Call> {
        let line = fs::read_to_string(format!("/proc/{thread}/syscall")).ok()?;
        let mut words = line.split(' ');
        let number = words.next()?.parse().ok()?;
        let arguments = words.take(6).map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok());
        Some(Call { thread, number, arguments: arguments.collect::<Option<Vec<_>>>()?.try_into().ok()? })
    }

    pub fn program(&self) -> Option<PathBuf> {
        self.link("exe")
    }

    /// The folders of the LD_LIBRARY_PATH that the program was started with, without symbolic links.
    pub fn library_path(&self) -> Option<Vec<PathBuf>> {
        let (environment, start) = (fs::read(format!("/proc/{}/environ", self.thread)).ok()?, self.link("cwd")?);
        let list = items(&environment, b"\0").find_map(|variable| variable.strip_prefix(b"LD_LIBRARY_PATH="))?;
        Some(
            items(list, b":;").filter_map(|folder| start.join(OsStr::from_bytes(folder)).canonicalize().ok()).collect(),
        )
    }

    pub fn descriptor(&self, number: i32) -> Option<PathBuf> {
        if number == libc::AT_FDCWD { self.link("cwd") } else { self.link(&format!("fd/{number}")) }
    }

    /// The path at an address of the thread's, made absolute from the folder with this descriptor.
    pub fn path(&self, folder: i32, address: u64) -> Option<PathBuf> {
        let mut bytes = [0; limits::PATH];
        let length = File::open(format!("/proc/{}/mem", self.thread)).ok()?.read_at(&mut bytes, address).ok()?;
        let path = PathBuf::from(OsStr::from_bytes(until_nul(&bytes[..length])));
        if path.is_absolute() { Some(path) } else { Some(self.descriptor(folder)?.join(path)) }
    }

    fn link(&self, name: &str) -> Option<PathBuf> {
        fs::read_link(format!("/proc/{}/{name}", self.thread)).ok()
    }
}
