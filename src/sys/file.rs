//! Reading files, in the process's own root or in another.

use alloc::ffi::CString;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::mem::MaybeUninit;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use bytemuck::{Pod, Zeroable};
use rustix::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, RawDir, ResolveFlags, Stat};
use rustix::io::{IoSlice, retry_on_intr};

use super::Errno;
use crate::release::{Behaviour, Release};
use crate::text::{Text, join_path, plain_path};
use crate::{arch, text};

/// Where two calls do the same, the one that glibc's loader makes is made: a seccomp filter may allow no other.
fn follows(behaviour: Behaviour) -> bool {
    Release::in_force().has(behaviour)
}

/// In the unit of a file's times.
pub const SECOND: i64 = 1_000_000_000;
/// Twice the longest tick of the clock that stamps files.
pub const TWO_TICKS: i64 = SECOND / 50;

/// The five numbers that change when a file is replaced or written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Stamp {
    pub device: u64,
    pub inode: u64,
    pub size: u64,
    /// Nanoseconds since 1970.
    pub modified: i64,
    pub changed: i64,
}

impl Stamp {
    pub fn is_same_file(&self, other: &Stamp) -> bool {
        (self.device, self.inode) == (other.device, other.inode)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Status {
    pub stamp: Stamp,
    pub kind: FileType,
    pub permissions: Mode,
    pub owner: u32,
    /// Nanoseconds since 1970.
    pub accessed: i64,
}

impl From<Stat> for Status {
    fn from(stat: Stat) -> Self {
        let nanoseconds = |seconds: i64, rest: u64| seconds.wrapping_mul(1_000_000_000).wrapping_add(rest as i64);
        Status {
            stamp: Stamp {
                device: stat.st_dev,
                inode: stat.st_ino,
                size: stat.st_size as u64,
                modified: nanoseconds(stat.st_mtime, stat.st_mtime_nsec),
                changed: nanoseconds(stat.st_ctime, stat.st_ctime_nsec),
            },
            kind: FileType::from_raw_mode(stat.st_mode),
            permissions: Mode::from_raw_mode(stat.st_mode),
            owner: stat.st_uid,
            accessed: nanoseconds(stat.st_atime, stat.st_atime_nsec),
        }
    }
}

/// An open file, with its status at the time of opening.
pub struct File {
    descriptor: OwnedFd,
    pub status: Status,
    /// The descriptor's offset, or `u64::MAX` if that may be shared or is being changed.
    position: AtomicU64,
}

/// NONBLOCK keeps a named pipe from hanging the load.
pub const READ: OFlags = OFlags::RDONLY.union(OFlags::CLOEXEC).union(OFlags::NONBLOCK).union(OFlags::NOCTTY);

impl File {
    pub fn new(descriptor: OwnedFd) -> Result<File, Errno> {
        Ok(File { status: status_of(&descriptor)?, descriptor, position: AtomicU64::new(u64::MAX) })
    }

    /// Fills `buffer` as far as the file goes, and returns that length.
    pub fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<usize, Errno> {
        let mut done = 0;
        while done < buffer.len() {
            match retry_on_intr(|| self.read_some(&mut buffer[done..], offset + done as u64))? {
                0 => break,
                count => done += count,
            }
        }
        Ok(done)
    }

    /// glibc's dlopen reads a header with `read`, so a seccomp filter may not allow `pread64`.
    fn read_some(&self, buffer: &mut [u8], offset: u64) -> Result<usize, Errno> {
        if offset == u64::MAX || self.position.compare_exchange(offset, u64::MAX, Relaxed, Relaxed).is_err() {
            return rustix::io::pread(self, buffer, offset);
        }
        rustix::io::read(self, buffer).inspect(|&count| self.position.store(offset + count as u64, Relaxed))
    }
}

impl AsFd for File {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}

/// The view of the file system that a search has.
#[derive(Clone, Default)]
pub struct FileSystem {
    /// Paths, absolute symlinks included, resolve inside this folder.
    root: Option<Arc<OwnedFd>>,
    /// Absolute paths that begin like this are ours, not the root's.
    bound: Option<Text>,
}

impl FileSystem {
    pub const OWN: FileSystem = FileSystem { root: None, bound: None };

    pub fn inside(root: &[u8]) -> Result<FileSystem, Errno> {
        let root = Self::OWN.open_with(root, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC)?;
        Ok(FileSystem { root: Some(root.into()), bound: None })
    }

    /// Shows one of our own folders in the root at the same path, as a bind mount would.
    pub fn binding(self, folder: &[u8]) -> FileSystem {
        FileSystem { bound: Some(join_path(folder, b"")), ..self }
    }

    pub fn open_with(&self, path: &[u8], flags: OFlags) -> Result<OwnedFd, Errno> {
        let is_bound = || self.bound.as_ref().is_some_and(|folder| join_path(path, b"").starts_with(folder));
        retry_on_intr(|| match self.root.as_ref().filter(|_| !is_bound()) {
            None => open_at(fs::CWD, path, flags, Mode::empty()),
            Some(root) => fs::openat2(&**root, path, flags, Mode::empty(), ResolveFlags::IN_ROOT),
        })
    }

    pub fn open(&self, path: &[u8]) -> Result<File, Errno> {
        let file = File::new(match self.open_with(path, READ) {
            // A lease is being broken, and only a blocking open waits for that.
            Err(Errno::AGAIN) if self.status(path)?.kind == FileType::RegularFile => {
                self.open_with(path, READ - OFlags::NONBLOCK)?
            }
            opened => opened?,
        })?;
        Ok(File { position: AtomicU64::new(0), ..file })
    }

    pub fn status(&self, path: &[u8]) -> Result<Status, Errno> {
        match self.root {
            None => status_at(fs::CWD, path, AtFlags::empty()),
            Some(_) => self.status_by_opening(path),
        }
    }

    /// Of a symbolic link itself.
    pub fn link_status(&self, path: &[u8]) -> Result<Status, Errno> {
        match self.root {
            None => status_at(fs::CWD, path, AtFlags::SYMLINK_NOFOLLOW),
            Some(_) => status_of(self.open_with(path, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC)?),
        }
    }

    pub fn status_by_opening(&self, path: &[u8]) -> Result<Status, Errno> {
        status_of(self.open_with(path, OFlags::PATH | OFlags::CLOEXEC)?)
    }

    pub fn link_target(&self, path: &[u8]) -> Option<Text> {
        if self.root.is_none() {
            return read_link(path);
        }
        let link = self.open_with(path, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC).ok()?;
        fs::readlinkat(link, c"", Vec::new()).ok().map(|target| target.into_bytes())
    }

    /// `path` joined to the working directory, if it is relative.
    pub fn absolute(&self, path: &[u8]) -> Option<Text> {
        if path.starts_with(b"/") || self.root.is_some() {
            return Some(join_path(b"/", path.strip_prefix(b"/").unwrap_or(path)));
        }
        let folder = rustix::process::getcwd(Vec::new()).ok()?;
        // The kernel marks a working directory outside the root by not starting with a slash.
        folder.as_bytes().starts_with(b"/").then(|| join_path(folder.as_bytes(), path))
    }

    /// `path` with its symlinks resolved. Needs /proc.
    pub fn resolve(&self, path: &[u8]) -> Option<Text> {
        let resolved = path_of(self.open_with(path, OFlags::PATH | OFlags::CLOEXEC).ok()?.as_fd())?;
        match &self.root {
            None => Some(resolved),
            Some(root) => self.absolute(resolved.strip_prefix(path_of(root.as_fd())?.as_slice())?),
        }
    }

    /// Like [`FileSystem::resolve`], but link by link, for where /proc may be missing.
    pub fn real_path(&self, path: &[u8]) -> Option<Text> {
        follow_links(&self.absolute(path)?, &mut |step| self.link_target(step))
    }
}

/// Where an absolute path leads, as a plain path. `link_at` gives the text of the link at a plain path, if one is there.
#[cold]
pub fn follow_links(path: &[u8], link_at: &mut dyn FnMut(&[u8]) -> Option<Text>) -> Option<Text> {
    const MOST_LINKS: usize = 40;
    let components = |path: &[u8]| path.rsplit(|&byte| byte == b'/').map(<[u8]>::to_vec).collect::<Vec<_>>();
    let (mut real, mut pending, mut links) = (Text::new(), components(path), 0);
    while let Some(name) = pending.pop() {
        let next = plain_path(&text![real, "/", name]);
        match link_at(&next) {
            None => real = next,
            Some(_) if links == MOST_LINKS => return None,
            Some(target) => {
                real.truncate(if target.starts_with(b"/") { 0 } else { real.len() });
                pending.extend(components(&target));
                links += 1;
            }
        }
    }
    Some(real)
}

/// `openat`, written out once: each call of rustix's gets its own copy of the code that terminates the path.
#[inline(never)]
pub fn open_at(folder: BorrowedFd, path: &[u8], flags: OFlags, mode: Mode) -> Result<OwnedFd, Errno> {
    fs::openat(folder, path, flags, mode)
}

pub fn status_of(descriptor: impl AsFd) -> Result<Status, Errno> {
    match follows(Behaviour::CallsFstat) {
        true => fs::fstat(descriptor).map(Status::from),
        false => fs::statat(descriptor, c"", AtFlags::EMPTY_PATH).map(Status::from),
    }
}

/// `flags` is empty, or `SYMLINK_NOFOLLOW`.
pub fn status_at(folder: impl AsFd, path: &[u8], flags: AtFlags) -> Result<Status, Errno> {
    if !follows(Behaviour::CallsFstat) {
        return fs::statat(folder, path, flags).map(Status::from);
    }
    let no_follow = if flags.contains(AtFlags::SYMLINK_NOFOLLOW) { OFlags::NOFOLLOW } else { OFlags::empty() };
    status_of(retry_on_intr(|| {
        open_at(folder.as_fd(), path, OFlags::PATH | OFlags::CLOEXEC | no_follow, Mode::empty())
    })?)
}

/// Reads at `offset` of a file that has been read up to `position`, by calls that every launch makes under glibc.
pub fn read_ahead_of(file: &OwnedFd, position: usize, offset: usize, buffer: &mut [u8]) -> Result<usize, Errno> {
    if arch::LAUNCH_CALLS_PREAD {
        return rustix::io::pread(file, buffer, offset as u64);
    }
    skip(file, offset.checked_sub(position).ok_or(Errno::INVAL)?)?;
    rustix::io::read(file, buffer)
}

#[inline(never)]
fn skip(file: &OwnedFd, mut count: usize) -> Result<(), Errno> {
    let mut unwanted = [MaybeUninit::uninit(); 8 << 10];
    while count > 0 {
        let size = count.min(unwanted.len());
        match rustix::io::read(file, &mut unwanted[..size])?.0.len() {
            0 => break,
            length => count -= length,
        }
    }
    Ok(())
}

/// The names in a folder that is open for reading.
pub fn names_in(folder: impl AsFd) -> Result<Vec<Text>, Errno> {
    let (mut buffer, mut names) = (Text::with_capacity(4096), Vec::new());
    let mut entries = RawDir::new(folder, buffer.spare_capacity_mut());
    while let Some(entry) = entries.next() {
        names.push(entry?.file_name().to_bytes().to_vec());
    }
    Ok(names)
}

pub fn read_link(path: &[u8]) -> Option<Text> {
    let (path, mut target) = (CString::new(path).ok()?, Text::with_capacity(256));
    // A result that fills the buffer may be cut short.
    loop {
        target.resize(target.capacity(), 0);
        let length = match (!follows(Behaviour::CallsReadlinkat)).then(|| arch::read_link(&path, &mut target)).flatten()
        {
            Some(result) => usize::try_from(result).ok()?,
            None => fs::readlinkat_raw(fs::CWD, &path, &mut target[..]).ok()?,
        };
        if length < target.len() {
            target.truncate(length);
            return Some(target);
        }
        target.reserve(length);
    }
}

pub fn path_of(descriptor: impl AsFd) -> Option<Text> {
    read_link(&text!["/proc/self/fd/", descriptor.as_fd().as_raw_fd() as u64])
}

/// By writev, as glibc's loader prints.
pub fn write_all(descriptor: impl AsFd, mut bytes: &[u8]) -> Result<(), Errno> {
    while !bytes.is_empty() {
        match retry_on_intr(|| rustix::io::writev(&descriptor, &[IoSlice::new(bytes)]))? {
            0 => return Err(Errno::IO),
            count => bytes = &bytes[count..],
        }
    }
    Ok(())
}
