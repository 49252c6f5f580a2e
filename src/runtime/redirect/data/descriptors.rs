//! From a descriptor or the working folder back to the path that the program believes it has.
//!
//! A descriptor that a program got in place of the host's is *lent*. It differs from one that the program opened by the
//! bundle's own path in having O_APPEND, which does nothing to a reader and survives `dup`, `fork` and `exec`.

use rustix::fd::BorrowedFd;
use rustix::fs::{FileType, OFlags, fcntl_getfl, fcntl_setfl};

use crate::plan::launcher_beside;
use crate::runtime::redirect::overlay::Overlay;
use crate::sys::Errno;
use crate::sys::file::{FileSystem, Stamp, path_of, status_of};
use crate::sys::shared::AppendList;
use crate::text;
use crate::text::{Text, plain_path};

/// The folders and programs that have been marked where there is no /proc to ask for their paths.
static REMEMBERED: AppendList<(Stamp, Text)> = AppendList::empty();

/// A file as the program sees it.
pub struct Seen {
    pub path: Text,
    /// The kernel would look for it in the bundle, or not find the way.
    pub is_lent: bool,
}

pub fn borrow(number: i32) -> Option<BorrowedFd<'static>> {
    // SAFETY: it is only used during the program's own call with that number, and a bad one gives EBADF.
    (number >= 0).then(|| unsafe { BorrowedFd::borrow_raw(number) })
}

fn is_marked(flags: OFlags) -> bool {
    flags & (OFlags::APPEND | OFlags::RWMODE) == OFlags::APPEND
}

/// Marks a reader's new descriptor for the file at `path`. The host's folders are marked too, since names in them may
/// be the bundle's.
pub fn mark(number: i32, path: &[u8], is_bundles: bool) -> Option<()> {
    let file = borrow(number)?;
    let status = status_of(file).ok()?;
    let is_folder = status.kind == FileType::Directory;
    if (is_folder || launcher_beside(path).is_some()) && real_path(file).is_none() {
        REMEMBERED.push((status.stamp, text![path, is_folder.then_some("/")]));
    }
    (is_bundles || is_folder).then(|| fcntl_setfl(file, fcntl_getfl(file).ok()? | OFlags::APPEND).ok())?
}

pub fn real_path(file: BorrowedFd) -> Option<Text> {
    path_of(file).or_else(|| {
        let stamp = status_of(file).ok()?.stamp;
        // The inode of a folder that has been removed may be another's by now.
        let is_there = |path: &[u8]| FileSystem::OWN.status(path).is_ok_and(|it| it.stamp.is_same_file(&stamp));
        Some(REMEMBERED.iter().find(|(known, path)| known.is_same_file(&stamp) && is_there(path))?.1.clone())
    })
}

/// What `path` names, from the descriptor `start`. `None` if the call can go ahead as it is.
pub fn locate(overlay: &Overlay, start: i32, path: &[u8], is_change: bool) -> Result<Option<Seen>, Errno> {
    let (start, path) = split_descriptor_link(path).filter(|_| is_change).unwrap_or((start, path));
    let seen = |path: &[u8], starts_lent| {
        let (path, misleads_kernel) = overlay.plain(path);
        Seen { path, is_lent: starts_lent || misleads_kernel }
    };
    if path.starts_with(b"/") {
        return Ok(Some(seen(path, false)));
    }
    let (folder, is_marked) = if start == libc::AT_FDCWD {
        (FileSystem::OWN.absolute(b""), false)
    } else {
        let Some((file, Ok(flags))) = borrow(start).map(|file| (file, fcntl_getfl(file))) else { return Ok(None) };
        let may_matter = is_marked(flags) || (!path.is_empty() && (is_change || flags.contains(OFlags::PATH)));
        (may_matter.then(|| real_path(file)).flatten(), is_marked(flags))
    };
    // Without /proc there is no telling where a change of a file belongs.
    let Some(folder) = folder else { return if is_marked && is_change { Err(Errno::ROFS) } else { Ok(None) } };
    let folder = plain_path(&folder);
    let (folder, is_lent) = match overlay.bundle.behind_stand_in(&folder) {
        Some(original) => (Some(original), true),
        None if is_marked && overlay.bundle.contains(&folder) => (overlay.original(&folder), true),
        None => (Some(folder), false),
    };
    match folder {
        None if is_change => Err(Errno::ROFS),
        folder => Ok(folder.map(|folder| seen(&text![folder, "/", path], is_lent))),
    }
}

/// The descriptor that a path such as /proc/self/fd/3/name starts from, and the rest.
fn split_descriptor_link(path: &[u8]) -> Option<(i32, &[u8])> {
    let rest = path.strip_prefix(b"/proc/self/fd/").or_else(|| path.strip_prefix(b"/dev/fd/"))?;
    let mut parts = rest.splitn(2, |&byte| byte == b'/');
    Some((str::from_utf8(parts.next()?).ok()?.parse().ok()?, parts.next().unwrap_or_default()))
}
