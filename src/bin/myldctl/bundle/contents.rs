//! What a bundle is to hold, before any of it is written.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use walkdir::WalkDir;

use super::manifest::Manifest;
use crate::output::Name;

pub struct Contents {
    pub manifest: Manifest,
    pub profile: String,
    /// By their places, from the bundle's top.
    pub items: BTreeMap<PathBuf, Item>,
}

pub struct Item {
    /// Without symbolic links.
    pub source: PathBuf,
    pub kind: Kind,
}

pub enum Kind {
    Folder,
    File,
    /// A launcher, with the file beside it.
    Program,
    /// To this place.
    Link(PathBuf),
}

impl Contents {
    pub fn new(manifest: Manifest) -> Contents {
        Contents { manifest, profile: String::new(), items: BTreeMap::new() }
    }

    /// The first item of a place stays, but a file may turn out to be a program.
    pub fn put(&mut self, place: PathBuf, source: &Path, kind: Kind) -> Result<()> {
        let Some(known) = self.items.get_mut(&place) else {
            self.items.insert(place, Item { source: source.into(), kind });
            return Ok(());
        };
        let [one, other, place] = [&known.source, source, &place].map(Name::of_path);
        let are_folders = matches!((&known.kind, &kind), (Kind::Folder, Kind::Folder));
        ensure!(one == other || are_folders, "{one} and {other} would both be {place} in the bundle");
        if let (Kind::File, Kind::Program) = (&known.kind, &kind) {
            known.kind = kind;
        }
        Ok(())
    }

    /// Adds the file that `path` leads to, and a link if that has another place.
    pub fn add(&mut self, path: &Path, kind: Kind) -> Result<()> {
        let source = fs::canonicalize(path).with_context(|| format!("cannot read {}", Name::of_path(path)))?;
        let [place, real_place] = [&std::path::absolute(path)?, &source].map(|path| self.manifest.place(path));
        self.put(real_place.clone(), &source, kind)?;
        self.put(place, &source, Kind::Link(real_place))
    }

    /// Adds a file, or all that lies below a folder, and returns the files. Links are followed.
    pub fn include(&mut self, path: &Path) -> Result<Vec<PathBuf>> {
        fs::metadata(path)?;
        let mut files = Vec::new();
        for entry in WalkDir::new(std::path::absolute(path)?).follow_links(true).sort_by_file_name() {
            match entry {
                Ok(entry) if entry.file_type().is_dir() => {
                    self.put(self.manifest.place(entry.path()), entry.path(), Kind::Folder)?;
                }
                Ok(entry) if entry.file_type().is_file() => {
                    self.add(entry.path(), Kind::File)?;
                    files.push(entry.into_path());
                }
                // A socket, a pipe or a device.
                Ok(_) => {}
                // A link that leads nowhere, or in a circle.
                Err(error) if error.io_error().is_none_or(|error| error.kind() == ErrorKind::NotFound) => {}
                Err(error) => {
                    let file = Name::of_path(error.path().unwrap_or(path));
                    bail!("{file}: {}", error.io_error().map_or(ErrorKind::Other, std::io::Error::kind));
                }
            }
        }
        Ok(files)
    }
}
