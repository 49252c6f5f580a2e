//! Each of myld's parsers behind one function of arbitrary bytes. libFuzzer and the property tests call the same ones.
//!
//! A target panics if myld does, or if a result breaks a promise.

mod cache;
mod elf;
mod ld_cache;
mod read_ahead;
mod sandbox;
mod search_path;
mod tunables;

pub struct Target {
    pub name: &'static str,
    /// Returns whether the input was accepted.
    pub run: fn(&[u8]) -> bool,
    /// Valid inputs to start from.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

pub static TARGETS: &[Target] =
    &[cache::TARGET, elf::TARGET, ld_cache::TARGET, read_ahead::TARGET, search_path::TARGET, tunables::TARGET];
