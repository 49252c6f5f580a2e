//! The loader's binary: what a program without libc must bring along, and the symbols that it exports.

#![cfg(not(test))]
#![no_std]
#![no_main]

mod entry;
mod exports;

use core::fmt::Write;

use myld::sys::heap::Allocator;
use myld::sys::process::{FAILURE, exit, print_error};

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

/// Running out of memory ends up here too, so this must not allocate.
#[panic_handler]
fn panic(panic: &core::panic::PanicInfo) -> ! {
    struct StandardError;
    impl Write for StandardError {
        fn write_str(&mut self, piece: &str) -> core::fmt::Result {
            print_error(piece.as_bytes());
            Ok(())
        }
    }
    let _ = match panic.location().filter(|location| !location.file().ends_with("alloc.rs")) {
        Some(location) => writeln!(StandardError, "myld: internal error at {location}: {}", panic.message()),
        None => writeln!(StandardError, "myld: out of memory: {}", panic.message()),
    };
    exit(FAILURE)
}

myld::string_functions!();
myld::unwinding_stubs!();
