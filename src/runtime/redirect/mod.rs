//! All that changes what libc's calls do, for bundles, `--own-exe` and `--carry`. A launch knows only [`Redirection`].

mod carry;
mod data;
mod detour;
mod execute;
mod gconv;
mod hook;
mod links;
mod overlay;
mod own_exe;

use alloc::vec::Vec;
use core::ffi::CStr;

pub use carry::ChildProgram;
pub use data::start_script;
pub use gconv::lend_added_table;

use crate::error::Result;
use crate::graph::Graph;
use crate::object::Object;
use crate::plan::{Carried, Plan};
use crate::runtime::state::process::Process;
use crate::search::bundle::Bundle;
use crate::sys::stack::InitialStack;

/// A launch calls each method at most once, in this order.
#[derive(Clone, Copy)]
pub enum Redirection {
    Bundle(&'static Bundle<'static>),
    Carry(&'static Carried),
    OwnExe,
}

impl Redirection {
    pub fn of(plan: &'static Plan) -> Option<Redirection> {
        let carry = plan.carried.as_ref().map(Redirection::Carry);
        plan.bundle.map(Redirection::Bundle).or(carry).or(plan.own_exe.then_some(Redirection::OwnExe))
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
        // SAFETY: as the caller promises. A carried program was mapped from a copy of its descriptor.
        unsafe {
            match self {
                Redirection::Bundle(bundle) => data::begin(bundle, stack, program),
                Redirection::Carry(carried) => carry::begin(carried, stack, program, loader),
                Redirection::OwnExe => own_exe::begin(stack, program, loader, &options()),
            }
        }
    }

    /// Leads libc's calls to the loader, before any reference to its symbols is looked up.
    ///
    /// # Safety
    /// None of libc's code may have run, and nothing may be borrowed from its tables.
    #[cold]
    pub unsafe fn detour(self, libc: &Object) -> Result<()> {
        // SAFETY: as the caller promises.
        unsafe {
            match self {
                Redirection::Bundle(_) => data::take_over(libc),
                Redirection::Carry(_) => carry::detour(libc),
                Redirection::OwnExe => own_exe::detour(libc),
            }
        }
    }

    /// Another loader would detour nothing, so a carried program is left to the kernel if that can start it.
    pub fn before_hand_over(self, process: &Process) {
        if let Redirection::Carry(_) = self {
            carry::start_natively(process);
        }
    }

    /// # Safety
    /// libc must be ready for its constructors, none may have run, and nothing may be borrowed from it.
    #[cold]
    pub unsafe fn before_constructors(self, process: &Process, graph: &Graph, libc: Option<&Object>) {
        if let Redirection::Carry(_) = self {
            // SAFETY: as the caller promises.
            unsafe { carry::before_constructors(process, graph, libc) };
        }
    }
}
