//! Deciding whether a launch's files are fit to be recorded.

use alloc::vec::Vec;

use rustix::buffer::spare_capacity;
use rustix::fs;

use super::codec::Encoder;
use super::collect::Collector;
use super::folder::Folder;
use super::witness::{self, Witness};
use super::{Key, Mode, Unusable};
use crate::graph::{Graph, Node};
use crate::object::NamespaceId;
use crate::search::{Attempt, Outcome, Settings};
use crate::sys::Errno;
use crate::sys::file::{FileSystem, READ, Stamp};
use crate::text::Text;

pub(super) const SECOND: i64 = 1_000_000_000;
/// Twice the longest tick of the clock that stamps files.
const TWO_TICKS: i64 = SECOND / 50;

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
    // The line comes after that of up to 65,536 groups. Pages that are not written cost nothing.
    let mut status = Vec::new();
    let file = status.try_reserve_exact(1 << 20).ok().and(FileSystem::OWN.open_with(b"/proc/self/status", READ).ok());
    file.map(|file| rustix::io::read(file, spare_capacity(&mut status)));
    !status.split(|&byte| byte == b'\n').any(|line| line == b"Seccomp:\t0")
}

/// A launch whose files have been found, and are fit to be recorded.
pub struct Recording {
    pub(super) folder: Folder,
    pub(super) name: Text,
    pub(super) mode: Mode,
    pub(super) now: i64,
    /// Its resolved path and its stamp.
    pub(super) program: (Text, Stamp),
    /// Their number, and their encoding.
    pub(super) witnesses: (usize, Encoder),
    pub collector: Collector,
}

/// Decides whether stamps are proof, and remembers each device's kind of file system.
pub(super) struct Notary {
    /// Before any of the files was opened.
    now: i64,
    devices: Vec<(u64, u32)>,
}

impl Notary {
    fn file_system(&mut self, path: &[u8], stamp: &Stamp) -> Result<u32, Errno> {
        match self.devices.iter().find(|known| known.0 == stamp.device) {
            Some(known) => Ok(known.1),
            None => {
                fs::statfs(path).map(|it| it.f_type as u32).inspect(|&kind| self.devices.push((stamp.device, kind)))
            }
        }
    }

    /// Whether a new entry is sure to change the folder's stamp. An overlay shows that of its top layer alone.
    pub fn vouches_for_entries(&mut self, folder: &[u8], stamp: &Stamp) -> bool {
        self.file_system(folder, stamp).is_ok_and(|kind| kind != OVERLAY && LOCAL.contains(&kind))
            && self.vouch(folder, stamp).is_ok()
    }

    /// Succeeds if any further change to the file will change its stamp.
    pub fn vouch(&mut self, path: &[u8], stamp: &Stamp) -> Result<(), Unusable> {
        let kind = self.file_system(path, stamp)?;
        let in_whole_seconds = stamp.changed % SECOND == 0;
        // Such times under an overlay come from an image.
        if UNVERIFIABLE.contains(&kind) || (kind == OVERLAY && in_whole_seconds) {
            return Err(Unusable::Unverifiable(path.to_vec()));
        }
        let window = if in_whole_seconds { SECOND + TWO_TICKS } else { TWO_TICKS };
        if self.now.saturating_sub(stamp.changed) < window { Err(Unusable::TooRecent(path.to_vec())) } else { Ok(()) }
    }
}

pub(super) fn members(graph: &Graph) -> impl Iterator<Item = &Node> {
    graph.nodes().filter(|node| node.object.is_ours_to_link())
}

/// Under valgrind, /proc/self/exe opens the program but has the status of valgrind's own file.
fn identify((path, stamp): (&[u8], Stamp)) -> Result<(Text, Stamp), Unusable> {
    let is_that_file = |path: &Text| FileSystem::OWN.status(path).is_ok_and(|it| it.stamp.is_same_file(&stamp));
    FileSystem::OWN.resolve(path).filter(is_that_file).map(|path| (path, stamp)).ok_or(Unusable::Unidentified)
}

impl Recording {
    /// `now` is from before the search. `folder` is only called once the files have passed.
    pub fn begin(
        key: &Key,
        now: i64,
        program: (&[u8], Stamp),
        (graph, settings, attempts): (&Graph, &Settings, &[Attempt]),
        folder: impl FnOnce() -> Result<Folder, Unusable>,
    ) -> Result<Recording, Unusable> {
        let (mut notary, program) = (Notary { now, devices: Vec::new() }, identify(program)?);
        notary.vouch(&program.0, &program.1)?;
        for source in members(graph).skip(1).map(|node| &node.object.source) {
            notary.vouch(source.path.as_bytes(), &source.stamp.unwrap_or_default())?;
        }
        // A launch opens each member by its path in any case.
        let is_member = |attempt: &Attempt| {
            let node = graph.find_name(NamespaceId::BASE, &attempt.path);
            node.is_some_and(|node| {
                node.object.path() == attempt.path
                    && node.object.source.stamp.map(Outcome::Final) == Some(attempt.outcome)
            })
        };
        let mut witnesses = Encoder::default();
        let others =
            attempts.iter().filter(|attempt| !matches!(attempt.outcome, Outcome::Final(_)) || !is_member(attempt));
        let mut count = witness::gather(others, &mut notary, &mut witnesses)?;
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

    /// An image's pages are read for as long as the process runs, so no other machine may be able to change them.
    /// And a program may make a library's data executable, which `noexec` forbids for pages of that file system.
    pub(super) fn can_hold_image(&self) -> Result<bool, Errno> {
        let file_system = self.folder.file_system()?;
        Ok(LOCAL.contains(&(file_system.f_type as u32)) && file_system.f_flags as u64 & libc::ST_NOEXEC == 0)
    }
}
