//! One change to the system: how it is shown, and how it is made.

use std::path::{Path, PathBuf};
use std::{fmt, fs};

use anyhow::{Context, Result};

use super::state::{self, CANDIDATE, FOLDER, LEARNED, LOADER, PREVIOUS, TOOL, diverted, link};
use super::{dpkg, files, self_test};
use crate::learn;
use crate::output::Name;
use crate::system::Loader;

const EXECUTABLE: u32 = 0o755;
const READABLE: u32 = 0o644;

pub enum Step {
    /// This libc.
    Learn(PathBuf),
    Try {
        loader: PathBuf,
        reference: PathBuf,
    },
    CopyTool(PathBuf),
    /// The link's original target.
    Keep(PathBuf),
    Divert(PathBuf),
    Hook(&'static str, String, u32),
    /// The link's new target.
    Switch(PathBuf),
    Upgrade,
    /// The link's original target.
    Restore(PathBuf),
    Undivert(PathBuf),
    /// This profile.
    Forget(PathBuf),
    Remove(PathBuf),
    RemoveDrafts,
}

impl fmt::Display for Step {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (name, link, kept) = (Name::of_path, Name::of_path(link()), Name::of_path(diverted(link())));
        match self {
            Step::Learn(libc) => write!(out, "learn {}, and store its profile in /etc/myld/profiles", name(libc)),
            Step::Try { loader, .. } => write!(out, "copy {} to {FOLDER}, and test it there", name(loader)),
            Step::CopyTool(tool) => write!(out, "copy {} to {TOOL}, for recovery", name(tool)),
            Step::Keep(target) => write!(out, "keep glibc's loader as {kept}, a link to {}", name(target)),
            Step::Divert(path) => write!(out, "have dpkg divert {}, so that upgrades leave it alone", name(path)),
            Step::Hook(path, ..) => write!(out, "write {path}, so that an initramfs has glibc's loader too"),
            Step::Switch(target) => write!(out, "point {link} at {}, and test it again", name(target)),
            Step::Upgrade => write!(out, "replace {LOADER}, and test it again"),
            Step::Restore(target) => write!(out, "point {link} at {}", name(target)),
            Step::Undivert(path) => write!(out, "remove dpkg's diversion of {}", name(path)),
            Step::Forget(path) | Step::Remove(path) => write!(out, "remove {}", name(path)),
            Step::RemoveDrafts => write!(out, "remove {CANDIDATE}"),
        }
    }
}

impl Step {
    /// Only learning needs `loader`.
    pub fn apply(&self, loader: Option<&Loader>) -> Result<()> {
        if matches!(self, Step::Learn(_) | Step::Try { .. }) {
            fs::create_dir_all(FOLDER)?;
        }
        match self {
            Step::Learn(libc) => {
                let note = |profile: &Path| {
                    let known = fs::read(LEARNED).unwrap_or_default();
                    let lines = [&known, profile.as_os_str().as_encoded_bytes(), b"\n"].concat();
                    Ok(files::write(LEARNED, &lines, READABLE)?)
                };
                learn::store_for_system(libc, loader.context("there is no myld to test it with")?, note)?;
            }
            Step::Try { loader, reference } => {
                files::write(CANDIDATE, &fs::read(loader)?, EXECUTABLE)?;
                self_test::before_switch(reference)?;
            }
            Step::CopyTool(tool) => files::write(TOOL, &fs::read(tool)?, EXECUTABLE)?,
            Step::Keep(target) => files::link(&diverted(link()), target)?,
            Step::Divert(path) => dpkg::divert("--add", path)?,
            Step::Hook(path, text, mode) => files::write(path, text.as_bytes(), *mode)?,
            Step::Switch(target) => replace_loader(|| switch(target))?,
            Step::Upgrade => replace_loader(self_test::after_switch)?,
            Step::Restore(target) => {
                self_test::before_restoring(&state::link_folder().join(target))?;
                files::link(link(), target)?;
            }
            Step::Undivert(path) => dpkg::divert("--remove", path)?,
            Step::Forget(profile) => forget(profile)?,
            Step::Remove(path) if path == Path::new(FOLDER) => fs::remove_dir_all(path)?,
            Step::Remove(path) => files::remove(path)?,
            Step::RemoveDrafts => files::remove(CANDIDATE)?,
        }
        Ok(())
    }
}

fn switch(target: &Path) -> Result<()> {
    let before = fs::read_link(link())?;
    let switched = files::link(link(), target).map_err(Into::into).and_then(|()| self_test::after_switch());
    switched.or_else(|error| files::link(link(), before).context("cannot switch back").and(Err(error)))
}

/// The candidate takes the loader's name, and keeps it if `confirm` succeeds. Running programs keep the old file, and
/// none sees half of either.
fn replace_loader(confirm: impl FnOnce() -> Result<()>) -> Result<()> {
    files::remove(PREVIOUS)?;
    let can_go_back = files::exists(LOADER);
    if can_go_back {
        fs::hard_link(LOADER, PREVIOUS)?;
    }
    match files::rename(CANDIDATE, LOADER).map_err(Into::into).and_then(|()| confirm()) {
        Err(error) if can_go_back => files::rename(PREVIOUS, LOADER).context("cannot switch back").and(Err(error)),
        result => result.and(Ok(files::remove(PREVIOUS)?)),
    }
}

/// Its folders go too, unless they hold something of the administrator's.
fn forget(profile: &Path) -> Result<()> {
    files::remove(profile)?;
    profile.ancestors().skip(1).take(2).for_each(|folder| _ = fs::remove_dir(folder));
    Ok(())
}
