//! The live process. Each folder imports only from those above it in this list.

mod state;

mod resolve;

pub mod audit;

mod load;

mod dl;

pub mod abi;

mod launch;

pub use launch::{Command, Start, is_myld, launch};
pub use load::{Bindings, Survey};
pub use state::hwcaps;
