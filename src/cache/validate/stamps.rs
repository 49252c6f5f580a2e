//! Deciding whether a file's stamp is proof of its contents.

use alloc::vec::Vec;

use rustix::fs;

use crate::cache::Unusable;
use crate::sys::Errno;
use crate::sys::file::Stamp;

pub const SECOND: i64 = 1_000_000_000;
/// Twice the longest tick of the clock that stamps files.
const TWO_TICKS: i64 = SECOND / 50;

// From <linux/magic.h>.
/// squashfs, erofs, cramfs, romfs, ISO 9660 and UDF can give two images' files the same stamp; FUSE can say
/// anything; FAT and exFAT have no inodes or time of change.
const UNVERIFIABLE: [u32; 9] =
    [0x7371_7368, 0xe0f5_e1e2, 0x28cd_3d45, 0x7275, 0x9660, 0x1501_3346, 0x6573_5546, 0x4d44, 0x2011_bab0];
const OVERLAY: u32 = 0x794c_7630;
/// ext4, XFS, Btrfs, F2FS, tmpfs, ZFS, bcachefs and overlayfs: where no other machine can change a mapped file.
pub const LOCAL: [u32; 8] =
    [0xef53, 0x5846_5342, 0x9123_683e, 0xf2f5_2010, 0x0102_1994, 0x2fc1_2fc1, 0xca45_1a4e, OVERLAY];

pub struct StampCheck {
    /// Before any of the files was opened.
    now: i64,
    /// Each with its kind of file system.
    devices: Vec<(u64, u32)>,
}

impl StampCheck {
    pub fn new(now: i64) -> StampCheck {
        StampCheck { now, devices: Vec::new() }
    }

    fn file_system(&mut self, path: &[u8], stamp: &Stamp) -> Result<u32, Errno> {
        match self.devices.iter().find(|known| known.0 == stamp.device) {
            Some(known) => Ok(known.1),
            None => {
                fs::statfs(path).map(|it| it.f_type as u32).inspect(|&kind| self.devices.push((stamp.device, kind)))
            }
        }
    }

    /// Whether a new entry is sure to change the folder's stamp. An overlay shows that of its top layer alone.
    pub fn proves_entries(&mut self, folder: &[u8], stamp: &Stamp) -> bool {
        self.file_system(folder, stamp).is_ok_and(|kind| kind != OVERLAY && LOCAL.contains(&kind))
            && self.check(folder, stamp).is_ok()
    }

    /// Succeeds if any further change to the file will change its stamp.
    pub fn check(&mut self, path: &[u8], stamp: &Stamp) -> Result<(), Unusable> {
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
