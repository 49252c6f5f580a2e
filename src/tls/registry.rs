//! All threads and all static modules, so that each new one of either kind meets those of the other.

use alloc::sync::Arc;
use alloc::vec::Vec;

use super::Template;
use super::blocks::{Area, ThreadBlocks};
use super::far::FarArea;
use super::slot::DynamicBlock;
use crate::sys::lock::Mutex;
use crate::sys::process::die;
use crate::sys::record::Block;
use crate::sys::shared::Lazy;
use crate::sys::{Errno, Table, hash_number, thread};

pub static REGISTRY: Lazy<Mutex<Registry>> = Lazy::unmade();

/// For callers that have made sure that their thread does not hold the registry already.
pub fn with_registry<R>(work: impl FnOnce(&mut Registry) -> R) -> R {
    REGISTRY.with(work).unwrap_or_else(|| die("a signal handler entered the loader while a thread was being set up"))
}

struct Thread {
    blocks: Arc<ThreadBlocks>,
    area: Area<'static>,
    /// The area's memory, if libc did not supply it.
    storage: Option<Block>,
    far: FarArea,
}

impl Thread {
    /// Gives a block in static TLS its initial values.
    ///
    /// # Safety
    /// The thread must not be using the module.
    unsafe fn initialize_static(&self, template: &Template, offset: i64) {
        let Area { memory, pointer_offset } = self.area;
        let near = || memory.from(pointer_offset.wrapping_add_signed(offset as isize));
        // SAFETY: as the caller promises. An object is relocated before the registry knows its template, and again
        // initialised if a late fixup has changed that.
        unsafe {
            let (image, size) = template.contents();
            self.far.at(offset).unwrap_or_else(near).fill(0, image, size);
        }
    }
}

#[derive(Default)]
pub struct Registry {
    static_modules: Vec<(Arc<Template>, i64)>,
    threads: Table<Thread>,
    far_size: u64,
    retired: Vec<Block>,
}

fn retire(retired: &mut Vec<Block>, blocks: impl Iterator<Item = DynamicBlock>) {
    for DynamicBlock { mut block, .. } in blocks.filter(|dynamic| dynamic.is_watched) {
        // Its pointers must hide no leak.
        block.fill(0, &[], block.size());
        retired.push(block);
    }
}

impl Registry {
    /// Gives a new thread its static blocks and its dtv. Returns `None` when memory is short, or its far blocks
    /// would overlap another thread's.
    ///
    /// # Safety
    /// No thread may be running on the area.
    pub unsafe fn attach(&mut self, area: Area<'static>, storage: Option<Block>) -> Option<()> {
        if thread::pointer().is_some() {
            thread::expect_others();
        }
        // Dynamic modules get their entries when they are used.
        let highest_module = self.static_modules.iter().map(|(template, _)| template.id).max().unwrap_or(0);
        // SAFETY: as the caller promises, and the table keeps the blocks until the area is detached.
        let (blocks, earlier) = unsafe { (ThreadBlocks::new(area, highest_module)?, self.take(area.pointer())) };
        let (earlier_storage, far) = earlier.map(|earlier| (earlier.storage, earlier.far)).unzip();
        let far = far.unwrap_or_else(|| FarArea::empty(area.pointer()));
        let mut thread = Thread { blocks, area, storage: storage.or(earlier_storage.flatten()), far };
        thread.far.resize(self.far_size).ok()?;
        for (template, offset) in &self.static_modules {
            // SAFETY: as the caller promises.
            unsafe { thread.initialize_static(template, *offset) };
            thread.blocks.list_static(template.id, *offset);
        }
        self.threads.insert_unique(hash_number(area.pointer()), thread, |it| hash_number(it.area.pointer()));
        Some(())
    }

    /// # Safety
    /// No thread may be running on the area, and no record of it may be used afterwards.
    pub unsafe fn detach(&mut self, pointer: u64) {
        // SAFETY: as the caller promises.
        drop(unsafe { self.take(pointer) });
    }

    /// # Safety
    /// No thread may be running on the area.
    unsafe fn take(&mut self, pointer: u64) -> Option<Thread> {
        let thread = self.threads.find_entry(hash_number(pointer), |it| it.area.pointer() == pointer).ok()?.remove().0;
        // SAFETY: as the caller promises.
        retire(&mut self.retired, unsafe { thread.blocks.release_all() });
        Some(thread)
    }

    /// Stacks that libc keeps for reuse count too.
    pub fn areas(&self) -> impl Iterator<Item = Area<'_>> {
        self.threads.iter().map(|thread| thread.blocks.area())
    }

    /// Gives every thread a far area of this size, or leaves all as they were.
    ///
    /// # Safety
    /// No thread may use a block beyond that size.
    pub unsafe fn resize_far_areas(&mut self, size: u64) -> Result<(), Errno> {
        if size != self.far_size {
            let mut resize = |size| self.threads.iter_mut().try_for_each(|thread| thread.far.resize(size));
            resize(size).inspect_err(|_| _ = resize(self.far_size))?;
            self.far_size = size;
        }
        Ok(())
    }

    /// Gives a module's static block its initial values in every thread, now and in future. Returns false if it is
    /// too late, because a thread has a dynamic block of it.
    ///
    /// # Safety
    /// No other module may have that place. If the module is static already, no thread may be using it.
    pub unsafe fn make_static(&mut self, template: &Arc<Template>, offset: i64) -> bool {
        for thread in &self.threads {
            // SAFETY: as the caller promises. Threads come to use the place only once it is decided below.
            unsafe { thread.initialize_static(template, offset) };
        }
        let is_static = template.decide(offset) || template.static_offset() == Some(offset);
        if is_static && !self.static_modules.iter().any(|(known, _)| Arc::ptr_eq(known, template)) {
            self.threads.iter().for_each(|thread| thread.blocks.list_static(template.id, offset));
            self.static_modules.push((Arc::clone(template), offset));
        }
        is_static
    }

    /// Takes a module's blocks from every thread.
    ///
    /// # Safety
    /// No thread may be using the module, now or later.
    pub unsafe fn uninstall(&mut self, template: &Template) {
        if template.static_offset().is_some() {
            self.static_modules.retain(|(known, _)| known.id != template.id);
        }
        if !template.is_undecided() {
            // SAFETY: as the caller promises.
            retire(&mut self.retired, self.threads.iter().filter_map(|it| unsafe { it.blocks.release(template.id) }));
        }
    }

    /// The watched blocks that are no longer in use. The caller tells the leak checker before it frees them.
    pub fn take_retired(&mut self) -> Vec<Block> {
        core::mem::take(&mut self.retired)
    }
}
