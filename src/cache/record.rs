//! Recording a launch.

use alloc::vec::Vec;

use rustix::fs::{self, Timespec, Timestamps};
use rustix::process::{Resource, getrlimit};

use super::chain::Collector;
use super::closure::{Facts, Member, MemberHeader, StoredFixup, encode_headers, encode_rule};
use super::codec::{Encoder, join_strings};
use super::entry::{Header, checksum_of_pages, pages_offset};
use super::folder::{Folder, LIMIT, Unfinished};
use super::witness::{self, Witness};
use super::{Key, Mode, Unusable};
use crate::bind::{Late, LateFixup, UniqueSymbols, Width};
use crate::elf::{Span, read};
use crate::graph::{Graph, Node};
use crate::object::{Object, ObjectId};
use crate::search::{Attempt, Outcome, Settings};
use crate::sys::Errno;
use crate::sys::file::{File, FileSystem, READ, Stamp};
use crate::text::Text;

const SECOND: i64 = 1_000_000_000;
/// Twice the longest tick of the clock that stamps files.
const TWO_TICKS: i64 = SECOND / 50;
const LARGEST_FILE: u64 = LIMIT / 4;

// From <linux/magic.h>.
/// squashfs, erofs, cramfs, romfs, ISO 9660 and UDF can give two images' files the same stamp; FUSE can say
/// anything; FAT and exFAT have no inodes or time of change.
const UNVERIFIABLE: [u32; 9] =
    [0x7371_7368, 0xe0f5_e1e2, 0x28cd_3d45, 0x7275, 0x9660, 0x1501_3346, 0x6573_5546, 0x4d44, 0x2011_bab0];
const OVERLAY: u32 = 0x794c_7630;
/// ext4, XFS, Btrfs, F2FS, tmpfs, ZFS, bcachefs and overlayfs: where no other machine can change a mapped file.
const LOCAL: [u32; 8] = [0xef53, 0x5846_5342, 0x9123_683e, 0xf2f5_2010, 0x0102_1994, 0x2fc1_2fc1, 0xca45_1a4e, OVERLAY];

/// Whether a seccomp filter may be in force, which could kill the process for a call that only recording makes.
pub fn is_filtered() -> bool {
    let mut status = [0; 4096];
    let file = FileSystem::OWN.open_with(b"/proc/self/status", READ);
    let length = file.and_then(|file| rustix::io::read(file, &mut status)).unwrap_or(0);
    !status[..length].split(|&byte| byte == b'\n').any(|line| line == b"Seccomp:\t0")
}

/// A launch whose files have been found, and are fit to be recorded.
pub struct Recording {
    folder: Folder,
    name: Text,
    mode: Mode,
    now: i64,
    program: (&'static [u8], Stamp),
    witnesses: (usize, Encoder),
    pub collector: Collector,
}

/// Decides whether stamps are proof, and remembers each device's kind of file system.
struct Notary {
    /// Before any of the files was opened.
    now: i64,
    devices: Vec<(u64, u32)>,
}

impl Notary {
    fn vouch(&mut self, path: &[u8], stamp: &Stamp) -> Result<(), Unusable> {
        let kind = match self.devices.iter().find(|known| known.0 == stamp.device) {
            Some(known) => known.1,
            None => {
                fs::statfs(path).map(|it| it.f_type as u32).inspect(|&kind| self.devices.push((stamp.device, kind)))?
            }
        };
        let in_whole_seconds = stamp.changed % SECOND == 0;
        // Such times under an overlay come from an image.
        if UNVERIFIABLE.contains(&kind) || (kind == OVERLAY && in_whole_seconds) {
            return Err(Unusable::Unverifiable(path.to_vec()));
        }
        let window = if in_whole_seconds { SECOND + TWO_TICKS } else { TWO_TICKS };
        if self.now.saturating_sub(stamp.changed) < window { Err(Unusable::TooRecent(path.to_vec())) } else { Ok(()) }
    }
}

fn members(graph: &Graph) -> impl Iterator<Item = &Node> {
    graph.nodes().filter(|node| node.object.is_ours_to_link())
}

impl Recording {
    /// `now` is from before the search. `folder` is only called once the files have passed.
    pub fn begin(
        key: &Key,
        now: i64,
        program: (&'static [u8], Stamp),
        (graph, settings, attempts): (&Graph, &Settings, &[Attempt]),
        folder: impl FnOnce() -> Result<Folder, Unusable>,
    ) -> Result<Recording, Unusable> {
        let mut notary = Notary { now, devices: Vec::new() };
        notary.vouch(program.0, &program.1)?;
        for source in members(graph).skip(1).map(|node| &node.object.source) {
            notary.vouch(source.path.as_bytes(), &source.stamp.unwrap_or_default())?;
        }
        // A launch opens each member by its path in any case.
        let is_member = |attempt: &Attempt| {
            let node = graph.find_name(crate::object::NamespaceId::BASE, &attempt.path);
            node.is_some_and(|node| {
                node.object.path() == attempt.path
                    && node.object.source.stamp.map(Outcome::Final) == Some(attempt.outcome)
            })
        };
        let mut witnesses = Encoder::default();
        let others =
            attempts.iter().filter(|attempt| !matches!(attempt.outcome, Outcome::Final(_)) || !is_member(attempt));
        let mut count = witness::gather(others, &mut |path, stamp| notary.vouch(path, stamp), &mut witnesses)?;
        if let Some(expected) = settings.multiarch_if_asked() {
            Witness::IsFolder { path: Settings::MULTIARCH_MARK, expected }.encode(&mut witnesses);
            count += 1;
        }
        Ok(Recording {
            folder: folder()?,
            name: key.file_name(),
            mode: key.mode,
            now,
            program,
            witnesses: (count, witnesses),
            collector: Collector::default(),
        })
    }

    /// Call this once the word fixups are applied, and before any code of the objects has run. Without
    /// `has_random_addresses`, or where an image cannot work, the file gets a closure alone.
    pub fn draft(
        self,
        key: &[u8],
        facts: &Facts,
        (graph, unique, late): (&Graph, &UniqueSymbols, &[LateFixup]),
        has_random_addresses: bool,
    ) -> Result<Draft, Unusable> {
        let pages_size: u64 =
            members(graph).flat_map(|node| node.object.data_pages()).map(|(_, bytes)| bytes.len() as u64).sum();
        let is_image = self.mode == Mode::Image
            && has_random_addresses
            && pages_size < LARGEST_FILE / 2
            && members(graph).all(|node| !node.object.dynamic().has_text_relocations())
            && LOCAL.contains(&self.folder.file_system()?);

        let mut out = Encoder(Vec::with_capacity(self.expected_size(graph, late)));
        out.0.resize(Header::SIZE, 0);
        out.list(key);
        out.value(facts);
        out.count(self.witnesses.0);
        out.0.extend_from_slice(&self.witnesses.1.0);
        let starts = self.encode_members(graph, &mut out);
        let root = graph[ObjectId::PROGRAM].root.as_ref().ok_or(Unusable::Absent)?;
        out.list(&root.members);
        out.list(&root.order);
        out.list(&unique.iter().copied().collect::<Vec<_>>());
        out.list(&self.collector.floating.iter().filter(|_| is_image).map(StoredFixup::new).collect::<Vec<_>>());
        let late = [&self.collector.loose, late].concat();

        let closure_size = (out.0.len() - Header::SIZE + 8 + late.len() * size_of::<StoredFixup>()) as u64;
        let size = if is_image { pages_offset(closure_size) + pages_size } else { Header::SIZE as u64 + closure_size };
        // Writing beyond the limit would raise SIGXFSZ.
        if size > LARGEST_FILE || getrlimit(Resource::Fsize).current.is_some_and(|limit| size > limit) {
            return Err(Errno::FBIG.into());
        }
        self.folder.make_room(size, self.now)?;
        let draft = Draft {
            file: self.folder.begin_file(self.name)?,
            out,
            late,
            starts,
            pages: is_image.then_some(pages_offset(closure_size)),
        };
        draft.write_pages(graph)?;
        Ok(draft)
    }

    fn expected_size(&self, graph: &Graph, late: &[LateFixup]) -> usize {
        let chains = self.collector.chains.iter().map(|(_, chains)| 8 * chains.starts.len() + 2 * chains.links.len());
        chains.sum::<usize>() + self.witnesses.1.0.len() + 1200 * graph.id_limit() + 48 * late.len()
    }

    /// Returns where each object's pages start among an image's, by its number.
    fn encode_members(&self, graph: &Graph, out: &mut Encoder) -> Vec<u64> {
        let mut chains = alloc::vec![None; graph.id_limit()];
        self.collector.chains.iter().for_each(|(id, of_object)| chains[id.index()] = Some(of_object));
        let (mut starts, mut pages) = (alloc::vec![0; graph.id_limit()], 0);
        out.count(members(graph).count());
        for node in members(graph) {
            let (object, layout) = (&*node.object, node.object.layout());
            let (path, stamp) = match object.id {
                ObjectId::PROGRAM => (FileSystem::OWN.resolve(self.program.0).unwrap_or_default(), self.program.1),
                _ => (object.path().to_vec(), object.source.stamp.unwrap_or_default()),
            };
            let (id, loader, rule) = (object.id, node.loader.unwrap_or(ObjectId::PROGRAM), encode_rule(node.rule));
            let header = MemberHeader {
                stamp,
                outline: layout.outline,
                dynamic: *object.dynamic(),
                bias: object.bias(),
                pages,
                id,
                loader,
                rule,
            };
            Member {
                header: &header,
                path: &path,
                names: &join_strings(node.names.iter().map(Vec::as_slice)),
                origin: object.origin_if_asked().unwrap_or_default(),
                segments: &layout.segments,
                unmapped_headers: &encode_headers(&layout.unmapped_headers),
                needs: &node.needs,
                filtees: &node.filtees,
                chain_starts: chains[id.index()].map_or(&[], |chains| &chains.starts),
                chain_links: chains[id.index()].map_or(&[], |chains| &chains.links),
            }
            .encode(out);
            starts[id.index()] = pages;
            pages += object.data_pages().map(|(_, bytes)| bytes.len() as u64).sum::<u64>();
        }
        starts
    }
}

/// A cache file that lacks only what the IFUNC resolvers are about to return.
pub struct Draft {
    file: Unfinished,
    out: Encoder,
    late: Vec<LateFixup>,
    starts: Vec<u64>,
    /// For an image, where its pages start.
    pages: Option<u64>,
}

impl Draft {
    pub fn mode(&self) -> Mode {
        if self.pages.is_some() { Mode::Image } else { Mode::Closure }
    }

    /// The pages are taken now, since resolvers may change them in ways that the next launch must not inherit.
    fn write_pages(&self, graph: &Graph) -> Result<(), Errno> {
        let Some(mut offset) = self.pages else { return Ok(()) };
        for object in members(graph).map(|node| &node.object) {
            object.rebase_dynamic_section();
            for (_, bytes) in object.data_pages() {
                self.file.write_at(bytes, offset)?;
                offset += bytes.len() as u64;
            }
        }
        Ok(())
    }

    /// Call this once the late fixups are applied.
    pub fn finish(mut self, graph: &Graph) -> Result<(), Unusable> {
        let mut late = core::mem::take(&mut self.late);
        if let Some(pages) = self.pages {
            late.iter_mut().try_for_each(|fixup| self.store_result(pages, graph.object(fixup.object), fixup))?;
        }
        self.out.list(&late.iter().map(StoredFixup::new).collect::<Vec<_>>());
        let closure = &self.out.0[Header::SIZE..];
        let pages = self.pages.map(|_| self.seal_pages(closure.len() as u64)).transpose()?;
        let header = Header::new(closure, pages);
        self.out.0[..Header::SIZE].copy_from_slice(bytemuck::bytes_of(&header));
        self.file.write_at(&self.out.0, 0)?;
        if let Some((_, Stamp { modified, .. })) = pages {
            let time = Timespec { tv_sec: modified / SECOND, tv_nsec: 0 };
            fs::futimens(&self.file.descriptor, &Timestamps { last_access: time, last_modification: time })?;
        }
        Ok(self.file.finish()?)
    }

    /// Puts a late fixup's result into the image, so that a launch which gets the same can leave the page clean.
    fn store_result(&self, pages: u64, object: &Object, fixup: &mut LateFixup) -> Result<(), Errno> {
        let word = Span { start: fixup.place, size: 8 };
        let mut offset = pages + self.starts[object.id.index()];
        for (start, bytes) in
            object.data_pages().filter(|_| matches!(fixup.late, Late::Store { width: Width::Full, .. }))
        {
            if let Some(value) = word.start.checked_sub(start).and_then(|at| read::<u64>(bytes, at as usize)) {
                fixup.present = value;
                return self.file.write_at(&value.to_ne_bytes(), offset + (word.start - start));
            }
            offset += bytes.len() as u64;
        }
        Ok(())
    }

    /// The checksum of the pages, and the identity that the file is to have. Its time is set into the past, so
    /// that any later write shows.
    fn seal_pages(&self, closure_size: u64) -> Result<(u64, Stamp), Unusable> {
        let file = File::new(rustix::io::fcntl_dupfd_cloexec(&self.file.descriptor, 0)?)?;
        let modified = (file.status.stamp.modified / SECOND - 1) * SECOND;
        Ok((checksum_of_pages(&file, closure_size)?, Stamp { modified, ..file.status.stamp }))
    }
}
