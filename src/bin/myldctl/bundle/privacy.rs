//! The files that other users cannot read. A bundle is made to be passed on, so it takes them only when asked to.

use std::collections::BTreeSet;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

const READ: u8 = 0o4;
const ENTER: u8 = 0o1;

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

/// By the group's and the others' bits, and by each entry of an access control list, which may shut one user out.
fn everyone_may(permission: u8, path: &Path) -> io::Result<bool> {
    const XATTR_SIZE_MAX: usize = 1 << 16;
    const ACL_USER_OBJ: u8 = 1;
    let mode = path.metadata()?.mode();
    let mut list = vec![0; XATTR_SIZE_MAX];
    let length = match rustix::fs::getxattr(path.as_os_str().as_bytes(), "system.posix_acl_access", &mut list[..]) {
        Err(rustix::io::Errno::NODATA | rustix::io::Errno::NOTSUP) => 0,
        length => length.map_err(crate::process::os_error)?,
    };
    // A version of four bytes, and then for each entry a tag and permissions of two bytes each, and an id of four.
    let entries = list.get(4..length).unwrap_or_default().as_chunks::<8>().0;
    let listed = entries.iter().filter(|[tag, ..]| *tag != ACL_USER_OBJ).map(|&[_, _, granted, ..]| granted);
    Ok([(mode >> 3) as u8, mode as u8].into_iter().chain(listed).all(|granted| granted & permission != 0))
}
