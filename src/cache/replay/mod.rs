//! A cached launch: check the recording, map what it lists, and fix that up.

pub mod apply;
mod opener;

use alloc::sync::Arc;
use alloc::vec::Vec;

use crate::bind::{LateFixup, UniqueSymbols};
use crate::cache::codec::strings;
use crate::cache::copies::Copies;
use crate::cache::format::closure::{Closure, Facts, check_distinct};
use crate::cache::format::entry::Entry;
use crate::cache::format::member::{Member, MemberHeader};
use crate::cache::format::stored::StoredFixup;
use crate::cache::prebuilt::anchor::Anchor;
use crate::cache::{Location, Mode, Unusable};
use crate::elf::{Malformed, Part, Span};
use crate::error::{Error, Result};
use crate::graph::{Graph, Root};
use crate::memory::{self, Placer, Pool, Prepared};
use crate::object::{Object, ObjectId};
use crate::search::Hwcaps;
use crate::sys::file::{File, Stamp, read_link};
use crate::text::split_path;
use crate::trace::{self, Event, Stage};
use apply::Applier;
use opener::Opener;

pub const OWN_EXECUTABLE: &[u8] = b"/proc/self/exe";

/// How the program comes to be mapped.
#[derive(Clone, Copy)]
pub enum Program<'a> {
    /// The kernel has mapped the file with this stamp.
    Kernel(&'a Stamp),
    /// We are to map it; it was opened by this path.
    Open(&'a [u8], &'a File),
}

impl Program<'_> {
    /// Then even a launch from an image has to fix it up.
    fn is_mapped_by_kernel(self) -> bool {
        matches!(self, Program::Kernel(_))
    }
}

pub struct Replay<'a> {
    entry: &'a Entry,
    closure: Closure<'a>,
}

/// The recording holds, and its objects are mapped. Nothing has been written to a program that the kernel mapped.
pub struct Placed {
    pub mode: Mode,
    pub program: Option<Arc<Object>>,
    libraries: Vec<Arc<Object>>,
    applier: Applier,
}

impl Placed {
    pub fn library(&self, id: ObjectId) -> Option<&Object> {
        self.libraries.iter().map(|library| &**library).find(|library| library.id == id)
    }
}

/// What a replay has to know of the launch.
pub struct Site<'a> {
    /// The number that the graph will give next.
    pub first_library: ObjectId,
    pub hwcaps: &'a Hwcaps<'a>,
    pub placer: &'a mut Placer,
    /// Called with the number of libraries that are mapped, from none to all.
    pub progress: &'a mut dyn FnMut(&Closure, usize),
}

impl<'a> Replay<'a> {
    pub fn new(entry: &'a Entry, key: &[u8]) -> Result<Replay<'a>, Unusable> {
        let closure = entry.closure()?;
        if closure.key == key && closure.conditions.is_none() && closure.facts.cpu.is_current() {
            Ok(Replay { entry, closure })
        } else {
            Err(Unusable::Foreign)
        }
    }

    /// A relocatable closure is taken to lie below `anchor`.
    pub fn prebuilt(entry: &'a Entry, key: &[u8], anchor: Option<Anchor<'a>>) -> Result<Replay<'a>, Unusable> {
        let mut closure = entry.closure()?;
        if closure.key != key || closure.conditions.is_none() || entry.is_image() {
            return Err(Unusable::OtherBuild);
        }
        anchor.inspect(|&anchor| closure.relocate(anchor));
        Ok(Replay { entry, closure })
    }

    /// For a prebuilt closure. Returns the copies that the launch should note in the user's folder if it is a hit.
    pub fn recall_copies(&mut self, location: &Location) -> Option<Copies> {
        Copies::recall(&mut self.closure, location)
    }

    pub fn file(&self) -> &'a File {
        &self.entry.file
    }

    pub fn closure(&self) -> &Closure<'a> {
        &self.closure
    }

    pub fn facts(&self) -> &'a Facts {
        self.closure.facts
    }

    /// A pool for the pages that the launch will write to.
    pub fn pool(&self, program: Program) -> Pool {
        let mode = if self.entry.is_image() { Mode::Image } else { Mode::Closure };
        let fixed_up = self.unprepared(mode, program.is_mapped_by_kernel());
        let objects = fixed_up.iter().map(|it| (&it.header.outline, it.segments, it.header.densely_relocated));
        Pool::new(objects, self.heap_size() as u64)
    }

    /// About what the rest of the launch allocates.
    fn heap_size(&self) -> usize {
        const PER_OBJECT: usize = 3500;
        let slot_targets: usize = self.closure.members.iter().map(|member| size_of_val(member.slot_targets)).sum();
        let late = (self.closure.per_launch.len() + self.closure.late.len()) * size_of::<LateFixup>();
        self.closure.id_limit() * PER_OBJECT + slot_targets + late
    }

    pub fn program(&self) -> &'a MemberHeader {
        self.closure.program().header
    }

    pub fn map(&self, program: Program, site: &mut Site) -> Result<Placed, Unusable> {
        let (recorded, libraries) = (self.closure.program(), self.closure.libraries());
        (site.progress)(&self.closure, 0);
        let is_prebuilt = self.closure.conditions.is_some();
        let is_same = match program {
            Program::Open(_, file) => self.closure.is_file_of(recorded, file),
            Program::Kernel(stamp) => self.closure.is_path_of(recorded, OWN_EXECUTABLE, stamp),
        };
        let has_moved = || read_link(OWN_EXECUTABLE).is_none_or(|path| split_path(&path).0 != recorded.origin);
        if !is_same || (program.is_mapped_by_kernel() && !recorded.origin.is_empty() && has_moved()) {
            return Err(recorded.changed());
        }
        if libraries.first().is_some_and(|first| first.header.id != site.first_library) {
            return Err(Unusable::Foreign);
        }
        self.closure.check_search(site.hwcaps)?;
        if self.entry.is_image() {
            match self.map_members(program, Mode::Image, site) {
                Err(Unusable::Occupied) => {}
                result => return result,
            }
        }
        let placed = self.map_members(program, Mode::Closure, site)?;
        if is_prebuilt {
            let objects = placed.program.iter().chain(&placed.libraries);
            check_distinct(objects.filter_map(|object| Some((object.source.stamp?, object.path()))))?;
        }
        Ok(placed)
    }

    fn map_members(&self, program: Program, mode: Mode, site: &mut Site) -> Result<Placed, Unusable> {
        let Site { placer, progress, .. } = site;
        let by_kernel = program.is_mapped_by_kernel();
        self.unprepared(mode, by_kernel).iter().try_for_each(|member| self.entry.verify_chains(member))?;
        let written = if mode == Mode::Image { self.written_at_launch(by_kernel) } else { Vec::new() };
        let mut map = |member: &Member, path: &[u8], file: &File| {
            let prepared = written.get(member.header.id.index()).map(|&is_written| Prepared {
                file: &self.entry.file,
                offset: self.entry.pages_offset().saturating_add(member.header.pages),
                bias: member.header.bias,
                relro_is_final: !is_written,
            });
            trace::stage(Stage::Map, Some(path), || member.map(path, file, prepared, placer))
        };
        let program = match program {
            Program::Kernel(_) => None,
            Program::Open(path, file) => Some(map(self.closure.program(), path, file)?),
        };
        let (mut libraries, mut opener) = (alloc::vec![None; self.closure.libraries().len()], Opener::default());
        let mut applier = Applier::new(self.closure.id_limit());
        program.iter().for_each(|program| applier.add(program));
        for (done, position) in self.mapping_order().enumerate() {
            let member = &self.closure.libraries()[position];
            let file = opener.open(member.path).ok().filter(|file| self.closure.is_file_of(member, file));
            let object = map(member, member.path, &file.ok_or_else(|| member.changed())?)?;
            applier.add(&object);
            if mode == Mode::Closure {
                self.apply(&mut applier, member, &object).ok_or(Unusable::Damaged)?;
            }
            libraries[position] = Some(object);
            progress(&self.closure, done + 1);
        }
        let libraries = libraries.into_iter().collect::<Option<_>>().ok_or(Unusable::Damaged)?;
        Ok(Placed { mode, program, libraries, applier })
    }

    /// Positions among the libraries. Those linked for an address come first, in the order in which they claimed it.
    /// The others come each after those that it needs, so that few of its binds have to wait.
    fn mapping_order(&self) -> impl Iterator<Item = usize> {
        let libraries = self.closure.libraries();
        let first_id = self.closure.id_limit() - libraries.len();
        let claims = |&position: &usize| memory::linked_address(libraries[position].segments).is_some();
        let by_need = self.closure.order.iter().rev().filter_map(move |id| id.index().checked_sub(first_id));
        (0..libraries.len()).filter(claims).chain(by_need.filter(move |position| !claims(position)))
    }

    fn apply(&self, applier: &mut Applier, member: &Member, object: &Object) -> Option<()> {
        trace::stage(Stage::Bind, Some(object.path()), || {
            applier.apply(self.entry.chains(member)?, object).map(|()| object.rebase_dynamic_section())
        })
    }

    /// The members whose chains a launch applies.
    fn unprepared(&self, mode: Mode, by_kernel: bool) -> &[Member<'a>] {
        match mode {
            Mode::Closure | Mode::Prebuilt => &self.closure.members,
            Mode::Image if by_kernel => core::slice::from_ref(self.closure.program()),
            Mode::Image => &[],
        }
    }

    fn per_launch(&self, by_kernel: bool) -> impl Iterator<Item = LateFixup> {
        // The kernel's program gets its own words from its chains, and ours lies where the image expects it.
        let is_program = |number: u16| ObjectId(number.into()) == ObjectId::PROGRAM;
        let applies = move |it: &&StoredFixup| !is_program(if by_kernel { it.object } else { it.target });
        self.closure.per_launch.iter().filter(applies).map(|stored| stored.fixup())
    }

    /// For each object of an image, whether its RELRO is sure to be written to.
    fn written_at_launch(&self, by_kernel: bool) -> Vec<bool> {
        let mut relro = alloc::vec![Span::default(); self.closure.id_limit()];
        self.closure.members.iter().for_each(|member| relro[member.header.id.index()] = member.header.outline.relro);
        let mut written = alloc::vec![false; relro.len()];
        // Debuggers find the loader through the program's DT_DEBUG.
        written[ObjectId::PROGRAM.index()] = true;
        let late = self.closure.late.iter().filter(|stored| stored.present == 0).map(|stored| stored.fixup());
        for LateFixup { object, place, .. } in self.per_launch(by_kernel).chain(late) {
            written[object.index()] |= relro[object.index()].contains(place);
        }
        written
    }

    /// Adds the libraries to a graph that has the program, applies the chains, and returns the late fixups.
    pub fn link(&self, mapped: Placed, graph: &mut Graph, unique: &mut UniqueSymbols) -> Result<Vec<LateFixup>> {
        let Placed { mode, libraries, mut applier, .. } = mapped;
        self.restore_graph(libraries, graph);
        self.closure.unique.iter().for_each(|&symbol| unique.insert(symbol));

        let (program, origin) = (graph.program(), self.closure.program().origin);
        if !origin.is_empty() {
            program.set_origin(origin);
        }
        let damaged = || Error::of(program, Malformed::Bad(Part::Relocations));
        graph.nodes().for_each(|node| applier.add(&node.object));
        if !program.is_prepared() {
            self.apply(&mut applier, self.closure.program(), program).ok_or_else(damaged)?;
        }
        applier.finish(graph).ok_or_else(damaged)?;
        Ok(self.late_fixups(mode, graph))
    }

    fn restore_graph(&self, libraries: Vec<Arc<Object>>, graph: &mut Graph) {
        let closure = &self.closure;
        for (object, member) in libraries.into_iter().zip(closure.libraries()) {
            trace::emit(Event::Mapped { name: member.path, object: &object });
            let id = graph.insert(object, member.rule(), Some(member.header.loader));
            strings(member.names).for_each(|name| graph.add_name(id, name));
        }
        for member in &closure.members {
            let node = graph.node_mut(member.header.id);
            (node.needs, node.filtees) = (member.needs.to_vec(), member.filtees.to_vec());
            node.slot_targets = member.slot_targets.to_vec();
        }
        let root = Root { members: closure.search_list.to_vec(), order: closure.order.to_vec() };
        graph.install_program(root);
    }

    fn late_fixups(&self, mode: Mode, graph: &Graph) -> Vec<LateFixup> {
        let mut late = Vec::with_capacity(self.closure.per_launch.len() + self.closure.late.len());
        if mode == Mode::Image {
            late.extend(self.per_launch(graph.program().is_mapped_by_kernel()));
        }
        late.extend(self.closure.late.iter().map(|stored| {
            let fixup = stored.fixup();
            LateFixup { present: if graph.object(fixup.object).is_prepared() { stored.present } else { 0 }, ..fixup }
        }));
        late
    }
}
