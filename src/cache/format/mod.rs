//! What a cache file holds. docs/cache.md describes the format.

pub mod chain;
pub mod closure;
pub mod entry;
pub mod member;
pub mod stored;
