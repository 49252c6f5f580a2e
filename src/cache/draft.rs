//! Writing a recording to its file.

use alloc::vec::Vec;

use rustix::fs::{self, Timespec, Timestamps};
use rustix::process::{Resource, getrlimit};

use super::closure::Facts;
use super::codec::{Encoder, join_strings};
use super::collect::{Chained, can_move};
use super::entry::{Header, checksum_of_pages};
use super::folder::{LIMIT, Unfinished};
use super::member::{Member, MemberHeader, encode_headers, encode_rule};
use super::notary::SECOND;
use super::record::{Recording, members};
use super::relay::{Patch, Relay};
use super::stored::StoredFixup;
use super::{Mode, Unusable};
use crate::bind::{Late, LateFixup, Options, Target, UniqueSymbols, Width};
use crate::elf::read;
use crate::graph::Graph;
use crate::object::{Object, ObjectId};
use crate::sys::file::{File, Stamp};
use crate::sys::pages::page_end;
use crate::sys::{Errno, hash_bytes};

const LARGEST_FILE: u64 = LIMIT / 4;

/// A launch whose word fixups are applied, and none of whose code has run.
#[derive(Clone, Copy)]
pub struct Linked<'a> {
    pub graph: &'a Graph,
    pub unique: &'a UniqueSymbols,
    pub late: &'a [LateFixup],
    pub options: Options,
    /// The loader's entry point for lazy binding.
    pub trampoline: Target,
}

/// A cache file that lacks only what the IFUNC resolvers are about to return.
pub struct Draft {
    file: Unfinished,
    chains_size: u64,
    closure: Encoder,
    late: Vec<LateFixup>,
    /// For an image: where in the file each object's pages start, by its number.
    pages: Option<Vec<u64>>,
}

fn pages_size(object: &Object) -> u64 {
    object.data_pages().map(|(_, bytes)| bytes.len() as u64).sum()
}

impl Recording {
    /// Where an image cannot work, the file gets a closure alone.
    pub fn draft(mut self, key: &[u8], facts: &Facts, linked: Linked) -> Result<Draft, Unusable> {
        let graph = linked.graph;
        let all_pages: u64 = members(graph).map(|node| pages_size(&node.object)).sum();
        let is_image = self.mode == Mode::Image
            && all_pages < LARGEST_FILE / 2
            && members(graph).all(|node| !node.object.dynamic().has_text_relocations())
            && self.can_hold_image()?;
        let mut relay = Relay::default();
        if is_image {
            relay = Relay::plan(graph, linked.options, linked.trampoline);
            relay.floating.append(&mut self.collector.floating);
        }

        let mut closure = Encoder(Vec::with_capacity(1024 * graph.id_limit() + 64 * linked.late.len()));
        closure.list(key);
        closure.value(facts);
        closure.count(self.witnesses.0);
        closure.0.extend_from_slice(&self.witnesses.1.0);
        let starts = self.encode_members(graph, &mut closure);
        let root = graph[ObjectId::PROGRAM].root.as_ref().ok_or(Unusable::Absent)?;
        closure.list(&root.members);
        closure.list(&root.order);
        closure.list(&linked.unique.iter().collect::<Vec<_>>());
        closure.list(&relay.floating.iter().map(StoredFixup::new).collect::<Vec<_>>());
        let late = [&self.collector.loose, linked.late].concat();

        let chains = &self.collector.chains.0;
        let late_list = size_of::<u64>() + late.len() * size_of::<StoredFixup>();
        let end = (Header::SIZE + chains.len() + closure.0.len() + late_list) as u64;
        let size = if is_image { page_end(end) + all_pages } else { end };
        // Writing beyond the limit would raise SIGXFSZ.
        if size > LARGEST_FILE || getrlimit(Resource::Fsize).current.is_some_and(|limit| size > limit) {
            return Err(Errno::FBIG.into());
        }
        self.folder.make_room(size, self.now)?;
        let file = self.folder.begin_file(self.name)?;
        file.write_at(chains, Header::SIZE as u64)?;
        let pages = is_image.then(|| starts.into_iter().map(|start| page_end(end) + start).collect());
        let draft = Draft { file, chains_size: chains.len() as u64, closure, late, pages };
        draft.write_pages(graph, &relay.patches)?;
        Ok(draft)
    }

    /// Returns where each object's pages start among an image's, by its number.
    fn encode_members(&self, graph: &Graph, out: &mut Encoder) -> Vec<u64> {
        let (mut starts, mut pages) = (alloc::vec![0; graph.id_limit()], 0);
        out.count(members(graph).count());
        for node in members(graph) {
            let (object, layout) = (&*node.object, node.object.layout());
            let (path, stamp) = match object.id {
                ObjectId::PROGRAM => (self.program.0.as_slice(), self.program.1),
                _ => (object.path(), object.source.stamp.unwrap_or_default()),
            };
            let Chained { chains, densely_relocated, ref slot_targets } = self.collector.objects[object.id.index()];
            let header = MemberHeader {
                stamp,
                outline: layout.outline,
                dynamic: *object.dynamic(),
                densely_relocated,
                chains,
                chains_checksum: hash_bytes(&self.collector.chains.0[chains.start as usize..chains.end() as usize]),
                bias: object.bias(),
                pages,
                id: object.id,
                loader: node.loader.unwrap_or(ObjectId::PROGRAM),
                rule: encode_rule(node.rule),
            };
            Member {
                header: &header,
                path,
                names: &join_strings(node.names.iter().map(Vec::as_slice)),
                origin: object.origin_if_asked().unwrap_or_default(),
                segments: &layout.segments,
                unmapped_headers: &encode_headers(&layout.unmapped_headers),
                needs: &node.needs,
                filtees: &node.filtees,
                slot_targets,
            }
            .encode(out);
            starts[object.id.index()] = pages;
            pages += pages_size(object);
        }
        starts
    }
}

impl Draft {
    pub fn mode(&self) -> Mode {
        if self.pages.is_some() { Mode::Image } else { Mode::Closure }
    }

    /// The pages are taken now, since resolvers may change them in ways that the next launch must not inherit.
    fn write_pages(&self, graph: &Graph, patches: &[Patch]) -> Result<(), Errno> {
        let Some(starts) = &self.pages else { return Ok(()) };
        for object in members(graph).map(|node| &*node.object) {
            object.rebase_dynamic_section();
            let mut offset = starts[object.id.index()];
            for (_, bytes) in object.data_pages() {
                self.file.write_at(bytes, offset)?;
                offset += bytes.len() as u64;
            }
        }
        patches.iter().try_for_each(|&Patch { object, place, value }| {
            let (offset, _) = self.stored_word(graph.object(object), place).ok_or(Errno::INVAL)?;
            self.file.write_at(&value.to_ne_bytes(), offset)
        })
    }

    /// If this is an image that has the word: its offset in the file, and what memory has there now.
    fn stored_word(&self, object: &Object, place: u64) -> Option<(u64, u64)> {
        let mut offset = self.pages.as_ref()?[object.id.index()];
        for (start, bytes) in object.data_pages() {
            if let Some(word) = place.checked_sub(start).and_then(|at| read(bytes, at as usize)) {
                return Some((offset + (place - start), word));
            }
            offset += bytes.len() as u64;
        }
        None
    }

    /// Gives an image the results of late fixups, so that a launch which arrives at the same can leave the pages clean.
    ///
    /// A resolver may call through a word before that word's turn comes, so each must hold in every launch. libc's
    /// resolver for `time`, for one, answers with an address in the vDSO.
    fn store_results(&self, graph: &Graph, late: &mut [LateFixup]) -> Result<(), Errno> {
        // A resolver may have opened a library by now.
        let recorded = members(graph).filter(|node| node.loaded_at_launch).map(|node| &*node.object);
        let staying: Vec<&Object> = recorded.filter(|object| !can_move(object)).collect();
        for fixup in late.iter_mut().filter(|fixup| matches!(fixup.late, Late::Store { width: Width::Full, .. })) {
            if let Some((offset, result)) = self.stored_word(graph.object(fixup.object), fixup.place)
                && staying.iter().any(|object| object.contains(result))
            {
                self.file.write_at(&result.to_ne_bytes(), offset)?;
                fixup.present = result;
            }
        }
        Ok(())
    }

    /// Call this once the late fixups are applied.
    pub fn finish(mut self, graph: &Graph) -> Result<(), Unusable> {
        let mut late = core::mem::take(&mut self.late);
        self.store_results(graph, &mut late)?;
        self.closure.list(&late.iter().map(StoredFixup::new).collect::<Vec<_>>());
        self.file.write_at(&self.closure.0, Header::SIZE as u64 + self.chains_size)?;
        let mut header = Header::new(self.chains_size, &self.closure.0);
        if self.pages.is_none() {
            self.file.write_at(bytemuck::bytes_of(&header), 0)?;
            return Ok(self.file.finish()?);
        }
        // The file's time is set into the past, so that any later write shows.
        let file = File::new(rustix::io::fcntl_dupfd_cloexec(&self.file.descriptor, 0)?)?;
        let time = Timespec { tv_sec: file.status.stamp.modified / SECOND - 1, tv_nsec: 0 };
        header.describe_image(
            checksum_of_pages(&file, &header)?,
            Stamp { modified: time.tv_sec * SECOND, ..file.status.stamp },
        );
        self.file.write_at(bytemuck::bytes_of(&header), 0)?;
        fs::futimens(&file, &Timestamps { last_access: time, last_modification: time })?;
        Ok(self.file.finish()?)
    }
}
