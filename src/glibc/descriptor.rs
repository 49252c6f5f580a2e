//! Reading `struct pthread`, libc's descriptor of a thread.

use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU8, AtomicU32};

use super::profile;
use crate::arch::{self, TlsVariant};
use crate::sys::record::Record;
use crate::tls::{self, Area};

pub const STACK_MODE_USER: u32 = 2;

#[derive(Clone, Copy)]
pub struct Descriptor<'a> {
    pub(super) record: Record<'a>,
    layout: &'static profile::ThreadLayout,
}

/// From the thread pointer to the descriptor.
pub fn offset(layout: &profile::ThreadLayout) -> isize {
    if arch::TLS_VARIANT == TlsVariant::Two { 0 } else { -(layout.size as isize) }
}

/// The kernel's id of the calling thread. A seccomp filter may forbid asking the kernel.
pub fn own_thread_id(layout: &'static profile::ThreadLayout) -> u32 {
    let id = |area: Area| Descriptor::in_area(area, layout).record.field::<AtomicU32>(layout.tid).load(Relaxed);
    tls::with_current(|blocks| id(blocks.area())).unwrap_or(0)
}

impl<'a> Descriptor<'a> {
    pub(super) fn in_area(area: Area<'a>, layout: &'static profile::ThreadLayout) -> Self {
        Descriptor { record: area.memory.from(area.pointer_offset.wrapping_add_signed(offset(layout))), layout }
    }

    /// Whether the stack is the program's own or the kernel's, rather than one that libc made.
    pub fn has_user_stack(self) -> bool {
        let flag_is_set = |offset| self.record.field::<AtomicU8>(offset).load(Relaxed) != 0;
        let mode_is_user = |offset| self.record.field::<AtomicU32>(offset).load(Relaxed) == STACK_MODE_USER;
        self.layout.user_stack.is_some_and(flag_is_set) || self.layout.stack_mode.is_some_and(mode_is_user)
    }

    /// The stack, less its guard. The first thread's counts from address zero.
    pub fn stack(self) -> Range<u64> {
        let [start, size, guard] = [self.layout.stackblock, self.layout.stackblock_size, self.layout.guardsize]
            .map(|offset| self.record.word(offset).load(Relaxed));
        start + guard..start + size
    }
}
