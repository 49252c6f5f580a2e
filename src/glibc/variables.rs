//! The variables that the loader exports. The binary owns them and gives each field its symbol.

use core::sync::atomic::{AtomicU32, AtomicU64};

use bytemuck::Zeroable;

use super::profile::{MAX_GLOBAL_SIZE, MAX_READ_ONLY_SIZE};

/// Those that become read-only when the launch is over.
#[derive(Zeroable)]
#[repr(C, align(64))]
pub struct Fixed {
    pub rtld_global_ro: [AtomicU64; MAX_READ_ONLY_SIZE / 8],
    pub stack_end: AtomicU64,
    pub argv: AtomicU64,
    pub stack_guard: AtomicU64,
    pub pointer_guard: AtomicU64,
    pub memset_threshold: AtomicU64,
    pub rseq_offset: AtomicU64,
    pub rseq_size: AtomicU32,
    pub rseq_flags: AtomicU32,
    pub enable_secure: AtomicU32,
}

#[derive(Zeroable)]
#[repr(C, align(64))]
pub struct Changing {
    pub rtld_global: [AtomicU64; MAX_GLOBAL_SIZE / 8],
    pub r_debug: RDebug,
    /// A debugger sets this byte before there is a thread to set it in.
    pub report_events: AtomicU32,
}

/// `struct r_debug_extended` of <link.h>. Its two ints are padded to words.
#[derive(Zeroable)]
#[repr(C)]
pub struct RDebug(pub(super) [AtomicU64; 6]);

impl RDebug {
    pub fn address(&self) -> u64 {
        self.0.as_ptr() as u64
    }
}

#[derive(Clone, Copy)]
pub struct Exports {
    pub fixed: &'static Fixed,
    pub changing: &'static Changing,
    /// `_dl_debug_state`, where debuggers keep a breakpoint. Like every function pointer, it is in read-only memory.
    pub debug_state: &'static extern "C" fn(),
}
