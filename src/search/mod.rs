//! From a library's name to its file, by glibc's rules. Uses no addresses, and can look at another root.

#![forbid(unsafe_code)]

pub mod bundle;
mod candidate;
pub mod ld_cache;
mod ld_cache_file;
mod places;
mod settings;
mod subfolders;
pub mod tokens;
mod walk;

pub use candidate::{Candidate, read_layout};
pub use places::{Lineage, Place, Requester, Rule};
pub use settings::{Hwcaps, Settings};
pub use walk::{Attempt, Learned, Outcome, Redirect, Search};
