//! Finding a command as a shell does.

use std::env;
use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use myld::runtime::command::in_path;

/// A name with a slash stands for itself; any other is the first executable file of that name in PATH.
pub fn find(name: &Path) -> Result<PathBuf> {
    if name.as_os_str().as_bytes().contains(&b'/') {
        return Ok(name.into());
    }
    all(name).next().context("command not found in PATH")
}

/// Each executable file of that name in PATH.
pub fn all(name: &Path) -> impl Iterator<Item = PathBuf> {
    let found: Vec<_> = in_path(name.as_os_str().as_bytes(), search_path().as_deref()).collect();
    found.into_iter().map(|path| OsString::from_vec(path).into())
}

pub fn search_path() -> Option<Vec<u8>> {
    env::var_os("PATH").map(OsString::into_vec)
}
