//! Who can have written a file. Recordings and profiles decide what the loader writes where, so no other user may.

use rustix::fs::Mode;

use super::file::{FileSystem, Status};

pub const ROOT: u32 = 0;
/// What a user namespace shows for every user that it does not map.
pub const UNMAPPED_USER: u32 = 65534;

/// Whom root shows as. In a user namespace that is an unmapped user, like all others. But only root can make the
/// system's folders, and whoever owns /etc is trusted anyway, for the sake of /etc/ld.so.preload.
pub fn system_owner() -> u32 {
    if FileSystem::OWN.status(b"/etc").is_ok_and(|it| it.owner == UNMAPPED_USER) { UNMAPPED_USER } else { ROOT }
}

pub fn is_private(status: &Status, owner: u32) -> bool {
    status.owner == owner && !status.permissions.intersects(Mode::WGRP | Mode::WOTH)
}

/// A folder's parent must not be another user's, as HOME is under `sudo -E`. `root` is whom root shows as there.
pub fn may_hold_folder(parents_owner: u32, user: u32, root: u32) -> bool {
    [user, ROOT, root].contains(&parents_owner)
}
