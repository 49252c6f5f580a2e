//! Code that is particular to one processor architecture.

mod x86_64;

pub use x86_64::*;
