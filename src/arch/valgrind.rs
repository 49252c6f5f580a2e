//! Asking whether valgrind runs the process, and telling it what it cannot see for itself.

use core::ops::Range;

use super::client_request::request;

const RUNNING_ON_VALGRIND: u64 = 0x1001;
const STACK_REGISTER: u64 = 0x1501;
const STACK_DEREGISTER: u64 = 0x1502;

pub fn is_running() -> bool {
    request([RUNNING_ON_VALGRIND, 0, 0, 0, 0, 0]) != 0
}

/// Declares a stack while `work` runs. Valgrind would take a switch to one nearby for a large push or pop.
pub fn with_stack(stack: Range<u64>, work: impl FnOnce()) {
    let id = request([STACK_REGISTER, stack.start, stack.end, 0, 0, 0]);
    work();
    request([STACK_DEREGISTER, id, 0, 0, 0, 0]);
}
