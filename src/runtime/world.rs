//! What is loaded right now.
//!
//! A [`World`] never changes once it is published. Lookups take the current one without a lock, so they work in
//! signal handlers. A change holds the lock, edits a copy and publishes that; an object is unmapped when the last
//! world that has it is dropped.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicU8, AtomicU64, AtomicUsize};

use super::audit::Marks;
use crate::bind::UniqueSymbols;
use crate::glibc::link_map::LinkMap;
use crate::glibc::profile::Profile;
use crate::graph::{Graph, Node};
use crate::object::{NamespaceId, Object, ObjectId, Role};
use crate::search::Subfolders;
use crate::sys::lock::{Held, ReentrantLock, ThreadKey};
use crate::sys::process::die;
use crate::sys::record::Block;
use crate::sys::shared::{GrowingSet, Lazy, Once, Published};
use crate::tls::{self, threads};

static CURRENT: Published<World> = Published::empty();
pub(super) static LOCK: Lazy<ReentrantLock<Changes>> = Lazy::unmade();

/// What only the holder of the lock sees.
#[derive(Default)]
pub struct Changes {
    /// An unpublished copy of the world is being edited, so a nested change would be lost.
    pub is_mapping: Cell<bool>,
    /// A bit for each namespace whose load has stopped for an auditor's callback.
    pub half_loaded: Cell<u16>,
    pub is_exiting: Cell<bool>,
    /// Each sleeping thread, and the object that it waits for.
    pub waiting: RefCell<Vec<(ThreadKey, Arc<Resident>)>>,
    /// The table that libthread_db reads.
    pub tls_modules: Cell<Option<Block>>,
    /// What earlier calls of dlopen have learned.
    pub subfolders: Cell<Option<Subfolders>>,
}

impl Changes {
    /// Whether objects can be opened and closed in the namespace right now.
    pub fn can_change(&self, namespace: NamespaceId) -> bool {
        !self.is_mapping.get() && self.half_loaded.get() >> namespace.0 & 1 == 0
    }
}

pub type Lock = Held<'static, Changes>;

pub fn lock() -> Lock {
    // SAFETY: that is the calling thread's key.
    unsafe { LOCK.lock(threads::current_key()) }
}

/// Do not keep it while the program's code runs: that would keep closed objects mapped.
pub fn current() -> Arc<World> {
    CURRENT.get().unwrap_or_else(|| die("called before the launch"))
}

/// # Safety
/// No other thread may exist, as in the child of a fork.
pub unsafe fn forget_readers() {
    // SAFETY: as the caller promises.
    unsafe { CURRENT.forget_readers() }
}

/// Publishes an edited copy of the current world.
pub fn change(lock: &Lock, edit: impl FnOnce(&mut World)) {
    let mut world = World::clone(&current());
    edit(&mut world);
    world.publish(lock);
}

#[derive(Clone, Default)]
pub struct World {
    pub graph: Graph,
    pub tls: tls::Layout,
    pub unique: UniqueSymbols,
    residents: Vec<Option<Arc<Resident>>>,
    /// Sorted by first address.
    by_address: Vec<(u64, ObjectId)>,
    /// Sorted by the link map's address.
    by_handle: Vec<(u64, ObjectId)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Phase {
    Loaded,
    /// Its constructors have at least begun.
    Initialized,
    Finalized,
}

/// An object as part of the running process.
pub struct Resident {
    pub link_map: LinkMap,
    pub object: Arc<Object>,
    /// dlopen calls that have not been closed.
    pub opens: AtomicU64,
    pub marks: Once<Marks>,
    /// The thread that is opening, initialising or unloading it, or zero.
    busy: AtomicUsize,
    phase: AtomicU8,
    /// Tells it from later objects with the same id.
    serial: u64,
    /// The unloadable objects whose symbols it has been bound to.
    bound_to: GrowingSet<(ObjectId, u64)>,
}

impl Resident {
    fn new(object: &Arc<Object>, by_dlopen: bool, profile: &'static Profile) -> Resident {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        Resident {
            link_map: LinkMap::new(object, by_dlopen, profile),
            object: Arc::clone(object),
            opens: AtomicU64::new(0),
            marks: Once::empty(),
            busy: AtomicUsize::new(0),
            phase: AtomicU8::new(Phase::Loaded as u8),
            serial: SERIAL.fetch_add(1, Relaxed),
            bound_to: GrowingSet::empty(),
        }
    }

    pub fn handle(&self) -> u64 {
        self.link_map.address()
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
    pub fn bind_to(&self, provider: &Resident) {
        self.bound_to.insert((provider.object.id, provider.serial));
    }
}

impl World {
    pub fn publish(self, _: &Lock) -> Arc<World> {
        let world = Arc::new(self);
        CURRENT.publish(Arc::clone(&world));
        world
    }

    pub fn resident(&self, id: ObjectId) -> &Arc<Resident> {
        self.find_resident(id).expect("a resident's id")
    }

    pub fn find_resident(&self, id: ObjectId) -> Option<&Arc<Resident>> {
        self.residents.get(id.index())?.as_ref()
    }

    pub fn residents(&self) -> impl Iterator<Item = &Arc<Resident>> {
        self.residents.iter().flatten()
    }

    pub fn link_maps(&self, namespace: NamespaceId) -> impl DoubleEndedIterator<Item = &LinkMap> + Clone {
        self.graph.namespace(namespace).objects.iter().map(|&id| &self.resident(id).link_map)
    }

    pub fn at_address(&self, address: u64) -> Option<&Arc<Resident>> {
        // A program can have holes, and other objects in them.
        let below = &self.by_address[..self.by_address.partition_point(|entry| entry.0 <= address)];
        let nearest_and_program = below.last().map(|entry| entry.1).into_iter().chain([ObjectId::PROGRAM]);
        let holds = |object: &Object| {
            if object.role == Role::Program { object.contains(address) } else { object.range().contains(&address) }
        };
        nearest_and_program.filter_map(|id| self.find_resident(id)).find(|resident| holds(&resident.object))
    }

    /// The object that a call came from. Code that was made at run time counts as the program's.
    pub fn caller(&self, address: u64) -> &Arc<Resident> {
        self.at_address(address).unwrap_or_else(|| self.resident(ObjectId::PROGRAM))
    }

    pub fn with_handle(&self, handle: u64) -> Option<&Arc<Resident>> {
        let position = self.by_handle.binary_search_by_key(&handle, |entry| entry.0).ok()?;
        self.find_resident(self.by_handle[position].1)
    }

    /// Whether the calling thread may use the object. One that is leaving is still there for all that its
    /// destructors call.
    pub fn is_usable(&self, node: &Node) -> bool {
        !node.leaving || self.resident(node.object.id).busy_thread() == Some(threads::current_key())
    }

    /// The objects that the calling thread's lookups for `user` search, in order.
    pub fn visible_to(&self, user: ObjectId) -> impl Iterator<Item = &Object> + Clone {
        let is_visible = move |node: &&Node| self.is_usable(node) || self.graph[user].leaving;
        self.graph.in_scope(user).filter(is_visible).map(|node| &*node.object)
    }

    /// The objects that `user` has been bound to, from the oldest.
    pub fn bound_to(&self, user: ObjectId) -> Vec<ObjectId> {
        let is_alive = |&&(id, serial): &&(ObjectId, u64)| {
            self.find_resident(id).is_some_and(|resident| resident.serial == serial)
        };
        self.resident(user).bound_to.iter().filter(is_alive).map(|entry| entry.0).collect()
    }

    /// Makes a resident of each object that is none yet, and returns those.
    pub fn settle(&mut self, profile: &'static Profile) -> Vec<ObjectId> {
        self.residents.resize(self.graph.id_limit(), None);
        let mut settled = Vec::new();
        let is_launched = self.graph[ObjectId::PROGRAM].loaded_at_launch;
        for node @ Node { object, .. } in self.graph.nodes() {
            let slot @ None = &mut self.residents[object.id.index()] else { continue };
            let by_dlopen = object.namespace != NamespaceId::BASE || is_launched && !node.loaded_at_launch;
            let resident = slot.insert(Arc::new(Resident::new(object, by_dlopen, profile)));
            self.by_handle.push((resident.handle(), object.id));
            self.by_address.extend((!object.is_a_view()).then(|| (object.range().start, object.id)));
            settled.push(object.id);
        }
        self.by_handle.sort_unstable();
        self.by_address.sort_unstable();
        settled
    }

    pub fn remove(&mut self, namespace: NamespaceId, ids: &[ObjectId]) {
        self.graph.remove(namespace, ids);
        for &id in ids {
            self.residents[id.index()] = None;
            self.tls.remove(id);
            self.unique.forget(id);
        }
        self.by_address.retain(|entry| self.graph.get(entry.1).is_some());
        self.by_handle.retain(|entry| self.graph.get(entry.1).is_some());
    }
}
