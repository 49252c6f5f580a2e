//! All that changes what libc's calls do, for bundles and for `--own-exe`. A launch knows only [`Redirection`].

mod data;
mod detour;
mod gconv;
mod overlay;
mod own_exe;

use alloc::vec::Vec;
use core::ffi::CStr;

pub use gconv::lend_added_table;

use crate::error::Result;
use crate::object::Object;
use crate::plan::Plan;
use crate::search::bundle::Bundle;
use crate::sys::stack::InitialStack;

/// A launch calls each method once, in this order.
#[derive(Clone, Copy)]
pub enum Redirection {
    Bundle(&'static Bundle<'static>),
    OwnExe,
}

impl Redirection {
    pub fn of(plan: &Plan) -> Option<Redirection> {
        plan.bundle.map(Redirection::Bundle).or(plan.own_exe.then_some(Redirection::OwnExe))
    }

    /// The stack describes the program by now. `options` would have the loader start it in the same way again.
    ///
    /// # Safety
    /// No code but the loader's may have run, and its RELRO must not be protected yet.
    #[cold]
    pub unsafe fn begin(
        self,
        stack: &InitialStack,
        program: &Object,
        loader: &Object,
        options: impl FnOnce() -> Vec<&'static CStr>,
    ) {
        if let Redirection::OwnExe = self {
            // SAFETY: as the caller promises.
            unsafe { own_exe::begin(stack, program, loader, &options()) }
        }
    }

    /// Points libc's symbols at the loader's stubs, before any reference to them is looked up.
    ///
    /// # Safety
    /// None of libc's code may have run, and nothing may be borrowed from its tables.
    #[cold]
    pub unsafe fn detour(self, libc: &Object) -> Result<()> {
        // SAFETY: as the caller promises.
        unsafe {
            match self {
                Redirection::Bundle(bundle) => data::detour(bundle, libc),
                Redirection::OwnExe => own_exe::detour(libc),
            }
        }
    }

    /// # Safety
    /// libc must be ready for its constructors, none may have run, and nothing may be borrowed from it.
    #[cold]
    pub unsafe fn before_constructors(self, libc: &Object) {
        if let Redirection::Bundle(bundle) = self {
            // SAFETY: as the caller promises.
            unsafe { gconv::lend_bundled_table(bundle, libc) };
        }
    }
}
