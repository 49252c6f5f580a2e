//! The working folder, where the program has entered an included one.
//!
//! It is never the bundle's copy, in which the host's programs would write. If the host lacks the folder, it is that
//! folder's empty stand-in. So the kernel keeps the state, for every thread and child.

use rustix::process::chdir;

use super::descriptors::{self, Seen};
use crate::runtime::redirect::overlay::{Overlay, host};
use crate::search::bundle::Bundle;
use crate::sys::Errno;
use crate::sys::file::FileSystem;
use crate::text;
use crate::text::{Text, plain_path};

/// `None` if the call can go ahead as it is.
pub fn enter(overlay: &Overlay, start: i32, given: &[u8]) -> Option<Result<(), Errno>> {
    let seen = match descriptors::locate(overlay, start, given, given.is_empty()) {
        Ok(seen) => seen?,
        Err(_) => return Some(Err(Errno::ACCESS)),
    };
    let Seen { path, is_lent } = overlay.resolve(&seen.path, true).map_or(seen, |path| Seen { path, is_lent: true });
    let Some(copy) = overlay.source(&path, true).filter(|_| !host::is_folder(&path)) else {
        return is_lent.then(|| chdir(text![path, "/"]));
    };
    Some(match chdir(overlay.bundle.path(&Bundle::stand_in(&path))) {
        Ok(()) => Ok(()),
        Err(_) if !host::is_folder(&copy) => Err(Errno::NOTDIR),
        Err(_) if overlay.provide_folder(&path) => chdir(path),
        Err(_) => Err(Errno::ACCESS),
    })
}

/// `None` unless the working folder is a stand-in.
pub fn current(overlay: &Overlay) -> Option<Text> {
    overlay.bundle.behind_stand_in(&plain_path(&FileSystem::OWN.absolute(b"")?))
}

/// Changes a stand-in for the host's folder, which is made if the user may. It is for when a path is about to be taken
/// as it is, as by a program of the host's.
pub fn leave_stand_in(overlay: &Overlay) {
    current(overlay).filter(|folder| overlay.provide_folder(folder)).map(chdir);
}
