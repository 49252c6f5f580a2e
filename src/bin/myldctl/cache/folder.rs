//! The cache's folder as a whole.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::{env, fmt};

use anyhow::{Result, bail, ensure};
use myld::cache::{Folder, LIMIT, Listed, Location, Unusable};
use myld::sys::Errno;
use myld::text;
use nix::unistd::geteuid;
use serde::Serialize;

use crate::output::{self, Name, count, with_progress};

#[derive(Serialize, Default)]
pub struct Summary {
    /// `None` if no variable names a folder.
    path: Option<Name>,
    /// Why launches do not use the folder. That it has yet to be created is no fault.
    fault: Option<Name>,
    files: usize,
    bytes: u64,
}

pub struct Contents {
    pub folder: Folder,
    pub files: Vec<Listed>,
}

impl Summary {
    /// Here it is a fault, too, if launches could not create the folder.
    pub fn take() -> Summary {
        let location = locate();
        let (mut summary, contents) = survey(location.as_ref());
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
            None => write!(out, "{}, {} of at most {}", count(self.files, "file"), size(self.bytes), size(LIMIT)),
        }
    }
}

fn locate() -> Option<Location> {
    let values = ["MYLD_CACHE_DIR", "XDG_CACHE_HOME", "HOME"].map(|name| env::var_os(name).map(OsString::into_vec));
    Location::choose(values.each_ref().map(Option::as_deref))
}

fn check_creatable(location: &Location) -> Result<(), Unusable> {
    let above = Folder::check_creatable(&location.path, location.creatable, geteuid().as_raw())?;
    Ok(rustix::fs::access(above, rustix::fs::Access::WRITE_OK)?)
}

fn survey(location: Option<&Location>) -> (Summary, Option<Contents>) {
    let Some(Location { path, .. }) = location else {
        let fault = Name::of(Location::UNSET);
        return (Summary { fault: Some(fault), ..Summary::default() }, None);
    };
    let contents = read(path);
    let fault = match &contents {
        Ok(_) | Err(Unusable::Absent) => None,
        Err(Unusable::System(Errno::NOTDIR)) => Some(Name::of("it is a file or a symbolic link, not a folder")),
        Err(why) => Some(Name(text![why])),
    };
    let files = contents.as_ref().map_or(&[][..], |contents| &contents.files);
    let bytes = files.iter().map(|file| file.status.stamp.size).fold(0, u64::saturating_add);
    (Summary { path: Some(Name(path.clone())), fault, files: files.len(), bytes }, contents.ok())
}

fn read(path: &[u8]) -> Result<Contents, Unusable> {
    let folder = Folder::open(path, geteuid().as_raw())?;
    folder.check_trust()?;
    Ok(Contents { files: folder.list()?, folder })
}

/// Fails if launches would not use the folder. One that has yet to be created has no contents.
pub fn open() -> Result<(Summary, Option<Contents>)> {
    let (summary, contents) = survey(locate().as_ref());
    ensure!(summary.fault.is_none(), "cache: {summary}");
    Ok((summary, contents))
}

pub fn clear() -> Result<()> {
    let (summary, contents) = open()?;
    if let Some(Contents { folder, files }) = contents {
        for file in with_progress("removing", &files) {
            match folder.remove(&file.name) {
                Ok(()) | Err(Errno::NOENT) => {}
                Err(errno) => bail!("cannot remove {}: {}", Name::of(&file.name), Name(text![errno])),
            }
        }
    }
    output::print(|out| writeln!(out, "removed {}, {}", count(summary.files, "file"), size(summary.bytes)))
}

pub fn size(bytes: u64) -> String {
    match bytes.div_ceil(1024) {
        kibibytes @ ..10_000 => format!("{kibibytes} KiB"),
        kibibytes => format!("{} MiB", kibibytes.div_ceil(1024)),
    }
}
