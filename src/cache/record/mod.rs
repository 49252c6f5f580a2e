//! Deciding whether a launch's files are fit to be recorded.

pub mod collect;
mod files;
pub mod pending;
mod search_log;

use alloc::vec::Vec;

use crate::cache::codec::Encoder;
use crate::cache::eviction::Budget;
use crate::cache::folder::Folder;
use crate::cache::prebuilt::anchor::Anchor;
use crate::cache::validate::paths::{self, PathCheck};
use crate::cache::validate::stamps::StampCheck;
use crate::cache::{Key, Mode, Unusable};
use crate::graph::Graph;
use crate::object::{NamespaceId, Object, ObjectId};
use crate::search::{Attempt, Outcome, Settings};
use crate::sys::Errno;
use crate::sys::file::{FileSystem, Stamp};
use crate::sys::magic::is_local;
use crate::text::Text;
use collect::Collector;
use files::RecordedFile;
use search_log::SearchLog;

/// A launch whose files have been found, and are fit to be recorded.
pub struct Recording {
    pub(super) folder: Folder,
    /// Prebuilt closures have none.
    pub(super) budget: Option<Budget>,
    pub(super) name: Text,
    pub(super) mode: Mode,
    pub(super) now: i64,
    /// Its resolved path and its stamp.
    pub(super) program: (Text, Stamp),
    /// One for each member.
    files: Vec<RecordedFile>,
    /// The closure's path checks and conditions.
    pub(super) checks: Encoder,
    pub collector: Collector,
}

/// What the search of a launch came to.
#[derive(Clone, Copy)]
pub struct SearchResult<'a> {
    /// The path that it was opened by, and its stamp.
    pub program: (&'a [u8], Stamp),
    pub graph: &'a Graph,
    pub settings: &'a Settings<'a>,
    pub attempts: &'a [Attempt],
    pub libc: Option<ObjectId>,
}

impl SearchResult<'_> {
    /// Under valgrind, /proc/self/exe opens the program but has the status of valgrind's own file.
    fn identify_program(&self) -> Result<(Text, Stamp), Unusable> {
        let (path, stamp) = self.program;
        let is_that_file = |path: &Text| FileSystem::OWN.status(path).is_ok_and(|it| it.stamp.is_same_file(&stamp));
        FileSystem::OWN.resolve(path).filter(is_that_file).map(|path| (path, stamp)).ok_or(Unusable::Unidentified)
    }

    fn file_of<'o>(&'o self, object: &'o Object) -> (&'o [u8], Stamp) {
        match object.id {
            ObjectId::PROGRAM => self.program,
            _ => (object.path(), object.source.stamp.unwrap_or_default()),
        }
    }

    /// A launch opens each member by its path in any case.
    fn other_attempts(&self) -> impl Iterator<Item = &Attempt> {
        let is_member = |attempt: &Attempt| {
            self.graph.find_name(NamespaceId::BASE, &attempt.path).is_some_and(|node| {
                node.object.path() == attempt.path
                    && node.object.source.stamp.map(Outcome::Final) == Some(attempt.outcome)
            })
        };
        self.attempts.iter().filter(move |it| !matches!(it.outcome, Outcome::Final(_)) || !is_member(it))
    }

    /// Completes the list of the `count` path checks in `encoded`.
    fn path_check_list(&self, count: usize, mut encoded: Encoder) -> Encoder {
        let (mut list, scheme) = (Encoder::default(), self.settings.scheme_if_asked());
        scheme.inspect(|&scheme| PathCheck::Scheme(scheme).encode(&mut encoded));
        list.count(count + usize::from(scheme.is_some()));
        list.0.append(&mut encoded.0);
        list
    }
}

impl Recording {
    /// `now` is from before the search. `folder` is only called once the files have passed.
    pub fn begin(
        key: &Key,
        now: i64,
        found: SearchResult,
        folder: impl FnOnce() -> Result<Folder, Unusable>,
    ) -> Result<Recording, Unusable> {
        let (mut stamps, program) = (StampCheck::new(now), found.identify_program()?);
        let found = SearchResult { program: (&program.0, program.1), ..found };
        let files = found.recorded_files(key.mode, &mut stamps)?;
        let mut path_checks = Encoder::default();
        let count = paths::gather(found.other_attempts(), Some(&mut stamps), &mut path_checks)?;
        let mut checks = found.path_check_list(count, path_checks);
        checks.count(0);
        let (folder, name, collector) = (folder()?, key.file_name(), Collector::default());
        // A full disk is found out before the work of recording.
        let budget = Some(Budget::of(&folder).and_then(|budget| budget.allows(0).map(|()| budget))?);
        Ok(Recording { folder, budget, name, mode: key.mode, now, program, files, checks, collector })
    }

    /// A relocatable closure has an `anchor`.
    pub fn prebuild(
        key: &Key,
        now: i64,
        found: SearchResult,
        folder: Folder,
        anchor: Option<Anchor>,
    ) -> Result<Recording, Unusable> {
        let (program, attempts) = (found.identify_program()?, &found.other_attempts().collect::<Vec<_>>());
        let found = SearchResult { program: (&program.0, program.1), ..found };
        let files = found.recorded_files(Mode::Prebuilt, &mut StampCheck::new(now))?;
        let log = SearchLog { found, attempts, anchor, key: key.settings() };
        let mut path_checks = Encoder::default();
        let count = log.encode_path_checks(&mut path_checks)?;
        let mut checks = found.path_check_list(count, path_checks);
        checks.count(1);
        log.encode_conditions(&mut checks)?;
        let (name, collector) = (key.file_name(), Collector::default());
        Ok(Recording { folder, budget: None, name, mode: Mode::Prebuilt, now, program, files, checks, collector })
    }

    /// An image's pages are read for as long as the process runs, so no other machine may be able to change them.
    /// And a program may make a library's data executable, which `noexec` forbids for pages of that file system.
    pub(super) fn can_hold_image(&self) -> Result<bool, Errno> {
        let file_system = self.folder.file_system()?;
        Ok(is_local(file_system.f_type as u32) && file_system.f_flags as u64 & libc::ST_NOEXEC == 0)
    }
}
