//! The sets that a process may use. Their code runs, so their folders are trusted as those of learned profiles are.

use alloc::vec::Vec;

use bytemuck::{Pod, Zeroable};

use super::index;
use crate::glibc::profile::learned::{Fault, ProfileFolder, Reader, SYSTEM_SETS};
use crate::release::Release;
use crate::search::libc_set::LibcSet;
use crate::sys::file::FileSystem;
use crate::sys::hash_bytes;
use crate::sys::trust::is_private;
use crate::text::{Text, join_path, split_path};
use crate::{append, text};

#[derive(Default)]
pub struct Catalogue {
    /// The oldest first. Of two with one release, the user's own comes before the system's.
    pub sets: Vec<&'static LibcSet>,
    /// A sentence on each index or set that is there and cannot be used.
    pub ignored: Vec<Text>,
}

/// How a recording refers to the set that its launch chose, and to all that there were to choose from.
#[derive(Clone, Copy, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct SetReference(u64);

impl SetReference {
    pub fn is_none(self) -> bool {
        self == SetReference::default()
    }
}

/// Has the sets that root has added.
pub fn system_folder(reader: &Reader) -> ProfileFolder {
    ProfileFolder { path: SYSTEM_SETS.to_vec(), ..reader.system_folder() }
}

/// A user's folder of sets, from that user's folder of profiles.
pub fn folder_beside(profiles: ProfileFolder) -> ProfileFolder {
    ProfileFolder { path: join_path(split_path(&profiles.path).0, b"libc"), ..profiles }
}

impl Catalogue {
    /// The folders that are read, the user's first. Secure mode has none.
    pub fn folders(reader: &Reader) -> Vec<ProfileFolder> {
        if reader.secure {
            return Vec::new();
        }
        let mut folders: Vec<_> =
            reader.chosen_folder().into_iter().chain(reader.account_folder()).map(folder_beside).collect();
        folders.dedup();
        folders.push(system_folder(reader));
        folders
    }

    #[cold]
    pub fn read(reader: &Reader) -> Catalogue {
        let mut catalogue = Catalogue::default();
        for home in Catalogue::folders(reader) {
            match Catalogue::listed_in(&home) {
                Ok(sets) => sets.leak().iter().for_each(|set| catalogue.add(set)),
                Err(why) => catalogue.ignore(&join_path(&home.path, index::NAME), &why),
            }
        }
        catalogue
    }

    /// What one folder's index has. An error says what is wrong with that file.
    pub fn listed_in(home: &ProfileFolder) -> Result<Vec<LibcSet>, Text> {
        let index = home.read_file(index::NAME).map_err(|fault| text![fault])?;
        index.map_or(Ok(Vec::new()), |index| index::parse(&index, home).map_err(|fault| text![fault]))
    }

    fn add(&mut self, set: &'static LibcSet) {
        match FileSystem::OWN.link_status(&set.folder) {
            Ok(status) if is_private(&status, set.owner) => {
                self.sets.insert(self.sets.partition_point(|other| other.release <= set.release), set)
            }
            Ok(_) => self.ignore(&set.folder, &text![Fault::Untrusted]),
            Err(errno) => self.ignore(&set.folder, &text![errno]),
        }
    }

    fn ignore(&mut self, path: &[u8], why: &[u8]) {
        self.ignored.push(text![path, " is ignored: ", why]);
    }

    pub fn find(&self, release: Release) -> Option<&'static LibcSet> {
        self.sets.iter().copied().find(|set| set.release == release)
    }

    /// For a user who has asked for a release that [`Catalogue::find`] does not have.
    #[cold]
    pub fn explain_absence(&self, release: Release) -> Text {
        let mut message = text!["glibc ", release, " has not been added"];
        self.ignored.iter().for_each(|sentence| append![&mut message; "\n  ", sentence]);
        self.sets.iter().for_each(|set| append![&mut message; "\n  glibc ", set.release, " is in ", set.folder]);
        text![message, "\n  fix: add it with `myldctl libc add PATH`, from .deb files or another system's root"]
    }

    pub fn reference(&self, chosen: &LibcSet) -> SetReference {
        let mut all = chosen.folder.clone();
        self.sets.iter().for_each(|set| append![&mut all; "\0", set.folder, "\0", set.digest]);
        SetReference(hash_bytes(&all) | 1)
    }

    /// `None` if a set has come, gone or changed, since the choice might be another now.
    pub fn resolve(&self, reference: SetReference) -> Option<&'static LibcSet> {
        self.sets.iter().copied().find(|set| self.reference(set) == reference)
    }
}
