//! One try at finding, linking and publishing a library. A failure leaves the process as it was.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::mem;

use super::{Destination, Flags, Opened, Opening};
use crate::bind::{Binder, LateFixup};
use crate::error::{Cause, Error, Misuse, Result};
use crate::explain::{self, Occasion};
use crate::glibc::library;
use crate::graph::{Finder, Precedence, Want};
use crate::memory::Purpose;
use crate::object::{NamespaceId, ObjectId};
use crate::runtime::commit::commit;
use crate::runtime::link::Load;
use crate::runtime::process::process;
use crate::runtime::watch::Watch;
use crate::runtime::world::{self, Lock, World};
use crate::runtime::{audit, close, direct_plt, platform};
use crate::search::{Candidate, Search};
use crate::sys::file::File;
use crate::sys::process::duplicate;
use crate::sys::{heap, sandbox, spare_stack};
use crate::tls::threads;
use crate::trace::{self, Stage};
use crate::{limits, text};

const ROOM_PER_OBJECT: usize = 4096;
/// A load takes about 9 KiB, and a signal may arrive at its deepest.
const ENOUGH_STACK: u64 = 16 << 10;

struct Attempt<'a> {
    opening: &'a Opening<'a>,
    caller: ObjectId,
    namespace: NamespaceId,
    waits_for_leaving: bool,
    added: Vec<ObjectId>,
}

pub fn load(lock: &Lock, opening: &Opening, waits_for_leaving: bool) -> Result<Opened> {
    let current = world::current();
    // Not `World::caller`: the first auditor is opened before the program is a resident.
    let caller = current.at_address(opening.caller).map_or(ObjectId::PROGRAM, |caller| caller.object.id);
    let namespace = destination(lock, &current, opening, caller)?;
    if opening.name.is_empty() {
        return Ok(Opened::again(ObjectId::PROGRAM));
    }
    let known = current.graph.find_name(namespace, opening.name).filter(|_| opening.descriptor.is_none());
    if let Some(node) = known.filter(|node| node.root.is_some() && current.is_usable(node)) {
        return Ok(Opened::again(node.object.id));
    }
    if !lock.can_change(namespace) {
        return Err(Error::new(opening.name, Misuse::DuringLoad));
    }
    drop(current);
    if matches!(opening.destination, Destination::New | Destination::Auditor) {
        audit::set_auditors_own(namespace, opening.destination == Destination::Auditor);
    }
    let mut attempt = Attempt { opening, caller, namespace, waits_for_leaving, added: Vec::new() };
    lock.is_mapping.set(true);
    if !threads::has_had_others() && !audit::is_audited(namespace) {
        sandbox::ask_again();
    }
    let opened = attempt.run_with_enough_stack(lock);
    sandbox::forbid_extra_calls();
    lock.is_mapping.set(false);
    opened.inspect_err(|_| attempt.withdraw(lock))
}

fn destination(lock: &Lock, world: &World, opening: &Opening, caller: ObjectId) -> Result<NamespaceId> {
    let has_objects = |index: usize| world.graph.namespaces().nth(index).is_some_and(|(_, it)| !it.objects.is_empty());
    let is_vacant = |&index: &usize| !has_objects(index) && lock.can_change(NamespaceId(index as u8));
    let (index, misuse) = match opening.destination {
        Destination::Callers => return Ok(world.graph.object(caller).namespace),
        Destination::New | Destination::Auditor => ((1..limits::NAMESPACES).find(is_vacant), Misuse::NoMoreNamespaces),
        Destination::Existing(index) => {
            let is_open_to_all =
                |&index: &usize| has_objects(index) && !audit::is_auditors_own(NamespaceId(index as u8));
            (usize::try_from(index).ok().filter(is_open_to_all), Misuse::InvalidNamespace)
        }
    };
    index.map(|index| NamespaceId(index as u8)).ok_or_else(|| Error::new(opening.name, misuse))
}

type Failures<T> = Result<T, Vec<Error>>;

impl Attempt<'_> {
    /// libc loads libraries from threads with the smallest stack, as in `pthread_exit`. Other threads stay on their
    /// own stacks, where the signal handlers of garbage collectors expect them.
    fn run_with_enough_stack(&mut self, lock: &Lock) -> Result<Opened> {
        let left = platform::if_started().and_then(|platform| platform.thread_area.stack_left());
        if left.is_none_or(|left| left >= ENOUGH_STACK) {
            return self.run(lock);
        }
        let mut opened = None;
        let ran = spare_stack::run(&mut || opened = Some(self.run(lock)));
        ran.ok().and(opened).unwrap_or_else(|| Err(Error::new(self.opening.name, Cause::OutOfMemory)))
    }

    #[inline(never)]
    fn run(&mut self, lock: &Lock) -> Result<Opened> {
        self.require_room(0)?;
        let mut world = World::clone(&world::current());
        let root = self.find(lock, &mut world).map_err(|errors| explained(errors, &world))?;
        if world.graph[root].root.is_some() {
            world.publish(lock);
            return Ok(Opened::again(root));
        }
        self.require_room(self.room_to_link(&world))?;
        world.graph.node_mut(root).no_delete |= self.opening.flags.contains(Flags::NODELETE);
        let known_members = world.graph.make_root(root, self.precedence());
        let load = self.link(&mut world, root).map_err(|errors| explained(errors, &world))?;
        let initialize_first = load.first_to_initialize(&world.graph);
        trace::stage(Stage::Commit, None, || commit(lock, world, &load))?;
        if !known_members.is_empty() {
            world::change(lock, |world| world.graph.share_scope(root, &known_members));
        }
        let root = Arc::clone(world::current().resident(root));
        // An old member that has become a root may be busy still, with another thread's constructors.
        let is_new = root.busy_thread().is_none();
        if is_new {
            root.set_busy_thread(Some(lock.thread()));
        }
        Ok(Opened { root, is_new, has_mapped: !self.added.is_empty(), initialize_first })
    }

    fn precedence(&self) -> Precedence {
        if self.opening.flags.contains(Flags::DEEPBIND) { Precedence::Local } else { Precedence::Global }
    }

    fn require_room(&self, size: usize) -> Result<()> {
        if heap::has_room(size) { Ok(()) } else { Err(Error::new(self.opening.name, Cause::OutOfMemory)) }
    }

    /// A link map and its like for each object, and for each lookup a late fixup in a list that doubles and is sorted.
    fn room_to_link(&self, world: &World) -> usize {
        let options = process().bind_options(self.opening.flags.contains(Flags::LAZY));
        let lookups = Binder::expected_lookups(&world.graph, &self.added, options);
        self.added.len() * ROOM_PER_OBJECT + lookups * 4 * size_of::<LateFixup>()
    }

    /// Returns the root.
    fn find(&mut self, lock: &Lock, world: &mut World) -> Failures<ObjectId> {
        let (process, Opening { name, descriptor, flags, destination, .. }) = (process(), *self.opening);
        if let Some(libc) = world.graph.find_name(NamespaceId::BASE, library::SONAME) {
            process.settings.learn_from_libc(libc.object.path());
        }
        let (search, mut watch) = (Search::new(&process.settings), Watch::of_dlopen(self.namespace));
        let placer = direct_plt::placer_for_dlopen(process, &world.graph);
        let mut finder = Finder::new(&mut world.graph, search, placer, &mut watch, Purpose::Run);
        finder.namespace = self.namespace;
        finder.waits_for_leaving = self.waits_for_leaving;
        finder.precedence = self.precedence();
        finder.search.subfolders = lock.subfolders.take().unwrap_or_default();
        let want = match destination {
            Destination::Auditor => Want::Auditor,
            _ if flags.contains(Flags::NOLOAD) => Want::OnlyIfLoaded,
            _ => Want::Dlopen,
        };
        let root = match descriptor {
            Some(descriptor) => Candidate::given(name, duplicate(descriptor).and_then(File::new))
                .and_then(|file| finder.adopt(None, file, self.caller, want)),
            None => finder.require(name, self.caller, want),
        };
        let root = root.map_err(Vec::from).and_then(|root| finder.complete(None).map(|()| root));
        self.added = mem::take(&mut finder.added);
        lock.subfolders.set(Some(mem::take(&mut finder.search.subfolders).lasting()));
        drop(finder);
        watch.catch_up(world);
        root
    }

    fn link(&self, world: &mut World, root: ObjectId) -> Failures<Load> {
        let process = process();
        let options = process.bind_options(self.opening.flags.contains(Flags::LAZY));
        let mut load = Load::new(world, root, &self.added, audit::bind_options(options, self.namespace));
        load.identify_libc(process, &world.graph)?;
        load.check(process, &world.graph)?;
        load.bind(world, None)?;
        Ok(load)
    }

    /// Most failures come before anything is published, and leave nothing to undo.
    fn withdraw(&self, lock: &Lock) {
        if self.added.first().is_some_and(|&id| world::current().graph.get(id).is_some()) {
            close::remove(lock, self.namespace, &self.added);
        }
    }
}

/// The first error, with the others among its notes.
fn explained(mut errors: Vec<Error>, world: &World) -> Box<Error> {
    explain::annotate(&mut errors, &world.graph, &process().settings, Occasion::Dlopen);
    let mut first = Box::new(errors.remove(0));
    first.notes.extend(errors.iter().flat_map(|error| text![error.first_line(), "\n", error.notes]));
    first
}
