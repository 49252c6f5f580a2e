//! Arithmetic on paths.

use std::ffi::OsStr;
use std::iter;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

pub fn path_of(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

/// `path` without `.` and `..`, unless it is absolute or climbs above its start.
pub fn confined(path: &Path) -> Option<PathBuf> {
    let mut plain = PathBuf::new();
    for component in path.components() {
        match component {
            Component::Normal(name) => plain.push(name),
            Component::CurDir => {}
            Component::ParentDir if plain.pop() => {}
            _ => return None,
        }
    }
    Some(plain)
}

/// The way from `folder`, which has no symbolic links, to `target`.
pub fn relative_path(folder: &Path, target: &Path) -> PathBuf {
    let shared = iter::zip(folder, target).take_while(|(one, other)| one == other).count();
    folder.iter().skip(shared).map(|_| "..".as_ref()).chain(target.iter().skip(shared)).collect()
}
