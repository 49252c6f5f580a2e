//! From a library's name to its file, by glibc's rules. Uses no addresses, and can look at another root.

#![forbid(unsafe_code)]

pub mod bundle;
mod candidate;
mod hwcaps;
pub mod ld_cache;
mod ld_cache_extensions;
mod ld_cache_file;
pub mod libc_set;
mod listings;
mod pattern;
mod places;
mod settings;
mod subfolders;
mod system;
pub mod tokens;
mod walk;

pub use candidate::{Candidate, read_layout};
pub use hwcaps::Hwcaps;
pub use ld_cache_extensions::{Extensions, SystemTunable};
pub use listings::FolderListing;
pub use pattern::matches_file;
pub use places::{Lineage, Place, Requester, Rule};
pub use settings::{SearchOptions, Settings};
pub use system::{FolderScheme, release_of_system_libc, system_release};
pub use walk::{Attempt, Learned, Outcome, Redirect, Search};
