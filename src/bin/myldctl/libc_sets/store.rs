//! Changing a folder of sets. A launch that reads it meanwhile sees each set whole or not at all.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;

use anyhow::{Context, Result, anyhow, bail, ensure};
use myld::glibc::profile::learned::ProfileFolder;
use myld::glibc::sets::{Catalogue, folder_beside, index, system_folder};
use myld::release::Release;
use myld::search::libc_set::LibcSet;
use myld::sys::file::FileSystem;
use myld::sys::trust::ROOT;
use myld::text;

use super::draft::SetDraft;
use crate::learn::store::{create_folder, usual_folder};
use crate::output::Name;
use crate::paths::path_of;
use crate::process::os_error;
use crate::system;
use crate::temporary::Temporary;

pub struct SetStore {
    home: ProfileFolder,
    sets: Vec<LibcSet>,
    /// The folder, locked against another myldctl.
    _lock: File,
}

impl SetStore {
    /// The one that this user adds to. Root's serves everyone.
    pub fn create() -> Result<SetStore> {
        let reader = system::reader();
        let home = if reader.user == ROOT { system_folder(&reader) } else { folder_beside(usual_folder(&reader)?) };
        let shown = Name::of(&home.path);
        create_folder(path_of(&home.path), home.owner).with_context(|| format!("cannot make {shown}"))?;
        let store = SetStore::open(home)?;
        // The loader's verdict on the folder needs a file in it.
        store.write_index()?;
        let is_read = store.home.read_file(index::NAME).map_err(|fault| Name(text![fault]));
        let is_read = is_read.map_err(|fault| anyhow!("the loader would ignore {shown}: {fault}"))?.is_some();
        ensure!(is_read, "the loader would ignore {shown}: it is a symbolic link");
        Ok(store)
    }

    /// The one of this user's that has the release.
    pub fn holding(release: Release) -> Result<SetStore> {
        let (reader, shown) = (system::reader(), Name(text![release]));
        let has_it = |home: &ProfileFolder| listed_in(home).map(|sets| sets.iter().any(|set| set.release == release));
        for home in Catalogue::folders(&reader) {
            if has_it(&home)? {
                ensure!(home.owner == reader.user, "root has added glibc {shown}, and only root can remove it");
                return SetStore::open(home);
            }
        }
        bail!("glibc {shown} has not been added")
    }

    fn open(home: ProfileFolder) -> Result<SetStore> {
        let lock = File::open(path_of(&home.path)).and_then(|folder| folder.lock().map(|()| folder));
        let lock = lock.with_context(|| format!("cannot lock {}", Name::of(&home.path)))?;
        Ok(SetStore { sets: listed_in(&home)?, home, _lock: lock })
    }

    pub fn home(&self) -> &ProfileFolder {
        &self.home
    }

    pub fn add(&mut self, SetDraft { set, files }: SetDraft) -> Result<LibcSet> {
        // The index must not reach the disk before the files.
        FileSystem::OWN.open(&self.home.path).and_then(rustix::fs::syncfs).map_err(os_error)?;
        self.delete(&set)?;
        fs::rename(files.path(), path_of(&set.folder))?;
        self.sets.push(set.clone());
        self.write_index().map(|()| set)
    }

    pub fn remove(&mut self, release: Release) -> Result<LibcSet> {
        let set = index::new_set(&self.home, release);
        self.delete(&set).map(|()| set)
    }

    /// A folder that the index does not list is what an interrupted change has left.
    fn delete(&mut self, set: &LibcSet) -> Result<()> {
        self.sets.retain(|other| other.release != set.release);
        self.write_index()?;
        let folder = path_of(&set.folder);
        if folder.exists() {
            fs::remove_dir_all(folder).with_context(|| format!("cannot delete {}", Name::of_path(folder)))?;
        }
        Ok(())
    }

    fn write_index(&self) -> Result<()> {
        let (home, path) = (path_of(&self.home.path), path_of(&self.home.path).join(path_of(index::NAME)));
        let write = || {
            let draft = Temporary::file(home, &index::write(&self.sets))?;
            fs::set_permissions(draft.path(), Permissions::from_mode(0o644))?;
            File::open(draft.path())?.sync_all().and_then(|()| fs::rename(draft.path(), &path))
        };
        write().with_context(|| format!("cannot write {}", Name::of_path(&path)))
    }
}

fn listed_in(home: &ProfileFolder) -> Result<Vec<LibcSet>> {
    Catalogue::listed_in(home).map_err(|why| anyhow!("cannot use the index of {}: {}", Name::of(&home.path), Name(why)))
}
