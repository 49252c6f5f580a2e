//! The launch cache: a recording of an uncached launch, and all that shows whether it still holds.
//!
//! A closure keeps the objects, their order and their chained fixups. An image is a closure that also keeps the
//! data pages, fixed up for one set of addresses. docs/cache.md describes the format and what is trusted.

#![forbid(unsafe_code)]

mod chain;
mod closure;
mod codec;
mod draft;
mod entry;
mod folder;
mod key;
mod record;
mod replay;
#[cfg(test)]
mod tests;
mod witness;

pub use chain::Collector;
pub use closure::{Closure, Facts, Member};
pub use draft::{Draft, Linked};
pub use entry::Entry;
pub use folder::{Folder, LIMIT, Listed};
pub use key::Key;
pub use record::{Recording, is_filtered};
pub use replay::{Mapped, Program, Replay};

use crate::text::Text;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Closure,
    Image,
}

impl Mode {
    pub fn name(self) -> &'static str {
        match self {
            Mode::Closure => "closure",
            Mode::Image => "image",
        }
    }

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
    Damaged,
    /// From another boot, build of myld or processor.
    Foreign,
    Changed(Text),
    /// The file's timestamps could not yet show a further change.
    TooRecent(Text),
    /// The file lies on a file system where its identity and timestamps prove nothing.
    Unverifiable(Text),
    /// No path leads to the program's file.
    Unidentified,
    /// An address of the image is in use.
    Occupied,
    System(crate::sys::Errno),
}

impl From<crate::sys::Errno> for Unusable {
    fn from(errno: crate::sys::Errno) -> Unusable {
        Unusable::System(errno)
    }
}

impl crate::text::Piece for Unusable {
    fn append_to(&self, out: &mut Text) {
        out.append(&mut match self {
            Unusable::Absent => crate::text!["nothing is recorded"],
            Unusable::Untrusted => crate::text!["another user owns the folder or file, or can write to it"],
            Unusable::Damaged => crate::text!["the file is damaged"],
            Unusable::Foreign => crate::text!["recorded in another boot, by another build or on another processor"],
            Unusable::Changed(path) => crate::text![path, " has changed"],
            Unusable::TooRecent(path) => crate::text![path, " was changed a moment ago"],
            Unusable::Unverifiable(path) => crate::text![path, " is on a file system that cannot be checked"],
            Unusable::Unidentified => crate::text!["the program's file cannot be identified"],
            Unusable::Occupied => crate::text!["an address of the image is taken"],
            Unusable::System(errno) => crate::text![errno],
        });
    }
}
