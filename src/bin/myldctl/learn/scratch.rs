//! Files that a child process can name, and that leave nothing behind.

use std::fs::{self, File};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::sys::memfd::{MFdFlags, memfd_create};

pub struct Scratch {
    path: PathBuf,
    /// `None` for a file in the temporary folder.
    in_memory: Option<File>,
}

impl Scratch {
    /// In memory where /proc can name it, since the temporary folder may forbid code.
    pub fn new(contents: &[u8]) -> Result<Scratch> {
        let descriptors = Path::new("/proc/self/fd");
        let scratch = match memfd_create("myldctl", MFdFlags::empty()).ok().filter(|_| descriptors.is_dir()) {
            Some(file) => {
                Scratch { path: descriptors.join(file.as_raw_fd().to_string()), in_memory: Some(file.into()) }
            }
            None => {
                let template = std::path::absolute(std::env::temp_dir().join("myldctl-XXXXXX"))?;
                Scratch {
                    path: nix::unistd::mkstemp(&template).context("cannot make a temporary file")?.1,
                    in_memory: None,
                }
            }
        };
        match scratch.in_memory.as_ref() {
            Some(mut file) => file.write_all(contents),
            None => fs::write(&scratch.path, contents),
        }
        .context("cannot write a temporary file")?;
        Ok(scratch)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if self.in_memory.is_none() {
            // Nothing depends on its being gone.
            let _ = fs::remove_file(&self.path);
        }
    }
}
