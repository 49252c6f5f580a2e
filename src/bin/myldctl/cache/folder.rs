//! The cache's folders, each as a whole.

use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use myld::cache::{
    Budget, Entry, FileKind, Folder, Listed, Location, Memo, Mode, RecordedProgram, Store, Unusable, is_abandoned,
};
use myld::sys::Errno;
use myld::sys::file::{FileSystem, Status};
use myld::sys::process::clock;
use myld::text;
use serde::Serialize;

use super::verdict::{is_gone, program_of};
use crate::output::{self, Name, count, with_progress};
use crate::target::OWN_PLAN;

#[derive(Serialize)]
pub struct Summary {
    path: Name,
    /// Why launches do not use the folder. That it has yet to be created is no fault.
    fault: Option<Name>,
    files: usize,
    bytes: u64,
    /// A folder of prebuilt closures has none.
    limit: Option<u64>,
}

pub struct Contents {
    pub folder: Folder,
    pub files: Vec<Listed>,
}

impl Summary {
    pub fn is_used(&self) -> bool {
        self.fault.is_none()
    }

    /// Of the folder that launches record in. Here it is a fault, too, if they could not create it.
    pub fn take() -> Summary {
        let store = OWN_PLAN.destination();
        let (mut summary, contents) = summarize(&store);
        if let Some(location) = store.location().filter(|_| summary.fault.is_none() && contents.is_none()) {
            summary.fault = check_creatable(location).err().map(|why| Name(text![why]));
        }
        summary
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}: ", self.path)?;
        match &self.fault {
            Some(fault) => write!(out, "not used: {fault}"),
            None => {
                write!(out, "{}, {}", count(self.files, "file"), size(self.bytes))?;
                self.limit.iter().try_for_each(|&limit| write!(out, " of at most {}", size(limit)))
            }
        }
    }
}

fn check_creatable(location: &Location) -> Result<(), Unusable> {
    Ok(rustix::fs::access(Folder::check_creatable(location)?, rustix::fs::Access::WRITE_OK)?)
}

fn exists(store: &Store) -> bool {
    FileSystem::OWN.status(&store.path()).is_ok()
}

/// The user's store of closures, then that of images if it is another folder and exists.
pub fn user_stores() -> Vec<Store<'static>> {
    let [closures, images] = [Mode::Closure, Mode::Image].map(|mode| OWN_PLAN.user_store(mode));
    let images = Some(images).filter(|it| it.path() != closures.path() && exists(it));
    [closures].into_iter().chain(images).collect()
}

pub fn all_stores() -> Vec<Store<'static>> {
    user_stores().into_iter().chain(OWN_PLAN.prebuilt_stores().filter(exists)).collect()
}

pub fn prebuilt_store(path: &Path) -> Store<'_> {
    Store::Prebuilt { path: path.as_os_str().as_bytes(), user: OWN_PLAN.system.user }
}

/// One that has yet to be created, or that launches would not use, has no contents.
pub fn summarize(store: &Store) -> (Summary, Option<Contents>) {
    let (path, limit) = (Name(store.path()), store.location().map(|location| location.limit));
    let contents = store.open().and_then(|folder| {
        folder.check_trust()?;
        Ok(Contents { files: folder.list()?, folder })
    });
    let fault = match &contents {
        Ok(_) | Err(Unusable::Absent) => None,
        Err(Unusable::System(Errno::NOTDIR)) => Some(Name::of("it is a file or a symbolic link, not a folder")),
        Err(why) => Some(Name(text![why])),
    };
    let files = contents.as_ref().map_or(&[][..], |contents| &contents.files);
    let bytes = files.iter().map(|file| file.status.stamp.size).fold(0, u64::saturating_add);
    let budget = contents.as_ref().ok().and_then(|contents| Budget::of(&contents.folder).ok());
    let limit = limit.map(|limit| budget.map_or(limit, |budget| budget.limit));
    (Summary { path, fault, files: files.len(), bytes, limit }, contents.ok())
}

/// Fails if launches would not use the folder.
pub fn open(store: &Store) -> Result<(Summary, Option<Contents>)> {
    let (summary, contents) = summarize(store);
    ensure!(summary.fault.is_none(), "cache: {summary}");
    Ok((summary, contents))
}

/// Whether no launch will ever use the file.
pub fn is_useless(store: &Store, folder: &Folder, file: &Listed) -> bool {
    // A user's key has the inode, so another file at the same path gets another recording.
    let is_replaced = |it: &RecordedProgram| {
        let has_other_inode = |now: Status| [now.stamp.device, now.stamp.inode] != it.inode;
        store.mode() != Mode::Prebuilt && FileSystem::OWN.status(&it.path).is_ok_and(has_other_inode)
    };
    match file.kind {
        FileKind::Unfinished => is_abandoned(file, clock(libc::CLOCK_REALTIME)),
        FileKind::Recording(Mode::Closure) | FileKind::FirstLaunches if store.mode() == Mode::Image => true,
        FileKind::FirstLaunches => false,
        FileKind::Memo => Memo::read(folder, &file.name, None).is_err(),
        FileKind::ReadAhead => {
            let closure = text![text::items(&file.name, b".").next(), ".", Mode::Prebuilt.name()];
            program_of(folder, &closure).map_or_else(|why| why == Unusable::Absent, |it| is_gone(&it.path))
        }
        FileKind::Recording(_) => {
            matches!(folder.open_file(&file.name).and_then(Entry::read), Err(Unusable::OtherBuild))
                || program_of(folder, &file.name).is_ok_and(|it| is_gone(&it.path) || is_replaced(&it))
        }
    }
}

/// Removes the files that `choose` picks. A folder that launches would not use does not keep the others as they are.
pub fn remove(stores: &[Store], choose: impl Fn(&Store, &Folder, &Listed) -> bool) -> Result<()> {
    let (mut removed, mut bytes, mut outcome) = (0, 0u64, Ok(()));
    for store in stores {
        let opened = open(store).map_err(|error| outcome = Err(error));
        let Ok((_, Some(Contents { folder, files }))) = opened else { continue };
        let chosen: Vec<_> = with_progress("checking", &files).filter(|file| choose(store, &folder, file)).collect();
        for file in with_progress("removing", &chosen) {
            match folder.remove(&file.name) {
                Ok(()) | Err(Errno::NOENT) => {}
                Err(errno) => bail!("cannot remove {}: {}", Name::of(&file.name), Name(text![errno])),
            }
            (removed, bytes) = (removed + 1, bytes.saturating_add(file.status.stamp.size));
        }
    }
    output::print(|out| writeln!(out, "removed {}, {}", count(removed, "file"), size(bytes)))?;
    outcome
}

pub fn size(bytes: u64) -> String {
    match bytes.div_ceil(1024) {
        kibibytes @ ..10_000 => format!("{kibibytes} KiB"),
        kibibytes => format!("{} MiB", kibibytes.div_ceil(1024)),
    }
}
