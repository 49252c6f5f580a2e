//! Seeing the system calls of a command's processes, and each of their mappings just before it goes.

use std::collections::HashMap;
use std::ops::Range;
use std::process::ExitStatus;

use anyhow::Result;

use crate::process::tracer::{Stop, Tracee};

const ALL_ADDRESSES: Range<u64> = 0..u64::MAX;

pub trait Observer {
    /// A process has a new program, of which nothing has run. Returns a number for it, if it is of interest.
    fn started(&mut self, process: i32) -> Option<usize>;

    /// The process is about to lose what it has mapped at these addresses.
    fn leaving(&mut self, run: usize, process: i32, addresses: Range<u64>);

    /// A thread is about to make a system call that removes no mapping.
    fn calling(&mut self, run: usize, thread: Tracee, number: i64, arguments: [u64; 6]);
}

#[derive(Clone, Copy)]
struct Thread {
    run: usize,
    is_first: bool,
}

pub fn follow(command: Tracee, observer: &mut impl Observer) -> Result<ExitStatus> {
    let mut threads: HashMap<Tracee, Thread> = HashMap::new();
    let status = command.follow(|tracee, stop| match (stop, threads.get(&tracee).copied()) {
        (Stop::SystemCall { number: libc::SYS_munmap, arguments: [start, size, ..] }, Some(thread)) => {
            observer.leaving(thread.run, tracee.0, start..start.saturating_add(size));
        }
        (Stop::SystemCall { number: libc::SYS_execve | libc::SYS_execveat, .. }, Some(thread))
        | (Stop::Exiting, Some(thread @ Thread { is_first: true, .. })) => {
            observer.leaving(thread.run, tracee.0, ALL_ADDRESSES);
        }
        (Stop::SystemCall { number, arguments }, Some(thread)) => {
            observer.calling(thread.run, tracee, number, arguments)
        }
        (Stop::Executed, _) => {
            threads.remove(&tracee);
            threads.extend(observer.started(tracee.0).map(|run| (tracee, Thread { run, is_first: true })));
        }
        // The child may have got as far as its own exec already.
        (Stop::Made { child, is_thread }, Some(thread)) => {
            threads.entry(child).or_insert(Thread { is_first: !is_thread, ..thread });
        }
        (Stop::Gone, _) => _ = threads.remove(&tracee),
        _ => {}
    })?;
    for (process, thread) in threads.iter().filter(|(_, thread)| thread.is_first) {
        observer.leaving(thread.run, process.0, ALL_ADDRESSES);
    }
    Ok(status)
}
