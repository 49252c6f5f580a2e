//! The functions that C code calls. Each checks and converts its raw arguments, and leaves the work to safe code.
//!
//! All have the same safety contract: the arguments must be as the C declaration of the function requires.

#![allow(clippy::missing_safety_doc)]

pub mod api;
mod detoured;
mod dlfcn;
mod dlinfo;
pub mod private;

use core::ffi::{CStr, c_char};

use super::{audit, lazy, symbol};
use crate::arch::entry_points::Handlers;
use crate::arch::interception::{Call, Interceptor};
use crate::glibc::globals::Hooks;

/// The loader's side of the assembly entry points.
pub struct Entry;

impl Handlers for Entry {
    extern "C" fn bind_slot(handle: u64, index: u64) -> u64 {
        lazy::bind_slot(handle, index)
    }

    extern "C" fn allocate_tls(module: u64, offset: u64) -> u64 {
        symbol::tls_block(module as u32).wrapping_add(offset)
    }
}

impl Interceptor for Entry {
    extern "C" fn enter(call: &mut Call) -> u64 {
        audit::enter(call)
    }

    extern "C" fn exit(call: &mut Call) {
        audit::exit(call);
    }
}

pub(super) fn hooks() -> Hooks {
    Hooks {
        dlfcn: &raw const dlfcn::TABLE as u64,
        lookup_symbol: private::lookup_vdso_symbol as *const () as u64,
        tls_get_addr_soft: private::tls_get_addr_soft as *const () as u64,
        find_object: private::find_object as *const () as u64,
        readonly_area: private::readonly_area as *const () as u64,
        free_resources: private::nothing as *const () as u64,
    }
}

/// # Safety
/// `string` must be null, or a C string that outlives `'a`.
unsafe fn bytes<'a>(string: *const c_char) -> Option<&'a [u8]> {
    // SAFETY: as the caller promises.
    (!string.is_null()).then(|| unsafe { CStr::from_ptr(string) }.to_bytes())
}
