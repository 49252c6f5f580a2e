//! A page of jumps at an address that an image knows, into the loader, whose address it cannot know.
//!
//! Through it, a library that only needs the loader for lazy binding and TLS keeps all its data pages clean.

use crate::arch::{self, PAGE};
use crate::sys::Errno;
use crate::sys::pages::{Fill, Pages, Protection, READ_WRITE, Source};
use crate::sys::record::Record;

#[derive(Clone, Copy)]
pub enum Door {
    LazyBinding,
    TlsGetAddr,
}

pub struct Gate(Pages);

impl Door {
    pub fn address(self, gate: u64) -> u64 {
        gate + (self as usize * arch::FAR_JUMP_SIZE) as u64
    }
}

impl Gate {
    /// `targets` has an address for each door. Fails if the page is taken, or the process may not make code.
    pub fn open(address: u64, targets: [u64; 2]) -> Result<Gate, Errno> {
        let mut pages = Pages::starting_at(address);
        pages.grow(PAGE, Fill { populate: true, ..Fill::new(Source::Zeros, READ_WRITE) })?;
        // SAFETY: the page is new, writable until it is protected, and not written after that.
        unsafe {
            Record::at(address, PAGE as usize).fill(0, targets.map(arch::far_jump).as_flattened(), 0);
            pages.protect(pages.range(), Protection::READ | Protection::EXEC)?;
        }
        Ok(Gate(pages))
    }

    pub fn keep_open(self, is_sealed: bool) {
        if is_sealed {
            let _ = self.0.seal(self.0.range());
        }
        core::mem::forget(self.0);
    }
}
