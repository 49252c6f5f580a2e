//! The folder that `--output` names. A bundle is drafted out of sight, and appears there whole or not at all.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use anyhow::{Context, Result, ensure};
use myld::search::bundle::Bundle;

use crate::output::Name;
use crate::paths::path_of;
use crate::temporary::Temporary;

/// A new ext4 file system has this, and nothing else.
const LOST_AND_FOUND: &str = "lost+found";

pub struct Output {
    path: PathBuf,
}

impl Output {
    pub fn new(path: &Path) -> Result<Output> {
        let is_empty = |entries: fs::ReadDir| entries.flatten().all(|entry| entry.file_name() == LOST_AND_FOUND);
        let is_free = fs::read_dir(path).map_or(!path.exists(), is_empty);
        ensure!(is_free, "{} exists, and is not an empty folder", Name::of_path(path));
        Ok(Output { path: path.canonicalize().or_else(|_| std::path::absolute(path))? })
    }

    /// Has `fill` write a draft, and gives that its place.
    pub fn make<T>(&self, fill: impl FnOnce(&Path) -> Result<T>) -> Result<T> {
        let new_folders: Vec<_> = self.path.ancestors().skip(1).take_while(|folder| !folder.exists()).collect();
        let made = self.begin().map_err(anyhow::Error::from).and_then(|draft| {
            let result = fill(draft.path())?;
            self.finish(draft.path())?;
            Ok(result)
        });
        let made = made.inspect_err(|_| new_folders.iter().for_each(|folder| _ = fs::remove_dir(folder)));
        made.with_context(|| format!("cannot make {}", Name::of_path(&self.path)))
    }

    /// The draft lies beside the output if it can take its place, and otherwise in it.
    fn begin(&self) -> io::Result<Temporary> {
        let parent = self.path.parent().unwrap_or(&self.path);
        let Ok(existing) = self.path.metadata() else {
            return fs::create_dir_all(parent).and_then(|()| Temporary::folder(parent, 0o755));
        };
        // A folder that has been made beforehand, and closed, stays closed.
        let mode = existing.permissions().mode() & 0o755;
        let must_stay = self.path.join(LOST_AND_FOUND).exists() || env::current_dir().is_ok_and(|it| it == self.path);
        let inside = Temporary::folder(&self.path, mode)?;
        // Nothing can be moved out of a mount point.
        let can_leave = |beside: &Temporary| !must_stay && fs::rename(inside.path(), beside.path()).is_ok();
        Ok(Temporary::folder(parent, mode).ok().filter(can_leave).unwrap_or(inside))
    }

    fn finish(&self, draft: &Path) -> io::Result<()> {
        if draft.parent() != Some(&self.path) {
            return fs::rename(draft, &self.path);
        }
        let mut names = fs::read_dir(draft)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
        // No launcher starts without the manifest.
        names.sort_by_key(|name| name == path_of(Bundle::FOLDER));
        for (done, name) in names.iter().enumerate() {
            let undo = |name| _ = fs::rename(self.path.join(name), draft.join(name));
            fs::rename(draft.join(name), self.path.join(name)).inspect_err(|_| names[..done].iter().for_each(undo))?;
        }
        Ok(())
    }
}
