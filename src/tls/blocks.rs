//! One thread's blocks. The thread makes them with no lock, so a signal handler can too. That takes no system call,
//! unless the loader's heap has to grow.

use alloc::sync::Arc;
use core::cell::RefCell;
use core::sync::atomic::Ordering::Acquire;

use super::dtv::{self, Dtv};
use super::slot::{DynamicBlock, Slot};
use super::{LastErrors, Template};
use crate::arch::tcb;
use crate::sys::record::{Block, Record};
use crate::sys::shared::AppendList;
use crate::sys::thread;

const SPARE_ENTRIES: u32 = 14;
const GROUP: u32 = 32;

/// A thread's static TLS and libc's descriptor of it.
#[derive(Clone, Copy)]
pub struct Area<'a> {
    pub memory: Record<'a>,
    /// Where in it the thread pointer points.
    pub pointer_offset: usize,
}

impl Area<'_> {
    pub fn pointer(&self) -> u64 {
        self.memory.address(self.pointer_offset)
    }
}

/// Owns the dynamic blocks of neighbouring modules. The dtv cannot, since libc wipes it when it reuses a stack.
struct Group {
    number: u32,
    slots: [Slot; GROUP as usize],
}

pub struct ThreadBlocks {
    area: Area<'static>,
    /// A signal may have interrupted a reader of an outgrown one, so those stay too.
    dtvs: AppendList<Dtv>,
    groups: AppendList<Group>,
    last_errors: RefCell<LastErrors>,
}

// SAFETY: `last_errors` is only reached by the thread whose blocks these are, and all else is atomic.
unsafe impl Sync for ThreadBlocks {}

/// A thread's own view of its blocks.
pub struct OwnBlocks<'a>(&'a ThreadBlocks, core::marker::PhantomData<*const ()>);

/// Returns `None` before the first thread is set up.
#[inline(always)]
fn current_dtv() -> Option<u64> {
    // SAFETY: the calling thread's control block has that word.
    Some(unsafe { Record::at(thread::pointer()? + tcb::DTV as u64, 8) }.word(0).load(Acquire))
}

/// Returns `None` before the first thread is set up.
#[inline(always)]
pub fn with_current<R>(work: impl FnOnce(OwnBlocks) -> R) -> Option<R> {
    let owner = current_dtv()?.wrapping_add_signed(dtv::OWNER);
    // SAFETY: a dtv leads to its owner, and both live as long as the thread.
    let blocks = unsafe { &*(Record::at(owner, 8).word(0).load(Acquire) as *const ThreadBlocks) };
    Some(work(OwnBlocks(blocks, core::marker::PhantomData)))
}

/// The calling thread's block of a module, if it has used it.
#[inline(always)]
pub fn existing_block(module: u32) -> Option<u64> {
    // SAFETY: a dtv lives as long as its thread.
    unsafe { Dtv::get_at(current_dtv()?, module) }
}

impl ThreadBlocks {
    /// # Safety
    /// No thread may be running on the area. The result must be kept for as long as one does.
    pub(super) unsafe fn new(area: Area<'static>, highest_module: u32) -> Option<Arc<ThreadBlocks>> {
        let (dtvs, groups) = (AppendList::empty(), AppendList::empty());
        let blocks = Arc::new(ThreadBlocks { area, dtvs, groups, last_errors: RefCell::default() });
        blocks.install_dtv(highest_module + SPARE_ENTRIES, None)?;
        Some(blocks)
    }

    pub(super) fn area(&self) -> Area<'_> {
        self.area
    }

    fn install_dtv(&self, capacity: u32, older: Option<&Dtv>) -> Option<&Dtv> {
        // It is listed before it is filled, so that an unloading thread clears its entry here too.
        let dtv = self.dtvs.push(Dtv::new(capacity, &raw const *self as u64)?);
        older.inspect(|older| dtv.copy_from(older));
        self.area.memory.set(self.area.pointer_offset + tcb::DTV, dtv.address());
        Some(dtv)
    }

    #[inline(always)]
    fn dtv(&self) -> Option<&Dtv> {
        let address = self.area.memory.word(self.area.pointer_offset + tcb::DTV).load(Acquire);
        self.dtvs.iter().find(|dtv| dtv.address() == address)
    }

    fn slot(&self, module: u32) -> Option<&Slot> {
        let group = self.groups.iter().find(|group| group.number == module / GROUP)?;
        Some(&group.slots[(module % GROUP) as usize])
    }

    /// If a signal handler adds the same group meanwhile, the first one counts.
    #[cold]
    #[inline(never)]
    fn add_slot(&self, module: u32) -> Option<&Slot> {
        self.groups.push(Group { number: module / GROUP, slots: Default::default() });
        self.slot(module)
    }

    pub(super) fn list_static(&self, module: u32, offset: i64) {
        self.dtv().inspect(|dtv| dtv.set(module, self.area.pointer().wrapping_add_signed(offset)));
    }

    /// # Safety
    /// The thread must not be using the module.
    pub(super) unsafe fn release(&self, module: u32) -> Option<DynamicBlock> {
        self.dtvs.iter().for_each(|dtv| dtv.clear(module));
        // SAFETY: as the caller promises.
        unsafe { self.slot(module)?.take() }
    }

    /// # Safety
    /// The thread must have ended.
    pub(super) unsafe fn release_all(&self) -> impl Iterator<Item = DynamicBlock> {
        // SAFETY: as the caller promises.
        self.groups.iter().flat_map(|group| &group.slots).filter_map(|slot| unsafe { slot.take() })
    }
}

impl<'a> OwnBlocks<'a> {
    pub fn area(&self) -> Area<'a> {
        self.0.area
    }

    /// Returns `None` in a signal handler that has interrupted another use of it.
    pub fn with_last_errors<R>(&self, work: impl FnOnce(&mut LastErrors) -> R) -> Option<R> {
        Some(work(&mut *self.0.last_errors.try_borrow_mut().ok()?))
    }

    /// The block of a module. A dynamic one that is still to be made goes into the memory that is `offered`, if any.
    /// Returns `None` when memory is short.
    pub fn get_or_make(&self, template: &Template, offered: impl FnOnce() -> Option<DynamicBlock>) -> Option<u64> {
        let block = match template.claim() {
            Some(offset) => self.0.area.pointer().wrapping_add_signed(offset),
            None => {
                let slot = self.0.slot(template.id).or_else(|| self.0.add_slot(template.id))?;
                Self::dynamic_block(slot, template, offered)? + template.lead() as u64
            }
        };
        let mut dtv = self.0.dtv()?;
        if dtv.capacity() < template.id {
            dtv = self.0.install_dtv((template.id + SPARE_ENTRIES).max(4 * dtv.capacity()), Some(dtv))?;
        }
        dtv.set(template.id, block);
        Some(block)
    }

    // Not inlined, so that its frame is gone before the dtv grows: the caller may have little stack.
    #[inline(never)]
    fn dynamic_block(slot: &Slot, template: &Template, offered: impl FnOnce() -> Option<DynamicBlock>) -> Option<u64> {
        slot.address().or_else(|| {
            let (size, align) = template.shape();
            let mut dynamic =
                offered().or_else(|| Some(DynamicBlock { block: Block::try_new(size, align)?, is_watched: false }))?;
            // SAFETY: the object's code is running, so it is relocated.
            dynamic.block.fill(template.lead(), unsafe { template.contents() }.0, 0);
            slot.offer(dynamic)
        })
    }
}
