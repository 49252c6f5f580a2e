//! `_r_debug`: how debuggers find the loaded objects, and learn of changes.

use core::sync::atomic::Ordering::{Relaxed, Release};

use super::variables::{Exports, RDebug};
use crate::limits;
use crate::object::NamespaceId;
use crate::sys::record::Record;
use crate::sys::shared::Once;

// The words of an `RDebug`.
const VERSION: usize = 0;
const MAP: usize = 1;
const BREAKPOINT: usize = 2;
const STATE: usize = 3;
const LOADER_BASE: usize = 4;
const NEXT: usize = 5;

/// Without the extension, as programs declare `_r_debug`.
pub const PUBLIC_SIZE: usize = 8 * NEXT;

#[derive(Clone, Copy)]
pub enum State {
    Consistent = 0,
    Adding = 1,
    Deleting = 2,
}

pub struct Rendezvous {
    exports: Exports,
    loader_base: u64,
    further: Once<[RDebug; limits::NAMESPACES - 1]>,
    /// A program that names `_r_debug` has a copy of its own.
    copy: Once<Record<'static>>,
}

impl Rendezvous {
    pub fn new(exports: Exports, loader_base: u64) -> Self {
        Rendezvous { exports, loader_base, further: Once::empty(), copy: Once::empty() }
    }

    pub fn address(&self) -> u64 {
        self.exports.changing.r_debug.address()
    }

    pub fn keep_copy(&self, copy: Record<'static>) {
        self.copy.get_or_init(|| copy);
    }

    fn of(&self, namespace: usize) -> &RDebug {
        let further = || self.further.get_or_init(bytemuck::zeroed);
        namespace.checked_sub(1).map_or(&self.exports.changing.r_debug, |index| &further()[index])
    }

    pub fn set_first_map(&self, namespace: NamespaceId, link_map: u64) {
        self.of(namespace.index()).0[MAP].store(link_map, Release);
    }

    pub fn announce(&self, namespace: NamespaceId, state: State) {
        let version = if namespace != NamespaceId::BASE || self.further.get().is_some() { 2 } else { 1 };
        for index in 0..=namespace.index() {
            let RDebug(fields) = self.of(index);
            fields[BREAKPOINT].store(*self.exports.debug_state as usize as u64, Relaxed);
            fields[LOADER_BASE].store(self.loader_base, Relaxed);
            if index < namespace.index() {
                fields[NEXT].store(self.of(index + 1).address(), Relaxed);
            }
            fields[VERSION].store(version, Release);
        }
        self.of(namespace.index()).0[STATE].store(state as u64, Release);
        if let Some(copy) = self.copy.get() {
            (0..NEXT).for_each(|field| copy.set(8 * field, self.of(0).0[field].load(Relaxed)));
        }
        (self.exports.debug_state)();
    }
}
