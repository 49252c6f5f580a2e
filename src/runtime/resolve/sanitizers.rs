//! Sanitizers expect dynamic TLS to come from `malloc`. Ours comes from a heap that they do not see.
//!
//! They are called with none of the loader's locks held, because the `fork` of some stops their other calls and then
//! waits for those locks.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::AtomicIsize;
use core::sync::atomic::Ordering::SeqCst;

use crate::arch::entry_points::keeping_vector_state;
use crate::arch::page_size;
use crate::object::{Object, ObjectId};
use crate::runtime::state::world::World;
use crate::sys::futex;
use crate::sys::pages::page_end;
use crate::sys::process::SignalsBlocked;
use crate::sys::record::Block;
use crate::sys::shared::Once;
use crate::tls::{DynamicBlock, REGISTRY, Template};

static SANITIZER: Once<Option<Sanitizer>> = Once::empty();
/// The threads that are calling the leak checker. It only grows under the registry's lock.
static CALLERS: AtomicIsize = AtomicIsize::new(0);

struct SanitizerFunction {
    object: Arc<Object>,
    address: u64,
}

enum Sanitizer {
    /// It would report what only a dynamic thread-local variable points to.
    Leak { register: SanitizerFunction, unregister: SanitizerFunction },
    /// It would take the accesses of a finished thread for races with the block's next owner. Its `mmap` forgets them.
    Thread { map: SanitizerFunction },
}

impl Sanitizer {
    fn find(world: &World) -> Option<Sanitizer> {
        let function = |name| {
            let found = world.at_launch(name)?;
            Some(SanitizerFunction {
                object: Arc::clone(&world.graph[found.object.id].object),
                address: found.symbol.st_value,
            })
        };
        if function(b"__tsan_init").is_some() {
            return Some(Sanitizer::Thread { map: function(b"mmap")? });
        }
        let register = function(b"__lsan_register_root_region")?;
        Some(Sanitizer::Leak { register, unregister: function(b"__lsan_unregister_root_region")? })
    }
}

/// Call it before a thread can make a dynamic block, which it may do with little stack.
pub fn detect(world: &World) {
    // Auditors run before the program's libraries are known.
    if world.graph[ObjectId::PROGRAM].root.is_some() {
        SANITIZER.get_or_init(|| Sanitizer::find(world));
    }
}

/// Under a sanitizer, memory for a module's block that it has been told of.
pub fn block_for(template: &Template) -> Option<DynamicBlock> {
    ask(SANITIZER.get()?.as_ref()?, template)
}

// Not inlined, so that a first use without a sanitizer does not pay for its frame.
#[cold]
#[inline(never)]
fn ask(sanitizer: &Sanitizer, template: &Template) -> Option<DynamicBlock> {
    keeping_vector_state(|| watched_block(sanitizer, template.shape()))
}

fn watched_block(sanitizer: &Sanitizer, (size, align): (usize, usize)) -> Option<DynamicBlock> {
    Some(match sanitizer {
        Sanitizer::Leak { register, unregister } => {
            let block = Block::try_new(size, align)?;
            // A handler that came here too would wait for the sanitizer's lock.
            let _blocked = SignalsBlocked::begin();
            let arrive = |retired| (CALLERS.fetch_add(1, SeqCst), retired).1;
            let retired =
                REGISTRY.with(|registry| arrive(registry.take_retired())).unwrap_or_else(|| arrive(Vec::new()));
            retired.iter().for_each(|old| tell(unregister, old));
            tell(register, &block);
            CALLERS.fetch_sub(1, SeqCst);
            DynamicBlock { block, is_watched: true }
        }
        Sanitizer::Thread { map } => DynamicBlock { block: fresh_pages(map, size, align)?, is_watched: false },
    })
}

/// Call it with the registry held for a fork. An older leak checker would leave a caller's lock held in the child. A
/// newer one has taken that lock by now, so its callers cannot finish and need not: the wait has a limit.
pub fn before_fork() {
    futex::wait_until(|| CALLERS.load(SeqCst) <= 0);
}

pub fn reset_in_child() {
    CALLERS.store(0, SeqCst);
}

fn tell(SanitizerFunction { object, address }: &SanitizerFunction, block: &Block) {
    // SAFETY: both of LeakSanitizer's functions take a region, which the registry keeps while it is registered.
    unsafe { object.call(*address, &[block.address(), block.size() as u64]) };
}

fn fresh_pages(map: &SanitizerFunction, size: usize, align: usize) -> Option<Block> {
    let size = page_end(size.max(1) as u64);
    let block = Block::try_new(size as usize, align.max(page_size() as usize))?;
    let protection = (libc::PROT_READ | libc::PROT_WRITE) as u64;
    let flags = (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED) as u64;
    // SAFETY: this maps zeros over whole pages that we own, and that hold only zeros.
    unsafe { map.object.call(map.address, &[block.address(), size, protection, flags, u64::MAX, 0]) };
    Some(block)
}
