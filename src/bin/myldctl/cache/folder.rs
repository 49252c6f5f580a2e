//! The cache's folders, each as a whole.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;
use std::{env, fmt};

use anyhow::{Result, bail, ensure};
use myld::cache::{Budget, Folder, FolderVariables, Kind, Listed, Location, Mode, Unusable};
use myld::sys::Errno;
use myld::sys::file::FileSystem;
use myld::text;
use rustix::process::geteuid;
use serde::Serialize;

use super::build::system_folder;
use crate::output::{self, Name, count, with_progress};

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
        let location = locate(wanted_mode());
        let (mut summary, contents) = Place::Own(location.clone()).survey();
        if summary.fault.is_none() && contents.is_none() {
            summary.fault = check_creatable(&location).err().map(|why| Name(text![why]));
        }
        summary
    }
}

/// What MYLD_CACHE asks for, and closures if it asks for nothing.
pub fn wanted_mode() -> Mode {
    env::var_os("MYLD_CACHE").and_then(|name| Mode::named(name.as_bytes())).unwrap_or(Mode::Closure)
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

/// The folder in which launches of this mode keep their recordings.
pub fn locate(mode: Mode) -> Location {
    let names = ["MYLD_CACHE_DIR", "XDG_RUNTIME_DIR", "XDG_CACHE_HOME", "HOME"];
    let values = names.map(|name| env::var_os(name).map(OsString::into_vec));
    let [myld_cache_dir, xdg_runtime_dir, xdg_cache_home, home] = values.each_ref().map(Option::as_deref);
    let variables = FolderVariables { myld_cache_dir, xdg_runtime_dir, xdg_cache_home, home };
    Location::choose(mode, variables, geteuid().as_raw()).0
}

fn check_creatable(location: &Location) -> Result<(), Unusable> {
    Ok(rustix::fs::access(Folder::check_creatable(location)?, rustix::fs::Access::WRITE_OK)?)
}

/// A folder that launches read.
#[derive(Clone, PartialEq)]
pub enum Place {
    /// The user's folder of closures, which may hold the images too.
    Own(Location),
    /// The user's folder of images, where that is another.
    Images(Location),
    Prebuilt(PathBuf),
}

impl Place {
    /// The user's folder of closures, then that of images if it exists.
    pub fn own() -> Vec<Place> {
        let [closures, images] = [Mode::Closure, Mode::Image].map(locate);
        let images = Some(images).filter(|it| it.path != closures.path && FileSystem::OWN.status(&it.path).is_ok());
        [Place::Own(closures)].into_iter().chain(images.map(Place::Images)).collect()
    }

    /// The user's own folders, then those of prebuilt closures that exist.
    pub fn all() -> Vec<Place> {
        let named = env::var_os("MYLD_PREBUILT").map(PathBuf::from).filter(|path| path != system_folder());
        let prebuilt = named.into_iter().chain([system_folder().into()]).filter(|path: &PathBuf| path.exists());
        Place::own().into_iter().chain(prebuilt.map(Place::Prebuilt)).collect()
    }

    /// One that has yet to be created, or that launches would not use, has no contents.
    pub fn survey(&self) -> (Summary, Option<Contents>) {
        let (path, folder, limit) = match self {
            Place::Own(it) | Place::Images(it) => (Name::of(&it.path), Folder::open(it), Some(it.limit)),
            Place::Prebuilt(path) => {
                (Name::of_path(path), Folder::open_prebuilt(path.as_os_str().as_bytes(), geteuid().as_raw()), None)
            }
        };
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
        let limit = limit.map(|limit| budget.map_or(limit, |budget| budget.limit));
        (Summary { path, fault, files: files.len(), bytes, limit }, contents.ok())
    }

    /// Fails if launches would not use the folder.
    pub fn open(&self) -> Result<(Summary, Option<Contents>)> {
        let (summary, contents) = self.survey();
        ensure!(summary.fault.is_none(), "cache: {summary}");
        Ok((summary, contents))
    }

    /// Whether launches ever look for such a file here.
    pub fn is_for(&self, file: &Listed) -> bool {
        !matches!((self, file.kind), (Place::Images(_), Kind::Recording(Mode::Closure) | Kind::FirstLaunches))
    }
}

/// Removes the files that `choose` picks. A folder that launches would not use does not keep the others as they are.
pub fn remove(places: &[Place], choose: impl Fn(&Place, &Folder, &Listed) -> bool) -> Result<()> {
    let (mut removed, mut bytes, mut outcome) = (0, 0u64, Ok(()));
    for place in places {
        let opened = place.open().map_err(|error| outcome = Err(error));
        let Ok((_, Some(Contents { folder, files }))) = opened else { continue };
        let chosen: Vec<_> = with_progress("checking", &files).filter(|file| choose(place, &folder, file)).collect();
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
