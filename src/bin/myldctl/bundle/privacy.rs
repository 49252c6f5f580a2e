//! The files that other users cannot read. A bundle is made to be passed on, so it takes them only when asked to.

use std::collections::BTreeSet;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::permissions::{ENTER, READ, everyone_may};

#[derive(Default)]
pub struct Privacy {
    /// `--include-private` without a path.
    pub takes_all: bool,
    /// The folders that others cannot enter, within what is included. Without symbolic links.
    closed: BTreeSet<PathBuf>,
    /// As they were named.
    pub left_out: BTreeSet<PathBuf>,
}

impl Privacy {
    /// Looks at the folders that lead to `real`, but for `outside` and those above it.
    pub fn note_folders(&mut self, real: &Path, outside: &Path) -> io::Result<()> {
        for folder in real.ancestors().take_while(|folder| !outside.starts_with(folder)) {
            if folder.is_dir() && !everyone_may(ENTER, folder)? {
                self.closed.insert(folder.into());
            }
        }
        Ok(())
    }

    /// `real` has no symbolic links.
    pub fn is_private(&self, real: &Path) -> io::Result<bool> {
        let is_enclosed = real.ancestors().any(|folder| self.closed.contains(folder));
        Ok(is_enclosed || (!real.is_dir() && !everyone_may(READ, real)?))
    }

    /// Whether a file may go into the bundle. If not, the report will name it.
    pub fn admits(&mut self, path: &Path) -> io::Result<bool> {
        let is_admitted = self.takes_all || !self.is_private(&path.canonicalize()?)?;
        if !is_admitted {
            self.left_out.insert(path.into());
        }
        Ok(is_admitted)
    }

    /// The mode for the copy of `real`. It keeps no permission but to execute, and gives others none that they lacked.
    pub fn mode_for(&self, real: &Path) -> io::Result<u32> {
        let mode = match real.metadata()? {
            folder if folder.is_dir() && !everyone_may(READ, real)? => 0o711,
            other if other.is_dir() || other.mode() & 0o111 != 0 => 0o755,
            _ => 0o644,
        };
        Ok(if self.is_private(real)? { mode & 0o700 } else { mode })
    }
}
