//! Thread-local storage: where each object's block goes, and each thread's blocks.

mod blocks;
mod dtv;
mod far;
mod last_error;
mod layout;
mod loaded;
mod registry;
mod slot;
mod template;

pub use blocks::{Area, existing_block, with_current};
pub use last_error::{LastError, LastErrors};
pub use layout::{Module, TlsLayout};
pub use loaded::{set_template, with_template};
pub use registry::{REGISTRY, Registry, with_registry};
pub use slot::DynamicBlock;
pub use template::Template;
