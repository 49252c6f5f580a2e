//! The kinds of file system, as `statfs` numbers them. Most are in <linux/magic.h>.

/// ext4, XFS, Btrfs, F2FS, ZFS and bcachefs.
pub const ON_DISK: [u32; 6] = [0xef53, 0x5846_5342, 0x9123_683e, 0xf2f5_2010, 0x2fc1_2fc1, 0xca45_1a4e];
pub const TMPFS: u32 = 0x0102_1994;
pub const OVERLAY: u32 = 0x794c_7630;
pub const NFS: u32 = 0x6969;
pub const LUSTRE: u32 = 0x0bd0_0bd0;
pub const GPFS: u32 = 0x4750_4653;
pub const SQUASHFS: u32 = 0x7371_7368;

/// Whether a new entry is sure to change its folder's times. An overlay shows those of its top layer alone.
pub fn stamps_folders(kind: u32) -> bool {
    kind != OVERLAY && is_local(kind)
}

/// Whether no other machine can change a file on this kind of file system.
pub fn is_local(kind: u32) -> bool {
    ON_DISK.contains(&kind) || [TMPFS, OVERLAY].contains(&kind)
}
