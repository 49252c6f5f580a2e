//! The entry stub.

use myld::memory::Mapping;
use myld::runtime::{Start, launch};
use myld::sys::process::die;
use myld::sys::stack::InitialStack;
use myld::sys::{spare_stack, thread};

myld::entry_stub!(start);

/// # Safety
/// Only `_start` may call it.
unsafe extern "C" fn start(stack: *mut u64, header: u64) -> Start {
    // SAFETY: the kernel starts a process with one thread, and no other can start before libc does.
    unsafe { thread::begin_without_pointer() };
    // SAFETY: `_start` passes the initial stack pointer, and the loader's own ELF header.
    let (stack, own) = unsafe { (InitialStack::new(stack), Mapping::adopt_at_header(header)) };
    let own = own.unwrap_or_else(|_| die("the loader's own headers are damaged"));
    spare_stack::if_first_is_small(|| launch(stack, own, crate::exports::all()))
}
