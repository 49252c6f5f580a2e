//! Trying the places in turn, until one has a file that can be used.

use alloc::vec::Vec;
use core::mem;

use rustix::fs::{FileType, Mode};

use super::bundle::Bundle;
use super::ld_cache::{self, LdCache};
use super::ld_cache_file::LdCacheFile;
use super::listings::Listings;
use super::subfolders::Subfolders;
use super::{Candidate, Place, Requester, Rule, Settings, read_layout};
use crate::elf::Malformed;
use crate::error::{Cause, Error, Result};
use crate::limits;
use crate::release::Behaviour;
use crate::sys::Errno;
use crate::sys::errno::is_transient;
use crate::sys::file::{File, Stamp};
use crate::sys::trust::is_private;
use crate::sys::view::FileView;
use crate::text::{Text, split_path};
use crate::trace::{self, Event, Topics};

/// A search path is long once this many paths have been tried for one name.
const LONG_SEARCH: usize = 12;

/// A path whose state decided the search.
#[derive(Clone, Debug)]
pub struct Attempt {
    pub path: Text,
    pub rule: Rule,
    pub outcome: Outcome,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The search ended with this file: it was taken, or is broken.
    Final(Stamp),
    Unopened(Errno),
    /// Built for another class or machine.
    Foreign(Stamp, Malformed),
    NotSetuid,
    /// A folder or hwcaps subfolder that is not there.
    NoFolder,
    /// ld.so.cache or ld.so.preload, as it was read.
    Table(Stamp),
}

/// Lets an auditor replace or veto each path before it is tried.
pub type Redirect<'a> = &'a mut dyn FnMut(Text, Rule) -> Option<Text>;

/// What one search saves the next from finding out.
#[derive(Default)]
pub struct Learned {
    subfolders: Subfolders,
    listings: Listings,
    ld_cache: LdCacheFile,
}

impl Learned {
    /// What holds for later loads too.
    pub fn lasting(self) -> Learned {
        Learned {
            subfolders: self.subfolders.lasting(),
            listings: self.listings.lasting(),
            ld_cache: self.ld_cache.lasting(),
        }
    }
}

/// The searches of one load.
pub struct Search<'a> {
    pub settings: &'a Settings<'a>,
    /// `Some` asks for a record of all that is tried.
    pub log: Option<Vec<Attempt>>,
    /// An explanation repeats a search, which LD_DEBUG is not to show twice.
    pub is_traced: bool,
    pub learned: Learned,
    has_opened_ld_cache: bool,
    /// The paths tried by searches that found nothing.
    futile_paths: usize,
}

/// The state of the search for one name.
struct NameSearch<'a, 'r> {
    name: &'a [u8],
    requester: &'a Requester<'a>,
    redirect: Redirect<'r>,
    /// What to report if nothing is found.
    failure: Cause,
    paths_tried: usize,
    /// Why the last path could not be opened.
    last_errno: Errno,
    trouble: Trouble,
}

/// What has become of the lists in which a folder gave an unusual error.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Trouble {
    None,
    /// The rest of such a list has been left out, as glibc does.
    ListAbandoned,
    /// That found nothing, so this search goes on past such folders.
    Ignored,
}

impl<'a, 'r> NameSearch<'a, 'r> {
    fn new(name: &'a [u8], requester: &'a Requester<'a>, redirect: Redirect<'r>) -> Self {
        let errno = if split_path(name).1.len() > limits::FILE_NAME { Errno::NAMETOOLONG } else { Errno::NOENT };
        NameSearch {
            name,
            requester,
            redirect,
            failure: Cause::CannotOpen(errno),
            paths_tried: 0,
            last_errno: errno,
            trouble: Trouble::None,
        }
    }
}

impl<'a> Search<'a> {
    pub fn new(settings: &'a Settings<'a>) -> Self {
        Search {
            settings,
            log: None,
            is_traced: true,
            learned: Learned::default(),
            has_opened_ld_cache: false,
            futile_paths: 0,
        }
    }

    pub fn find(&mut self, name: &[u8], requester: &Requester, redirect: Redirect) -> Result<Candidate> {
        if name.len() >= limits::PATH {
            return Err(Error::new(&[&name[..64], b"..."].concat(), Cause::NameTooLong));
        }
        if self.futile_paths > limits::FUTILE_PATHS {
            return Err(Error::new(name, Cause::TooManyFailedSearches));
        }
        let mut query = NameSearch::new(name, requester, redirect);
        let found = if let Some(bundle) = self.settings.bundle {
            self.find_in_bundle(bundle, &mut query)?
        } else if let Some(set) = self.settings.added_libc().filter(|set| set.alone_supplies(name)) {
            self.emit(Event::SearchBegan { name, namespace: requester.namespace });
            let found = self.try_path(set.path(name), Rule::AddedLibc, &mut query);
            self.emit(Event::SearchEnded);
            found?
        } else if name.contains(&b'/') {
            let path = self.settings.expand(name, requester.object);
            path.map_or(Ok(None), |path| self.try_path(path, Rule::Given, &mut query))?
        } else {
            self.emit(Event::SearchBegan { name, namespace: requester.namespace });
            let found = loop {
                let found = requester.places(self.settings).find_map(|it| self.try_place(it, &mut query).transpose());
                if found.is_some() || query.trouble != Trouble::ListAbandoned {
                    break found;
                }
                query.trouble = Trouble::Ignored;
            };
            let found = found.or_else(|| {
                let set = self.settings.added_libc().filter(|set| set.runtime(name).is_some())?;
                self.try_path(set.path(name), Rule::AddedLibc, &mut query).transpose()
            });
            self.emit(Event::SearchEnded);
            found.transpose()?
        };
        if found.is_none() {
            self.futile_paths += query.paths_tried;
        }
        found.ok_or_else(|| Error::new(name, query.failure))
    }

    #[inline(never)]
    fn find_in_bundle(&mut self, bundle: &Bundle, query: &mut NameSearch) -> Result<Option<Candidate>> {
        let (settings, &mut NameSearch { name, requester, .. }) = (self.settings, &mut *query);
        let is_left_to_host = |name: &[u8]| bundle.lets_host_provide(name, requester.object);
        if let Some(path) = bundle.newer_copy(name)
            && let Some(found) = self.try_path(path.to_vec(), Rule::SystemFolder, query)?
        {
            return Ok(Some(found));
        }
        if bundle.is_hosts_converter(name) {
            return self.try_path(name.to_vec(), Rule::Given, query);
        }
        if name.contains(&b'/') {
            let Some(path) = settings.expand(name, requester.object) else { return Ok(None) };
            let on_host = settings.files.absolute(&path).filter(|path| is_left_to_host(path));
            let mut paths = bundle.paths_for(&settings.files, &path).chain(on_host);
            return paths.find_map(|path| self.try_path(path, Rule::Given, query).transpose()).transpose();
        }
        self.emit(Event::SearchBegan { name, namespace: requester.namespace });
        let on_host = requester.host_places(settings).take_while(|_| is_left_to_host(name));
        let is_for_host = bundle.is_hosts_converter(requester.object.path());
        let found = requester
            .places(settings)
            .filter(|_| !is_for_host)
            .chain(on_host)
            .find_map(|it| self.try_place(it, query).transpose());
        self.emit(Event::SearchEnded);
        found.transpose()
    }

    /// Opens a file of the added glibc.
    #[cold]
    pub fn find_added(&mut self, path: &[u8], requester: &Requester) -> Result<Candidate> {
        let unchanged = &mut |path, _| Some(path);
        let mut query = NameSearch::new(path, requester, unchanged);
        self.try_path(path.to_vec(), Rule::AddedLibc, &mut query)?.ok_or_else(|| Error::new(path, query.failure))
    }

    /// Looks in one place only. This is how an explanation finds the copies that a search did not get to.
    pub fn find_in(&mut self, name: &[u8], place: Place, requester: &Requester) -> Result<Option<Candidate>> {
        self.try_place(place, &mut NameSearch::new(name, requester, &mut |path, _| Some(path)))
    }

    pub fn ld_cache(&mut self) -> Option<LdCache<'_>> {
        if !mem::replace(&mut self.has_opened_ld_cache, true) {
            let earlier = mem::take(&mut self.learned.ld_cache);
            let now = self.open_table(ld_cache::PATH, Rule::LdCache, |file| earlier.updated(file));
            self.learned.ld_cache = now.unwrap_or_default();
        }
        LdCache::parse(self.learned.ld_cache.bytes())
    }

    /// Maps one of the system's files that steer a load.
    pub fn read_table(&mut self, path: &[u8], rule: Rule) -> Option<FileView> {
        self.open_table(path, rule, FileView::whole)
    }

    fn open_table<T>(&mut self, path: &[u8], rule: Rule, read: impl FnOnce(&File) -> Result<T, Errno>) -> Option<T> {
        let table = self.settings.files.open(path).and_then(|file| {
            let is_readable = file.status.kind == FileType::RegularFile;
            Ok((is_readable.then(|| read(&file)).transpose()?, file.status.stamp))
        });
        let (contents, outcome) = match table {
            Ok((contents, stamp)) => (contents, Outcome::Table(stamp)),
            Err(errno) => (None, Outcome::Unopened(errno)),
        };
        self.note(path, rule, outcome);
        contents
    }

    fn try_place(&mut self, place: Place, query: &mut NameSearch) -> Result<Option<Candidate>> {
        let settings = self.settings;
        if place.rule == Rule::LdCache {
            self.emit(Event::SearchCache { path: ld_cache::PATH });
            let path = self.ld_cache().and_then(|cache| cache.lookup(query.name, &settings.hwcaps)).map(<[u8]>::to_vec);
            let allowed = |path: &Text| query.requester.uses_system_folders() || !settings.is_in_system_folder(path);
            return path.filter(allowed).map_or(Ok(None), |path| self.try_path(path, place.rule, query));
        }
        self.try_folders(place, query)
    }

    fn try_folders(&mut self, place: Place, query: &mut NameSearch) -> Result<Option<Candidate>> {
        if place.is_too_long() {
            return Err(Error::new(place.owner.path(), Cause::SearchPathTooLong));
        }
        if trace::enabled(Topics::LIBS) {
            self.trace_folders(place);
        }
        // libc is needed last, so a path that has been short until then will hardly be searched again.
        let may_recur = query.name != b"libc.so.6";
        for folder in place.folders(self.settings) {
            self.learned.listings.is_path_long |= may_recur && query.paths_tried >= LONG_SEARCH;
            for path in self.paths_in(&folder, query.name, place.rule) {
                if let Some(candidate) = self.try_path(path, place.rule, query)? {
                    return Ok(Some(candidate));
                }
            }
            if query.trouble != Trouble::Ignored && self.ends_list(&folder, query.last_errno) {
                query.trouble = Trouble::ListAbandoned;
                break;
            }
        }
        Ok(None)
    }

    /// Whether glibc leaves a list of folders after this error. It takes a relative folder to exist.
    fn ends_list(&self, folder: &[u8], errno: Errno) -> bool {
        let is_unusual = match errno {
            Errno::NOENT | Errno::ACCESS => false,
            Errno::NOTDIR => !self.settings.release().has(Behaviour::SearchesPastNonFolder),
            _ => true,
        };
        let exists = || self.settings.files.status(folder).is_ok_and(|status| status.kind == FileType::Directory);
        is_unusual && self.settings.bundle.is_none() && (!folder.starts_with(b"/") || exists())
    }

    #[cold]
    fn trace_folders(&self, place: Place) {
        let folders = &place.distinct_folders(self.settings).collect::<Vec<_>>().join(&b':');
        self.emit(Event::SearchPath {
            folders,
            what: place.rule.name(),
            owner: place.rule.owner().map(|_| place.owner),
        });
    }

    fn paths_in(&mut self, folder: &[u8], name: &[u8], rule: Rule) -> Vec<Text> {
        let mut subfolders = mem::take(&mut self.learned.subfolders);
        let paths = subfolders.paths(folder, name, self.settings, |path| self.is_folder(path, rule));
        self.learned.subfolders = subfolders;
        paths
    }

    fn is_folder(&mut self, path: &[u8], rule: Rule) -> bool {
        let files = &self.settings.files;
        let absent = self.learned.listings.rule_out(files, path)
            || match files.status(path) {
                Ok(status) => status.kind != FileType::Directory,
                Err(errno) => !is_transient(errno),
            };
        if absent {
            self.note(path, rule, Outcome::NoFolder);
        }
        !absent
    }

    fn try_path(&mut self, path: Text, rule: Rule, query: &mut NameSearch) -> Result<Option<Candidate>> {
        let set = self.settings.added_libc();
        let (path, rule) = set.and_then(|set| set.converter(&path)).map_or((path, rule), |own| (own, Rule::AddedLibc));
        if rule != Rule::Given {
            self.emit(Event::Trying { path: &path, rule: rule.name() });
        }
        query.paths_tried += 1;
        query.last_errno = Errno::NOENT;
        let Some(path) = (query.redirect)(path, rule) else { return Ok(None) };
        let files = &self.settings.files;
        let is_absent = rule.is_list_of_folders() && self.learned.listings.rule_out(files, &path);
        let opened = if is_absent { Err(Errno::NOENT) } else { files.open(&path) };
        let outcome = match opened {
            // No other file could be opened either.
            Err(errno @ (Errno::MFILE | Errno::NFILE)) => return Err(Error::new(query.name, Cause::CannotOpen(errno))),
            Err(errno) => {
                query.last_errno = errno;
                Outcome::Unopened(errno)
            }
            Ok(file) if rule == Rule::AddedLibc && set.is_some_and(|set| !is_private(&file.status, set.owner)) => {
                return Err(Error::new(&path, Cause::CannotOpen(Errno::PERM)));
            }
            Ok(file) if query.requester.setuid_only && !file.status.permissions.contains(Mode::SUID) => {
                Outcome::NotSetuid
            }
            Ok(file) => match read_layout(&file) {
                Err(Cause::Malformed(fault @ (Malformed::OtherClass | Malformed::OtherMachine(_)))) => {
                    Outcome::Foreign(file.status.stamp, fault)
                }
                layout => {
                    self.note(&path, rule, Outcome::Final(file.status.stamp));
                    let layout = layout.map_err(|cause| Error::new(&path, cause))?;
                    return Ok(Some(Candidate { path, file, layout, rule }));
                }
            },
        };
        match outcome {
            Outcome::Foreign(_, Malformed::OtherClass) => query.failure = Malformed::OtherClass.into(),
            Outcome::Unopened(errno) if rule == Rule::Given => query.failure = Cause::CannotOpen(errno),
            _ => {}
        }
        self.note(&path, rule, outcome);
        Ok(None)
    }

    #[inline(always)]
    fn emit(&self, event: Event) {
        if self.is_traced {
            trace::emit(event);
        }
    }

    fn note(&mut self, path: &[u8], rule: Rule, outcome: Outcome) {
        if let Some(log) = &mut self.log {
            log.push(Attempt { path: path.to_vec(), rule, outcome });
        }
    }
}
