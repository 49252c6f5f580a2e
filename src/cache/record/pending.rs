//! Writing a recording to its file.

use alloc::vec::Vec;

use rustix::fs::{self, Timespec, Timestamps, UTIME_OMIT};
use rustix::process::{Resource, getrlimit};

use super::Recording;
use super::collect::Chained;
use crate::bind::{LateFixup, Options, Target, UniqueSymbols};
use crate::cache::codec::{Encoder, join_strings};
use crate::cache::folder::Unfinished;
use crate::cache::format::closure::Facts;
use crate::cache::format::entry::{Header, checksum_of_pages};
use crate::cache::format::member::{Member, MemberHeader, encode_headers, encode_rule, members};
use crate::cache::format::stored::StoredFixup;
use crate::cache::image::relay::Relay;
use crate::cache::image::{PageOffsets, pages_size};
use crate::cache::location::LIMIT_ON_DISK;
use crate::cache::{Mode, Unusable};
use crate::graph::Graph;
use crate::object::ObjectId;
use crate::sys::file::{File, SECOND, Stamp};
use crate::sys::pages::page_end;
use crate::sys::{Errno, hash_bytes};

const LARGEST_FILE: u64 = LIMIT_ON_DISK / 4;

/// A launch whose word fixups are applied, and none of whose code has run.
#[derive(Clone, Copy)]
pub struct Relocated<'a> {
    pub graph: &'a Graph,
    pub unique: &'a UniqueSymbols,
    pub late: &'a [LateFixup],
    pub options: Options,
    /// The loader's entry point for lazy binding.
    pub trampoline: Target,
}

/// A cache file that lacks only what the IFUNC resolvers are about to return.
pub struct PendingFile {
    mode: Mode,
    file: Unfinished,
    chains_size: u64,
    closure: Encoder,
    late: Vec<LateFixup>,
    /// Only an image has them.
    pages: Option<PageOffsets>,
}

impl Recording {
    /// Where an image cannot work, the file gets a closure alone.
    pub fn encode(mut self, key: &[u8], facts: &Facts, relocated: Relocated) -> Result<PendingFile, Unusable> {
        let graph = relocated.graph;
        let all_pages: u64 = members(graph).map(|node| pages_size(&node.object)).sum();
        let is_image = self.mode == Mode::Image
            && self.budget.is_some_and(|budget| all_pages < budget.limit / 8)
            && members(graph).all(|node| !node.object.dynamic().has_text_relocations())
            && self.can_hold_image()?;
        let mut relay = Relay::default();
        if is_image {
            relay = Relay::plan(graph, relocated.options, relocated.trampoline);
            relay.per_launch.append(&mut self.collector.per_launch);
        }

        let mut closure = Encoder(Vec::with_capacity(1024 * graph.id_limit() + 64 * relocated.late.len()));
        let Stamp { device, inode, .. } = self.program.1;
        closure.value(&if self.mode == Mode::Prebuilt { [0; 2] } else { [device, inode] });
        closure.list(&self.program.0);
        closure.list(key);
        closure.value(facts);
        closure.0.extend_from_slice(&self.checks.0);
        let starts = self.encode_members(graph, &mut closure);
        let root = graph[ObjectId::PROGRAM].root.as_ref().ok_or(Unusable::Absent)?;
        closure.list(&root.members);
        closure.list(&root.order);
        closure.count(graph.preload_count);
        closure.list(&relocated.unique.iter().collect::<Vec<_>>());
        closure.list(&relay.per_launch.iter().map(StoredFixup::new).collect::<Vec<_>>());
        let late = [&self.collector.unchained, relocated.late].concat();

        let chains = &self.collector.chains.0;
        let late_list = size_of::<u64>() + late.len() * size_of::<StoredFixup>();
        let end = (Header::SIZE + chains.len() + closure.0.len() + late_list) as u64;
        let size = if is_image { page_end(end) + all_pages } else { end };
        // Writing beyond the limit would raise SIGXFSZ.
        if size > LARGEST_FILE || getrlimit(Resource::Fsize).current.is_some_and(|limit| size > limit) {
            return Err(Errno::FBIG.into());
        }
        self.budget.iter().try_for_each(|budget| budget.make_room(&self.folder, size, self.now))?;
        let file = self.folder.begin_file(self.name)?;
        file.write_at(chains, Header::SIZE as u64)?;
        let pages = is_image.then(|| PageOffsets(starts.into_iter().map(|start| page_end(end) + start).collect()));
        pages.iter().try_for_each(|pages| pages.write_pages(&file, graph, &relay.patches))?;
        let mode = if self.mode == Mode::Image && !is_image { Mode::Closure } else { self.mode };
        Ok(PendingFile { mode, file, chains_size: chains.len() as u64, closure, late, pages })
    }

    /// Returns where each object's pages start among an image's, by its number.
    fn encode_members(&self, graph: &Graph, out: &mut Encoder) -> Vec<u64> {
        let (mut starts, mut pages) = (alloc::vec![0; graph.id_limit()], 0);
        out.count(members(graph).count());
        for (node, file) in members(graph).zip(&self.files) {
            let (object, layout) = (&*node.object, node.object.layout());
            let path = if object.id == ObjectId::PROGRAM { self.program.0.as_slice() } else { object.path() };
            let Chained { chains, densely_relocated, ref slot_targets } = self.collector.objects[object.id.index()];
            let is_prebuilt = self.mode == Mode::Prebuilt;
            let header = MemberHeader {
                stamp: file.stamp,
                outline: layout.outline,
                dynamic: *object.dynamic(),
                densely_relocated,
                chains,
                chains_checksum: hash_bytes(&self.collector.chains.0[chains.start as usize..chains.end() as usize]),
                bias: if is_prebuilt { 0 } else { object.bias() },
                pages,
                id: object.id,
                loader: node.loader.unwrap_or(ObjectId::PROGRAM),
                rule: encode_rule(node.rule),
            };
            Member {
                header: &header,
                path,
                contents: file.contents(),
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

impl PendingFile {
    pub fn mode(&self) -> Mode {
        self.mode
    }

    pub fn name(&self) -> &[u8] {
        &self.file.name
    }

    /// Takes the graph that was recorded. For an image, its late fixups must be applied by now.
    pub fn finish(mut self, graph: &Graph) -> Result<(), Unusable> {
        let mut late = core::mem::take(&mut self.late);
        self.pages.iter().try_for_each(|pages| pages.store_results(&self.file, graph, &mut late))?;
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
        fs::futimens(
            &file,
            &Timestamps { last_access: Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT }, last_modification: time },
        )?;
        Ok(self.file.finish()?)
    }
}
