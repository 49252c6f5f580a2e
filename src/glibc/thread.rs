//! Each thread's area. libc sets up the threads that it starts, and expects the loader to set up the first.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use super::descriptor::{self, Descriptor, STACK_MODE_USER};
use super::globals::{Auxiliary, Globals};
use super::processor;
use super::profile::{self, Profile};
use super::rseq::RseqArea;
use super::variables::Exports;
use crate::arch::{self, TlsVariant, syscall};
use crate::sys::process::check;
use crate::sys::record::{Block, Record};
use crate::sys::{Errno, thread};
use crate::tls::{self, Area, with_registry};

const RSEQ_CPU_ID: usize = 4;
const RSEQ_NOT_REGISTERED: u32 = -2i32 as u32;
/// From a mutex's list link back to its lock word.
const ROBUST_FUTEX_OFFSET: i64 = -32;
const ROBUST_HEAD_SIZE: usize = 24;
const JOINABLE: u32 = 2;
/// Neither the kernel nor an emulator maps anything else this close below the first stack's top.
const FIRST_STACK_SIZE: u64 = 8 << 20;

/// The first thread's area is the end of this, if it fits. Most of an area is spare room at its start, which in the
/// heap would waste pages between others. The size lets the control block share a page with the variables that follow.
#[unsafe(link_section = ".bss.first_thread")]
static FIRST_AREA: [AtomicU64; (15 << 10) / 8] = [const { AtomicU64::new(0) }; _];

/// The shape of each thread's static TLS and descriptor.
#[derive(Clone, Copy)]
pub struct ThreadArea {
    layout: &'static profile::ThreadLayout,
    pointer_offset: usize,
    pub size: usize,
    pub align: usize,
    rseq: RseqArea,
}

impl ThreadArea {
    /// Fixes the size of static TLS.
    pub fn new(
        profile: &'static Profile,
        auxiliary: &Auxiliary,
        use_rseq: bool,
        tls: &mut tls::TlsLayout,
        spare: u64,
    ) -> ThreadArea {
        let rseq = RseqArea::place(profile, use_rseq.then_some(auxiliary), tls);
        let (blocks, align, layout) = (tls.fix_size(spare) as usize, tls.align() as usize, &profile.thread);
        let (below, above) = match arch::TLS_VARIANT {
            TlsVariant::One { .. } => (layout.size.next_multiple_of(align), blocks),
            TlsVariant::Two => (blocks, layout.size),
        };
        ThreadArea { layout, pointer_offset: below, size: below + above, align, rseq }
    }

    /// What libc and sanitizers take for the size of static TLS. In variant I they add the descriptor themselves.
    pub fn static_size(&self) -> usize {
        if arch::TLS_VARIANT == TlsVariant::Two { self.size } else { self.size - self.pointer_offset }
    }

    /// # Safety
    /// `pointer` must have this shape's room around it, for as long as the result is used.
    pub unsafe fn around(&self, pointer: u64) -> Area<'static> {
        // SAFETY: as the caller promises.
        let memory = unsafe { Record::at(pointer - self.pointer_offset as u64, self.size) };
        Area { memory, pointer_offset: self.pointer_offset }
    }

    pub fn descriptor<'a>(&self, area: Area<'a>) -> Descriptor<'a> {
        Descriptor::in_area(area, self.layout)
    }

    /// The thread pointer that goes with the descriptor at this address.
    pub fn pointer_of(&self, descriptor: u64) -> u64 {
        descriptor.wrapping_sub(descriptor::offset(self.layout) as u64)
    }

    /// Makes an area of our own, and attaches it.
    pub fn allocate(&self) -> Option<Area<'static>> {
        let storage = Block::try_new(self.size, self.align)?;
        // SAFETY: the storage is new, and the registry keeps it for as long as the area is attached.
        unsafe {
            let area = self.around(storage.address() + self.pointer_offset as u64);
            tls::REGISTRY.with(|registry| registry.attach(area, Some(storage)))?.map(|()| area)
        }
    }

    /// Readies an area of libc's for a thread, whether it is new or a finished thread's.
    ///
    /// # Safety
    /// No thread may be running on the area, and it must stay until it is detached.
    pub unsafe fn prepare(&self, area: Area<'static>) -> Option<()> {
        let rseq = self.pointer_offset.wrapping_add_signed(self.rseq.offset);
        // SAFETY: as the caller promises.
        unsafe {
            // The kernel refuses to register a dirty rseq area. libc clears one that is part of its descriptor.
            if self.layout.rseq_area.is_none() {
                area.memory.fill(rseq, &[], self.rseq.size as usize);
            }
            tls::REGISTRY.with(|registry| registry.attach(area, None))?
        }
    }

    /// Like [`ThreadArea::allocate`], for the first thread alone.
    fn allocate_first(&self) -> Option<Area<'static>> {
        let Some(memory) = Record::of(&FIRST_AREA).last(self.size, self.align) else { return self.allocate() };
        let area = Area { memory, pointer_offset: self.pointer_offset };
        // SAFETY: `start_first` has seen that no thread has a thread pointer yet.
        with_registry(|registry| unsafe { registry.attach(area, None) }).map(|()| area)
    }

    /// Makes the calling thread, the only one, a thread of libc's.
    pub fn start_first(&self, globals: &Globals, exports: &Exports, auxiliary: &Auxiliary) -> Result<(), Errno> {
        assert!(thread::lacks_pointer());
        let area = self.allocate_first().ok_or(Errno::NOMEM)?;
        let (thread, fields) = (self.descriptor(area).record, self.layout);
        let [stack_guard, pointer_guard]: [u64; 2] = bytemuck::cast(auxiliary.random);
        let user_stacks = globals.user_stacks();
        // A zero byte first, so that a string that overflows cannot carry the guard.
        processor::set_guards(thread, exports, stack_guard & !0xff, pointer_guard);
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
        thread.set_u8(fields.report_events, exports.changing.report_events.load(Relaxed) as u8);
        if let Some(offset) = fields.user_stack {
            thread.set_u8(offset, 1);
        }
        for (offset, value) in [(fields.stack_mode, STACK_MODE_USER), (fields.joinstate, JOINABLE)] {
            if let Some(offset) = offset {
                thread.set_u32(offset, value);
            }
        }
        // SAFETY: the area is attached and never detached, and a process without thread pointers has one thread.
        unsafe { thread::start_first(area.pointer()) }?;

        let cleared_at_exit = thread.address(fields.joinstate.unwrap_or(fields.tid)) as usize;
        // SAFETY: the kernel keeps these addresses, and the first thread's area is never freed.
        let id = unsafe {
            syscall(libc::SYS_set_robust_list, [thread.address(fields.robust_head) as usize, ROBUST_HEAD_SIZE, 0, 0]);
            syscall(libc::SYS_set_tid_address, [cleared_at_exit, 0, 0, 0])
        };
        thread.set_u32(fields.tid, check(id)? as u32);
        self.register_rseq(area, exports);
        Ok(())
    }

    fn register_rseq(&self, area: Area, exports: &Exports) {
        let RseqArea { offset, size, feature_size } = self.rseq;
        let rseq = area.memory.from(area.pointer_offset.wrapping_add_signed(offset));
        let arguments = [rseq.address(0) as usize, size as usize, 0, arch::RSEQ_SIGNATURE as usize];
        exports.fixed.rseq_offset.store(offset as u64, Relaxed);
        // SAFETY: the area lies in the first thread's, which is never freed.
        if feature_size != 0 && check(unsafe { syscall(libc::SYS_rseq, arguments) }).is_ok() {
            exports.fixed.rseq_size.store(feature_size, Relaxed);
        } else {
            rseq.set_u32(RSEQ_CPU_ID, RSEQ_NOT_REGISTERED);
        }
    }

    /// Shows `look` how much of the calling thread's stack lies below the stack pointer, and all that lies above it.
    /// Returns `None` on a stack that libc does not know.
    pub fn with_own_stack<R>(&self, exports: &Exports, look: impl FnOnce(u64, Record) -> R) -> Option<R> {
        let stack_of = |area: Area| match thread::is_first(area.pointer()) {
            true => {
                let top = exports.fixed.stack_end.load(Relaxed);
                top.saturating_sub(FIRST_STACK_SIZE)..top
            }
            false => self.descriptor(area).stack(),
        };
        let stack = tls::with_current(|blocks| stack_of(blocks.area()))?;
        let here = &raw const stack as u64;
        // SAFETY: the callers' frames are there, and outlive this call.
        stack
            .contains(&here)
            .then(|| look(here - stack.start, unsafe { Record::at(here, (stack.end - here) as usize) }))
    }
}
