//! The cache folder. Whoever can write to it can run code as its user, so it must be that user's alone.
//! A folder of prebuilt closures may also be root's, and everyone may read it.

use alloc::vec::Vec;

use rustix::fd::{AsFd, AsRawFd, OwnedFd};
use rustix::fs::{self, AtFlags, FileType, Mode as Permissions, OFlags, StatFs};

use super::prebuilt::read_ahead;
use super::{Mode, Unusable};
use crate::sys::Errno;
use crate::sys::file::{File, FileSystem, READ, Status, names_in, path_of, status_of};
use crate::sys::process::{clock, process_id};
use crate::text;
use crate::text::{Text, join_path, split_path};

/// Where every launch looks for prebuilt closures.
pub const SYSTEM_FOLDER: &[u8] = b"/var/cache/myld";
const FIRST_LAUNCHES: &[u8] = b"first-launches";
const PRIVATE_FILE: Permissions = Permissions::RUSR.union(Permissions::WUSR);
const UNFINISHED: &str = ".tmp";
/// What a user namespace shows for every user that it does not map.
const UNMAPPED_USER: u32 = 65534;

pub struct Folder {
    descriptor: OwnedFd,
    user: u32,
    /// For a folder of prebuilt closures, the user whom root shows as.
    root: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Recording(Mode),
    ReadAhead,
    FirstLaunches,
    /// Still being written, or never finished.
    Unfinished,
}

/// A file in the folder whose name has our pattern.
pub struct Listed {
    pub name: Text,
    pub status: Status,
    pub kind: Kind,
}

/// Where the folder is, or is to be.
pub struct Location {
    pub path: Text,
    /// How many of the path's last components may be created.
    pub creatable: usize,
}

impl Location {
    /// Why [`Location::choose`] finds none.
    pub const UNSET: &str = "none of MYLD_CACHE_DIR, XDG_CACHE_HOME and HOME is an absolute path";

    /// From MYLD_CACHE_DIR, XDG_CACHE_HOME and HOME.
    pub fn choose([own, xdg, home]: [Option<&[u8]>; 3]) -> Option<Location> {
        let absolute = |path: Option<&[u8]>| path.filter(|path| path.starts_with(b"/")).map(<[u8]>::to_vec);
        let (mut path, creatable) = (absolute(own).map(|own| (own, 1)))
            .or_else(|| Some((join_path(&absolute(xdg)?, b"myld"), 1 + usize::from(!is_same_path(xdg, home)))))
            .or_else(|| Some((join_path(&absolute(home)?, b".cache/myld"), 2)))?;
        // With these at the end, the kernel would follow a symlink despite O_NOFOLLOW.
        while path.len() > 1 && (path.ends_with(b"/") || path.ends_with(b"/.")) {
            path.pop();
        }
        let is_home = is_same_path(Some(&path), home);
        Some(Location { path, creatable: if is_home { 0 } else { creatable } })
    }
}

impl Folder {
    /// Nothing in it may be used before `check_trust`, which costs two calls that a miss can do without.
    pub fn open(path: &[u8], user: u32) -> Result<Folder, Unusable> {
        let open = |flags| FileSystem::OWN.open_with(path, flags | OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC);
        // systemd leads a dynamic user to its folder by a symlink of root's.
        let is_roots_link = || user != 0 && fs::lstat(path).is_ok_and(|link| link.st_uid == 0);
        let opened = match open(OFlags::NOFOLLOW) {
            Err(Errno::NOTDIR) if is_roots_link() => open(OFlags::empty()),
            opened => opened,
        };
        match opened {
            Ok(descriptor) => Ok(Folder { descriptor, user, root: None }),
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
        // In a user namespace root's files show as an unmapped user's. So do all others', but only root can make the
        // system's folder, and whoever owns /etc is trusted anyway, for the sake of /etc/ld.so.preload.
        let is_unmapped = |path| FileSystem::OWN.status(path).is_ok_and(|status| status.owner == UNMAPPED_USER);
        let root = if path == SYSTEM_FOLDER && is_unmapped(b"/etc") { UNMAPPED_USER } else { 0 };
        Ok(Folder { descriptor, user, root: Some(root) })
    }

    /// Its path with symlinks resolved. Needs /proc.
    pub fn resolved_path(&self) -> Option<Text> {
        path_of(self.descriptor.as_fd())
    }

    /// Whether an absent folder may be made: not inside one that is another user's, as HOME is under `sudo -E`.
    /// Returns the nearest folder above it that exists.
    pub fn check_creatable(path: &[u8], creatable: usize, user: u32) -> Result<&[u8], Unusable> {
        let parent = split_path(path).0;
        match fs::stat(parent) {
            Err(Errno::NOENT) if creatable > 1 => Folder::check_creatable(parent, creatable - 1, user),
            Err(Errno::NOENT) => Err(Unusable::NoParent(parent.to_vec())),
            status => [user, 0].contains(&status?.st_uid).then_some(parent).ok_or(Unusable::Untrusted),
        }
    }

    pub fn create(path: &[u8], creatable: usize, user: u32) -> Result<Folder, Unusable> {
        if creatable > 0 && Folder::open(path, user).err() == Some(Unusable::Absent) {
            let parent = split_path(path).0;
            if Folder::check_creatable(path, creatable, user)? != parent {
                Folder::create(parent, creatable - 1, user)?;
            }
            match fs::mkdir(path, Permissions::RWXU) {
                // The umask may have taken the user's own rights.
                Ok(()) => fs::chmod(path, Permissions::RWXU)?,
                // Another launch has just made it.
                Err(Errno::EXIST) => {}
                Err(errno) => return Err(errno.into()),
            }
        }
        let folder = Folder::open(path, user)?;
        folder.check_trust().map(|_| folder)
    }

    pub fn status(&self) -> Result<Status, Errno> {
        status_of(&self.descriptor)
    }

    /// Returns the folder's status.
    pub fn check_trust(&self) -> Result<Status, Unusable> {
        let status = self.status()?;
        if self.root.is_some() {
            return self.check_owner(b".", &status).map(|()| status);
        }
        if self.user == UNMAPPED_USER {
            self.open_own(b".")?;
        }
        let parent = fs::statat(&self.descriptor, c"..", AtFlags::empty())?;
        let is_trusted = self.is_private(&status) && [self.user, 0].contains(&parent.st_uid);
        if is_trusted { Ok(status) } else { Err(Unusable::Untrusted) }
    }

    fn is_private(&self, status: &Status) -> bool {
        status.owner == self.user && !status.permissions.intersects(Permissions::WGRP | Permissions::WOTH)
    }

    /// For a folder of prebuilt closures and its files.
    fn check_owner(&self, name: &[u8], status: &Status) -> Result<(), Unusable> {
        let is_roots = self.root == Some(status.owner);
        if !is_roots && self.user == UNMAPPED_USER {
            self.open_own(name)?;
        }
        let is_trusted = self.is_private(&Status { owner: if is_roots { self.user } else { status.owner }, ..*status });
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
        let is_prebuilt = self.root.is_some();
        let file = File::new(if is_prebuilt { self.open_with(name, OFlags::empty()) } else { self.open_own(name) }?)?;
        let is_overtaken = file.status.accessed <= self.check_trust()?.stamp.modified;
        let is_trusted =
            if is_prebuilt { self.check_owner(name, &file.status).is_ok() } else { self.is_private(&file.status) };
        let is_usable = is_trusted && file.status.kind == FileType::RegularFile;
        if is_usable { Ok((file, is_overtaken)) } else { Err(Unusable::Untrusted) }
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
        // In containers, a launch that was killed here may well have had the same process id.
        let temporary = text![name, UNFINISHED, u64::from(process_id()), clock(libc::CLOCK_MONOTONIC) as u64];
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let permissions =
            if self.root.is_some() { PRIVATE_FILE | Permissions::RGRP | Permissions::ROTH } else { PRIVATE_FILE };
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
            let kind = classify(&name, self.root.is_some())?;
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

fn is_same_path(one: Option<&[u8]>, other: Option<&[u8]>) -> bool {
    one.zip(other).is_some_and(|(one, other)| text::items(one, b"/").eq(text::items(other, b"/")))
}

/// For a name of our pattern, what the file is. One folder may serve both purposes, and each sees its own files.
fn classify(name: &[u8], is_prebuilt: bool) -> Option<Kind> {
    if name == FIRST_LAUNCHES && !is_prebuilt {
        return Some(Kind::FirstLaunches);
    }
    let (hash, rest) = name.split_at_checked(16)?;
    let mut parts =
        rest.strip_prefix(b".").filter(|_| hash.iter().all(u8::is_ascii_hexdigit))?.splitn(2, |&byte| byte == b'.');
    let kind = match parts.next()? {
        extension if !is_prebuilt => Kind::Recording(Mode::named(extension)?),
        extension if extension == Mode::Prebuilt.name().as_bytes() => Kind::Recording(Mode::Prebuilt),
        extension => (extension == read_ahead::EXTENSION.as_bytes()).then_some(Kind::ReadAhead)?,
    };
    match parts.next() {
        None => Some(kind),
        Some(suffix) => {
            suffix.strip_prefix(&UNFINISHED.as_bytes()[1..])?.iter().all(u8::is_ascii_digit).then_some(Kind::Unfinished)
        }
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
        assert_eq!(classify(b"0123456789abcdef.image", false), Some(Kind::Recording(Mode::Image)));
        assert_eq!(classify(b"0123456789abcdef.readahead", true), Some(Kind::ReadAhead));
        assert_eq!(classify(b"0123456789abcdef.prebuilt", false), None);
        assert_eq!(classify(b"0123456789abcdef.closure.tmp42", false), Some(Kind::Unfinished));
        for name in ["notes.closure", "0123456789abcdef.closure.bak", "0123456789abcdeg.image", "0123456789abcdef"] {
            assert_eq!(classify(name.as_bytes(), false), None);
        }
    }

    #[test]
    fn relative_values_are_ignored_and_home_is_never_created() {
        let locate = |values: [&str; 3]| {
            let place = Location::choose(values.map(|value| Some(value.as_bytes())));
            place.map(|Location { path, creatable }| (String::from_utf8(path).unwrap(), creatable))
        };
        assert_eq!(locate(["/own/./", "/xdg", "/home"]), Some(("/own".into(), 1)));
        assert_eq!(locate(["own", "/xdg", "/home"]), Some(("/xdg/myld".into(), 2)));
        assert_eq!(locate(["", "/home/", "/home"]), Some(("/home/myld".into(), 1)));
        assert_eq!(locate(["", "xdg", "/home"]), Some(("/home/.cache/myld".into(), 2)));
        assert_eq!(locate(["", "", "home"]), None);
    }
}
