//! System calls on the process and the calling thread that rustix does not offer without libc's start-up.

use core::ffi::CStr;

use rustix::fd::{BorrowedFd, OwnedFd};

use super::Errno;
use super::file::write_all;
use crate::arch::syscall;
use crate::text;

/// The status of a failed launch, as glibc's.
pub const FAILURE: i32 = 127;

/// Turns the kernel's return value into a result.
pub fn check(result: isize) -> Result<usize, Errno> {
    if (-4095..0).contains(&result) { Err(Errno::from_raw_os_error(-result as i32)) } else { Ok(result as usize) }
}

pub fn exit(status: i32) -> ! {
    loop {
        // SAFETY: exit_group reads no memory.
        unsafe { syscall(libc::SYS_exit_group, [status as usize, 0, 0, 0]) };
    }
}

/// Writes to a descriptor that the process was given. A closed or full stream is not the loader's problem.
pub fn write_to(descriptor: i32, bytes: &[u8]) {
    // SAFETY: the borrow ends with this call, and writing to a closed descriptor only fails.
    let _ = write_all(unsafe { BorrowedFd::borrow_raw(descriptor) }, bytes);
}

/// Writes what RLIMIT_FSIZE allows, without the SIGXFSZ that would end the program.
pub fn write_up_to_limit(file: &OwnedFd, bytes: &[u8]) {
    let _blocked = SignalsBlocked::begin();
    if write_all(file, bytes) == Err(Errno::FBIG) {
        let (signal, no_wait) = (1u64 << (libc::SIGXFSZ - 1), [0i64; 2]);
        // SAFETY: the set has the 8 bytes that the last argument states, and `no_wait` is a timespec.
        unsafe { syscall(libc::SYS_rt_sigtimedwait, [&raw const signal as usize, 0, no_wait.as_ptr() as usize, 8]) };
    }
}

pub fn print(bytes: &[u8]) {
    write_to(libc::STDOUT_FILENO, bytes);
}

pub fn print_error(bytes: &[u8]) {
    write_to(libc::STDERR_FILENO, bytes);
}

/// Ends the process for a fault that no caller can be told of.
pub fn die(reason: &str) -> ! {
    print_error(&text!["myld: ", reason, "\n"]);
    exit(FAILURE)
}

/// A descriptor of our own for the file that the program's `descriptor` refers to.
pub fn duplicate(descriptor: i32) -> Result<OwnedFd, Errno> {
    if descriptor < 0 {
        return Err(Errno::BADF);
    }
    // SAFETY: the borrow ends with this call, and duplicating a closed descriptor only fails.
    rustix::io::fcntl_dupfd_cloexec(unsafe { BorrowedFd::borrow_raw(descriptor) }, 0)
}

/// # Safety
/// Nothing may own or use `descriptor`.
pub unsafe fn close(descriptor: i32) {
    // SAFETY: as the caller promises.
    unsafe { syscall(libc::SYS_close, [descriptor as usize, 0, 0, 0]) };
}

/// Returns only on failure. `arguments` and `environment` are addresses of null-terminated arrays.
pub fn execute(path: &CStr, arguments: usize, environment: usize) -> Errno {
    // SAFETY: execve only reads, and the kernel checks the addresses.
    let result = unsafe { syscall(libc::SYS_execve, [path.as_ptr() as usize, arguments, environment, 0]) };
    check(result).err().unwrap_or(Errno::NOEXEC)
}

/// Nanoseconds on one of the kernel's clocks, or 0 if it cannot be read.
pub fn clock(clock: libc::clockid_t) -> i64 {
    let mut time = [0i64; 2];
    // SAFETY: `time` has the layout of a timespec.
    unsafe { syscall(libc::SYS_clock_gettime, [clock as usize, time.as_mut_ptr() as usize, 0, 0]) };
    time[0] * 1_000_000_000 + time[1]
}

/// How often the calling thread has faulted, and how often it was made to give up its processor.
pub fn faults_and_preemptions() -> (u64, u64) {
    let usage = resource_usage();
    ((usage.ru_minflt + usage.ru_majflt) as u64, usage.ru_nivcsw as u64)
}

/// Whether the calling thread has needed anything that was not in the page cache.
pub fn has_read_from_disk() -> bool {
    let usage = resource_usage();
    usage.ru_inblock > 0 || usage.ru_majflt > 0
}

fn resource_usage() -> libc::rusage {
    // SAFETY: the structure is all integers, and getrusage writes nothing else.
    unsafe {
        let mut usage: libc::rusage = core::mem::zeroed();
        syscall(libc::SYS_getrusage, [libc::RUSAGE_THREAD as usize, &raw mut usage as usize, 0, 0]);
        usage
    }
}

pub fn thread_id() -> u32 {
    // SAFETY: gettid reads no memory.
    unsafe { syscall(libc::SYS_gettid, [0; 4]) as u32 }
}

pub fn process_id() -> u32 {
    // SAFETY: getpid reads no memory.
    unsafe { syscall(libc::SYS_getpid, [0; 4]) as u32 }
}

/// Keeps signal handlers off the calling thread until dropped.
pub struct SignalsBlocked {
    previous: Option<u64>,
}

impl SignalsBlocked {
    pub fn begin() -> Self {
        SignalsBlocked { previous: swap_signal_mask(u64::MAX) }
    }
}

impl Drop for SignalsBlocked {
    fn drop(&mut self) {
        self.previous.and_then(swap_signal_mask);
    }
}

fn swap_signal_mask(mask: u64) -> Option<u64> {
    let mut previous = 0u64;
    let arguments = [libc::SIG_SETMASK as usize, &raw const mask as usize, &raw mut previous as usize, 8];
    // SAFETY: both sets have the 8 bytes that the last argument states.
    check(unsafe { syscall(libc::SYS_rt_sigprocmask, arguments) }).ok().map(|_| previous)
}
