//! Putting a profile where the loader finds it.

use std::fs::{self, DirBuilder, File, Permissions};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use myld::glibc::profile::learned::{ProfileFolder, Reader};
use myld::sys::trust::{ROOT, may_hold_folder};
use myld::text;

use crate::output::Name;
use crate::paths::path_of;
use crate::temporary::Temporary;

/// Root's serves every user.
pub fn usual_folder(reader: &Reader) -> Result<ProfileFolder> {
    let own = || reader.chosen_folder().or_else(|| reader.account_folder());
    let folder = if reader.user == 0 { Some(reader.system_folder()) } else { own() };
    folder.context("neither XDG_DATA_HOME nor HOME is an absolute path")
}

/// For a user who cannot write to the usual folder. The loader does not look there by itself.
pub fn temporary_folder(reader: &Reader) -> Result<ProfileFolder> {
    let path = std::path::absolute(std::env::temp_dir().join(format!("myld-profiles-{}", reader.user)))?;
    Ok(ProfileFolder { path: path.into_os_string().into_encoded_bytes(), owner: reader.user })
}

pub fn path_in(folder: &ProfileFolder, name: &[u8]) -> PathBuf {
    path_of(&folder.path).join(path_of(name))
}

/// A launch that reads the file meanwhile gets all of it or none.
pub fn save(folder: &ProfileFolder, name: &[u8], text: &str) -> Result<PathBuf> {
    let path = path_in(folder, name);
    let write = || {
        create_folder(path_of(&folder.path), folder.owner)?;
        let draft = Temporary::file(path_of(&folder.path), text.as_bytes())?;
        fs::set_permissions(draft.path(), Permissions::from_mode(0o644))?;
        File::open(draft.path())?.sync_all().and_then(|()| fs::rename(draft.path(), &path))?;
        let fault = match folder.read(name) {
            Ok(Some(_)) => return Ok(()),
            Ok(None) => text!["its folder is a symbolic link"],
            Err(fault) => text![fault],
        };
        fs::remove_file(&path)?;
        bail!("the loader would ignore it: {}", Name(fault))
    };
    write().with_context(|| format!("cannot store {}", Name::of_path(&path)))?;
    Ok(path)
}

/// Makes the missing folders, but not inside one that is another user's, as HOME is under `sudo -E`.
pub fn create_folder(path: &Path, owner: u32) -> Result<()> {
    let missing: Vec<&Path> = path.ancestors().take_while(|folder| !folder.exists()).collect();
    if let Some(parent) = missing.last().and_then(|folder| folder.parent()) {
        ensure!(
            may_hold_folder(fs::metadata(parent)?.uid(), owner, ROOT),
            "{} is another user's",
            Name::of_path(parent)
        );
    }
    // The XDG specification keeps a user's folders private. Everyone reads root's, whatever the umask.
    let mode = if owner == 0 { 0o755 } else { 0o700 };
    for folder in missing.into_iter().rev() {
        DirBuilder::new().recursive(true).mode(mode).create(folder)?;
        fs::set_permissions(folder, Permissions::from_mode(mode))?;
    }
    Ok(())
}
