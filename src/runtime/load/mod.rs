//! Bringing objects into the process and taking them out, for a launch and for dlopen alike.

pub mod commit;
mod direct_plt;
pub mod fork;
pub mod init;
mod late;
pub mod lazy;
pub mod link_maps;
mod modules;
pub mod placement;
mod stages;
mod survey;
mod transaction;
pub mod unload;
mod watch;

pub use stages::{Load, Query};
pub use survey::{Bindings, Survey};
pub use transaction::{LoadSource, Transaction};
