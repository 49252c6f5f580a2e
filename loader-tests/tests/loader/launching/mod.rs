//! Starting a program: from its name to its entry point.

#[cfg(target_arch = "aarch64")]
mod aarch64;
mod bad_files;
mod entry;
pub mod handover;
mod ld_debug;
mod listing;
mod mapping;
mod own_exe;
mod releases;
mod search;
mod secure;
pub mod tunables;
