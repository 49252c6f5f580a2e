//! A cached launch: check the recording, map what it lists, and fix that up.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;

use rustix::fd::OwnedFd;
use rustix::fs::{self, OFlags};

use super::chain::Applier;
use super::closure::{Closure, Member};
use super::codec::strings;
use super::entry::Entry;
use super::{Mode, Unusable};
use crate::bind::{LateFixup, UniqueSymbols};
use crate::elf::layout::Layout;
use crate::elf::{Malformed, Part, Span, records};
use crate::error::{Error, Result};
use crate::graph::{Graph, Root};
use crate::memory::{self, Gate, MapError, Placer, Pool, Prepared, Purpose};
use crate::object::{NamespaceId, Object, ObjectId, Role, Source};
use crate::sys::Errno;
use crate::sys::file::{File, FileSystem, READ, Stamp, read_link};
use crate::text::split_path;
use crate::trace::{self, Event, Stage};

const FILES: FileSystem = FileSystem::OWN;

/// How the program comes to be mapped.
#[derive(Clone, Copy)]
pub enum Program<'a> {
    /// The kernel has mapped the file with this stamp.
    Kernel(&'a Stamp),
    /// We are to map it; it was opened by this path.
    Open(&'a [u8], &'a File),
}

pub struct Replay<'a> {
    entry: &'a Entry,
    closure: Closure<'a>,
}

/// The recording holds, and its objects are mapped. Nothing has been written to a program that the kernel mapped.
pub struct Mapped {
    pub mode: Mode,
    pub program: Option<Box<Object>>,
    libraries: Vec<Arc<Object>>,
    gate: Option<Gate>,
    applier: Applier,
}

impl Member<'_> {
    fn layout(&self) -> Option<Layout> {
        let unmapped_headers = records(bytemuck::cast_slice(self.unmapped_headers))?.to_vec();
        let layout = Layout {
            outline: self.header.outline,
            segments: self.segments.to_vec(),
            unmapped_headers,
            densely_relocated: self.header.densely_relocated,
        };
        let in_file = |segment: &crate::elf::layout::Segment| {
            segment.file_size == 0 || segment.offset.saturating_add(segment.file_size) <= self.header.stamp.size
        };
        (layout.check().is_ok() && layout.segments.iter().all(in_file)).then_some(layout)
    }

    fn changed(&self) -> Unusable {
        Unusable::Changed(self.path.to_vec())
    }
}

impl Closure<'_> {
    /// Checks, without mapping anything, all that a launch would.
    pub fn check_files(&self) -> Result<(), Unusable> {
        self.witnesses.iter().try_for_each(|witness| witness.check())?;
        let is_same =
            |member: &Member| FILES.status(member.path).is_ok_and(|status| status.stamp == member.header.stamp);
        self.members.iter().find(|member| !is_same(member)).map_or(Ok(()), |member| Err(member.changed()))
    }
}

impl<'a> Replay<'a> {
    pub fn new(entry: &'a Entry, key: &[u8]) -> Result<Replay<'a>, Unusable> {
        let closure = entry.closure()?;
        if closure.key == key && closure.facts.cpu.is_current() {
            Ok(Replay { entry, closure })
        } else {
            Err(Unusable::Foreign)
        }
    }

    pub fn facts(&self) -> &'a super::Facts {
        self.closure.facts
    }

    /// Tells the pool what `map` will want of it.
    pub fn foretell(&self, program: Program, pool: &mut Pool) {
        let mode = if self.entry.is_image() { Mode::Image } else { Mode::Closure };
        let fixed_up = self.unprepared(mode, matches!(program, Program::Kernel(_)));
        pool.foretell(fixed_up.iter().map(|member| (member.segments, member.header.densely_relocated)));
    }

    pub fn programs_dense_part(&self) -> Span {
        self.closure.members[0].header.densely_relocated
    }

    pub fn object_count(&self) -> usize {
        self.closure.id_limit()
    }

    /// `first_library` is the number that the graph will give next. `doors` are the targets of an image's gate.
    pub fn map(
        &self,
        program: Program,
        first_library: ObjectId,
        doors: [u64; 2],
        placer: &mut Placer,
    ) -> Result<Mapped, Unusable> {
        let (recorded, libraries) = (&self.closure.members[0], &self.closure.members[1..]);
        let stamp = match program {
            Program::Kernel(stamp) => stamp,
            Program::Open(_, file) => &file.status.stamp,
        };
        let has_moved = || read_link(b"/proc/self/exe").is_none_or(|path| split_path(&path).0 != recorded.origin);
        if *stamp != recorded.header.stamp
            || (matches!(program, Program::Kernel(_)) && !recorded.origin.is_empty() && has_moved())
        {
            return Err(recorded.changed());
        }
        if libraries.first().is_some_and(|first| first.header.id != first_library) {
            return Err(Unusable::Foreign);
        }
        self.closure.witnesses.iter().try_for_each(|witness| witness.check())?;
        if self.entry.is_image()
            && let Ok(gate) = Gate::open(self.closure.gate, doors)
        {
            match self.map_members(program, Some(gate), placer) {
                Err(Unusable::Occupied) => {}
                result => return result,
            }
        }
        self.map_members(program, None, placer)
    }

    /// With a gate, they are mapped as the image has them.
    fn map_members(&self, program: Program, gate: Option<Gate>, placer: &mut Placer) -> Result<Mapped, Unusable> {
        let (mode, program_floats) =
            (if gate.is_some() { Mode::Image } else { Mode::Closure }, matches!(program, Program::Kernel(_)));
        self.unprepared(mode, program_floats).iter().try_for_each(|member| self.entry.verify_chains(member))?;
        let written = if mode == Mode::Image { self.written_at_launch(program_floats) } else { Vec::new() };
        let mut map = |member: &Member, path: &[u8], file: &File| {
            let prepared = written.get(member.header.id.index()).map(|&is_written| Prepared {
                file: &self.entry.file,
                offset: self.entry.pages_offset().saturating_add(member.header.pages),
                bias: member.header.bias,
                relro_is_final: !is_written,
            });
            trace::stage(Stage::Map, Some(path), || map_member(member, path, file, prepared, placer))
        };
        let program = match program {
            Program::Kernel(_) => None,
            Program::Open(path, file) => Some(Box::new(map(&self.closure.members[0], path, file)?)),
        };
        let (mut libraries, mut opener) = (alloc::vec![None; self.closure.members.len() - 1], Opener::default());
        let mut applier = Applier::new(self.closure.id_limit());
        program.iter().for_each(|program| applier.add(program));
        // Each after those that it needs, so that few of its binds have to wait.
        let first_id = self.closure.id_limit() - libraries.len();
        for position in self.closure.order.iter().rev().filter_map(|id| id.index().checked_sub(first_id)) {
            let member = &self.closure.members[1 + position];
            let file = opener.open(member.path).ok().filter(|file| file.status.stamp == member.header.stamp);
            let object = Arc::new(map(member, member.path, &file.ok_or_else(|| member.changed())?)?);
            applier.add(&object);
            if mode == Mode::Closure {
                self.apply(&mut applier, member, &object).ok_or(Unusable::Damaged)?;
            }
            libraries[position] = Some(object);
        }
        let libraries = libraries.into_iter().collect::<Option<_>>().ok_or(Unusable::Damaged)?;
        Ok(Mapped { mode, program, libraries, gate, applier })
    }

    fn apply(&self, applier: &mut Applier, member: &Member, object: &Object) -> Option<()> {
        trace::stage(Stage::Bind, Some(object.path()), || {
            applier.apply(self.entry.chains(member)?, object).map(|()| object.rebase_dynamic_section())
        })
    }

    /// The members whose chains a launch applies.
    fn unprepared(&self, mode: Mode, program_floats: bool) -> &[Member<'a>] {
        if mode == Mode::Image { &self.closure.members[..program_floats.into()] } else { &self.closure.members }
    }

    fn floating(&self, program_floats: bool) -> impl Iterator<Item = LateFixup> {
        let applies =
            move |it: &&super::closure::StoredFixup| if program_floats { it.object != 0 } else { it.target != 0 };
        self.closure.floating.iter().filter(applies).map(|stored| stored.fixup())
    }

    /// For each object of an image, whether its RELRO is sure to be written to.
    fn written_at_launch(&self, program_floats: bool) -> Vec<bool> {
        let mut relro = alloc::vec![Span::default(); self.closure.id_limit()];
        self.closure.members.iter().for_each(|member| relro[member.header.id.index()] = member.header.outline.relro);
        let mut written = alloc::vec![false; relro.len()];
        // Debuggers find the loader through the program's DT_DEBUG.
        written[ObjectId::PROGRAM.index()] = true;
        let late = self.closure.late.iter().filter(|stored| stored.present == 0).map(|stored| stored.fixup());
        for LateFixup { object, place, .. } in self.floating(program_floats).chain(late) {
            written[object.index()] |= relro[object.index()].contains(place);
        }
        written
    }

    /// Adds the libraries to a graph that has the program, applies the chains, and returns the late fixups.
    pub fn link(&self, mapped: Mapped, graph: &mut Graph, unique: &mut UniqueSymbols) -> Result<Vec<LateFixup>> {
        let closure = &self.closure;
        for (object, member) in mapped.libraries.into_iter().zip(&closure.members[1..]) {
            trace::emit(Event::Mapped { name: member.path, object: &object });
            let id = graph.insert(object, member.rule(), Some(member.header.loader));
            strings(member.names).for_each(|name| graph.add_name(id, name));
        }
        for member in &closure.members {
            let node = graph.node_mut(member.header.id);
            (node.needs, node.filtees) = (member.needs.to_vec(), member.filtees.to_vec());
            node.slot_providers = member.slot_providers.to_vec();
        }
        graph.install_root(
            ObjectId::PROGRAM,
            Root { members: closure.search_list.to_vec(), order: closure.order.to_vec() },
            false,
        );
        closure.unique.iter().for_each(|&symbol| unique.insert(symbol));

        let program_floats = graph.program().source.stamp.is_none();
        if let Some(gate) = mapped.gate {
            gate.keep_open();
        }
        let (mut applier, program) = (mapped.applier, graph.program());
        graph.nodes().for_each(|node| applier.add(&node.object));
        let applied =
            if program.is_prepared() { Some(()) } else { self.apply(&mut applier, &closure.members[0], program) };
        applied
            .and_then(|()| applier.finish(graph))
            .ok_or_else(|| Error::of(program, Malformed::Bad(Part::Relocations)))?;
        let mut late = Vec::with_capacity(closure.floating.len() + closure.late.len());
        late.extend(self.floating(program_floats).filter(|_| mapped.mode == Mode::Image));
        late.extend(closure.late.iter().map(|stored| {
            let fixup = stored.fixup();
            LateFixup { present: if graph.object(fixup.object).is_prepared() { stored.present } else { 0 }, ..fixup }
        }));
        Ok(late)
    }
}

/// Opens files by their paths. Most share a folder, and the way to that is walked once.
#[derive(Default)]
struct Opener<'a> {
    previous: &'a [u8],
    folder: Option<(&'a [u8], OwnedFd)>,
}

impl<'a> Opener<'a> {
    fn open(&mut self, path: &'a [u8]) -> Result<File, Errno> {
        let (folder, name) = split_path(path);
        let is_open = |known: &(&[u8], OwnedFd)| known.0 == folder;
        if core::mem::replace(&mut self.previous, folder) == folder && !self.folder.as_ref().is_some_and(is_open) {
            self.folder = FILES.open_with(folder, OFlags::PATH | OFlags::CLOEXEC).ok().map(|it| (folder, it));
        }
        match self.folder.as_ref().filter(|known| is_open(known)) {
            Some((_, folder)) => File::new(fs::openat(folder, name, READ, fs::Mode::empty())?),
            None => FILES.open(path),
        }
    }
}

fn map_member(
    member: &Member,
    path: &[u8],
    file: &File,
    prepared: Option<Prepared>,
    placer: &mut Placer,
) -> Result<Object, Unusable> {
    let (header, layout) = (member.header, member.layout().ok_or(Unusable::Damaged)?);
    let mapping = match prepared {
        Some(prepared) => memory::map_prepared(file, layout, prepared).map_err(|_| Unusable::Occupied)?,
        None => memory::map(file, layout, Purpose::Run, placer).map_err(errno_of)?,
    };
    let mapped = memory::Mapped::new(mapping, header.dynamic).map_err(|_| Unusable::Damaged)?;
    let role = if header.id == ObjectId::PROGRAM { Role::Program } else { Role::Library };
    let object = Object::new(header.id, NamespaceId::BASE, role, Source::file(&FILES, path, header.stamp), mapped);
    if member.origin.is_empty() || object.origin(&FILES) == Some(member.origin) {
        Ok(object)
    } else {
        Err(member.changed())
    }
}

fn errno_of((MapError::Segment(errno) | MapError::Zeros(errno) | MapError::Protection(errno)): MapError) -> Errno {
    errno
}
