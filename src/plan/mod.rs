//! What a launch will do, worked out from its environment, its arguments and its program.
//!
//! The loader runs a [`Plan`], and myldctl reports on one. Making it changes nothing, and it borrows nothing from the
//! environment, which a program may overwrite.

#![forbid(unsafe_code)]

mod bundle;
mod drivers;
mod model;
mod stores;
mod variables;

pub use bundle::{is_launcher, launcher_at, launcher_beside};
pub use model::{Action, CacheChoice, Carried, Diagnostics, Placement, Plan, System};
pub use variables::{decides_load, split_variable};
