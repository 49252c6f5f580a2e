//! Arithmetic on paths.

use std::iter;
use std::path::{Path, PathBuf};

/// The way from `folder`, which has no symbolic links, to `target`.
pub fn relative_path(folder: &Path, target: &Path) -> PathBuf {
    let shared = iter::zip(folder, target).take_while(|(one, other)| one == other).count();
    folder.iter().skip(shared).map(|_| "..".as_ref()).chain(target.iter().skip(shared)).collect()
}
