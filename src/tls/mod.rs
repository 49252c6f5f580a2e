//! Thread-local storage: where each object's block goes, and each thread's blocks.

mod blocks;
mod dtv;
mod layout;
mod registry;
mod template;

pub use blocks::{Area, LastError, Room, with_current};
pub use layout::{Layout, Module};
pub use registry::{REGISTRY, Registry, has_had_other_threads, with_registry};
pub use template::Template;
