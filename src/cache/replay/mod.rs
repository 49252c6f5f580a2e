//! A cached launch: check the recording, map what it lists, and fix that up.

pub mod apply;
mod opener;
mod pace;

use alloc::sync::Arc;
use alloc::vec::Vec;

use crate::arch::cpu::Cpu;
use crate::bind::{LateFixup, UniqueSymbols};
use crate::cache::codec::strings;
use crate::cache::format::closure::Closure;
use crate::cache::format::entry::Entry;
use crate::cache::format::member::Member;
use crate::cache::prebuilt::anchor::Anchor;
use crate::cache::{Mode, ProgramFile, Unusable};
use crate::elf::{Malformed, Part};
use crate::error::{Error, Result};
use crate::glibc::profiles::Profiles;
use crate::graph::{Graph, Root};
use crate::memory::{self, Placer, Pool, Prepared};
use crate::object::{Object, ObjectId};
use crate::search::Hwcaps;
use crate::sys::Errno;
use crate::sys::file::File;
use crate::trace::{self, Event, Stage};
use apply::Applier;
use opener::Opener;

pub struct Replay<'a> {
    entry: &'a Entry,
    pub closure: Closure<'a>,
}

/// The recording holds, and its objects are mapped. Nothing has been written to a program that the kernel mapped.
pub struct Placed {
    pub mode: Mode,
    pub program: Option<Arc<Object>>,
    pub(super) libraries: Vec<Arc<Object>>,
    applier: Applier,
}

impl Placed {
    pub fn library(&self, id: ObjectId) -> Option<&Object> {
        self.libraries.iter().map(|library| &**library).find(|library| library.id == id)
    }
}

/// What a replay has to know of the launch.
pub struct ReplayContext<'a> {
    pub cpu: &'a Cpu,
    pub hwcaps: &'a Hwcaps<'a>,
    pub profiles: &'a Profiles<'a>,
    /// The number that the graph will give next.
    pub first_library: ObjectId,
    pub placer: &'a mut Placer,
    /// Called with the number of libraries that are mapped, from none to all.
    pub progress: &'a mut dyn FnMut(&Closure, usize),
}

impl<'a> Replay<'a> {
    /// A relocatable closure is taken to lie below `anchor`.
    pub fn new(entry: &'a Entry, anchor: Option<Anchor<'a>>) -> Result<Replay<'a>, Unusable> {
        let mut closure = entry.closure()?;
        anchor.inspect(|&anchor| closure.relocate(anchor));
        Ok(Replay { entry, closure })
    }

    /// A pool for the pages that the launch will write to.
    pub fn pool(&self, program: &ProgramFile) -> Pool {
        let mode = if self.entry.is_image() { Mode::Image } else { Mode::Closure };
        let fixed_up = self.unprepared(mode, program.file.is_none());
        let objects = fixed_up.iter().map(|it| (&it.header.outline, it.segments, it.header.densely_relocated));
        // A prebuilt closure is never written to.
        let is_burst = || self.closure.conditions.is_none() && pace::count_launch(&self.entry.file);
        Pool::new(objects, self.heap_size() as u64, is_burst)
    }

    /// About what the rest of the launch allocates.
    fn heap_size(&self) -> usize {
        const PER_OBJECT: usize = 3500;
        let slot_targets: usize = self.closure.members.iter().map(|member| size_of_val(member.slot_targets)).sum();
        let late = (self.closure.per_launch.len() + self.closure.late.len()) * size_of::<LateFixup>();
        self.closure.id_limit() * PER_OBJECT + slot_targets + late
    }

    /// Each library's file is checked as it is mapped.
    pub(super) fn map(&self, program: &ProgramFile, context: &mut ReplayContext) -> Result<Placed, Unusable> {
        if self.closure.libraries().first().is_some_and(|first| first.header.id != context.first_library) {
            return Err(Unusable::Foreign);
        }
        match self.entry.is_image().then(|| self.map_members(program, Mode::Image, context)) {
            None | Some(Err(Unusable::Occupied)) => self.map_members(program, Mode::Closure, context),
            Some(placed) => placed,
        }
    }

    fn map_members(&self, program: &ProgramFile, mode: Mode, context: &mut ReplayContext) -> Result<Placed, Unusable> {
        let ReplayContext { placer, progress, .. } = context;
        let by_kernel = program.file.is_none();
        self.unprepared(mode, by_kernel).iter().try_for_each(|member| self.entry.verify_chains(member))?;
        let written = if mode == Mode::Image { self.closure.written_at_launch(by_kernel) } else { Vec::new() };
        let mut map = |member: &Member, path: &[u8], file: &File| {
            let prepared = written.get(member.header.id.index()).map(|&is_written| Prepared {
                file: &self.entry.file,
                offset: self.entry.pages_offset().saturating_add(member.header.pages),
                bias: member.header.bias,
                relro_is_final: !is_written,
            });
            trace::stage(Stage::Map, Some(path), || member.map(path, file, prepared, placer))
        };
        let program = program.file.as_ref().map(|file| map(self.closure.program(), program.path, file)).transpose()?;
        let (mut libraries, mut opener) = (alloc::vec![None; self.closure.libraries().len()], Opener::default());
        let mut applier = Applier::new(self.closure.id_limit());
        program.iter().for_each(|program| applier.add(program));
        for (done, position) in self.mapping_order().enumerate() {
            let member = &self.closure.libraries()[position];
            let object = match opener.open(member.path) {
                Ok(file) if self.closure.is_file_of(member, &file) => map(member, member.path, &file)?,
                Err(errno @ (Errno::MFILE | Errno::NFILE | Errno::NOMEM)) => return Err(errno.into()),
                _ => return Err(member.changed()),
            };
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
        let first_id = self.closure.first_library().index();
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
        graph.preload_count = closure.preload_count as usize;
    }

    fn late_fixups(&self, mode: Mode, graph: &Graph) -> Vec<LateFixup> {
        let mut late = Vec::with_capacity(self.closure.per_launch.len() + self.closure.late.len());
        if mode == Mode::Image {
            late.extend(self.closure.per_launch(graph.program().is_mapped_by_kernel()));
        }
        late.extend(self.closure.late.iter().map(|stored| {
            let fixup = stored.fixup();
            LateFixup { present: if graph.object(fixup.object).is_prepared() { stored.present } else { 0 }, ..fixup }
        }));
        late
    }
}
