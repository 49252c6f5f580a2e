//! What a bundle is to hold, before any of it is written.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, mem};

use anyhow::{Context, Result, bail, ensure};
use myld::search::bundle::key;
use myld::text::plain_path;
use walkdir::WalkDir;

use super::manifest::Manifest;
use super::privacy::Privacy;
use crate::output::Name;

pub struct Contents {
    pub manifest: Manifest,
    pub profile: String,
    pub privacy: Privacy,
    /// By their sources, the files whose copies are to have other bytes.
    pub rewritten: BTreeMap<PathBuf, Vec<u8>>,
    /// By their places, from the bundle's top.
    pub items: BTreeMap<PathBuf, Item>,
    /// The included links to folders, with their targets.
    folder_links: BTreeMap<PathBuf, PathBuf>,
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
    /// The same for a script.
    Script,
    /// To this place.
    Link(PathBuf),
}

impl Contents {
    pub fn new(manifest: Manifest) -> Contents {
        let (items, rewritten, folder_links) = Default::default();
        Contents { manifest, profile: String::new(), privacy: Privacy::default(), rewritten, items, folder_links }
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
    pub fn include(&mut self, path: &Path, takes_private: bool) -> Result<Vec<PathBuf>> {
        fs::metadata(path)?;
        let path = std::path::absolute(path)?;
        // The parent of `a/..` is not `a`.
        let named = if path.file_name().is_some() { path.clone() } else { path.canonicalize()? };
        let outside = named.parent().unwrap_or(&named).canonicalize()?;
        let mut files = Vec::new();
        let mut entries = WalkDir::new(&path).follow_links(true).sort_by_file_name().into_iter();
        while let Some(entry) = entries.next() {
            let entry = match entry {
                Ok(entry) if entry.file_type().is_dir() || entry.file_type().is_file() => entry,
                // A socket, a pipe or a device.
                Ok(_) => continue,
                Err(error) => {
                    let file = error.path().unwrap_or(&path);
                    match error.io_error().map(std::io::Error::kind) {
                        // A link that leads nowhere, or in a circle.
                        None | Some(ErrorKind::NotFound) => {}
                        Some(ErrorKind::PermissionDenied) if !takes_private => {
                            self.privacy.left_out.insert(file.into());
                        }
                        Some(kind) => bail!("{}: {kind}", Name::of_path(file)),
                    }
                    continue;
                }
            };
            let (real, is_folder) = (entry.path().canonicalize()?, entry.file_type().is_dir());
            self.privacy.note_folders(&real, &outside)?;
            // Below a link to a folder, a further link has two names.
            let own_name = match (entry.path_is_symlink(), entry.path().parent()) {
                (true, Some(folder)) => folder.canonicalize()?.join(entry.file_name()),
                _ => real.clone(),
            };
            if !takes_private && !self.privacy.admits(entry.path())? {
                is_folder.then(|| entries.skip_current_dir());
            } else if is_folder {
                // The files of a linked folder go to their real places, which must be as closed as it is.
                for path in [entry.path(), &own_name, &real] {
                    self.put(self.manifest.place(path), &real, Kind::Folder)?;
                }
                if own_name != real {
                    self.folder_links.extend([entry.path(), &own_name].map(|link| (link.into(), real.clone())));
                }
            } else {
                self.add(entry.path(), Kind::File)?;
                self.add(&own_name, Kind::File)?;
                files.push(entry.into_path());
            }
        }
        Ok(files)
    }

    /// Once all is added, makes a link again of each included link to a folder. One whose place other files have come
    /// to share, as libc may share `lib`, stays a folder of links.
    pub fn restore_folder_links(&mut self) -> Result<()> {
        let links = mem::take(&mut self.folder_links);
        // The innermost first, since the target of the one around it has it as a link.
        for (link, real) in links.iter().rev() {
            let [place, target] = [link, real].map(|path| self.manifest.place(path));
            if self.mirrors(&place, &target) {
                let replaced: Vec<_> = self.items_at(&place).map(|(rest, _)| place.join(rest)).collect();
                replaced.iter().for_each(|path| _ = self.items.remove(path));
                self.items.insert(place, Item { source: real.clone(), kind: Kind::Link(target) });
            }
        }
        for (link, real) in &links {
            if self.items.get(&self.manifest.place(link)).is_some_and(|item| matches!(item.kind, Kind::Link(_))) {
                self.manifest.redirect(real)?;
                self.manifest.add(key::LINK, &plain_path(link.as_os_str().as_bytes()))?;
            }
        }
        Ok(())
    }

    /// The item at `place` and those below it, by their paths from there.
    pub fn items_at<'a>(&'a self, place: &'a Path) -> impl Iterator<Item = (&'a Path, &'a Item)> {
        self.items.range(place.to_owned()..).map_while(move |(path, item)| Some((path.strip_prefix(place).ok()?, item)))
    }

    /// Whether `place` holds nothing but other names for what `target` holds.
    fn mirrors(&self, place: &Path, target: &Path) -> bool {
        // A link to a folder above it would make tools that follow links go round in a circle.
        !(target.starts_with(place) || place.starts_with(target))
            && self.items_at(place).all(|(rest, item)| {
                matches!(item.kind, Kind::Folder | Kind::Link(_))
                    && self.items.get(&target.join(rest)).is_some_and(|other| other.source == item.source)
            })
    }

    /// Whether the file that `path` leads to has been added.
    pub fn has(&self, path: &Path) -> bool {
        let item = |real| self.items.get(&self.manifest.place(real)).filter(|item| item.source == real);
        path.canonicalize().ok().as_deref().and_then(item).is_some()
    }

    /// Whether a library that no named program starts with may be added.
    pub fn admits(&mut self, library: &Path) -> Result<bool> {
        Ok(self.has(library) || self.privacy.admits(library)?)
    }
}
