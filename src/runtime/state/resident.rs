//! An object as part of the running process. Unlike a world, it changes in place.

use alloc::boxed::Box;
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64, AtomicUsize};

use super::extent::Extent;
use crate::glibc::link_map::LinkMap;
use crate::glibc::profile::Profile;
use crate::object::{Object, ObjectId};
use crate::sys::shared::{AppendList, Once};
use crate::sys::thread::ThreadKey;
use crate::tls::Template;

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Phase {
    Loaded,
    /// Its constructors have begun.
    Initializing,
    Initialized,
    Finalized,
}

struct Provider {
    id: ObjectId,
    serial: u64,
    /// The user's destructors are to run before the provider's.
    orders_destructors: bool,
}

pub struct Resident {
    pub extent: Extent,
    /// What the kernel maps can have holes, and other objects in them.
    pub(super) has_holes: bool,
    pub link_map: LinkMap,
    pub object: Arc<Object>,
    pub by_dlopen: bool,
    /// dlopen calls that have not been closed. It changes only under the lock.
    pub opens: AtomicU64,
    pub tls: Once<Arc<Template>>,
    pub marks: Once<Marks>,
    /// The object and all that it needs, once dlsym has searched it without dlopen having made it a root.
    pub search_list: Once<Vec<ObjectId>>,
    /// The thread that is initialising this root's members or unloading this object, or zero.
    busy: AtomicUsize,
    phase: AtomicU8,
    /// Tells it from later objects with the same id.
    serial: u64,
    /// The unloadable objects whose symbols it has been bound to.
    bound_to: AppendList<Provider>,
    /// An object that was loaded at launch has been bound to it.
    pub(super) is_pinned: AtomicBool,
    /// How many other objects' `bound_to` lists name this one.
    bound_by: AtomicUsize,
}

impl Resident {
    pub(super) fn new(object: &Arc<Object>, by_dlopen: bool, profile: &'static Profile) -> Resident {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        let link_map = LinkMap::new(object, by_dlopen, profile);
        Resident {
            extent: Extent::of(object, link_map.address()),
            has_holes: object.is_mapped_by_kernel() && object.layout().has_holes(),
            link_map,
            object: Arc::clone(object),
            by_dlopen,
            opens: AtomicU64::new(0),
            tls: Once::empty(),
            marks: Once::empty(),
            search_list: Once::empty(),
            busy: AtomicUsize::new(0),
            phase: AtomicU8::new(Phase::Loaded as u8),
            serial: SERIAL.fetch_add(1, Relaxed),
            bound_to: AppendList::empty(),
            is_pinned: AtomicBool::new(false),
            bound_by: AtomicUsize::new(0),
        }
    }

    pub fn handle(&self) -> u64 {
        self.link_map.address()
    }

    #[inline]
    pub fn contains(&self, address: u64) -> bool {
        self.extent.contains(address) && (!self.has_holes || self.object.contains(address))
    }

    /// For an address that it contains. All of an extent is mapped, so with holes it is one segment.
    pub(super) fn extent_at(&self, address: u64) -> Option<Extent> {
        if !self.has_holes {
            return Some(self.extent);
        }
        let memory = self.object.layout().segment_at(address.wrapping_sub(self.object.bias()))?.memory;
        Some(Extent { start: self.object.address(memory.start), end: self.object.address(memory.end()), ..self.extent })
    }

    pub fn busy_thread(&self) -> Option<ThreadKey> {
        ThreadKey::new(self.busy.load(SeqCst))
    }

    pub fn set_busy_thread(&self, thread: Option<ThreadKey>) {
        self.busy.store(thread.map_or(0, ThreadKey::get), SeqCst);
    }

    pub fn is_in(&self, phase: Phase) -> bool {
        self.phase.load(SeqCst) == phase as u8
    }

    /// Returns whether it was in phase `from`.
    pub fn advance(&self, from: Phase, to: Phase) -> bool {
        self.phase.compare_exchange(from as u8, to as u8, SeqCst, SeqCst).is_ok()
    }

    /// Keeps `provider` loaded for as long as this object is.
    pub(super) fn bind_to(&self, provider: &Resident, orders_destructors: bool) {
        let (id, serial) = (provider.object.id, provider.serial);
        // Threads that race may both add it, and then both count it. It is counted first, so the count is never low.
        if !self.bound_to.iter().any(|known| known.serial == serial) {
            provider.bound_by.fetch_add(1, SeqCst);
            self.bound_to.push(Provider { id, serial, orders_destructors });
        }
    }

    /// Takes back one [`Resident::bind_to`] of a user that has been unloaded.
    pub fn unbind(&self) {
        self.bound_by.fetch_sub(1, SeqCst);
    }

    /// The providers that are still loaded, from the oldest, and whether each must outlast this object's destructors.
    pub(super) fn bound_to<'a>(
        &self,
        loaded: impl Fn(ObjectId) -> Option<&'a Resident>,
    ) -> impl Iterator<Item = (ObjectId, bool)> {
        let is_loaded = move |provider: &&Provider| loaded(provider.id).is_some_and(|it| it.serial == provider.serial);
        self.bound_to.iter().filter(is_loaded).map(|provider| (provider.id, provider.orders_destructors))
    }

    pub(super) fn bound_by(&self) -> usize {
        self.bound_by.load(SeqCst)
    }
}

/// What the auditors keep about one object.
pub struct Marks {
    pub by_auditor: Box<[Mark]>,
    /// It has had its `la_objopen`, and not yet its `la_objclose`.
    pub is_open: AtomicBool,
    /// By PLT slot, for calls that are intercepted.
    pub bindings: Once<Box<[Once<Binding>]>>,
}

pub struct Mark {
    pub cookie: AtomicU64,
    /// `LA_FLG_*` bits.
    pub interest: AtomicU32,
}

/// What an intercepted PLT slot stands for. The slot itself keeps leading to the loader.
#[derive(Default)]
pub struct Binding {
    /// Weak, because objects call each other. The user keeps its provider loaded in any case.
    pub provider: Weak<Resident>,
    pub index: u32,
    pub address: u64,
    /// Each auditor's `LA_SYMB_*` bits.
    pub flags: Vec<AtomicU32>,
}
