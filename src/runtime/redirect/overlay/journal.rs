//! Which included files a bundle's programs have saved or deleted, kept for later launches.
//!
//! A note is a symbolic link to the file, in a folder of the user's. A saved file also gets an extended attribute where
//! it can, which holds for every user and bundle, and in a container that keeps only a volume.

use alloc::vec::Vec;

use rustix::fs::{self, Access, AtFlags, CWD, Mode, Stat, XattrFlags};
use rustix::process::geteuid;

use super::{host, parent};
use crate::sys::{Errno, hash_bytes};
use crate::text;
use crate::text::{Text, plain_path};

const SAVED_ATTRIBUTE: &str = "user.myld.saved";
/// Root's notes hold for every user.
const ROOTS_FOLDER: &[u8] = b"/var/lib/myld/changes";

crate::named_enum! {
    #[derive(Clone, Copy)]
    pub enum Note {
        Saved = "saved",
        Deleted = "deleted",
    }
}

pub struct Journal {
    bundle_root: &'static [u8],
    /// Below XDG_DATA_HOME.
    chosen_folder: Option<Text>,
    /// Below HOME.
    default_folder: Option<Text>,
}

impl Journal {
    pub fn new(bundle_root: &'static [u8], xdg_data_home: Option<&[u8]>, home: Option<&[u8]>) -> Journal {
        let folder = |base: Option<&[u8]>, rest| {
            base.filter(|base| base.starts_with(b"/")).map(|base| plain_path(&text![base, rest, "/myld/changes"]))
        };
        Journal { bundle_root, chosen_folder: folder(xdg_data_home, ""), default_folder: folder(home, "/.local/share") }
    }

    pub fn is_saved(&self, path: &[u8]) -> bool {
        fs::lgetxattr(path, SAVED_ATTRIBUTE, &mut [0; 1]).is_ok() || self.has(Note::Saved, path)
    }

    pub fn is_deleted(&self, path: &[u8]) -> bool {
        self.has(Note::Deleted, path)
    }

    pub fn note_saved(&self, path: &[u8]) {
        let _ = fs::lsetxattr(path, SAVED_ATTRIBUTE, b"", XattrFlags::CREATE);
        self.add(Note::Saved, path);
    }

    pub fn set_deleted(&self, path: &[u8], is_deleted: bool) {
        if is_deleted {
            self.remove(Note::Saved, path);
            self.add(Note::Deleted, path);
        } else {
            self.remove(Note::Deleted, path);
        }
    }

    fn has(&self, note: Note, path: &[u8]) -> bool {
        let is_writable = |path| fs::accessat(CWD, path, Access::WRITE_OK, AtFlags::empty()).is_ok();
        // HOME may be on a server that is down, so it is left alone where the user can have changed nothing.
        let may_change = is_writable(path) || is_writable(host::nearest(parent(path).unwrap_or_default()));
        let own = may_change.then(|| self.own_folders()).into_iter().flatten();
        let mut notes = own.chain([ROOTS_FOLDER.to_vec()]).map(|folder| self.file(&folder, note, path));
        notes.any(|file| fs::lstat(file).is_ok_and(|it| it.st_uid == 0 || it.st_uid == geteuid().as_raw()))
    }

    fn add(&self, note: Note, path: &[u8]) {
        self.own_folders().iter().find(|folder| {
            make_own_folder(folder)
                && matches!(fs::symlink(path, self.file(folder, note, path)), Ok(()) | Err(Errno::EXIST))
        });
    }

    fn remove(&self, note: Note, path: &[u8]) {
        self.own_folders().iter().for_each(|folder| _ = fs::unlink(self.file(folder, note, path)));
    }

    /// The best first.
    fn own_folders(&self) -> Vec<Text> {
        let user = geteuid();
        let usual = if user.is_root() { Some(ROOTS_FOLDER.to_vec()) } else { self.default_folder.clone() };
        let shared = ["/var/tmp", "/tmp"].map(|folder| text![folder, "/myld-changes-", u64::from(user.as_raw())]);
        self.chosen_folder.clone().into_iter().chain(usual).chain(shared).collect()
    }

    fn file(&self, folder: &[u8], note: Note, path: &[u8]) -> Text {
        // /lib is /usr/lib on most systems.
        let key = hash_bytes(&text![self.bundle_root, "\0", path.strip_prefix(b"/usr").unwrap_or(path)]);
        text![folder, "/", note.name(), "-", key]
    }
}

/// Returns whether the folder is there now, and the user's. Others can look a note up, but list none.
fn make_own_folder(path: &[u8]) -> bool {
    let is_own = |status: &Stat| status.st_uid == geteuid().as_raw();
    // Under `sudo -E`, the variables lead to another user's folders.
    if fs::stat(host::nearest(path)).is_ok_and(|it| is_own(&it) || it.st_mode & libc::S_ISVTX != 0) {
        make_folders(path, Mode::RWXU | Mode::XGRP | Mode::XOTH);
    }
    fs::lstat(path).is_ok_and(|status| is_own(&status))
}

fn make_folders(path: &[u8], mode: Mode) {
    if let (Err(Errno::NOENT), Some(above)) = (fs::mkdir(path, mode), parent(path)) {
        make_folders(above, mode | Mode::RGRP | Mode::ROTH);
        let _ = fs::mkdir(path, mode);
    }
}
