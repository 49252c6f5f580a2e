//! `struct pthread`. libc fills it in for the threads that it starts, and expects the loader to for the first.

use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

use super::globals::{Auxiliary, Globals};
use super::processor;
use super::profile::{self, Profile};
use super::rseq::RseqArea;
use super::variables::Exports;
use crate::arch::{self, syscall};
use crate::sys::Errno;
use crate::sys::process::check;
use crate::sys::record::{Block, Record};
use crate::tls::{self, threads};

const RSEQ_CPU_ID: usize = 4;
const RSEQ_NOT_REGISTERED: u32 = -2i32 as u32;
/// From a mutex's list link back to its lock word.
const ROBUST_FUTEX_OFFSET: i64 = -32;
const ROBUST_HEAD_SIZE: usize = 24;
const STACK_MODE_USER: u32 = 2;
const JOINABLE: u32 = 2;

/// The first thread's area is the end of this, if it fits. Most of an area is spare room at its start, which in the
/// heap would part the pages in use. The size lets the control block share a page with the variables that follow.
#[unsafe(link_section = ".bss.first_thread")]
static FIRST_AREA: [AtomicU64; (31 << 10) / 8] = [const { AtomicU64::new(0) }; _];

/// The shape of each thread's static TLS and control block.
#[derive(Clone, Copy)]
pub struct ThreadArea {
    layout: &'static profile::Thread,
    /// The bytes below the thread pointer.
    pub below: usize,
    pub align: usize,
    rseq: RseqArea,
}

impl ThreadArea {
    /// Fixes the size of static TLS.
    pub fn new(
        profile: &'static Profile,
        auxiliary: &Auxiliary,
        use_rseq: bool,
        tls: &mut tls::Layout,
        spare: u64,
    ) -> ThreadArea {
        let rseq = RseqArea::place(profile, use_rseq.then_some(auxiliary), tls);
        ThreadArea { layout: &profile.thread, below: tls.fix_size(spare) as usize, align: tls.align() as usize, rseq }
    }

    pub fn size(&self) -> usize {
        self.below + self.layout.size
    }

    /// Makes an area of our own, attaches it, and returns its control block.
    pub fn allocate(&self) -> Option<Record<'static>> {
        let storage = Block::try_new(self.size(), self.align)?;
        // SAFETY: the storage is new, and the registry keeps it for as long as the thread is attached.
        unsafe {
            let area = Record::at(storage.address(), self.size());
            threads::REGISTRY.with(|registry| registry.attach(area, self.below, Some(storage)))?;
            Some(area.from(self.below))
        }
    }

    /// Like [`ThreadArea::allocate`], for the first thread alone.
    fn allocate_first(&self) -> Option<Record<'static>> {
        let Some(area) = Record::of(&FIRST_AREA).last(self.size(), self.align) else { return self.allocate() };
        assert!(threads::current_pointer().is_none());
        // SAFETY: no thread has a thread pointer yet.
        threads::REGISTRY.with(|registry| unsafe { registry.attach(area, self.below, None) })?;
        Some(area.from(self.below))
    }

    /// The kernel refuses to register an rseq area that a reused stack has left dirty.
    pub fn clear_rseq(&self, area: Record) {
        if self.rseq.offset < 0 {
            area.fill(self.below.wrapping_add_signed(self.rseq.offset), &[], self.rseq.size as usize);
        }
    }

    /// Makes the calling thread, the only one, a thread of libc's.
    pub fn start_first(&self, globals: &Globals, exports: &Exports, auxiliary: &Auxiliary) -> Result<(), Errno> {
        let (thread, fields) = (self.allocate_first().ok_or(Errno::NOMEM)?, self.layout);
        let [stack_guard, pointer_guard]: [u64; 2] = bytemuck::cast(auxiliary.random);
        let user_stacks = globals.user_stacks();
        // A zero byte first, so that a string that overflows cannot carry the guard.
        processor::fill_tcb_header(thread, stack_guard & !0xff, pointer_guard);
        for (offset, value) in [
            (fields.list, user_stacks.address(0)),
            (fields.list + 8, user_stacks.address(0)),
            (fields.robust_prev, thread.address(fields.robust_head)),
            (fields.robust_head, thread.address(fields.robust_head)),
            (fields.robust_head + 8, ROBUST_FUTEX_OFFSET as u64),
            (fields.specific, thread.address(fields.specific_1stblock)),
            (fields.stackblock_size, exports.fixed.stack_end.load(Relaxed)),
        ] {
            thread.set(offset, value);
        }
        user_stacks.set(0, thread.address(fields.list));
        user_stacks.set(8, thread.address(fields.list));
        exports.fixed.pointer_guard.store(pointer_guard, Relaxed);
        thread.fill(fields.report_events, &[exports.changing.report_events.load(Relaxed) as u8], 0);
        if let Some(offset) = fields.user_stack {
            thread.fill(offset, &[1], 0);
        }
        for (offset, value) in [(fields.stack_mode, STACK_MODE_USER), (fields.joinstate, JOINABLE)] {
            if let Some(offset) = offset {
                thread.set_u32(offset, value);
            }
        }
        threads::start_first_thread(thread.address(0))?;

        let cleared_at_exit = thread.address(fields.joinstate.unwrap_or(fields.tid)) as usize;
        // SAFETY: the kernel keeps these addresses, and the first thread's area is never freed.
        let id = unsafe {
            syscall(libc::SYS_set_robust_list, [thread.address(fields.robust_head) as usize, ROBUST_HEAD_SIZE, 0, 0]);
            syscall(libc::SYS_set_tid_address, [cleared_at_exit, 0, 0, 0])
        };
        thread.set_u32(fields.tid, check(id)? as u32);
        self.register_rseq(thread, exports);
        Ok(())
    }

    fn register_rseq(&self, thread: Record, exports: &Exports) {
        let RseqArea { offset, size, feature_size } = self.rseq;
        let address = thread.address(0).wrapping_add_signed(offset as i64);
        let arguments = [address as usize, size as usize, 0, arch::RSEQ_SIGNATURE as usize];
        exports.fixed.rseq_offset.store(offset as u64, Relaxed);
        // SAFETY: the area lies in the first thread's, which is never freed.
        if feature_size != 0 && check(unsafe { syscall(libc::SYS_rseq, arguments) }).is_ok() {
            exports.fixed.rseq_size.store(feature_size, Relaxed);
        } else {
            // SAFETY: as above.
            unsafe { Record::at(address, size as usize) }.set_u32(RSEQ_CPU_ID, RSEQ_NOT_REGISTERED);
        }
    }

    /// Whether the stack is the program's own or the kernel's, rather than one that libc made.
    pub fn has_user_stack(&self, thread: Record) -> bool {
        let flag_is_set = |offset| thread.field::<AtomicU8>(offset).load(Relaxed) != 0;
        let mode_is_user = |offset| thread.field::<AtomicU32>(offset).load(Relaxed) == STACK_MODE_USER;
        self.layout.user_stack.is_some_and(flag_is_set) || self.layout.stack_mode.is_some_and(mode_is_user)
    }

    /// The room that the calling thread has left, unless it is on a stack that libc does not know.
    pub fn stack_left(&self) -> Option<u64> {
        let stack = threads::REGISTRY.with(|registry| Some(self.stack(registry.own_control_block()?)))?;
        let here = &raw const stack as u64;
        stack.contains(&here).then(|| here - stack.start)
    }

    /// A thread's stack, less its guard. The first thread's counts from address zero.
    pub fn stack(&self, thread: Record) -> Range<u64> {
        let [start, size, guard] = [self.layout.stackblock, self.layout.stackblock_size, self.layout.guardsize]
            .map(|offset| thread.word(offset).load(Relaxed));
        start + guard..start + size
    }
}
