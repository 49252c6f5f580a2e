//! The folders that let a program reach and enter an included one where the host has none.

use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use myld::search::bundle::Bundle;

use super::contents::{Contents, Kind};
use crate::paths::path_of;

pub fn write(contents: &Contents, top: &Path) -> io::Result<()> {
    for included in contents.manifest.redirected() {
        let place = contents.manifest.place(included);
        if !contents.items.contains_key(&place) {
            continue;
        }
        // What lies above a program's prefix has no other reason to be there.
        for above in included.ancestors().skip(1).filter(|folder| folder.parent().is_some()) {
            let copy = top.join(contents.manifest.place(above));
            if fs::symlink_metadata(&copy).is_err() {
                fs::create_dir_all(copy)?;
            }
            add(above, top)?;
        }
        for (rest, item) in contents.items_at(&place).filter(|(_, item)| matches!(item.kind, Kind::Folder)) {
            // Everyone can list the stand-ins.
            let holder = item.source.parent().filter(|_| !rest.as_os_str().is_empty());
            if holder.map_or(Ok(0o755), |folder| contents.privacy.mode_for(folder))? == 0o755 {
                add(&included.join(rest), top)?;
            }
        }
    }
    Ok(())
}

/// It is read-only, since a file that was written there would be lost.
fn add(folder: &Path, top: &Path) -> io::Result<()> {
    let place = Bundle::stand_in(&myld::text::plain_path(folder.as_os_str().as_bytes()));
    fs::create_dir_all(top.join(path_of(Bundle::STAND_INS)))?;
    match DirBuilder::new().mode(0o555).create(top.join(path_of(&place))) {
        // A folder whose path is too long for a name does without.
        Err(error) if matches!(error.kind(), ErrorKind::AlreadyExists | ErrorKind::InvalidFilename) => Ok(()),
        made => made,
    }
}
