//! Which hwcaps subfolders each folder of a search path has. Nearly all have none, and it takes several calls to tell.

use alloc::vec::Vec;

use super::Settings;
use crate::release::Behaviour;
use crate::sys::{Table, hash_bytes};
use crate::text::{Text, items, join_path};

/// Beyond this many folders, what was learned is not kept for another load.
pub(super) const MOST_KEPT: usize = 1024;

#[derive(Default)]
pub struct Subfolders {
    /// Best first, and last the empty one.
    names: Vec<Text>,
    folders: Table<ProbedFolder>,
}

struct ProbedFolder {
    path: Text,
    /// The indices of the names that it has.
    present: Vec<usize>,
}

impl Subfolders {
    /// The paths to try for `name` in `folder`. The folder itself is always among them, since it may appear later.
    pub fn paths(
        &mut self,
        folder: &[u8],
        name: &[u8],
        settings: &Settings,
        is_folder: impl FnMut(&[u8]) -> bool,
    ) -> Vec<Text> {
        let Subfolders { names, folders } = self;
        if names.is_empty() {
            *names = settings.hwcaps.subfolders();
        }
        let entry = folders.entry(hash_bytes(folder), |known| known.path == folder, |known| hash_bytes(&known.path));
        let known = entry.or_insert_with(|| ProbedFolder {
            path: folder.to_vec(),
            present: present(folder, names, settings, is_folder),
        });
        known.get().present.iter().map(|&index| join_path(&join_path(folder, &names[index]), name)).collect()
    }

    /// What holds for later loads too. As with glibc, a subfolder that is made in the meantime goes unnoticed.
    pub fn lasting(mut self) -> Subfolders {
        let is_small = self.folders.len() <= MOST_KEPT;
        self.folders.retain(|known| is_small && known.path.starts_with(b"/"));
        self
    }
}

/// Subfolders share their first components, and one look at each of those usually rules all out.
fn present(folder: &[u8], names: &[Text], settings: &Settings, mut is_folder: impl FnMut(&[u8]) -> bool) -> Vec<usize> {
    // An unknown release is costly to find out, so that waits for a legacy subfolder that exists.
    let mut is_searched = |top: &[u8]| match top {
        b"" => true,
        b"glibc-hwcaps" => is_folder(&join_path(folder, top)),
        _ => {
            settings.release_if_known().is_none_or(|release| release.has(Behaviour::LegacyHwcaps))
                && is_folder(&join_path(folder, top))
                && settings.release().has(Behaviour::LegacyHwcaps)
        }
    };
    let mut seen: Vec<(&[u8], bool)> = Vec::new();
    let exists = |&index: &usize| {
        let top = items(&names[index], b"/").next().unwrap_or_default();
        let known = seen.iter().find(|seen| seen.0 == top).map(|seen| seen.1);
        let exists = known.unwrap_or_else(|| is_searched(top));
        seen.push((top, exists));
        exists
    };
    (0..names.len()).filter(exists).collect()
}
