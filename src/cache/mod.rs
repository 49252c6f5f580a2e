//! The launch cache: a recording of an uncached launch, and all that shows whether it still holds.
//!
//! A closure keeps the objects, their order and their chained fixups. An image is a closure that also keeps the
//! data pages, fixed up for one set of addresses. A prebuilt closure depends on no boot, inode or
//! processor. docs/cache.md describes the format and what is trusted.

#![forbid(unsafe_code)]

mod codec;
mod copies;
mod eviction;
mod fingerprint;
mod first_launches;
mod folder;
mod format;
mod image;
mod invocation;
mod location;
mod memo;
mod prebuilt;
mod program;
mod record;
mod replay;
mod store;
#[cfg(test)]
mod tests;
mod validate;
mod verdict;

pub use copies::Copies;
pub use eviction::{Budget, is_abandoned, note_use};
pub use first_launches::has_run_before;
pub use folder::{FileKind, Folder, Listed, SYSTEM_FOLDER};
pub use format::closure::{Closure, Facts};
pub use format::entry::{Entry, RecordedProgram};
pub use format::member::{Member, MemberHeader};
pub use invocation::{Invocation, Selection};
pub use location::{FolderVariables, Location};
pub use memo::Memo;
pub use prebuilt::anchor::Anchor;
pub use prebuilt::data_files;
pub use prebuilt::read_ahead::{UsedFile, UsedFiles};
pub use program::ProgramFile;
pub use record::collect::Collector;
pub use record::pending::{PendingFile, Relocated};
pub use record::{Recording, SearchResult};
pub use replay::{Placed, Replay, ReplayContext};
pub use store::{KeySettings, Selector, Store};
pub use validate::key::Key;
pub use verdict::{Hit, Stored, Training, judge};

use crate::sys::Errno;
use crate::text;
use crate::text::{Piece, Text};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Closure,
    Image,
    Prebuilt,
}

impl Mode {
    pub fn name(self) -> &'static str {
        match self {
            Mode::Closure => "closure",
            Mode::Image => "image",
            Mode::Prebuilt => "prebuilt",
        }
    }

    /// From a value of MYLD_CACHE.
    pub fn named(name: &[u8]) -> Option<Mode> {
        [Mode::Closure, Mode::Image].into_iter().find(|mode| mode.name().as_bytes() == name)
    }
}

/// Why the cache is of no use to a launch. It is never an error: the launch goes on without.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Unusable {
    Absent,
    /// The folder or the file is not the user's alone.
    Untrusted,
    /// The folder cannot be created, because this one is missing.
    NoParent(Text),
    Damaged,
    /// From another boot, build of myld or processor.
    Foreign,
    OtherBuild,
    OtherHwcaps,
    /// The launch is of a kind that the cache does not serve.
    Declined(&'static str),
    Changed(Text),
    /// The file's timestamps could not yet show a further change.
    TooRecent(Text),
    /// No path leads to the program's file.
    Unidentified,
    /// An address of the image is in use.
    Occupied,
    /// Without MYLD_CACHE, only a launch that repeats is recorded.
    FirstLaunch,
    Full,
    System(Errno),
}

impl From<Errno> for Unusable {
    fn from(errno: Errno) -> Unusable {
        Unusable::System(errno)
    }
}

impl Piece for Unusable {
    fn append_to(&self, out: &mut Text) {
        out.append(&mut match self {
            Unusable::Absent => text!["nothing is recorded"],
            Unusable::Untrusted => text!["another user owns the folder or file, or can write to it"],
            Unusable::NoParent(path) => text![path, ", which is to hold the cache's folder, does not exist"],
            Unusable::Damaged => text!["the file is damaged"],
            Unusable::Foreign => text!["recorded in another boot, by another build or on another processor"],
            Unusable::OtherBuild => text!["made by another build of myld"],
            Unusable::OtherHwcaps => text!["this processor's hwcaps may select other libraries"],
            Unusable::Declined(why) => text![why],
            Unusable::Changed(path) => text![path, " has changed"],
            Unusable::TooRecent(path) => text![path, " was changed a moment ago"],
            Unusable::Unidentified => text!["the program's file cannot be identified"],
            Unusable::Occupied => text!["an address of the image is taken"],
            Unusable::FirstLaunch => text!["this is its first launch; the next one is recorded"],
            Unusable::Full => text!["the cache is full, and is being thinned out"],
            Unusable::System(errno) => text![errno],
        });
    }
}
