//! Deciding whether a launch's files are fit to be recorded.

pub mod collect;
pub mod draft;

use crate::cache::codec::Encoder;
use crate::cache::folder::Folder;
use crate::cache::format::member::members;
use crate::cache::validate::paths::{self, PathCheck};
use crate::cache::validate::stamps::{LOCAL, StampCheck};
use crate::cache::{Key, Mode, Unusable};
use crate::graph::Graph;
use crate::object::NamespaceId;
use crate::search::{Attempt, Outcome, Settings};
use crate::sys::Errno;
use crate::sys::file::{FileSystem, Stamp};
use crate::text::Text;
use collect::Collector;

/// A launch whose files have been found, and are fit to be recorded.
pub struct Recording {
    pub(super) folder: Folder,
    pub(super) name: Text,
    pub(super) mode: Mode,
    pub(super) now: i64,
    /// Its resolved path and its stamp.
    pub(super) program: (Text, Stamp),
    /// Their number, and their encoding.
    pub(super) path_checks: (usize, Encoder),
    pub collector: Collector,
}

/// Under valgrind, /proc/self/exe opens the program but has the status of valgrind's own file.
fn identify((path, stamp): (&[u8], Stamp)) -> Result<(Text, Stamp), Unusable> {
    let is_that_file = |path: &Text| FileSystem::OWN.status(path).is_ok_and(|it| it.stamp.is_same_file(&stamp));
    FileSystem::OWN.resolve(path).filter(is_that_file).map(|path| (path, stamp)).ok_or(Unusable::Unidentified)
}

impl Recording {
    /// `now` is from before the search. `folder` is only called once the files have passed.
    pub fn begin(
        key: &Key,
        now: i64,
        program: (&[u8], Stamp),
        (graph, settings, attempts): (&Graph, &Settings, &[Attempt]),
        folder: impl FnOnce() -> Result<Folder, Unusable>,
    ) -> Result<Recording, Unusable> {
        let (mut stamps, program) = (StampCheck::new(now), identify(program)?);
        stamps.check(&program.0, &program.1)?;
        for source in members(graph).skip(1).map(|node| &node.object.source) {
            stamps.check(source.path.as_bytes(), &source.stamp.unwrap_or_default())?;
        }
        // A launch opens each member by its path in any case.
        let is_member = |attempt: &Attempt| {
            let node = graph.find_name(NamespaceId::BASE, &attempt.path);
            node.is_some_and(|node| {
                node.object.path() == attempt.path
                    && node.object.source.stamp.map(Outcome::Final) == Some(attempt.outcome)
            })
        };
        let mut path_checks = Encoder::default();
        let others =
            attempts.iter().filter(|attempt| !matches!(attempt.outcome, Outcome::Final(_)) || !is_member(attempt));
        let mut count = paths::gather(others, &mut stamps, &mut path_checks)?;
        if let Some(expected) = settings.multiarch_if_asked() {
            PathCheck::IsFolder { path: Settings::MULTIARCH_MARK, expected }.encode(&mut path_checks);
            count += 1;
        }
        Ok(Recording {
            folder: folder()?,
            name: key.file_name(),
            mode: key.mode,
            now,
            program,
            path_checks: (count, path_checks),
            collector: Collector::default(),
        })
    }

    /// An image's pages are read for as long as the process runs, so no other machine may be able to change them.
    /// And a program may make a library's data executable, which `noexec` forbids for pages of that file system.
    pub(super) fn can_hold_image(&self) -> Result<bool, Errno> {
        let file_system = self.folder.file_system()?;
        Ok(LOCAL.contains(&(file_system.f_type as u32)) && file_system.f_flags as u64 & libc::ST_NOEXEC == 0)
    }
}
