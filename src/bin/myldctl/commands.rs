//! Finding a command as a shell does.

use std::env;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::unistd::{AccessFlags, access};

/// A name with a slash stands for itself; any other is the first executable file of that name in PATH.
pub fn find(name: &Path) -> Result<PathBuf> {
    if name.as_os_str().as_bytes().contains(&b'/') {
        return Ok(name.into());
    }
    all(name).next().context("command not found in PATH")
}

/// Each executable file of that name in PATH.
pub fn all(name: &Path) -> impl Iterator<Item = PathBuf> {
    let folders: Vec<PathBuf> = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
    // An empty entry is the working folder, and the result needs a slash then too.
    let paths = folders.into_iter().map(move |folder| Path::new(".").join(folder).join(name));
    paths.filter(|path| path.is_file() && access(path, AccessFlags::X_OK).is_ok())
}
