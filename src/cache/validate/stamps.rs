//! Deciding whether a file's stamp is proof of its contents. It is only where this kernel sets the times, and sets
//! them for every write.

use alloc::vec::Vec;
use core::cell::OnceCell;

use rustix::fs;

use crate::cache::Unusable;
use crate::sys::Errno;
use crate::sys::file::{FileSystem, SECOND, Stamp, TWO_TICKS};
use crate::sys::inode::{has_extents, has_writer};
use crate::sys::magic::{NFS, ON_DISK, OVERLAY, stamps_folders};

/// By default the kernel writes a dirty page back within 35 seconds. The next write to it then sets the times again.
const WRITTEN_BACK: i64 = 60 * SECOND;

// From <linux/major.h>.
/// Loop and network block devices, which show one image after another under the same number.
const IMAGE_MAJORS: [u32; 2] = [7, 43];

/// What shows that a file is still the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Proof {
    /// Any further change to it will change its stamp.
    Stamp,
    /// The same, until the machine starts from another release of its disk's image.
    StampInThisBoot,
    Contents,
}

pub struct StampCheck {
    /// Before any of the files was opened.
    now: i64,
    /// Each with its kind of file system.
    devices: Vec<(u64, u32)>,
    root_device: OnceCell<Option<u64>>,
}

impl StampCheck {
    pub fn new(now: i64) -> StampCheck {
        StampCheck { now, devices: Vec::new(), root_device: OnceCell::new() }
    }

    fn file_system(&mut self, path: &[u8], stamp: &Stamp) -> Result<u32, Errno> {
        match self.devices.iter().find(|known| known.0 == stamp.device) {
            Some(known) => Ok(known.1),
            None => {
                fs::statfs(path).map(|it| it.f_type as u32).inspect(|&kind| self.devices.push((stamp.device, kind)))
            }
        }
    }

    fn age(&self, stamp: &Stamp) -> i64 {
        self.now.saturating_sub(stamp.changed)
    }

    /// The best proof that these times can be. Those in whole seconds may be made up by a tool that builds images,
    /// and another release of the image then has the same ones. But the root's disk stays until the machine stops.
    fn worth_of_times(&self, path: &[u8], stamp: &Stamp) -> Result<Proof, Unusable> {
        let root_device = || *self.root_device.get_or_init(|| Some(FileSystem::OWN.status(b"/").ok()?.stamp.device));
        let (proof, tick) = match stamp.changed % SECOND {
            _ if IMAGE_MAJORS.contains(&fs::major(stamp.device)) => return Ok(Proof::Contents),
            0 if root_device() == Some(stamp.device) && self.age(stamp) >= 0 => (Proof::StampInThisBoot, SECOND),
            0 => return Ok(Proof::Contents),
            _ => (Proof::Stamp, 0),
        };
        if self.age(stamp) < tick + TWO_TICKS { Err(Unusable::TooRecent(path.to_vec())) } else { Ok(proof) }
    }

    /// Whether a new entry is sure to change the folder's stamp.
    pub fn proves_entries(&mut self, folder: &[u8], stamp: &Stamp) -> bool {
        self.file_system(folder, stamp).is_ok_and(stamps_folders)
            && self.worth_of_times(folder, stamp).is_ok_and(|proof| proof != Proof::Contents)
    }

    /// Fails for a file that may still be being written.
    pub fn proof(&mut self, path: &[u8], stamp: &Stamp) -> Result<Proof, Unusable> {
        let proof = self.worth_of_times(path, stamp)?;
        // A write through a shared mapping sets the times only if the page was clean, and on tmpfs never.
        let (open, is_settled) = (|| FileSystem::OWN.open(path), self.age(stamp) >= WRITTEN_BACK);
        let shows_writes = match (self.file_system(path, stamp)?, proof) {
            (_, Proof::Contents) => false,
            (kind, _) if ON_DISK.contains(&kind) => open().and_then(has_writer).map_or(is_settled, |it_has| !it_has),
            // A layer may be tmpfs. And a mapping holds the layer's file, so a lease on the overlay's does not see it.
            (OVERLAY, Proof::Stamp) => {
                is_settled && open().is_ok_and(|file| has_extents(&file) && has_writer(file) != Ok(true))
            }
            // Asking for the times writes the dirty pages back.
            (NFS, Proof::Stamp) => true,
            _ => false,
        };
        Ok(if shows_writes { proof } else { Proof::Contents })
    }
}
