//! The glibcs that `myldctl libc add` has stored, for programs that need a newer one than the system's.

#![forbid(unsafe_code)]

mod catalogue;
mod choice;
pub mod index;

pub use catalogue::{Catalogue, SetReference, folder_beside, system_folder};
pub use choice::{lacks_version, oldest_sufficient};
