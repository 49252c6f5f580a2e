//! Persistent collections: a clone shares everything, and a change copies only the path to what it changes.
//!
//! Reading them allocates nothing, which signal handlers and unwinders need and the crates of this kind do not offer.

#![forbid(unsafe_code)]

mod map;
mod set;

pub use map::IndexMap;
pub use set::SortedSet;
