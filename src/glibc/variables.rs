//! The variables that the loader exports. The binary owns them and gives each field its symbol.

use core::sync::atomic::{AtomicU32, AtomicU64};

use super::profile::{MAX_GLOBAL_SIZE, MAX_READ_ONLY_SIZE};

/// Those that become read-only when the launch is over.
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

#[repr(C, align(64))]
pub struct Changing {
    pub rtld_global: [AtomicU64; MAX_GLOBAL_SIZE / 8],
    pub r_debug: RDebug,
    /// A debugger sets this byte before there is a thread to set it in.
    pub report_events: AtomicU32,
}

/// `struct r_debug_extended` of <link.h>. Its two ints are padded to words.
#[repr(C)]
pub struct RDebug(pub(super) [AtomicU64; 6]);

impl RDebug {
    pub const fn zeroed() -> RDebug {
        RDebug([const { AtomicU64::new(0) }; 6])
    }

    pub fn address(&self) -> u64 {
        self.0.as_ptr() as u64
    }
}

impl Fixed {
    pub const fn zeroed() -> Fixed {
        Fixed {
            rtld_global_ro: [const { AtomicU64::new(0) }; MAX_READ_ONLY_SIZE / 8],
            stack_end: AtomicU64::new(0),
            argv: AtomicU64::new(0),
            stack_guard: AtomicU64::new(0),
            pointer_guard: AtomicU64::new(0),
            memset_threshold: AtomicU64::new(0),
            rseq_offset: AtomicU64::new(0),
            rseq_size: AtomicU32::new(0),
            rseq_flags: AtomicU32::new(0),
            enable_secure: AtomicU32::new(0),
        }
    }
}

impl Changing {
    pub const fn zeroed() -> Changing {
        let rtld_global = [const { AtomicU64::new(0) }; MAX_GLOBAL_SIZE / 8];
        Changing { rtld_global, r_debug: RDebug::zeroed(), report_events: AtomicU32::new(0) }
    }
}

#[derive(Clone, Copy)]
pub struct Exports {
    pub fixed: &'static Fixed,
    pub changing: &'static Changing,
    /// `_dl_debug_state`, where debuggers keep a breakpoint. Like every function pointer, it is in read-only memory.
    pub debug_state: &'static extern "C" fn(),
}
