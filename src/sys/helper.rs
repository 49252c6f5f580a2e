//! A process that works beside a launch, and that the program cannot come upon.
//!
//! It is the orphan of a child that is gone before the program starts. So the program has no second thread, no child to
//! wait for, no SIGCHLD to get and no child's time in its accounts. And it executes the loader's own file: a mere copy
//! would pass for a second instance of the program, and keep its file busy.

use alloc::ffi::CString;
use alloc::vec::Vec;
use core::ffi::CStr;
use core::ptr::null;

use rustix::fd::AsRawFd;
use rustix::fs::{MemfdFlags, OFlags, memfd_create};
use rustix::io::retry_on_intr;
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::{Resource, WaitId, WaitIdOptions, chdir, child_subreaper, getpid, getrlimit, setsid, waitid};

use super::file::{FileSystem, READ, names_in, read_link, write_all};
use super::maps::path_mapped_at;
use super::process::{check, close, execute, exit};
use super::{Errno, sandbox};
use crate::arch::{syscall, valgrind};

/// PROC_PID_INIT_INO of <linux/proc_ns.h>, as a link in /proc shows it.
const FIRST_PID_NAMESPACE: &[u8] = b"pid:[4026531836]";
const ANY_CHILD: WaitIdOptions = WaitIdOptions::EXITED.union(WaitIdOptions::from_bits_retain(libc::__WALL as u32));
/// A lower limit on the user's processes may have been cut to fit the program.
const AMPLE_PROCESSES: u64 = 1024;

/// The kernel's `struct sigaction`: the handler, the flags, the restorer and the mask.
type SignalAction = [usize; 4];

/// Starts `myld OPTION VALUE` with no descriptor but its standard input, and returns whether that could be done unseen.
/// The process must have one thread.
pub fn start(words: [&CStr; 2], input: &dyn Fn() -> Vec<u8>) -> bool {
    let Some(descriptors) = would_go_unseen().then(open_descriptors).flatten() else { return false };
    // It ends without a byte once the loader is executed.
    let Ok((outcome, complaint)) = pipe_with(PipeFlags::CLOEXEC) else { return false };
    // The kernel then reaps the child itself, and sends no signal.
    let inherited = swap_action_for_children(&[libc::SIG_IGN, 0, 0, 0]);
    let child = fork();
    if child == Ok(0) {
        drop(outcome);
        // SAFETY: the owners are in frames that this copy never returns to.
        descriptors.into_iter().for_each(|descriptor| unsafe { close(descriptor) });
        match setsid().and_then(|_| chdir(c"/")).and_then(|()| fork()) {
            Ok(0) => _ = become_loader(words, &input()),
            Ok(_) => exit(0),
            Err(_) => {}
        }
        let _ = write_all(complaint, b"!");
        exit(0);
    }
    drop(complaint);
    // It fails once the child is gone, and with it the copies of the program's pipes and locks.
    while matches!(waitid(WaitId::All, ANY_CHILD), Ok(_) | Err(Errno::INTR)) {}
    swap_action_for_children(&inherited);
    child.is_ok() && retry_on_intr(|| rustix::io::read(&outcome, &mut [0])) == Ok(0)
}

/// Descriptor 0 must be free. Returns only on failure.
fn become_loader([option, value]: [&CStr; 2], input: &[u8]) -> Option<Errno> {
    let loader = CString::new(path_mapped_at(become_loader as *const () as u64)?).ok()?;
    // Writing beyond the limit would raise SIGXFSZ.
    getrlimit(Resource::Fsize).current.is_none_or(|limit| limit >= input.len() as u64).then_some(())?;
    let standard_input = memfd_create(c"myld", MemfdFlags::empty()).ok()?;
    write_all(&standard_input, input).ok()?;
    let arguments = [c"myld".as_ptr(), option.as_ptr(), value.as_ptr(), null()];
    Some(execute(&loader, arguments.as_ptr() as usize, 0))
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
        // Ignoring SIGCHLD would discard one.
        && sandbox::has_no_pending_signal()
        && getrlimit(Resource::Nproc).current.is_none_or(|limit| limit >= AMPLE_PROCESSES)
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
