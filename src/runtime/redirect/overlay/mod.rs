//! The included files of a bundle, laid over the host's: which copy a program reads, and what a change must do.
//!
//! A change always goes to the host. Every path here is absolute and plain, as `plain_path` makes it.

mod aliases;
pub mod host;
mod journal;
mod links;

use alloc::vec::Vec;
use core::iter::successors;

use self::aliases::Aliases;
pub use self::journal::Journal;
use crate::glibc::file_calls::Change;
use crate::search::bundle::{Bundle, below, key};
use crate::sys::Errno;
use crate::sys::file::{FileSystem, read_link};
use crate::sys::shared::AppendList;
use crate::text;
use crate::text::{Text, items, join_path, plain_path, split_path};

/// What the host has in these belongs to its own packages, and may not fit the bundle's programs. So the bundle's copy
/// comes first here, until a program saves the file. Elsewhere the host's comes first.
const SYSTEM_FOLDERS: [&str; 7] = ["/usr", "/opt", "/lib", "/lib32", "/lib64", "/bin", "/sbin"];

pub struct Overlay {
    pub bundle: &'static Bundle<'static>,
    pub aliases: Aliases,
    /// The manifest's `data` lines.
    included: Vec<&'static [u8]>,
    /// Its `link` lines.
    folder_links: Vec<&'static [u8]>,
    /// Its `hidden` lines.
    hidden: Vec<&'static [u8]>,
    journal: Journal,
    /// The paths at which this process has read the bundle's copy, though the host may have another file there.
    read_over_hosts: AppendList<Text>,
}

impl Overlay {
    pub fn of(bundle: &'static Bundle, journal: Journal) -> Overlay {
        let [included, folder_links, hidden] =
            [key::DATA, key::LINK, key::HIDDEN].map(|it| bundle.values(it).collect());
        let (aliases, read_over_hosts) = (Aliases::of(bundle), AppendList::empty());
        Overlay { bundle, aliases, included, folder_links, hidden, journal, read_over_hosts }
    }

    /// The file to read in place of `path`, unless that is the host's own.
    pub fn source(&self, path: &[u8], follows_last: bool) -> Option<Text> {
        let copy = self.visible_copy(path)?;
        // A link to a folder must show as one, or `rm -r` would empty that folder.
        if self.folder_links.contains(&path) || read_link(&copy).is_none() {
            return Some(copy);
        }
        match self.link_target(&copy) {
            Some(target) if !follows_last || self.visible_copy(&target).is_some() => Some(copy),
            Some(target) => Some(target),
            // Its target is not included, so it shows as that file itself.
            None => FileSystem::OWN.real_path(&copy),
        }
    }

    /// What to say of the link at `path`, where the text of its `source` would lead elsewhere from there.
    pub fn link_text(&self, path: &[u8], source: &[u8]) -> Option<Text> {
        let literal = plain_path(&text![split_path(path).0, "/", read_link(source)?]);
        self.link_target(source).filter(|target| *target != literal && self.bundle.contains(source))
    }

    /// The bundle's copy, if that is the one that counts.
    fn visible_copy(&self, path: &[u8]) -> Option<Text> {
        self.copy_of(path).filter(|_| match host::has(path) {
            true => self.is_included(path) && is_system(path) && !self.journal.is_saved(path),
            false => !self.journal.is_deleted(path),
        })
    }

    /// The names that a listing of `folder` may have, some of them several times.
    pub fn names(&self, folder: &[u8]) -> Vec<Text> {
        let mut names = host::names(&text![folder, "/"]);
        names.extend(self.copy_of(folder).map_or(Vec::new(), |copy| host::names(&copy)));
        for rest in self.included.iter().filter_map(|included| below(included, folder)) {
            names.extend(items(rest, b"/").next().map(<[u8]>::to_vec));
        }
        names
    }

    /// The file that such a listing shows for one of them, if it shows any.
    pub fn listed(&self, entry: &[u8]) -> Option<Text> {
        let is_replaced = |folder| self.is_included(folder) && is_system(folder) && self.copy_of(folder).is_some();
        let is_hidden = || parent(entry).is_some_and(is_replaced) && !self.journal.is_saved(entry);
        self.source(entry, false).or_else(|| (!is_hidden()).then(|| entry.to_vec()))
    }

    /// Notes that the program opens the bundle's `copy` for `path`.
    pub fn note_read(&self, path: &[u8], copy: &[u8]) {
        let is_known = || self.read_over_hosts.iter().any(|known| known == path);
        if is_system(path) && host::may_differ(path, copy) && !is_known() {
            self.read_over_hosts.push(path.to_vec());
        }
    }

    /// A program such as `gzip` or `mv` deletes a file because it has read it. It has not read the host's.
    fn would_lose(&self, path: &[u8]) -> bool {
        self.read_over_hosts.iter().any(|known| known == path)
            && self.visible_copy(path).is_some_and(|copy| host::differs(path, &real_program(copy)))
    }

    /// Gives the host what the program sees at `path`, so that the kernel's answer to the change is the right one.
    pub fn prepare(&self, path: &[u8], change: Change) -> Result<(), Errno> {
        match change {
            Change::Create if self.visible_copy(path).is_some() => {
                // A program goes on to use the folder that it has asked for, perhaps in ways that reach only the host.
                self.provide_folder(path);
                Err(Errno::EXIST)
            }
            Change::Remove if self.bundled_entries(path).any(|it| self.visible_copy(&it).is_some()) => {
                Err(Errno::NOTEMPTY)
            }
            Change::Unlink if self.would_lose(path) => Err(Errno::BUSY),
            Change::Move => {
                self.copy_up(path)?;
                self.bundled_entries(path).try_for_each(|entry| self.prepare(&entry, change))
            }
            _ => self.copy_up(path),
        }
    }

    /// Follows a change that has succeeded, so that what the host now has or lacks is what is read back.
    pub fn commit(&self, path: &[u8], change: Change) {
        let (is_bundled, is_on_host) = (self.copy_of(path).is_some(), host::has(path));
        if is_on_host && self.is_included(path) && is_system(path) {
            self.journal.note_saved(path);
        }
        if is_bundled {
            self.journal.set_deleted(path, !is_on_host);
        }
        if change == Change::Edit && read_link(path).is_some() {
            FileSystem::OWN.real_path(path).inspect(|target| self.commit(target, change));
        }
        if change == Change::Move && self.covers(path) {
            let gone = self.bundled_entries(path).filter(|entry| !host::has(entry));
            host::entries(path, path).chain(gone).for_each(|entry| self.commit(&entry, change));
        }
    }

    /// Gives the host the folder that the program sees at `path`, without its entries. Returns whether it has it now.
    pub fn provide_folder(&self, path: &[u8]) -> bool {
        self.visible_copy(path).filter(|copy| host::is_folder(copy)).inspect(|_| _ = self.copy_up(path));
        host::is_folder(path)
    }

    /// Never replaces a file of the host's.
    fn copy_up(&self, path: &[u8]) -> Result<(), Errno> {
        if path.is_empty() || host::has(path) {
            return Ok(());
        }
        self.copy_up(parent(path).unwrap_or_default())?;
        let Some(copy) = self.visible_copy(path) else {
            // The bundle has no copy of the folders above a program's prefix.
            let leads_to_included = self.covers(path) && !self.is_included(path);
            return if leads_to_included { rustix::fs::mkdir(path, 0o755.into()) } else { Ok(()) };
        };
        match self.link_target(&copy) {
            Some(target) => self.copy_up(&target).and_then(|()| host::link(path, &target)),
            None => host::copy(&real_program(copy), path),
        }
    }

    /// Whether `path` is included, or is a folder above something that is.
    pub fn covers(&self, path: &[u8]) -> bool {
        let is_above = || self.included.iter().any(|included| below(included, path).is_some());
        (self.is_included(path) || is_above()) && !self.bundle.contains(path)
    }

    /// Whether a change of `path` may need `prepare` and `commit`.
    pub fn is_affected_by(&self, path: &[u8]) -> bool {
        self.covers(path) || parent(path).is_some_and(|folder| self.covers(folder) && !host::has(folder))
    }

    /// The path at which programs see this file of the bundle.
    pub fn original(&self, copy: &[u8]) -> Option<Text> {
        let place = |path| plain_path(&self.bundle.path(&self.bundle.place(path)));
        // The nearest counts: a program's prefix has its place at the bundle's top, above all others.
        let holders = self.included.iter().filter_map(|&path| Some((path, below(copy, &place(path))?)));
        let inside = holders.min_by_key(|(_, rest)| rest.len()).map(|(path, rest)| plain_path(&text![path, "/", rest]));
        let mut above = self.included.iter().flat_map(|&path| successors(parent(path), |path| parent(path)));
        inside.or_else(|| Some(above.find(|&path| place(path) == copy)?.to_vec()))
    }

    fn is_included(&self, path: &[u8]) -> bool {
        self.included.iter().any(|included| below(path, included).is_some())
    }

    fn copy_of(&self, path: &[u8]) -> Option<Text> {
        // What `resolve` has left below a link is the host's: the link has been removed or replaced.
        let is_behind_link = || self.folder_links.iter().any(|link| below(path, link).is_some_and(|it| !it.is_empty()));
        let is_hidden = || self.hidden.iter().any(|hidden| below(path, hidden).is_some());
        let copy = (!path.is_empty() && self.covers(path) && !is_behind_link() && !is_hidden())
            .then(|| self.bundle.path(&self.bundle.place(path)));
        copy.filter(|copy| FileSystem::OWN.status(copy).is_ok() && !self.is_machinery(copy))
    }

    /// Whether a file is there only to make the bundle work.
    fn is_machinery(&self, copy: &[u8]) -> bool {
        let (folder, name) = split_path(copy);
        let stem = name.strip_prefix(b".").and_then(|name| Some(&name[..name.iter().rposition(|&it| it == b'.')?]));
        let is_beside = |launcher: Text| {
            (Bundle::program_of(&launcher) == copy && host::has(&launcher))
                || (Bundle::script_of(&launcher) == copy && self.bundle.is_script(&launcher))
        };
        below(copy, self.bundle.root) == Some(Bundle::FOLDER) || stem.is_some_and(|it| is_beside(join_path(folder, it)))
    }

    /// The included file that a link of the bundle's stands for.
    fn link_target(&self, copy: &[u8]) -> Option<Text> {
        self.original(&plain_path(&text![split_path(copy).0, "/", read_link(copy)?]))
    }

    fn bundled_entries(&self, path: &[u8]) -> impl Iterator<Item = Text> {
        self.copy_of(path).into_iter().flat_map(move |copy| host::entries(&copy, path))
    }
}

pub fn is_system(path: &[u8]) -> bool {
    SYSTEM_FOLDERS.iter().any(|folder| below(path, folder.as_bytes()).is_some())
}

/// The program beside `copy` if that is a launcher, and otherwise `copy`.
pub fn real_program(copy: Text) -> Text {
    Some(Bundle::program_of(&copy)).filter(|program| host::has(program)).unwrap_or(copy)
}

fn parent(path: &[u8]) -> Option<&[u8]> {
    Some(&path[..path.iter().rposition(|&byte| byte == b'/')?])
}
