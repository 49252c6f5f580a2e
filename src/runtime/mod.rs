//! The live process. Each folder imports only from those above it in this list.

mod state;

mod resolve;

pub mod audit;

mod load;

mod dl;

pub mod abi;

mod cli;

mod redirect;

mod launch;

pub use cli::{CommandLine, command};
pub use launch::{Start, launch};
pub use load::{Bindings, Survey};
pub use redirect::ChildProgram;
