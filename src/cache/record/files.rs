//! What a recording keeps of its members' files, so that a launch can tell whether they are still the same.

use alloc::vec::Vec;

use super::SearchResult;
use crate::cache::fingerprint::{Fingerprint, parts_of};
use crate::cache::format::member::members;
use crate::cache::validate::stamps::{Proof, StampCheck};
use crate::cache::{Mode, Unusable};
use crate::elf::Span;
use crate::object::Object;
use crate::sys::file::Stamp;

pub struct RecordedFile {
    pub stamp: Stamp,
    parts: Vec<Span>,
    hash: u64,
}

impl RecordedFile {
    pub fn contents(&self) -> Fingerprint<'_> {
        Fingerprint { parts: &self.parts, hash: self.hash }
    }
}

impl SearchResult<'_> {
    /// One for each member. [`crate::cache::Closure::is_file_of`] is their reader.
    pub(super) fn recorded_files(&self, mode: Mode, stamps: &mut StampCheck) -> Result<Vec<RecordedFile>, Unusable> {
        members(self.graph).map(|node| self.recorded_file(&node.object, mode, stamps)).collect()
    }

    fn recorded_file(&self, object: &Object, mode: Mode, stamps: &mut StampCheck) -> Result<RecordedFile, Unusable> {
        let (path, stamp) = self.file_of(object);
        let kept = match (mode, stamps.proof(path, &stamp)) {
            // Devices are numbered anew in each boot.
            (Mode::Prebuilt, Ok(Proof::Stamp)) => Stamp { device: 0, ..stamp },
            (Mode::Prebuilt, _) => Stamp { size: stamp.size, ..Stamp::default() },
            (_, Ok(Proof::Stamp | Proof::StampInThisBoot)) => {
                return Ok(RecordedFile { stamp, parts: Vec::new(), hash: 0 });
            }
            (_, proof) => proof.map(|_| stamp)?,
        };
        // Without a build id, libc's profile was chosen by its code.
        let is_whole = self.libc == Some(object.id) && object.build_id().is_none();
        let (parts, hash) = Fingerprint::take(path, stamp, |file| match is_whole {
            true => Some([Span { start: 0, size: stamp.size }].into()),
            false => parts_of(object, file, mode),
        })?;
        Ok(RecordedFile { stamp: kept, parts, hash })
    }
}
