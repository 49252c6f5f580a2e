//! All that depends on the processor: its relocations, its features and the assembly.

pub mod relocation;
mod tls;
mod x86_64;

pub use tls::TlsVariant;
pub use x86_64::*;
