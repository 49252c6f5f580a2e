//! The functions that C code calls. Each checks and converts its raw arguments, and leaves the work to safe code.
//!
//! All have the same safety contract: the arguments must be as the C declaration of the function requires.

#![allow(clippy::missing_safety_doc)]

pub mod api;
mod dlerror;
mod dlfcn;
mod dlinfo;
pub mod private;

use core::ffi::{CStr, c_char};

pub use super::load::lazy::FirstUse;
use crate::glibc::globals::Hooks;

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
pub(super) unsafe fn bytes<'a>(string: *const c_char) -> Option<&'a [u8]> {
    // SAFETY: as the caller promises.
    (!string.is_null()).then(|| unsafe { CStr::from_ptr(string) }.to_bytes())
}
