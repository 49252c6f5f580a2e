//! What a profile holds, and its parser.
//!
//! build.rs includes this folder to parse the built-in profiles, so it imports nothing else of the crate. It writes
//! them out with `Debug`, which must therefore print valid Rust.

mod build_id;
mod cpu;
mod layout;
mod parse;
mod text;
mod tunable_table;
mod version;

pub use build_id::BuildId;
pub use cpu::{CpuLayout, PREFERRED_BITS, Preference};
pub use layout::{Global, LinkMap, MAX_GLOBAL_SIZE, MAX_LINK_MAP_SIZE, MAX_READ_ONLY_SIZE, ReadOnly, Thread};
pub use parse::{Profile, Source};
pub use text::{ParseError, value_in};
pub use tunable_table::{Numbering, Tunable, TunableKind, TunableTable, tunables_in};
pub use version::Version;
