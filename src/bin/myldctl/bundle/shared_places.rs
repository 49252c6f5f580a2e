//! Keeping an included folder apart from other files that have come to lie in its place.
//!
//! A program's folder becomes `bin` and its prefix the bundle's top, where libc and the other programs are too.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use myld::search::bundle::key;
use myld::text::plain_path;

use super::contents::Contents;

pub fn separate(Contents { manifest, items, .. }: &mut Contents) -> Result<()> {
    // The place of the folder above these does not hold them, so the loader needs their paths.
    let moved: Vec<PathBuf> = manifest.moved_folders().filter(|it| manifest.redirects(it)).map(PathBuf::from).collect();
    moved.iter().try_for_each(|folder| manifest.add(key::DATA, folder.as_os_str().as_bytes()))?;

    let folders = manifest.redirected().filter(|path| path.is_dir());
    let folders: Vec<(&Path, PathBuf)> = folders.map(|folder| (folder, manifest.place(folder))).collect();
    let above: Vec<PathBuf> = manifest.redirected().flat_map(Path::ancestors).map(|it| manifest.place(it)).collect();
    let places: BTreeSet<&Path> = items.keys().chain(&above).flat_map(|place| place.ancestors()).collect();
    let exists = |path: &PathBuf| path.symlink_metadata().is_ok();
    let mut hidden = BTreeSet::new();
    for (holder, name) in places.iter().filter_map(|place| place.parent().zip(place.file_name())) {
        let originals = folders.iter().filter_map(|(folder, top)| Some(folder.join(holder.strip_prefix(top).ok()?)));
        let paths: Vec<PathBuf> = originals.filter(exists).map(|original| original.join(name)).collect();
        // A descriptor does not tell which of two folders of one place it is for, so those keep each other's entries.
        if !paths.iter().any(exists) {
            hidden.extend(paths.into_iter().filter(|path| manifest.place(path) == holder.join(name)));
        }
    }
    hidden.iter().try_for_each(|path| manifest.add(key::HIDDEN, &plain_path(path.as_os_str().as_bytes())))
}
