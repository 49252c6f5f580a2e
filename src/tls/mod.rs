//! Thread-local storage: where each object's block goes, and each thread's blocks.

mod blocks;
mod dtv;
mod layout;
mod registry;
mod room;
mod template;

pub use blocks::{Area, LastError, with_current};
pub use layout::{Layout, Module};
pub use registry::{REGISTRY, Registry, with_registry};
pub use room::Room;
pub use template::Template;
