//! The core of myld, a dynamic loader for x86-64 Linux.

#![cfg_attr(not(test), no_std)]

extern crate alloc;

pub mod arch;
pub mod glibc;
