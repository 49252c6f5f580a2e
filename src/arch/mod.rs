//! All that depends on the processor: its relocations, its features and the assembly.

#[cfg(target_arch = "aarch64")]
mod aarch64;
mod detour;
mod handlers;
mod plt_table;
pub mod relocation;
#[cfg(test)]
mod tests;
mod tls;
pub mod valgrind;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "aarch64")]
pub use aarch64::*;
pub use tls::TlsVariant;
#[cfg(target_arch = "x86_64")]
pub use x86_64::*;
