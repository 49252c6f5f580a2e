//! What is loaded right now.
//!
//! A [`World`] never changes once it is published. Lookups take the current one without a lock, so they work in
//! signal handlers. A change holds the lock, edits a copy and publishes that. Copies share all that they have in
//! common, and an object is unmapped when the last world that has it is dropped.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;

use super::extent::Extent;
use super::lock::Lock;
use super::resident::Resident;
use crate::bind::{Definition, Request, UniqueSymbols};
use crate::glibc::profile::Profile;
use crate::graph::{Graph, Node, Uses};
use crate::object::{NamespaceId, ObjectId};
use crate::persistent::{IndexMap, SortedSet};
use crate::sys::process::die;
use crate::sys::published::Published;
use crate::sys::shared::Once;
use crate::sys::thread;
use crate::tls;
use crate::trace::{self, Event, NoDelete};

static CURRENT: Published<World> = Published::empty();
/// The world at the end of the launch, and its objects that have no holes. Reading it takes no atomic instruction.
static LAUNCHED: Once<(Arc<World>, Vec<Extent>)> = Once::empty();
/// The current world's `opened`. Signal handlers jump out of unwinders, and a world that is leaked stays mapped.
static OPENED: Published<SortedSet<Extent>> = Published::empty();

/// Do not keep it while the program's code runs: that would keep closed objects mapped.
#[inline(never)]
pub fn current() -> Arc<World> {
    CURRENT.get().unwrap_or_else(|| die("called before the launch"))
}

/// Cheaper than [`current`], for work that runs none of the program's code.
#[inline]
pub fn read<R>(work: impl FnOnce(&World) -> R) -> R {
    CURRENT.read(|world| work(world.unwrap_or_else(|| die("called before the launch"))))
}

/// Keeps the current world for [`visit_extent`], unless it has an object that may be unloaded.
pub fn note_launch() {
    let world = current();
    if world.graph.nodes().all(|node| node.loaded_at_launch) {
        let residents = world.by_address.iter().map(|(_, id)| world.resident(id));
        let extents = residents.filter(|it| !it.has_holes).map(|it| it.extent).collect();
        LAUNCHED.get_or_init(|| (world, extents));
    }
}

/// Shows `visit` the extent that contains `address`, and returns whether there is one. A copy would cost as much as
/// the search.
#[inline(always)]
pub fn visit_extent(address: u64, mut visit: impl FnMut(&Extent)) -> bool {
    let mut show = |extent: Option<&Extent>| extent.map(&mut visit).is_some();
    let Some((launched, extents)) = LAUNCHED.get() else {
        return read(|world| show(world.extent_at(address).as_ref()));
    };
    show(Extent::in_list(extents, address))
        || OPENED.read(|opened| show(opened.and_then(|opened| Extent::among(opened, address))))
        || show(launched.extent_at(address).as_ref())
}

/// A copy of the current world, to edit.
pub fn draft() -> World {
    World::clone(&current())
}

/// Publishes an edited copy of the current world.
pub fn change(lock: &Lock, edit: impl FnOnce(&mut World)) {
    let _drafting = lock.begin_draft();
    let mut world = draft();
    edit(&mut world);
    world.publish(lock);
}

#[derive(Clone, Default)]
pub struct World {
    pub graph: Graph,
    pub tls: tls::TlsLayout,
    pub unique: UniqueSymbols,
    residents: IndexMap<Arc<Resident>>,
    /// By first address.
    by_address: SortedSet<(u64, ObjectId)>,
    /// By the link map's address.
    by_handle: SortedSet<(u64, ObjectId)>,
    /// Of the objects that dlopen has loaded.
    opened: SortedSet<Extent>,
}

impl World {
    /// `graph` holds the program and its loader.
    pub fn new(graph: Graph) -> World {
        let mut world = World { graph, ..World::default() };
        // The program's block must be the nearest to the thread pointer, where its code expects it.
        world.tls.add(ObjectId::PROGRAM, world.graph.program().layout().outline.tls);
        world
    }

    pub fn publish(self, _: &Lock) -> Arc<World> {
        let world = Arc::new(self);
        if !OPENED.read(|opened| opened.is_some_and(|opened| opened.is_same(&world.opened))) {
            OPENED.publish(Arc::new(world.opened.clone()));
        }
        CURRENT.publish(Arc::clone(&world));
        world
    }

    pub fn resident(&self, id: ObjectId) -> &Arc<Resident> {
        self.find_resident(id).expect("a resident's id")
    }

    pub fn find_resident(&self, id: ObjectId) -> Option<&Arc<Resident>> {
        self.residents.get(id.index())
    }

    pub fn residents(&self) -> impl Iterator<Item = &Arc<Resident>> {
        self.residents.values()
    }

    pub fn at_address(&self, address: u64) -> Option<&Arc<Resident>> {
        let nearest =
            self.by_address.last_where(|&(start, _)| start <= address).and_then(|&(_, id)| self.find_resident(id));
        // Other objects may lie in the program's holes, and the vDSO in the loader's.
        let holds = |it: &&Arc<Resident>| it.contains(address);
        let around = |id| self.find_resident(id).filter(holds);
        nearest.filter(holds).or_else(|| around(ObjectId::PROGRAM)).or_else(|| around(self.graph.loader?))
    }

    #[inline(never)]
    fn extent_at(&self, address: u64) -> Option<Extent> {
        self.at_address(address)?.extent_at(address)
    }

    /// The first address in `range` at which an object starts.
    pub fn lowest_in(&self, range: Range<u64>) -> Option<u64> {
        let (start, _) = self.by_address.after(|&(start, _)| start < range.start).next()?;
        range.contains(&start).then_some(start)
    }

    /// The object that a call came from. Code that was made at run time counts as the program's.
    pub fn caller(&self, address: u64) -> &Arc<Resident> {
        self.at_address(address).unwrap_or_else(|| self.resident(ObjectId::PROGRAM))
    }

    pub fn with_handle(&self, handle: u64) -> Option<&Arc<Resident>> {
        self.find_resident(self.id_of_handle(handle)?)
    }

    #[inline(always)]
    pub fn id_of_handle(&self, handle: u64) -> Option<ObjectId> {
        let &(found, id) = self.by_handle.last_where(|&(other, _)| other <= handle)?;
        (found == handle).then_some(id)
    }

    /// A definition in an object that was loaded at launch.
    pub fn at_launch<'a>(&'a self, name: &'a [u8]) -> Option<Definition<'a>> {
        let members = self.graph[ObjectId::PROGRAM].root.iter().flat_map(|root| &root.members);
        let request = Request::named(name, None);
        members.copied().find_map(|id| request.within(self.graph.object(id)))
    }

    /// Whether the calling thread may use the object. One that is leaving is still there for all that its
    /// destructors call.
    #[inline]
    pub fn is_usable(&self, node: &Node) -> bool {
        !node.leaving || self.resident(node.object.id).busy_thread() == Some(thread::key())
    }

    /// [`Request::strong_in`] for those of `members` that the calling thread may use on behalf of `user`.
    #[inline(always)]
    pub fn search<'a>(
        &'a self,
        user: &'a Node,
        members: &[ObjectId],
        request: &Request<'a>,
        weak: &mut Option<Definition<'a>>,
    ) -> Option<Definition<'a>> {
        // A lookup is a chain of loads that wait for each other, and most begin with the user itself.
        for &id in members {
            let node = if id == user.object.id { user } else { &self.graph[id] };
            if (self.is_usable(node) || user.leaving)
                && let Some(found) = request.strong_within(&node.object, weak)
            {
                return Some(found);
            }
        }
        None
    }

    /// As [`World::search`], for all of `user`'s own scopes.
    #[inline(always)]
    pub fn search_scopes<'a>(
        &'a self,
        user: &'a Node,
        request: &Request<'a>,
        weak: &mut Option<Definition<'a>>,
    ) -> Option<Definition<'a>> {
        for &scope in &user.scopes {
            for part in self.graph.parts(&user.object, scope, request.hash) {
                if let Some(found) = self.search(user, part, request, weak) {
                    return Some(found);
                }
            }
        }
        None
    }

    /// Whether the object is known never to be unloaded. glibc calls that NODELETE.
    pub fn is_pinned(&self, id: ObjectId) -> bool {
        self.graph[id].is_permanent() || self.unique.is_provider(id) || self.resident(id).is_pinned.load(Relaxed)
    }

    /// Keeps `provider` loaded for as long as `user` is. As under glibc, a user that was loaded at launch pins its
    /// provider, and a binding to a pinned object says nothing of the order of destructors.
    pub fn bind(&self, user: &Resident, provider: &Resident) {
        let (user_id, provider_id) = (user.object.id, provider.object.id);
        let is_news = self.graph.get(user_id).is_some()
            && !self.is_pinned(provider_id)
            && !self.graph.static_edges(user_id).contains(&provider_id);
        let pins = is_news && self.graph[user_id].loaded_at_launch;
        user.bind_to(provider, is_news && !pins);
        if pins {
            provider.is_pinned.store(true, Relaxed);
            trace::emit(Event::NoDelete { object: &provider.object, cause: NoDelete::ReferenceFrom(&user.object) });
        }
    }

    fn providers_of(&self, user: ObjectId) -> impl Iterator<Item = (ObjectId, bool)> {
        self.resident(user).bound_to(|id| self.find_resident(id).map(Arc::as_ref))
    }

    /// Lets a search find objects by the names that the program has put in their link maps.
    pub fn learn_changed_names(&mut self) {
        for Resident { object, link_map, .. } in self.residents.values().map(Arc::as_ref) {
            let is_unknown = |name: &Vec<u8>| self.graph.find_name(object.namespace, name).is_none();
            if let Some(name) = link_map.changed_name().filter(is_unknown) {
                self.graph.add_name(object.id, &name);
            }
        }
    }

    /// Gives each new object its resident and link map, and returns those objects.
    pub fn create_link_maps(&mut self, profile: &'static Profile) -> Vec<ObjectId> {
        let (created, is_launched) = (self.graph.take_inserted(), self.graph[ObjectId::PROGRAM].loaded_at_launch);
        for node @ Node { object, .. } in created.iter().map(|&id| &self.graph[id]) {
            let by_dlopen = object.namespace != NamespaceId::BASE || is_launched && !node.loaded_at_launch;
            let resident = Resident::new(object, by_dlopen, profile);
            self.by_handle.insert((resident.handle(), object.id));
            if !object.is_a_view() {
                self.by_address.insert((object.range().start, object.id));
                if by_dlopen {
                    self.opened.insert(resident.extent);
                }
            }
            *self.residents.slot(object.id.index()) = Some(Arc::new(resident));
        }
        created
    }

    pub fn remove(&mut self, ids: &[ObjectId]) {
        self.graph.remove(ids);
        for &id in ids {
            if let Some(resident) = self.residents.slot(id.index()).take() {
                self.by_address.remove((resident.object.range().start, id));
                self.by_handle.remove((resident.handle(), id));
                self.opened.remove(resident.extent);
            }
            self.tls.remove(id);
            self.unique.forget(id);
        }
    }
}

impl Uses for World {
    fn bound_to(&self, user: ObjectId) -> Vec<ObjectId> {
        self.providers_of(user).map(|(id, _)| id).collect()
    }

    fn finalized_after(&self, user: ObjectId) -> Vec<ObjectId> {
        self.providers_of(user).filter_map(|(id, orders_destructors)| orders_destructors.then_some(id)).collect()
    }

    fn bound_by(&self, provider: ObjectId) -> usize {
        self.resident(provider).bound_by()
    }
}
