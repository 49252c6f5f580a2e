//! Everything that knows libc's private ABI.

#[cfg(target_arch = "aarch64")]
mod aarch64;
pub mod calls;
pub mod descriptor;
pub mod file_calls;
pub mod globals;
pub mod library;
pub mod link_map;
pub mod loader;
mod mutex;
pub mod profile;
pub mod profiles;
pub mod rendezvous;
pub mod rewrite;
mod rseq;
pub mod secure;
pub mod sets;
pub mod thread;
pub mod tunables;
pub mod variables;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "aarch64")]
use aarch64 as processor;
pub use processor::cpu_features;
#[cfg(target_arch = "x86_64")]
use x86_64 as processor;
