//! A process that works beside a launch, and that the program cannot come upon.
//!
//! It is the orphan of a child that is gone before the program starts. So the program has no second thread, no child to
//! wait for, no SIGCHLD to get and no child's time in its accounts.

use alloc::vec::Vec;

use rustix::fd::AsRawFd;
use rustix::fs::OFlags;
use rustix::process::{WaitId, WaitIdOptions, child_subreaper, getpid, setsid, test_kill_process, waitid};

use super::file::{FileSystem, READ, names_in, read_link};
use super::process::{check, close, exit};
use super::{Errno, sandbox};
use crate::arch::{syscall, valgrind};

/// PROC_PID_INIT_INO of <linux/proc_ns.h>, as a link in /proc shows it.
const FIRST_PID_NAMESPACE: &[u8] = b"pid:[4026531836]";
const ANY_CHILD: WaitIdOptions = WaitIdOptions::EXITED.union(WaitIdOptions::from_bits_retain(libc::__WALL as u32));

/// The kernel's `struct sigaction`: the handler, the flags, the restorer and the mask.
type SignalAction = [usize; 4];

/// Starts `work` in a copy of the process that has no descriptors, and returns whether that could be done unseen.
/// `work` can ask whether the launch's process still exists. The process must have one thread.
pub fn start(work: &dyn Fn(&dyn Fn() -> bool)) -> bool {
    let Some(descriptors) = would_go_unseen().then(open_descriptors).flatten() else { return false };
    let launch = getpid();
    // The kernel then reaps the child itself, and sends no signal.
    let inherited = swap_action_for_children(&[libc::SIG_IGN, 0, 0, 0]);
    let child = fork();
    if child == Ok(0) {
        // SAFETY: the owners are in frames that this copy never returns to.
        descriptors.into_iter().for_each(|descriptor| unsafe { close(descriptor) });
        if setsid().is_ok() && fork() == Ok(0) {
            work(&|| test_kill_process(launch) != Err(Errno::SRCH));
        }
        exit(0);
    }
    // It fails once the child is gone, and with it the copies of the program's pipes and locks.
    while matches!(waitid(WaitId::All, ANY_CHILD), Ok(_) | Err(Errno::INTR)) {}
    swap_action_for_children(&inherited);
    child.is_ok()
}

fn would_go_unseen() -> bool {
    // In any other namespace, process 1 is some program that may never reap an orphan, or be surprised by one.
    let has_init = || read_link(b"/proc/self/ns/pid_for_children").is_some_and(|link| link == FIRST_PID_NAMESPACE);
    let adopts_orphans = || getpid().is_init() || child_subreaper() != Ok(None);
    // One from before the exec would lose its status if it ended while SIGCHLD is ignored.
    let has_child =
        || waitid(WaitId::All, ANY_CHILD | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT).err() != Some(Errno::CHILD);
    sandbox::is_unfiltered()
        && sandbox::is_untraced()
        && !valgrind::is_running()
        && has_init()
        && !adopts_orphans()
        && !has_child()
}

/// Needs /proc.
pub fn open_descriptors() -> Option<Vec<i32>> {
    let folder = FileSystem::OWN.open_with(b"/proc/self/fd", READ | OFlags::DIRECTORY).ok()?;
    let mut numbers = Vec::new();
    for name in names_in(&folder).ok()? {
        let number = str::from_utf8(&name).ok().and_then(|digits| digits.parse().ok());
        numbers.extend(number.filter(|&number: &i32| number != folder.as_raw_fd()));
    }
    Some(numbers)
}

fn fork() -> Result<usize, Errno> {
    // SAFETY: the child shares no memory, and goes on with its copy of this stack.
    check(unsafe { syscall(libc::SYS_clone, [libc::SIGCHLD as usize, 0, 0, 0]) })
}

fn swap_action_for_children(action: &SignalAction) -> SignalAction {
    let mut previous = SignalAction::default();
    let arguments = [libc::SIGCHLD as usize, action.as_ptr() as usize, previous.as_mut_ptr() as usize, 8];
    // SAFETY: both have the kernel's layout, and the action is to ignore the signal or what it was before.
    unsafe { syscall(libc::SYS_rt_sigaction, arguments) };
    previous
}
