//! All that depends on the processor: its relocations, its features and the assembly.

pub mod relocation;
mod x86_64;

pub use x86_64::*;
