//! The build and the harness themselves.

mod cargo_install;
mod skips;
