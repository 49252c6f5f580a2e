//! Telling valgrind what it cannot see for itself.

use core::ops::Range;

use super::client_request::request;

const STACK_REGISTER: u64 = 0x1501;
const STACK_DEREGISTER: u64 = 0x1502;

/// Declares a stack while `work` runs. Valgrind would take a switch to one nearby for a large push or pop.
pub fn with_stack(stack: Range<u64>, work: impl FnOnce()) {
    let id = request([STACK_REGISTER, stack.start, stack.end, 0, 0, 0]);
    work();
    request([STACK_DEREGISTER, id, 0, 0, 0, 0]);
}
