//! What a profile holds, and its parser.
//!
//! build.rs includes this folder to parse the built-in profiles, so it imports nothing else of the crate. It writes
//! them out with `Debug`, which must therefore print valid Rust. It runs on the machine that builds, so the
//! parts of both processors are always here.

#[cfg_attr(target_arch = "x86_64", allow(dead_code))]
pub mod aarch64;
mod build_id;
mod layout;
mod members;
mod parse;
mod text;
mod tunable_table;
mod version;
#[cfg_attr(target_arch = "aarch64", allow(dead_code))]
pub mod x86_64;

pub use build_id::BuildId;
pub use layout::{
    GlobalLayout, LinkMapLayout, MAX_GLOBAL_SIZE, MAX_LINK_MAP_SIZE, MAX_READ_ONLY_SIZE, ReadOnlyLayout, ThreadLayout,
};
pub use members::CpuSection;
pub use parse::{ProfileFor, Provenance};
pub use text::{ParseError, value_in};
pub use tunable_table::{Numbering, Tunable, TunableKind, TunableTable, tunables_in};
pub use version::LibcVersion;

#[cfg(target_arch = "aarch64")]
pub use aarch64 as processor;
#[cfg(target_arch = "x86_64")]
pub use x86_64 as processor;

pub type Profile = ProfileFor<processor::CpuLayout>;
