//! The system calls that neither std nor rustix offers in a safe form.

use std::io;

use rustix::thread::{UnshareFlags, unshare_unsafe};

pub enum Request {
    Seize {
        options: i32,
    },
    /// Runs to the next system call, after delivering `signal` unless that is zero.
    Resume {
        signal: i32,
    },
    /// The same, past all system calls.
    Continue {
        signal: i32,
    },
    Detach,
    /// Stays stopped, as job control wants it.
    Listen,
    EventMessage,
}

/// Returns the event's message, if that was asked for.
pub fn ptrace(thread: i32, request: Request) -> io::Result<u64> {
    let mut message = 0u64;
    let (kind, data) = match request {
        Request::Seize { options } => (libc::PTRACE_SEIZE, options as usize),
        Request::Resume { signal } => (libc::PTRACE_SYSCALL, signal as usize),
        Request::Continue { signal } => (libc::PTRACE_CONT, signal as usize),
        Request::Detach => (libc::PTRACE_DETACH, 0),
        Request::Listen => (libc::PTRACE_LISTEN, 0),
        Request::EventMessage => (libc::PTRACE_GETEVENTMSG, &raw mut message as usize),
    };
    // SAFETY: the last request writes one word, and the others touch no memory of ours.
    if unsafe { libc::ptrace(kind, thread, 0usize, data) } < 0 { Err(io::Error::last_os_error()) } else { Ok(message) }
}

/// For a thread that has stopped at a system call: its number and arguments, or `None` at its end. Needs Linux 5.3.
pub fn system_call(thread: i32) -> io::Result<Option<(i64, [u64; 6])>> {
    // SAFETY: zeros are a valid `ptrace_syscall_info`, the request writes no more than its size, and every member of its
    // union is plain data.
    unsafe {
        let mut call: libc::ptrace_syscall_info = std::mem::zeroed();
        if libc::ptrace(libc::PTRACE_GET_SYSCALL_INFO, thread, size_of_val(&call), &raw mut call) < 0 {
            return Err(io::Error::last_os_error());
        }
        Ok((call.op == libc::PTRACE_SYSCALL_INFO_ENTRY).then_some((call.u.entry.nr as i64, call.u.entry.args)))
    }
}

/// For a thread that has stopped with SIGSEGV or its like: the address at fault, unless a process has sent the signal.
pub fn fault_address(thread: i32) -> Option<u64> {
    // SAFETY: zeros are a valid `siginfo_t`, the request writes one, and every member of its union is plain data.
    unsafe {
        let mut signal: libc::siginfo_t = std::mem::zeroed();
        let is_read = libc::ptrace(libc::PTRACE_GETSIGINFO, thread, 0usize, &raw mut signal) == 0;
        (is_read && signal.si_code > 0).then(|| signal.si_addr() as u64)
    }
}

/// Ctrl-C then ends only a command that has been started, and the report on it still follows.
pub fn ignore_interrupts() {
    // SAFETY: this installs no handler.
    unsafe { libc::signal(libc::SIGINT, libc::SIG_IGN) };
}

pub fn unshare(namespaces: UnshareFlags) -> io::Result<()> {
    // SAFETY: the table of descriptors stays shared.
    unsafe { unshare_unsafe(namespaces - UnshareFlags::FILES) }.map_err(super::os_error)
}
