//! Whether the loader may make system calls that glibc's does not.
//!
//! A seccomp filter that was made by tracing glibc's loader kills the process for any other call or mmap flag. So
//! the extra ones, which only save time, are made when the user has consented or the kernel says that no filter is
//! in force. That answer holds until code other than the loader's runs, which might install one.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU8, AtomicU64};

use super::file::{FileSystem, READ};

const UNKNOWN: u8 = 0;
const UNFILTERED: u8 = 1;
const CONSENTED: u8 = 2;
const FORBIDDEN: u8 = 3;

/// Asking the kernel costs about what prefaulting this many bytes saves.
const WORTH_ASKING: u64 = 128 << 10;

static STATE: AtomicU8 = AtomicU8::new(UNKNOWN);
/// How many bytes this load would have liked to prefault.
static WANTED: AtomicU64 = AtomicU64::new(0);

/// The user has set a variable that allows the extra calls.
pub fn consent() {
    STATE.store(CONSENTED, Relaxed);
}

/// Huge pages need consent, since they can cost more than they save where launches are seconds apart.
pub fn has_consent() -> bool {
    STATE.load(Relaxed) == CONSENTED
}

/// Call this before any code of the program runs.
pub fn forbid_extra_calls() {
    STATE.store(FORBIDDEN, Relaxed);
}

/// Lets a later load ask again. The process must have one thread, as any other could filter them all meanwhile.
pub fn ask_again() {
    WANTED.store(0, Relaxed);
    STATE.store(UNKNOWN, Relaxed);
}

pub fn allows_extra_calls() -> bool {
    if STATE.load(Relaxed) == UNKNOWN {
        STATE.store(if is_unfiltered() { UNFILTERED } else { FORBIDDEN }, Relaxed);
    }
    STATE.load(Relaxed) != FORBIDDEN
}

/// Whether to ask for `size` bytes of pages at once. A small load is not worth the question.
pub fn allows_prefaulting(size: u64) -> bool {
    let is_small = || WANTED.fetch_add(size, Relaxed).saturating_add(size) < WORTH_ASKING;
    !(STATE.load(Relaxed) == UNKNOWN && is_small()) && allows_extra_calls()
}

/// What the kernel says right now. The heap calls this, so it must not allocate.
#[cold]
pub fn is_unfiltered() -> bool {
    status_has(b"\nSeccomp:\t0\n")
}

/// Whether the kernel says that a filter is in force. Without /proc, it says nothing.
pub fn is_filtered() -> bool {
    status_has(b"\nSeccomp:\t2\n")
}

/// Whether no debugger or tracer follows the process.
pub fn is_untraced() -> bool {
    status_has(b"\nTracerPid:\t0\n")
}

/// Whether no blocked signal waits for the process.
pub fn has_no_pending_signal() -> bool {
    status_has(b"\nShdPnd:\t0000000000000000\n")
}

#[inline(always)]
fn status_has(line: &[u8]) -> bool {
    let Ok(status) = FileSystem::OWN.open_with(b"/proc/self/status", READ) else { return false };
    has_line(line, |buffer| rustix::io::read(&status, buffer).unwrap_or(0))
}

/// Reads piece by piece, as the line comes after one that lists up to 65,536 groups.
fn has_line(line: &[u8], mut read: impl FnMut(&mut [u8]) -> usize) -> bool {
    let (mut buffer, mut matched) = ([0; 1536], 0);
    loop {
        let length = read(&mut buffer);
        for &byte in &buffer[..length] {
            matched = if byte == line[matched] { matched + 1 } else { usize::from(byte == b'\n') };
            if matched == line.len() {
                return true;
            }
        }
        if length == 0 {
            return false;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    #[test]
    fn a_line_is_found_wherever_the_reads_cut_it() {
        for groups in 1500..1560 {
            for (mode, expected) in [("0", true), ("2", false)] {
                let status =
                    format!("Name:\tSeccomp:\t0\nGroups:{}\n\nSeccomp:\t{mode}\nCpus:\t0\n", "1".repeat(groups));
                let mut status = status.as_bytes();
                assert_eq!(has_line(b"\nSeccomp:\t0\n", |buffer| status.read(buffer).unwrap()), expected);
            }
        }
    }
}
