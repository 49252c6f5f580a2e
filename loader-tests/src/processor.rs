//! What tests must spell differently on each processor.

pub const IS_X86_64: bool = cfg!(target_arch = "x86_64");

pub const fn either<T: Copy>(on_x86_64: T, on_aarch64: T) -> T {
    if IS_X86_64 { on_x86_64 } else { on_aarch64 }
}

/// As in AT_PLATFORM. A fixture in a subfolder of this name takes the place of its topic's own.
pub const PLATFORM: &str = std::env::consts::ARCH;
pub const MACHINE: u16 = either(libc::EM_X86_64, libc::EM_AARCH64);
pub const LOADER_NAME: &str = either("ld-linux-x86-64.so.2", "ld-linux-aarch64.so.1");
pub const MULTIARCH_FOLDER: &str = either("/usr/lib/x86_64-linux-gnu", "/usr/lib/aarch64-linux-gnu");

/// The compiler's flags for TLS through descriptors, and through calls of `__tls_get_addr`.
pub const TLS_DESCRIPTORS: &str = either("-mtls-dialect=gnu2", "-mtls-dialect=desc");
pub const TLS_CALLS: &str = either("-mtls-dialect=gnu", "-mtls-dialect=trad");
