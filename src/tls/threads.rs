//! Each thread's blocks of thread-local storage.
//!
//! A thread finds its blocks in a table of glibc's form, the dtv: 16-byte entries, indexed by module id, with the
//! capacity in entry -1. Unloading clears a module's entry in every thread at once, so there are no generations.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::cell::RefCell;
use core::sync::atomic::Ordering::{Acquire, Relaxed};
use core::sync::atomic::{AtomicBool, AtomicU64};

use super::Module;
use crate::arch::{self, tcb};
use crate::elf::Contents;
use crate::object::Object;
use crate::sys::lock::{SignalSafeLock, ThreadKey};
use crate::sys::process::check;
use crate::sys::record::{Block, Record};
use crate::sys::shared::Lazy;
use crate::sys::{Errno, Table, hash_number};
use crate::text::Text;

const ENTRY: usize = 16;
const SPARE_ENTRIES: u32 = 14;
const UNALLOCATED: u64 = u64::MAX;
/// Sanitizers take a block at 16 modulo 4096 for one with a header of glibc's in front.
const LEAST_BLOCK_ALIGN: u64 = 32;

/// A thread's last failure in a dl function.
#[derive(Default)]
pub struct LastError {
    /// With a terminating NUL.
    pub message: Text,
    pub errno: Option<Errno>,
    pub unread: bool,
}

/// The memory of a dynamic block.
pub struct Room {
    pub block: Block,
    /// A leak checker scans it, so it is not freed but retired: see [`Registry::take_retired`].
    pub is_watched: bool,
}

struct Installed {
    object: Arc<Object>,
    module: Module,
}

struct Thread {
    /// The static TLS, and above it the thread control block.
    area: Record<'static>,
    pointer_offset: usize,
    /// The last is the dtv. A signal may have interrupted a reader of an outgrown one, so those stay too.
    tables: Vec<Block>,
    /// The dynamic blocks, by module id.
    blocks: Vec<Option<Room>>,
    last_error: Box<RefCell<LastError>>,
    /// The area itself, if libc did not supply it.
    _storage: Option<Block>,
}

#[derive(Default)]
pub struct Registry {
    /// By module id.
    modules: Vec<Option<Installed>>,
    threads: Table<Thread>,
    retired: Vec<Block>,
}

pub static REGISTRY: Lazy<SignalSafeLock<Registry>> = Lazy::unmade();

/// The first thread's pointer, or zero until it has one.
static FIRST_THREAD: AtomicU64 = AtomicU64::new(0);

static HAS_HAD_OTHERS: AtomicBool = AtomicBool::new(false);

/// Whether there has ever been a second thread.
pub fn has_had_others() -> bool {
    HAS_HAD_OTHERS.load(Relaxed)
}

/// Gives the calling thread, which must be the only one, the thread pointer of an attached area.
pub fn start_first_thread(pointer: u64) -> Result<(), Errno> {
    assert!(
        FIRST_THREAD.load(Relaxed) == 0
            && REGISTRY.with(|registry| find_thread(&mut registry.threads, pointer).is_some())
    );
    // SAFETY: the block is attached, so it lives on, and the process had no thread pointer before.
    check(unsafe { arch::set_thread_pointer(pointer) })?;
    FIRST_THREAD.store(pointer, Relaxed);
    Ok(())
}

pub fn current_pointer() -> Option<u64> {
    // SAFETY: once the first thread has a pointer, libc gives one to each thread that it starts.
    (FIRST_THREAD.load(Relaxed) != 0).then(|| unsafe { arch::thread_pointer() })
}

pub fn is_first(pointer: u64) -> bool {
    pointer == FIRST_THREAD.load(Relaxed)
}

/// The first thread has the same key before and after it gets its pointer.
pub fn current_key() -> ThreadKey {
    let other = current_pointer().filter(|&pointer| !is_first(pointer));
    other.and_then(|pointer| ThreadKey::new(pointer as usize)).unwrap_or(ThreadKey::MIN)
}

/// The calling thread's dtv, from entry -1 on.
fn current_table() -> Option<Record<'static>> {
    // SAFETY: a thread's control block points at entry 0 of a table that lives as long as the thread.
    unsafe {
        let table = Record::at(current_pointer()?, tcb::DTV + 8).word(tcb::DTV).load(Acquire) - ENTRY as u64;
        Some(Record::at(table, (Record::at(table, 8).word(0).load(Relaxed) as usize + 2) * ENTRY))
    }
}

/// The calling thread's block for a module, if it has one yet. Takes no lock.
pub fn current_block(module: u32) -> Option<u64> {
    let table = current_table().filter(|table| (1..=table.word(0).load(Relaxed)).contains(&module.into()))?;
    Some(table.word(entry(module)).load(Acquire)).filter(|&block| block != UNALLOCATED)
}

pub fn with_last_error<R>(work: impl FnOnce(&mut LastError) -> R) -> Option<R> {
    // SAFETY: the second word of entry -1 points at this thread's own cell, which lives as long as the thread.
    let cell = unsafe { &*(current_table()?.word(8).load(Relaxed) as *const RefCell<LastError>) };
    Some(work(&mut *cell.try_borrow_mut().ok()?))
}

fn entry(module: u32) -> usize {
    (module as usize + 1) * ENTRY
}

impl Installed {
    /// How far into a dynamic block the variables start.
    fn lead(&self) -> usize {
        (self.module.segment.image.start % self.module.segment.align) as usize
    }

    /// The size and alignment of a dynamic block.
    fn shape(&self) -> (usize, usize) {
        let segment = self.module.segment;
        (self.lead() + segment.size as usize, segment.align.max(LEAST_BLOCK_ALIGN) as usize)
    }
}

impl Thread {
    fn control_block(&self) -> Record<'_> {
        self.area.from(self.pointer_offset)
    }

    fn pointer(&self) -> u64 {
        self.area.address(self.pointer_offset)
    }

    fn capacity(&self) -> u32 {
        self.tables.last().map_or(0, |table| (table.size() / ENTRY - 2) as u32)
    }

    fn set_entry(&self, module: u32, block: u64) {
        if let Some(table) = self.tables.last().filter(|_| module <= self.capacity()) {
            table.record().set(entry(module), block);
        }
    }

    /// Only the thread itself, or its creator, may call this.
    fn make_room(&mut self, highest_module: u32) -> Option<()> {
        if highest_module <= self.capacity() && !self.tables.is_empty() {
            return Some(());
        }
        let capacity = (highest_module + SPARE_ENTRIES).max(2 * self.capacity());
        let table = Block::try_new(entry(capacity + 1), ENTRY)?;
        table.record().set(0, capacity.into());
        table.record().set(8, &raw const *self.last_error as u64);
        for module in 1..=capacity {
            let old = self.tables.last().filter(|_| module <= self.capacity());
            let block = old.map_or(UNALLOCATED, |old| old.record().word(entry(module)).load(Relaxed));
            table.record().set(entry(module), block);
        }
        self.area.set(self.pointer_offset + tcb::DTV, table.address() + ENTRY as u64);
        self.tables.push(table);
        Some(())
    }

    fn initialize_static(&self, Installed { object, module }: &Installed) {
        if let Some(offset) = module.offset {
            let start = self.pointer_offset - offset as usize;
            self.area.fill(start, object.bytes(module.segment.image).unwrap_or_default(), module.segment.size as usize);
            self.set_entry(module.id, self.area.address(start));
        }
    }

    /// Makes a dynamic block with its initial values, and returns its address.
    fn allocate(&mut self, installed: &Installed, offered: &mut Option<Room>) -> Option<u64> {
        let (object, segment, id) = (&installed.object, installed.module.segment, installed.module.id as usize);
        let (lead, (size, align)) = (installed.lead(), installed.shape());
        let fits = |room: &mut Room| room.block.size() >= size && room.block.address().is_multiple_of(align as u64);
        let own = || Some(Room { block: Block::try_new(size, align)?, is_watched: false });
        let room = offered.take_if(fits).or_else(own)?;
        room.block.record().fill(lead, object.bytes(segment.image).unwrap_or_default(), 0);
        self.blocks.resize_with(self.blocks.len().max(id + 1), || None);
        Some(self.blocks[id].insert(room).block.address() + lead as u64)
    }

    fn release(&mut self, module: u32, retired: &mut Vec<Block>) {
        self.set_entry(module, UNALLOCATED);
        retire(self.blocks.get_mut(module as usize).and_then(Option::take), retired);
    }

    fn release_all(&mut self, retired: &mut Vec<Block>) {
        (1..=self.capacity()).for_each(|module| self.release(module, retired));
    }
}

fn retire(room: Option<Room>, retired: &mut Vec<Block>) {
    if let Some(Room { block, is_watched: true }) = room {
        // Its pointers must hide no leak.
        block.record().fill(0, &[], block.size());
        retired.push(block);
    }
}

fn find_thread(threads: &mut Table<Thread>, pointer: u64) -> Option<&mut Thread> {
    threads.find_mut(hash_number(pointer), |thread| thread.pointer() == pointer)
}

impl Registry {
    /// Gives a new thread its blocks. Its thread pointer will be `pointer_offset` bytes into `area`.
    ///
    /// # Safety
    /// No thread may be running on the area.
    pub unsafe fn attach(
        &mut self,
        area: Record<'static>,
        pointer_offset: usize,
        storage: Option<Block>,
    ) -> Option<()> {
        let (tables, blocks, last_error) = (Vec::new(), Vec::new(), Box::default());
        let thread = Thread { area, pointer_offset, tables, blocks, last_error, _storage: storage };
        let pointer = thread.pointer();
        HAS_HAD_OTHERS.store(current_pointer().is_some(), Relaxed);
        // SAFETY: as the caller promises.
        unsafe {
            self.detach(pointer);
            self.threads.insert_unique(hash_number(pointer), thread, |thread| hash_number(thread.pointer()));
            let ready = self.reset(pointer);
            if ready.is_none() {
                self.detach(pointer);
            }
            ready
        }
    }

    /// Makes an attached area as new, for another thread to run on.
    ///
    /// # Safety
    /// No thread may be running on the area.
    pub unsafe fn reset(&mut self, pointer: u64) -> Option<()> {
        let thread = find_thread(&mut self.threads, pointer)?;
        thread.release_all(&mut self.retired);
        thread.make_room(self.modules.len() as u32)?;
        thread.tables.drain(..thread.tables.len() - 1);
        *thread.last_error.get_mut() = LastError::default();
        self.modules.iter().flatten().for_each(|installed| thread.initialize_static(installed));
        Some(())
    }

    /// # Safety
    /// No thread may be running on the area, and no record of it may be used afterwards.
    pub unsafe fn detach(&mut self, pointer: u64) -> Option<()> {
        let entry = self.threads.find_entry(hash_number(pointer), |thread| thread.pointer() == pointer).ok()?;
        entry.remove().0.release_all(&mut self.retired);
        Some(())
    }

    /// Each thread's control block. Stacks that libc keeps for reuse count too.
    pub fn control_blocks(&self) -> impl Iterator<Item = Record<'_>> {
        self.threads.iter().map(Thread::control_block)
    }

    /// The calling thread's, if libc started it.
    pub fn own_control_block(&mut self) -> Option<Record<'_>> {
        find_thread(&mut self.threads, current_pointer()?).map(|thread| thread.control_block())
    }

    /// Whether a module that has been dynamic so far can still move to static TLS.
    pub fn is_untouched(&self, module: u32) -> bool {
        self.threads.iter().all(|thread| thread.blocks.get(module as usize).is_none_or(Option::is_none))
    }

    /// Makes a relocated object's module usable. A static block gets its initial values in every thread.
    pub fn install(&mut self, object: Arc<Object>, module: Module) {
        if self.modules.len() <= module.id as usize {
            self.modules.resize_with(module.id as usize + 1, || None);
        }
        let installed = self.modules[module.id as usize].insert(Installed { object, module });
        self.threads.iter().for_each(|thread| thread.initialize_static(installed));
    }

    pub fn uninstall(&mut self, module: u32) {
        self.threads.iter_mut().for_each(|thread| thread.release(module, &mut self.retired));
        if let Some(installed) = self.modules.get_mut(module as usize) {
            *installed = None;
        }
    }

    /// The watched blocks that are no longer in use. The caller tells the leak checker before it frees them.
    pub fn take_retired(&mut self) -> Vec<Block> {
        core::mem::take(&mut self.retired)
    }

    /// The size and alignment of a module's blocks, if they are dynamic.
    pub fn dynamic_shape(&self, id: u32) -> Option<(usize, usize)> {
        self.modules.get(id as usize)?.as_ref().filter(|it| it.module.offset.is_none()).map(Installed::shape)
    }

    /// The calling thread's block for a module. If it has none yet, it gets `room` or else a new one.
    pub fn block(&mut self, id: u32, mut room: Option<Room>) -> Result<u64, &'static str> {
        const NO_MEMORY: &str = "cannot allocate memory for thread-local data";
        let installed = self.modules.get(id as usize).and_then(Option::as_ref);
        let installed = installed.ok_or("thread-local data of an object that is not loaded was used")?;
        let pointer = current_pointer().unwrap_or(0);
        let thread = find_thread(&mut self.threads, pointer);
        let thread = thread.ok_or("thread-local data was used by a thread that libc did not start")?;
        thread.make_room(id).ok_or(NO_MEMORY)?;
        let address = match (installed.module.offset, current_block(id)) {
            (_, Some(allocated)) => allocated,
            (Some(offset), None) => pointer - offset,
            (None, None) => thread.allocate(installed, &mut room).ok_or(NO_MEMORY)?,
        };
        thread.set_entry(id, address);
        retire(room, &mut self.retired);
        Ok(address)
    }
}
