//! Finding and mapping an object and all that it needs.

use alloc::boxed::Box;
use alloc::collections::BTreeSet;
use alloc::sync::Arc;
use alloc::vec::Vec;

use super::preload;
use super::{Graph, Node, Precedence};
use crate::elf::Malformed;
use crate::elf::dynamic::{DF_1_NOOPEN, DF_1_PIE, DT_AUXILIARY, DT_FILTER, DT_NEEDED};
use crate::error::{Cause, Error, Result};
use crate::memory::{self, Mapped, Placer, Purpose};
use crate::object::{Identity, NamespaceId, Object, ObjectId, Role, Source};
use crate::search::{Candidate, Requester, Rule, Search};
use crate::sys::file::FileSystem;
use crate::sys::{Errno, heap};
use crate::text::{Text, split_path};
use crate::trace::{self, Event, Stage};
use crate::{arch, limits};

/// Follows a load as it happens; this is where auditors come in. They may change the graph's other namespaces.
pub trait Watcher {
    fn before_search(&mut self, _graph: &Graph) {}

    /// May replace or veto the name that is asked for (`rule` is `None`), or a path that is about to be tried.
    fn redirect(&mut self, name: Text, _requester: &Object, _rule: Option<Rule>) -> Option<Text> {
        Some(name)
    }

    fn after_search(&mut self, _graph: &mut Graph) {}

    fn mapped(&mut self, _graph: &mut Graph, _id: ObjectId) {}
}

pub struct Unwatched;

impl Watcher for Unwatched {}

/// Why an object is asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Want {
    Needed,
    Preload,
    Dlopen,
    Auditor,
    /// RTLD_NOLOAD.
    OnlyIfLoaded,
}

/// A dependency that could not be loaded.
pub struct Missing {
    pub error: Box<Error>,
    /// How many objects had been added by then.
    pub position: usize,
}

impl Missing {
    /// The first error for each file, of at most `most` files.
    #[cold]
    pub fn distinct(all: &[Missing], most: usize) -> Vec<Error> {
        let (errors, mut seen) = (all.iter().map(|missing| &*missing.error), BTreeSet::new());
        errors.filter(|&error| seen.insert(&error.file)).take(most).cloned().collect()
    }
}

/// What a load sets out to find.
pub enum Goal<'a> {
    /// The preloads, and all that they and the program need.
    Program,
    /// A library and all that it needs.
    Library { name: &'a [u8], requester: ObjectId, want: Want },
    /// The same for a file that is open already. Unless it `is_named`, no later load finds it by its path.
    File { candidate: Box<Candidate>, is_named: bool, requester: ObjectId, want: Want },
}

/// How the objects that are found join the graph.
#[derive(Clone, Copy)]
pub struct Policy {
    pub purpose: Purpose,
    pub namespace: NamespaceId,
    pub precedence: Precedence,
    /// RTLD_NODELETE.
    pub keeps_root: bool,
    /// Go on past a library that cannot be loaded, so that one run tells of all.
    pub finds_all_faults: bool,
}

impl Policy {
    /// As a launch has it.
    pub fn new(purpose: Purpose) -> Policy {
        let (namespace, precedence) = (NamespaceId::BASE, Precedence::Global);
        Policy { purpose, namespace, precedence, keeps_root: false, finds_all_faults: true }
    }
}

/// What came of a search.
#[derive(Default)]
pub struct Discovery {
    /// `None` if it is itself missing.
    pub root: Option<ObjectId>,
    /// The new libraries, in the order in which they were mapped.
    pub added: Vec<ObjectId>,
    /// The files that could not be loaded, once for each object that needs them.
    pub missing: Vec<Missing>,
    pub preloads: Vec<ObjectId>,
    /// A line on each preload that was passed over.
    pub refused_preloads: Vec<Text>,
}

impl Discovery {
    /// Fails with one error for each file that is missing.
    pub fn complete(&self) -> Result<(), Vec<Error>> {
        if self.missing.is_empty() { Ok(()) } else { Err(Missing::distinct(&self.missing, limits::REPORTED_LIBRARIES)) }
    }
}

pub struct Finder<'a, 's> {
    graph: &'a mut Graph,
    search: &'a mut Search<'s>,
    placer: Placer,
    watcher: &'a mut dyn Watcher,
    policy: Policy,
    found: Discovery,
}

/// Maps a file and views its tables. The object is not inserted into any graph.
pub fn map_object(
    candidate: Candidate,
    identity: Identity,
    files: &FileSystem,
    purpose: Purpose,
    placer: &mut Placer,
) -> Result<Object> {
    let Candidate { path, file, layout, .. } = candidate;
    let fail = |cause: Cause| Error::new(&path, cause);
    if identity.role == Role::Library && layout.has_fixed_address() {
        return Err(fail(Cause::Executable { position_independent: false }));
    }
    if identity.role == Role::Library && layout.outline.dynamic.is_empty() {
        return Err(fail(Malformed::NoDynamicSection.into()));
    }
    let mapping = memory::map(&file, layout, purpose, placer).map_err(|fault| fail(fault.into()))?;
    let mapped = Mapped::parse(mapping).map_err(|fault| fail(fault.into()))?;
    let object = Object::new(identity, Source::file(files, &path, file.status.stamp), mapped);
    object.check().map_err(|fault| fail(fault.into()))?;
    Ok(object)
}

/// Maps a file only to be read.
pub fn inspect_file(files: &FileSystem, path: &[u8], identity: Identity) -> Result<Object> {
    map_object(Candidate::open(files, path)?, identity, files, Purpose::Inspect, &mut Placer::default())
}

impl<'a, 's> Finder<'a, 's> {
    pub fn new(
        graph: &'a mut Graph,
        search: &'a mut Search<'s>,
        placer: Placer,
        watcher: &'a mut dyn Watcher,
        policy: Policy,
    ) -> Self {
        Finder { graph, search, placer, watcher, policy, found: Discovery::default() }
    }

    /// Maps the goal and what it needs, breadth first.
    pub fn find(mut self, goal: Goal) -> Discovery {
        let finished = match goal {
            Goal::Program => trace::stage(Stage::Find, None, || {
                self.add_preloads();
                self.add_dependencies(ObjectId::PROGRAM)
            }),
            Goal::Library { name, requester, want } => {
                self.require(name, requester, want).and_then(|root| self.add_dependencies(root))
            }
            Goal::File { candidate, is_named, requester, want } => {
                let name = is_named.then(|| candidate.path.clone());
                self.adopt(name.as_deref(), *candidate, requester, want).and_then(|root| self.add_dependencies(root))
            }
        };
        finished.unwrap_or_else(|error| self.note_missing(error));
        self.found
    }

    fn note_missing(&mut self, error: Box<Error>) {
        self.found.missing.push(Missing { error, position: self.found.added.len() });
    }

    /// One that cannot be loaded is passed over, unless glibc's loader might take it.
    fn add_preloads(&mut self) {
        let is_read = self.search.settings.uses_system_files();
        let system_list = is_read.then(|| self.search.read_table(preload::SYSTEM_LIST, Rule::Given)).flatten();
        for (name, source) in preload::names(self.search.settings, system_list.as_ref()) {
            match self.require(name, ObjectId::PROGRAM, Want::Preload) {
                Ok(id) => self.graph.node_mut(ObjectId::PROGRAM).needs.push(id),
                Err(error) if error.cause.is_layout_or_limit() => self.note_missing(error),
                Err(error) => self.found.refused_preloads.push(preload::complaint(name, source, &error.cause)),
            }
        }
        self.found.preloads.clone_from(&self.found.added);
        self.graph.preload_count = self.graph[ObjectId::PROGRAM].needs.len();
    }

    /// Returns the object of that name, which is searched for and mapped unless it is loaded already.
    fn require(&mut self, name: &[u8], requester: ObjectId, want: Want) -> Result<ObjectId> {
        let with_requester = |error: Box<Error>| error.requested_by(requester).asked_for_as(name);
        // The same text with a token in it means another file to each requester.
        let is_literal = !(name.contains(&b'$') && name.contains(&b'/'));
        if let Some(id) = staying(self.graph.find_name(self.policy.namespace, name)) {
            return Ok(id);
        }
        if split_path(name).1 == arch::machine().loader_soname
            && let Some(id) = self.own_loader(requester, want)
        {
            return Ok(id);
        }
        self.watcher.before_search(self.graph);
        let candidate = self.search_for(name, requester, want);
        self.watcher.after_search(self.graph);
        let candidate = candidate.map_err(|mut error| {
            match error.cause {
                // RTLD_NOLOAD looks no further than the ELF header.
                Cause::Malformed(fault) if want == Want::OnlyIfLoaded && !fault.is_in_elf_header() => {
                    error.cause = Cause::NotLoaded;
                }
                // The search shortens such a name, since a report may have thousands of them.
                Cause::NameTooLong if want != Want::Needed || !self.policy.finds_all_faults => {
                    error.file = name.to_vec()
                }
                _ => {}
            }
            with_requester(error)
        })?;
        let name = if is_literal { name.to_vec() } else { candidate.path.clone() };
        self.adopt(Some(&name), candidate, requester, want).map_err(with_requester)
    }

    /// Like [`Finder::require`], for a file that is open already. Without a name, its path is not to find it either.
    fn adopt(
        &mut self,
        name: Option<&[u8]>,
        candidate: Candidate,
        requester: ObjectId,
        want: Want,
    ) -> Result<ObjectId> {
        if let Some(id) = staying(self.graph.find_file(self.policy.namespace, &candidate.file.status.stamp)) {
            name.inspect(|name| self.graph.add_name(id, name));
            return Ok(id);
        }
        let (id, rule, path) = (self.graph.next_id(), candidate.rule, candidate.path.clone());
        let (is_named, name) = (name.is_some(), name.unwrap_or(&path));
        self.check_addable(want).map_err(|cause| Error::new(name, cause))?;
        let object = trace::stage(Stage::Map, Some(&path), || self.map_library(id, candidate))?;
        if object.soname() == Some(arch::machine().loader_soname)
            && let Some(id) = self.own_loader(requester, want)
        {
            return Ok(id);
        }
        let set = self.search.settings.added_libc().filter(|_| rule != Rule::AddedLibc);
        if let Some(own) = set.and_then(|set| set.replacement(&object)) {
            drop(object);
            let candidate = self.search.find_added(&own, &self.graph.requester(requester, self.policy.namespace))?;
            return self.adopt(is_named.then_some(name), candidate, requester, want);
        }
        trace::emit(Event::Mapped { name, object: &object });
        let loader = matches!(want, Want::Needed | Want::Preload).then_some(requester);
        self.graph.insert(Arc::clone(&object), rule, loader);
        for name in [is_named.then_some(name), object.soname(), is_named.then_some(&path)].into_iter().flatten() {
            self.graph.add_name(id, name);
        }
        self.found.added.push(id);
        self.watcher.mapped(self.graph, id);
        Ok(id)
    }

    fn check_addable(&self, want: Want) -> Result<(), Cause> {
        if want == Want::OnlyIfLoaded {
            Err(Cause::NotLoaded)
        } else if self.graph.next_id().index() >= limits::OBJECTS {
            Err(Cause::TooManyObjects)
        } else if self.is_after_launch() && !heap::has_room(0) {
            Err(Cause::OutOfMemory)
        } else {
            Ok(())
        }
    }

    fn check_loadable(&self, object: &Object) -> Result<(), Cause> {
        if object.dynamic().has_flag_1(DF_1_PIE) {
            Err(Cause::Executable { position_independent: true })
        } else if object.dynamic().has_flag_1(DF_1_NOOPEN) && self.is_after_launch() {
            Err(Cause::NoDlopen)
        } else {
            Ok(())
        }
    }

    fn map_library(&mut self, id: ObjectId, candidate: Candidate) -> Result<Arc<Object>> {
        let identity = Identity { id, namespace: self.policy.namespace, role: Role::Library };
        let mut object =
            map_object(candidate, identity, &self.search.settings.files, self.policy.purpose, &mut self.placer)?;
        self.check_loadable(&object).map_err(|cause| Error::new(object.path(), cause))?;
        object.is_symbolic &= self.policy.precedence == Precedence::Global;
        Ok(Arc::new(object))
    }

    fn add_dependencies(&mut self, root: ObjectId) -> Result<()> {
        self.found.root = Some(root);
        if self.policy.keeps_root {
            self.graph.node_mut(root).no_delete = true;
        }
        // The program is mapped before the search, but at a launch its needs are as new as any library's.
        if root == ObjectId::PROGRAM && !self.graph[root].loaded_at_launch {
            self.add_dependencies_of(root)?;
        }
        let mut done = 0;
        while let Some(&id) = self.found.added.get(done) {
            self.add_dependencies_of(id)?;
            done += 1;
        }
        Ok(())
    }

    fn add_dependencies_of(&mut self, id: ObjectId) -> Result<()> {
        let object = Arc::clone(&self.graph[id].object);
        let entries =
            object.strings(&[DT_NEEDED, DT_FILTER, DT_AUXILIARY]).map_err(|fault| Error::of(&object, fault))?;
        self.graph.node_mut(id).needs.reserve(entries.len());
        for (tag, name) in entries {
            let settings = self.search.settings;
            let expanded = settings.expand(name, &object).filter(|expanded| !settings.secure || expanded == name);
            let expanded = expanded.ok_or_else(|| Error::new(name, Cause::Token).requested_by(id));
            match expanded.and_then(|name| self.require(&name, id, Want::Needed)) {
                Ok(needed) => {
                    let node = self.graph.node_mut(id);
                    node.needs.push(needed);
                    if tag != DT_NEEDED {
                        node.filtees.push(needed);
                    }
                }
                Err(error)
                    if tag == DT_AUXILIARY && error.cause.is_the_files_own() && !error.cause.is_layout_or_limit() => {}
                Err(error) if matches!(error.cause, Cause::TooManyObjects) => return Err(error),
                Err(error) if self.policy.finds_all_faults => self.note_missing(error),
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn search_for(&mut self, name: &[u8], requester: ObjectId, want: Want) -> Result<Candidate> {
        let setuid_only =
            self.search.settings.secure && matches!(want, Want::Preload | Want::Auditor) && !name.contains(&b'/');
        let requester = Requester { setuid_only, ..self.graph.requester(requester, self.policy.namespace) };
        let by_dlopen = !matches!(want, Want::Needed | Want::Preload);
        trace::emit(Event::Requested { name, namespace: self.policy.namespace, by: requester.object, by_dlopen });
        let vetoed = || Error::new(name, Cause::CannotOpen(Errno::NOENT));
        let name = self.watcher.redirect(name.to_vec(), requester.object, None).ok_or_else(vetoed)?;
        self.search.find(&name, &requester, &mut |path, rule| self.watcher.redirect(path, requester.object, Some(rule)))
    }

    fn is_after_launch(&self) -> bool {
        self.graph[ObjectId::PROGRAM].loaded_at_launch || self.policy.namespace != NamespaceId::BASE
    }

    /// myld stands in for glibc's loader by any path. It is mapped once, and each namespace gets a view of it.
    fn own_loader(&mut self, requester: ObjectId, want: Want) -> Option<ObjectId> {
        let original = self.graph.object(self.graph.loader?);
        if let Some(node) =
            self.graph.find_name(self.policy.namespace, arch::machine().loader_soname).filter(|node| !node.leaving)
        {
            return Some(node.object.id);
        }
        let mapped = original.share().filter(|_| want != Want::OnlyIfLoaded)?;
        let identity = Identity { id: self.graph.next_id(), namespace: self.policy.namespace, role: Role::Loader };
        let view = Object::new(identity, original.source.clone(), mapped);
        let id = self.graph.insert(Arc::new(view), Rule::Given, (want == Want::Needed).then_some(requester));
        self.graph.add_name(id, arch::machine().loader_soname);
        self.found.added.push(id);
        Some(id)
    }
}

/// An object whose destructors are due serves no new load.
fn staying(node: Option<&Node>) -> Option<ObjectId> {
    node.filter(|node| !node.leaving).map(|node| node.object.id)
}
