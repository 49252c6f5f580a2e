//! All that depends on the processor: its relocations, its features and the assembly.

#[cfg(target_arch = "aarch64")]
mod aarch64;
mod detour;
mod handlers;
pub mod machine;
mod plt_table;
pub mod relocation;
mod system_call;
#[cfg(test)]
mod tests;
mod tls;
pub mod valgrind;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "aarch64")]
pub use aarch64::*;
pub use machine::{machine, relocation_kind, relocation_name};
pub use tls::TlsVariant;
#[cfg(target_arch = "x86_64")]
pub use x86_64::*;

pub const NAME: &str = machine::OWN.name;
pub const MACHINE: u16 = machine::OWN.number;
pub const LOADER_SONAME: &[u8] = machine::OWN.loader_soname;
pub const LOADER_PATH: &[u8] = machine::OWN.loader_path;
/// `$LIB` and the default folders, on Debian and its derivatives and then in the RHEL family.
pub const MULTIARCH_FOLDERS: (&[u8], &[u8]) = machine::OWN.multiarch_folders;
pub const LIB64_FOLDERS: (&[u8], &[u8]) = (b"lib64", b"/lib64:/usr/lib64");
