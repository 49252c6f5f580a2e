//! Everything that knows libc's private ABI.

pub mod profile;
