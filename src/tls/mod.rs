//! Thread-local storage: where each object's block goes, and each thread's blocks.

mod layout;
pub mod threads;

pub use layout::{Layout, Module};
