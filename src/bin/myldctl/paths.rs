//! Where myld's own files are.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

/// The loader that was built or installed together with this program.
#[allow(dead_code)]
pub fn loader() -> Result<PathBuf> {
    let path = std::env::current_exe().context("cannot tell where myldctl is")?.with_file_name("myld");
    ensure!(path.is_file(), "{} is missing: myld and myldctl belong in the same folder", path.display());
    Ok(path)
}
