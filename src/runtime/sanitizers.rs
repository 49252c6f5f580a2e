//! Sanitizers expect dynamic TLS to come from `malloc`. Ours comes from a heap that they do not see.

use alloc::boxed::Box;
use alloc::sync::Arc;

use super::symbol;
use super::world::{self, World};
use crate::arch::PAGE;
use crate::sys::pages::page_end;
use crate::sys::record::Block;
use crate::tls::threads::{BlockObserver, REGISTRY};

/// LeakSanitizer would report what only a dynamic thread-local variable points to.
pub fn leak_checker(world: &World) -> Option<BlockObserver> {
    let register = symbol::at_launch(world, b"__lsan_register_root_region")?;
    let unregister = symbol::at_launch(world, b"__lsan_unregister_root_region")?;
    let [register, unregister] =
        [register, unregister].map(|it| (Arc::clone(&world.graph[it.object.id].object), it.symbol.st_value));
    Some(Box::new(move |address, size, is_new| {
        let (object, function) = if is_new { &register } else { &unregister };
        object.call(*function, &[address, size as u64]);
    }))
}

/// Under ThreadSanitizer, memory for a module's block of which it remembers no access: it would take those of a
/// finished thread for races with the next owner's. Its `mmap` forgets them.
///
/// That must run outside the registry's lock, because its `fork` stops its other calls and then waits for that lock.
pub fn block_without_history(module: u32) -> Option<Block> {
    let world = world::current();
    let map = symbol::at_launch(&world, b"__tsan_init").and_then(|_| symbol::at_launch(&world, b"mmap"))?;
    let (size, align) = REGISTRY.with(|registry| registry.dynamic_shape(module))?;
    let size = page_end(size.max(1) as u64);
    let block = Block::try_new(size as usize, align.max(PAGE as usize))?;
    let [protection, flags] =
        [libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED]
            .map(|it| it as u64);
    map.object.call(map.symbol.st_value, &[block.address(), size, protection, flags, u64::MAX, 0]);
    Some(block)
}
