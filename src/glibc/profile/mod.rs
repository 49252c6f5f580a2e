//! A profile says where one build of glibc keeps the fields that it shares with its loader.

mod built_in;
mod format;
mod identify;
#[cfg(test)]
pub(crate) mod installed;
pub mod learned;
mod own_loader;
#[cfg(test)]
mod tests;

pub use built_in::BUILT_IN;
pub use format::{
    BuildId, CpuSection, GlobalLayout, LibcVersion, LinkMapLayout, MAX_GLOBAL_SIZE, MAX_LINK_MAP_SIZE,
    MAX_READ_ONLY_SIZE, Numbering, ParseError, Profile, Provenance, ReadOnlyLayout, ThreadLayout, Tunable, TunableKind,
    TunableTable, processor,
};
pub use identify::{Evidence, LibcFingerprint, Mismatch, Unsupported, identify};
pub use own_loader::OwnLoader;
