//! Following other processes, for `myldctl cache train`. Signals are numbers, since real-time ones have no names.

use super::Errno;
use super::process::check;
use crate::arch::syscall;

const PTRACE_GET_SYSCALL_INFO: usize = 0x420e;
const SYSCALL_INFO_ENTRY: u8 = 1;

/// A thread that we trace.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Tracee(pub i32);

/// `struct ptrace_syscall_info`, as it is at a call's entry.
#[derive(Default)]
#[repr(C)]
pub struct SystemCall {
    kind: u8,
    architecture: u32,
    registers: [u64; 2],
    pub number: u64,
    pub arguments: [u64; 6],
}

impl Tracee {
    /// Only for requests that take no address of ours.
    fn request(self, request: usize, number: i32) -> Result<(), Errno> {
        // SAFETY: these requests read and write none of our memory.
        check(unsafe { syscall(libc::SYS_ptrace, [request, self.0 as usize, 0, number as usize]) }).map(drop)
    }

    /// Follows the thread and all that it starts, through each fork, exec and exit.
    pub fn seize(self) -> Result<(), Errno> {
        let births = libc::PTRACE_O_TRACEFORK | libc::PTRACE_O_TRACEVFORK | libc::PTRACE_O_TRACECLONE;
        let others = libc::PTRACE_O_TRACEEXEC | libc::PTRACE_O_TRACEEXIT | libc::PTRACE_O_TRACESYSGOOD;
        self.request(libc::PTRACE_SEIZE as usize, births | others)
    }

    /// Lets it run to its next system call, after delivering `signal` unless that is zero.
    pub fn resume(self, signal: i32) -> Result<(), Errno> {
        self.request(libc::PTRACE_SYSCALL as usize, signal)
    }

    /// Leaves it stopped, as job control wants it.
    pub fn listen(self) -> Result<(), Errno> {
        self.request(libc::PTRACE_LISTEN as usize, 0)
    }

    /// The thread that it has just made.
    pub fn newborn(self) -> Result<Tracee, Errno> {
        let mut id = 0u64;
        let arguments = [libc::PTRACE_GETEVENTMSG as usize, self.0 as usize, 0, &raw mut id as usize];
        // SAFETY: the kernel writes one word.
        check(unsafe { syscall(libc::SYS_ptrace, arguments) }).map(|_| Tracee(id as i32))
    }

    /// The system call that it is about to make. Kernels before 5.3 do not tell.
    pub fn entered_call(self) -> Option<SystemCall> {
        let mut call = SystemCall::default();
        let arguments = [PTRACE_GET_SYSCALL_INFO, self.0 as usize, size_of::<SystemCall>(), &raw mut call as usize];
        // SAFETY: the kernel writes at most the stated size, and any bits are valid for the structure.
        check(unsafe { syscall(libc::SYS_ptrace, arguments) }).ok()?;
        (call.kind == SYSCALL_INFO_ENTRY).then_some(call)
    }
}
