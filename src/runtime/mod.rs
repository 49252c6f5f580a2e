//! The live process: the launch, dlopen and dlclose, constructors and destructors, and the entry points from C.

pub mod abi;
pub mod audit;
mod cached;
mod cancellation;
mod close;
mod command_line;
mod commit;
mod config;
mod direct_plt;
mod fork;
mod handover;
mod init;
mod late;
mod launch;
mod lazy;
mod link;
mod listing;
mod open;
mod own_exe;
mod placers;
mod platform;
mod process;
mod program;
mod recording;
mod relaunch;
mod sanitizers;
mod startup;
mod survey;
mod symbol;
mod system_facts;
mod usage;
mod world;

pub use handover::is_myld;
pub use launch::{Start, launch};
pub use process::hwcaps;
pub use survey::{Bindings, Survey};
