//! The cache's folders, each as a whole.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::{env, fmt};

use anyhow::{Result, bail, ensure};
use myld::cache::{Budget, Folder, LIMIT, Listed, Location, Unusable};
use myld::sys::Errno;
use myld::text;
use nix::unistd::geteuid;
use serde::Serialize;

use super::build::system_folder;
use crate::output::{self, Name, count, with_progress};

#[derive(Serialize, Default)]
pub struct Summary {
    /// `None` if no variable names a folder.
    path: Option<Name>,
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

    /// Here it is a fault, too, if launches could not create the folder.
    pub fn take() -> Summary {
        let location = locate();
        let (mut summary, contents) = Place::Own.survey();
        if let (None, None, Some(location)) = (&summary.fault, contents, location) {
            summary.fault = check_creatable(&location).err().map(|why| Name(text![why]));
        }
        summary
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        if let Some(path) = &self.path {
            write!(out, "{path}: ")?;
        }
        match &self.fault {
            Some(fault) => write!(out, "not used: {fault}"),
            None => {
                write!(out, "{}, {}", count(self.files, "file"), size(self.bytes))?;
                self.limit.iter().try_for_each(|&limit| write!(out, " of at most {}", size(limit)))
            }
        }
    }
}

fn locate() -> Option<Location> {
    let values = ["MYLD_CACHE_DIR", "XDG_CACHE_HOME", "HOME"].map(|name| env::var_os(name).map(OsString::into_vec));
    Location::choose(values.each_ref().map(Option::as_deref))
}

/// Makes the user's own folder, and ~/.cache if need be, which a launch does only if MYLD_CACHE is set.
pub fn provide() {
    let create = |it: Location| Folder::create(&it.path, it.creatable, geteuid().as_raw());
    if let Some(Err(why)) = locate().map(create) {
        log::debug!("there is no cache: {}", Name(text![why]));
    }
}

fn check_creatable(location: &Location) -> Result<(), Unusable> {
    let above = Folder::check_creatable(&location.path, location.creatable, geteuid().as_raw())?;
    Ok(rustix::fs::access(above, rustix::fs::Access::WRITE_OK)?)
}

/// A folder that launches read.
#[derive(Clone, PartialEq)]
pub enum Place {
    Own,
    Prebuilt(PathBuf),
}

impl Place {
    /// The user's own folder, then those of prebuilt closures that exist.
    pub fn all() -> Vec<Place> {
        let named = env::var_os("MYLD_PREBUILT").map(PathBuf::from).filter(|path| path != system_folder());
        let prebuilt = named.into_iter().chain([system_folder().into()]).filter(|path: &PathBuf| path.exists());
        [Place::Own].into_iter().chain(prebuilt.map(Place::Prebuilt)).collect()
    }

    /// One that has yet to be created, or that launches would not use, has no contents.
    pub fn survey(&self) -> (Summary, Option<Contents>) {
        let (path, user) = (self.path(), geteuid().as_raw());
        let Some(path) = path else {
            return (Summary { fault: Some(Name::of(Location::UNSET)), ..Summary::default() }, None);
        };
        let folder = if *self == Place::Own { Folder::open(&path, user) } else { Folder::open_prebuilt(&path, user) };
        let contents = folder.and_then(|folder| {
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
        let limit = (*self == Place::Own).then_some(budget.map_or(LIMIT, |budget| budget.limit));
        (Summary { path: Some(Name(path)), fault, files: files.len(), bytes, limit }, contents.ok())
    }

    fn path(&self) -> Option<Vec<u8>> {
        match self {
            Place::Own => locate().map(|location| location.path),
            Place::Prebuilt(path) => Some(path.clone().into_os_string().into_vec()),
        }
    }

    /// Fails if launches would not use the folder.
    pub fn open(&self) -> Result<(Summary, Option<Contents>)> {
        let (summary, contents) = self.survey();
        ensure!(summary.fault.is_none(), "cache: {summary}");
        Ok((summary, contents))
    }

    /// Removes the files that `choose` picks.
    pub fn remove(&self, choose: impl Fn(&Folder, &Listed) -> bool) -> Result<()> {
        let (mut removed, mut bytes) = (0, 0u64);
        if let (_, Some(Contents { folder, files })) = self.open()? {
            let chosen: Vec<_> = with_progress("checking", &files).filter(|file| choose(&folder, file)).collect();
            for file in with_progress("removing", &chosen) {
                match folder.remove(&file.name) {
                    Ok(()) | Err(Errno::NOENT) => {}
                    Err(errno) => bail!("cannot remove {}: {}", Name::of(&file.name), Name(text![errno])),
                }
                (removed, bytes) = (removed + 1, bytes.saturating_add(file.status.stamp.size));
            }
        }
        output::print(|out| writeln!(out, "removed {}, {}", count(removed, "file"), size(bytes)))
    }
}

pub fn size(bytes: u64) -> String {
    match bytes.div_ceil(1024) {
        kibibytes @ ..10_000 => format!("{kibibytes} KiB"),
        kibibytes => format!("{} MiB", kibibytes.div_ceil(1024)),
    }
}
