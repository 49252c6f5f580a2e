//! The list of data files that goes with one command of a program.

use std::collections::HashMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use myld::cache::{Anchor, Folder, Invocation, Selection, UsedFile, UsedFiles};
use myld::text::Text;

use super::accesses::Accesses;
use super::script::{Script, find_script};
use crate::output::Name;
use crate::paths::path_of;
use crate::permissions::{ENTER, READ, everyone_may};

/// How many bytes of a command the report shows.
const SHOWN: usize = 60;

/// A program with its script or module.
pub struct Command {
    pub shown: Name,
    invocation: Invocation,
    script: Option<Script>,
    directory: PathBuf,
    pub accesses: Accesses,
}

pub struct List {
    pub names: [Text; 2],
    pub used: UsedFiles,
}

impl Command {
    pub fn new(arguments: &[&[u8]], directory: PathBuf, anchor: &[u8]) -> Command {
        let folder = directory.as_os_str().as_bytes();
        let leading = &arguments[..arguments.len().min(Invocation::LEADING)];
        let script = find_script(leading, |word| Invocation::file_named(word, folder).is_some());
        let mut shown = script.map_or(arguments, |script| &arguments[..=script.position]).join(&b' ');
        if shown.len() > SHOWN {
            shown.splice(SHOWN.., *b"...");
        }
        let invocation = Invocation::new(arguments, folder, Anchor::new(anchor));
        Command { shown: Name(shown), invocation, script, directory, accesses: Accesses::default() }
    }

    /// The same for all runs that are sure to share a list.
    pub fn identity(&self, closure: &[u8]) -> Text {
        let [name, _] = self.list_names(closure, !self.has_script_file());
        name
    }

    fn has_script_file(&self) -> bool {
        self.script.is_some_and(|script| script.is_file)
    }

    fn list_names(&self, closure: &[u8], has_directory: bool) -> [Text; 2] {
        self.invocation.list_names(closure, Selection { script: self.script.map(|it| it.position), has_directory })
    }

    /// What this run has used, and then what is left of earlier ones. There is no list if it has read no file.
    pub fn list(
        &self,
        folder: &Folder,
        closure: &[u8],
        anchor: &[u8],
        is_wanted: impl Fn(&Path) -> bool,
    ) -> Option<List> {
        let mut files: Vec<_> = self.accesses.used_files().filter(|file| is_wanted(path_of(&file.path))).collect();
        let read: Vec<_> = files.iter().filter(|file| !file.parts.is_empty()).map(|file| path_of(&file.path)).collect();
        read.first()?;
        // A module that is found in the working directory is another module elsewhere.
        let is_local = self.directory != Path::new("/") && read.iter().any(|path| path.starts_with(&self.directory));
        let names = self.list_names(closure, is_local && !self.has_script_file());
        let mut earlier = Invocation::read_list(folder, &names).unwrap_or_default();
        Anchor::new(anchor).inspect(|&anchor| earlier.relocate(anchor));
        files.extend(earlier.files.into_iter().filter(is_current));
        Some(List { names, used: UsedFiles { files: without_repeats(files), anchor: anchor.to_vec() } })
    }
}

fn is_current(file: &UsedFile) -> bool {
    path_of(&file.path).metadata().is_ok_and(|now| now.is_dir() || now.is_file() && now.len() == file.size)
}

fn without_repeats(files: Vec<UsedFile>) -> Vec<UsedFile> {
    let (mut kept, mut positions) = (Vec::new(), HashMap::new());
    for file in files {
        let position = *positions.entry(file.path.clone()).or_insert(kept.len());
        match kept.get_mut(position) {
            None => kept.push(file),
            // A folder that one use has listed stays so.
            Some(first) => first.add(first.size.max(file.size), file.parts),
        }
    }
    kept
}

impl List {
    /// The files that every user can read, and could find by listing one folder after another from the root.
    pub fn public_part(&self) -> UsedFiles {
        let may = |permission, path: &Path| everyone_may(permission, path).unwrap_or(false);
        let mut open_folders = HashMap::new();
        let mut is_public = |path: &Path| {
            let mut is_open =
                |it: &Path| *open_folders.entry(it.to_owned()).or_insert_with(|| may(READ, it) && may(ENTER, it));
            may(READ, path) && path.ancestors().skip(1).all(&mut is_open)
        };
        let files = self.used.files.iter().filter(|file| is_public(path_of(&file.path))).cloned().collect();
        let anchor = Some(&self.used.anchor).filter(|anchor| is_public(path_of(anchor)));
        UsedFiles { files, anchor: anchor.cloned().unwrap_or_default() }
    }
}
