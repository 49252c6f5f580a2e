//! The cache folder. Whoever can write to it can run code as its user, so it must be that user's alone.
//! A folder of prebuilt closures may also be root's, and everyone may read it.

use alloc::vec::Vec;

use rustix::fd::{AsFd, AsRawFd, OwnedFd};
use rustix::fs::{self, AtFlags, FileType, Mode as Permissions, OFlags, StatFs};

use super::prebuilt::read_ahead;
use super::{Location, Mode, Unusable};
use crate::sys::Errno;
use crate::sys::file::{File, FileSystem, READ, Status, names_in, path_of, status_at, status_of};
use crate::sys::process::{clock, process_id};
use crate::sys::trust::{ROOT, UNMAPPED_USER, is_private, may_hold_folder, system_owner};
use crate::text;
use crate::text::Text;

/// Where every launch looks for prebuilt closures.
pub const SYSTEM_FOLDER: &[u8] = b"/var/cache/myld";
pub(super) const FIRST_LAUNCHES: &[u8] = b"first-launches";
pub(super) const MEMO_EXTENSION: &str = "memo";
const PRIVATE_FILE: Permissions = Permissions::RUSR.union(Permissions::WUSR);
const UNFINISHED: &str = ".tmp";

pub struct Folder {
    descriptor: OwnedFd,
    user: u32,
    used_as: FolderUse,
}

/// What a folder is for, which decides whom it trusts.
#[derive(Clone, Copy)]
enum FolderUse {
    /// Its parent must be the user's or root's. Launches keep its files within `limit` bytes.
    User { root: u32, limit: u64 },
    /// It and its files may also be root's.
    Prebuilt { root: u32 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileKind {
    Recording(Mode),
    ReadAhead,
    Memo,
    FirstLaunches,
    /// Still being written, or never finished.
    Unfinished,
}

/// A file in the folder whose name has our pattern.
pub struct Listed {
    pub name: Text,
    pub status: Status,
    pub kind: FileKind,
}

/// The user whom root shows as above a user's own folder. Only root can make /dev/shm, so there it may be unmapped.
/// A namespace's own root does not count on that: it would take the name of the real root's folder.
fn root_above(location: &Location) -> u32 {
    if location.is_in_shared_memory && location.user != 0 { UNMAPPED_USER } else { 0 }
}

impl Folder {
    /// Nothing in it may be used before `check_trust`, which costs two calls that a miss can do without.
    pub fn open(location: &Location) -> Result<Folder, Unusable> {
        let (path, user) = (location.path.as_slice(), location.user);
        let open = |flags| FileSystem::OWN.open_with(path, flags | OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC);
        // systemd leads a dynamic user to its folder by a symlink of root's.
        let is_roots_link = || user != 0 && FileSystem::OWN.link_status(path).is_ok_and(|link| link.owner == 0);
        let opened = match open(OFlags::NOFOLLOW) {
            Err(Errno::NOTDIR) if is_roots_link() => open(OFlags::empty()),
            opened => opened,
        };
        match opened {
            Ok(descriptor) => Ok(Folder {
                descriptor,
                user,
                used_as: FolderUse::User { root: root_above(location), limit: location.limit },
            }),
            Err(Errno::NOENT) => Err(Unusable::Absent),
            Err(errno) => Err(errno.into()),
        }
    }

    /// A folder of prebuilt closures. A symlink is harmless, since a closure holds or not wherever it is read from.
    pub fn open_prebuilt(path: &[u8], user: u32) -> Result<Folder, Unusable> {
        let descriptor = match FileSystem::OWN.open_with(path, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC) {
            Err(Errno::NOENT) => return Err(Unusable::Absent),
            descriptor => descriptor?,
        };
        let root = if path == SYSTEM_FOLDER { system_owner() } else { ROOT };
        Ok(Folder { descriptor, user, used_as: FolderUse::Prebuilt { root } })
    }

    /// The folder that holds it, with symlinks resolved. A relocatable closure moves with that. Needs /proc.
    pub fn top(&self) -> Option<Text> {
        Some(text::split_path(&path_of(self.descriptor.as_fd())?).0.to_vec())
    }

    /// Whether an absent folder may be made: not inside one that is another user's, as HOME is under `sudo -E`.
    /// Returns the nearest folder above it that exists.
    pub fn check_creatable(location: &Location) -> Result<Text, Unusable> {
        let parent = location.parent();
        match FileSystem::OWN.status(&parent.path) {
            Err(Errno::NOENT) if parent.creatable > 0 => Folder::check_creatable(&parent),
            Err(Errno::NOENT) => Err(Unusable::NoParent(parent.path)),
            status if may_hold_folder(status?.owner, location.user, root_above(location)) => Ok(parent.path),
            _ => Err(Unusable::Untrusted),
        }
    }

    pub fn create(location: &Location) -> Result<Folder, Unusable> {
        let folder = match Folder::open(location) {
            Err(Unusable::Absent) if location.creatable > 0 => {
                let (path, parent) = (location.path.as_slice(), location.parent());
                if Folder::check_creatable(location)? != parent.path {
                    Folder::create(&parent)?;
                }
                match fs::mkdir(path, Permissions::RWXU) {
                    // The umask may have taken the user's own rights.
                    Ok(()) => fs::chmod(path, Permissions::RWXU)?,
                    // Another launch has just made it.
                    Err(Errno::EXIST) => {}
                    Err(errno) => return Err(errno.into()),
                }
                Folder::open(location)?
            }
            opened => opened?,
        };
        folder.check_trust().map(|_| folder)
    }

    fn is_prebuilt(&self) -> bool {
        matches!(self.used_as, FolderUse::Prebuilt { .. })
    }

    /// The most that its files may add up to, on a large file system.
    pub(super) fn limit(&self) -> u64 {
        match self.used_as {
            FolderUse::User { limit, .. } => limit,
            FolderUse::Prebuilt { .. } => u64::MAX,
        }
    }

    pub fn status(&self) -> Result<Status, Errno> {
        status_of(&self.descriptor)
    }

    /// Returns the folder's status.
    pub fn check_trust(&self) -> Result<Status, Unusable> {
        let status = self.status()?;
        let FolderUse::User { root, .. } = self.used_as else {
            return self.check_owner(b".", &status).map(|()| status);
        };
        if self.user == UNMAPPED_USER {
            self.open_own(b".")?;
        }
        let parent = status_at(&self.descriptor, b"..", AtFlags::empty())?;
        let is_trusted = is_private(&status, self.user) && may_hold_folder(parent.owner, self.user, root);
        if is_trusted { Ok(status) } else { Err(Unusable::Untrusted) }
    }

    /// For a folder of prebuilt closures and its files.
    fn check_owner(&self, name: &[u8], status: &Status) -> Result<(), Unusable> {
        let is_roots = matches!(self.used_as, FolderUse::Prebuilt { root } if root == status.owner);
        if !is_roots && self.user == UNMAPPED_USER {
            self.open_own(name)?;
        }
        let is_trusted = is_private(status, if is_roots { status.owner } else { self.user });
        if is_trusted { Ok(()) } else { Err(Unusable::Untrusted) }
    }

    /// The kernel grants NOATIME to the owner alone, and is not misled by a user namespace.
    fn open_own(&self, name: &[u8]) -> Result<OwnedFd, Unusable> {
        self.open_with(name, OFlags::NOATIME)
    }

    fn open_with(&self, name: &[u8], flags: OFlags) -> Result<OwnedFd, Unusable> {
        match fs::openat(&self.descriptor, name, READ | OFlags::NOFOLLOW | flags, Permissions::empty()) {
            Err(Errno::NOENT) => Err(Unusable::Absent),
            Err(Errno::PERM) => Err(Unusable::Untrusted),
            descriptor => Ok(descriptor?),
        }
    }

    pub fn open_file(&self, name: &[u8]) -> Result<File, Unusable> {
        self.open_to_use(name).map(|(file, _)| file)
    }

    /// Also tells whether a use has to be noted. Until the folder changes, one that is noted keeps its rank.
    pub fn open_to_use(&self, name: &[u8]) -> Result<(File, bool), Unusable> {
        let is_prebuilt = self.is_prebuilt();
        let file = File::new(if is_prebuilt { self.open_with(name, OFlags::empty()) } else { self.open_own(name) }?)?;
        let is_use_unnoted = file.status.accessed <= self.check_trust()?.stamp.modified;
        let is_trusted = if is_prebuilt {
            self.check_owner(name, &file.status).is_ok()
        } else {
            is_private(&file.status, self.user)
        };
        let is_usable = is_trusted && file.status.kind == FileType::RegularFile;
        if is_usable { Ok((file, is_use_unnoted)) } else { Err(Unusable::Untrusted) }
    }

    /// The folder's trust must have been checked.
    pub fn open_first_launches(&self) -> Result<File, Unusable> {
        let (flags, permissions) = (READ | OFlags::RDWR | OFlags::CREATE | OFlags::NOFOLLOW, PRIVATE_FILE);
        let file = File::new(fs::openat(&self.descriptor, FIRST_LAUNCHES, flags, permissions)?)?;
        if file.status.kind != FileType::RegularFile || file.status.owner != self.user {
            return Err(Unusable::Untrusted);
        }
        if file.status.permissions != permissions {
            fs::fchmod(&file, permissions)?;
        }
        Ok(file)
    }

    pub fn file_system(&self) -> Result<StatFs, Errno> {
        fs::fstatfs(&self.descriptor)
    }

    /// Makes a file that nobody looks for until it is finished.
    pub fn begin_file(self, name: Text) -> Result<Unfinished, Errno> {
        let readers = if self.is_prebuilt() { Permissions::RGRP | Permissions::ROTH } else { Permissions::empty() };
        self.begin_with(name, PRIVATE_FILE | readers)
    }

    /// The same for a file that no other user may read, even among prebuilt closures.
    pub fn begin_private_file(self, name: Text) -> Result<Unfinished, Errno> {
        self.begin_with(name, PRIVATE_FILE)
    }

    fn begin_with(self, name: Text, permissions: Permissions) -> Result<Unfinished, Errno> {
        // In containers, a launch that was killed here may well have had the same process id.
        let temporary = text![name, UNFINISHED, u64::from(process_id()), clock(libc::CLOCK_MONOTONIC) as u64];
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let descriptor = fs::openat(&self.descriptor, temporary.as_slice(), flags, permissions)?;
        let mut file = Unfinished { folder: self, descriptor, temporary: Some(temporary), name };
        fs::fchmod(&file.descriptor, permissions)?;
        // IFUNC resolvers run while the file is open, and what they write to a closed stream must not land in it.
        if file.descriptor.as_raw_fd() <= libc::STDERR_FILENO {
            file.descriptor = rustix::io::fcntl_dupfd_cloexec(&file.descriptor, libc::STDERR_FILENO + 1)?;
        }
        Ok(file)
    }

    pub fn list(&self) -> Result<Vec<Listed>, Errno> {
        let readable = fs::openat(&self.descriptor, c".", READ | OFlags::DIRECTORY, Permissions::empty())?;
        let describe = |name: Text| {
            let kind = classify(&name, self.is_prebuilt())?;
            let status: Status = fs::statat(&self.descriptor, name.as_slice(), AtFlags::SYMLINK_NOFOLLOW).ok()?.into();
            (status.kind != FileType::Directory).then_some(Listed { name, status, kind })
        };
        Ok(names_in(readable)?.into_iter().filter_map(describe).collect())
    }

    /// A process that has the file mapped keeps it.
    pub fn remove(&self, name: &[u8]) -> Result<(), Errno> {
        fs::unlinkat(&self.descriptor, name, AtFlags::empty())
    }
}

/// For a name of our pattern, what the file is. One folder may serve both purposes, and each sees its own files.
fn classify(name: &[u8], is_prebuilt: bool) -> Option<FileKind> {
    if name == FIRST_LAUNCHES && !is_prebuilt {
        return Some(FileKind::FirstLaunches);
    }
    let (hash, rest) = name.split_at_checked(16)?;
    let mut parts =
        rest.strip_prefix(b".").filter(|_| hash.iter().all(u8::is_ascii_hexdigit))?.splitn(2, |&byte| byte == b'.');
    let kind = match parts.next()? {
        extension if !is_prebuilt && extension == MEMO_EXTENSION.as_bytes() => FileKind::Memo,
        extension if !is_prebuilt => FileKind::Recording(Mode::named(extension)?),
        extension if extension == Mode::Prebuilt.name().as_bytes() => FileKind::Recording(Mode::Prebuilt),
        extension => {
            (text::items(extension, b"-").next()? == read_ahead::EXTENSION.as_bytes()).then_some(FileKind::ReadAhead)?
        }
    };
    match parts.next() {
        None => Some(kind),
        Some(suffix) => suffix
            .strip_prefix(&UNFINISHED.as_bytes()[1..])?
            .iter()
            .all(u8::is_ascii_digit)
            .then_some(FileKind::Unfinished),
    }
}

/// A cache file being written. It is removed if it is dropped.
pub struct Unfinished {
    folder: Folder,
    pub descriptor: OwnedFd,
    temporary: Option<Text>,
    pub name: Text,
}

impl Unfinished {
    pub fn write_at(&self, mut bytes: &[u8], mut offset: u64) -> Result<(), Errno> {
        while !bytes.is_empty() {
            let count = rustix::io::pwrite(&self.descriptor, bytes, offset)?;
            bytes = bytes.get(count..).filter(|_| count > 0).ok_or(Errno::IO)?;
            offset += count as u64;
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<(), Errno> {
        let folder = &self.folder.descriptor;
        // Renaming over a file makes ext4 write the new one out at once, for the sake of a crash that ends the boot.
        let _ = self.folder.remove(&self.name);
        fs::renameat(folder, self.temporary.as_deref().unwrap_or_default(), folder, self.name.as_slice())?;
        self.temporary = None;
        Ok(())
    }
}

impl Drop for Unfinished {
    fn drop(&mut self) {
        self.temporary.take().map(|temporary| self.folder.remove(&temporary));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_names_are_listed() {
        assert_eq!(classify(b"0123456789abcdef.image", false), Some(FileKind::Recording(Mode::Image)));
        assert_eq!(classify(b"0123456789abcdef.readahead", true), Some(FileKind::ReadAhead));
        assert_eq!(classify(b"0123456789abcdef.readahead-0123456789abcdef-private", true), Some(FileKind::ReadAhead));
        assert_eq!(classify(b"0123456789abcdef.prebuilt", false), None);
        assert_eq!(classify(b"0123456789abcdef.closure.tmp42", false), Some(FileKind::Unfinished));
        for name in ["notes.closure", "0123456789abcdef.closure.bak", "0123456789abcdeg.image", "0123456789abcdef"] {
            assert_eq!(classify(name.as_bytes(), false), None);
        }
    }
}
