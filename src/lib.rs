//! The core of myld, a dynamic loader for x86-64 and AArch64 Linux.
//!
//! These modules are internal: they serve the two binaries, and any release may change them. What programs can rely
//! on is `include/myld.h`, the exported symbols, the options, the variables and the JSON fields.
//!
//! Modules import only from those above them in this list; docs/architecture.md describes each.

#![cfg_attr(not(test), no_std)]

extern crate alloc;

pub mod text;

pub mod span;

pub mod sort;

pub mod persistent;

pub mod limits;

pub mod release;

pub mod arch;

pub mod sys;

pub mod elf;

pub mod memory;

pub mod object;

pub mod error;

pub mod warning;

pub mod trace;

pub mod search;

pub mod graph;

pub mod tls;

pub mod bind;

pub mod glibc;

pub mod cache;

pub mod plan;

pub mod explain;

pub mod runtime;

#[cfg(test)]
mod structure;
