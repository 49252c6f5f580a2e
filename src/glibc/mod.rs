//! Everything that knows libc's private ABI.

pub mod calls;
pub mod descriptor;
pub mod globals;
pub mod library;
pub mod link_map;
mod mutex;
pub mod profile;
pub mod rendezvous;
mod rseq;
pub mod thread;
pub mod tunables;
pub mod variables;
mod x86_64;

use x86_64 as processor;
pub use x86_64::cpu_features;
