//! Everything that knows libc's private ABI.

pub mod cpu_features;
pub mod profile;
pub mod tunables;
