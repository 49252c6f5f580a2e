//! Following links as a program sees them: the bundle's links to folders, and the host's links to included files.
//!
//! A file must have only one name in the overlay, or a change by one name would not show under the other.

use super::{Overlay, host};
use crate::search::bundle::below;
use crate::sys::Errno;
use crate::sys::file::{FileSystem, follow_links, read_link};
use crate::text;
use crate::text::{Text, plain_path, split_path};

const FILES: FileSystem = FileSystem::OWN;

impl Overlay {
    /// Makes an absolute path plain, taking each `..` after the links before it. Also tells whether the kernel would
    /// go astray on the way.
    pub fn plain(&self, path: &[u8]) -> (Text, bool) {
        let path = text![path, "/"];
        let Some(dots) = path.windows(4).rposition(|it| it == b"/../").filter(|_| !self.included.is_empty()) else {
            return (plain_path(&path), false);
        };
        let ((folder, rest), mut passes_included) = (path.split_at(dots + 4), false);
        let real = follow_links(folder, &mut |step| {
            passes_included |= self.is_included(step);
            self.link_at(step)
        });
        let Some(real) = real else { return (plain_path(&path), false) };
        let stamp = |folder: &[u8]| FILES.status(folder).ok().map(|status| status.stamp);
        let is_reached = || stamp(folder).zip(stamp(&real)).is_some_and(|(one, other)| one.is_same_file(&other));
        (plain_path(&text![real, "/", rest]), passes_included && !is_reached())
    }

    /// The file's own path, if `path` leads to it through a link that the kernel would not follow to that file.
    pub fn resolve(&self, path: &[u8], follows_last: bool) -> Option<Text> {
        let (followed, last) = if follows_last { (path, &b""[..]) } else { split_path(path) };
        let has_bundles_link = self.folder_links.iter().any(|link| below(followed, link).is_some());
        let is_lacking = || FILES.status(path).err() == Some(Errno::NOENT) && self.visible_copy(path).is_none();
        if self.included.is_empty() || !(has_bundles_link || is_lacking()) {
            return None;
        }
        let real = plain_path(&text![follow_links(followed, &mut |step| self.link_at(step))?, "/", last]);
        (real != path && (has_bundles_link || self.is_included(&real))).then_some(real)
    }

    fn link_at(&self, path: &[u8]) -> Option<Text> {
        let is_bundles_link = self.folder_links.contains(&path);
        if let Some(copy) = is_bundles_link.then(|| self.visible_copy(path)).flatten() {
            return self.link_target(&copy);
        }
        // The text of a link in /proc need not be where it leads.
        let target = read_link(path).filter(|_| below(path, b"/proc").is_none())?;
        // The bundle's files keep their paths where the host has a link in place of their folder.
        let has_bundles_folder = || self.copy_of(path).is_some_and(|copy| host::is_folder(&copy));
        (is_bundles_link || !has_bundles_folder()).then_some(target)
    }
}
