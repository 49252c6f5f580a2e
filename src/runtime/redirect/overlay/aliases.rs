//! What each distribution keeps at a path of its own, such as the trust store, and programs look for at just one.

use alloc::vec::Vec;

use super::host::is_folder;
use crate::search::bundle::{Bundle, below, key};
use crate::sys::Errno;
use crate::sys::file::FileSystem;
use crate::text;
use crate::text::{Text, items};

pub struct Aliases {
    bundle: &'static Bundle<'static>,
    /// Each path, with the manifest's line that has it.
    paths: Vec<(&'static [u8], &'static [u8])>,
}

impl Aliases {
    pub fn of(bundle: &'static Bundle) -> Aliases {
        let mut paths = Vec::new();
        for line in bundle.values(key::ALIAS) {
            items(line, b" ").filter(|path| path.starts_with(b"/")).for_each(|path| paths.push((path, line)));
        }
        Aliases { bundle, paths }
    }

    /// The file to read for this plain path, if it is an alias or lies in one, and there is any.
    pub fn source(&self, path: &[u8]) -> Option<Text> {
        let &(asked, line) = self.paths.iter().find(|(alias, _)| below(path, alias).is_some())?;
        let place = |alias: &[u8]| if alias.starts_with(b"/") { alias.to_vec() } else { self.bundle.path(alias) };
        // A store that the host keeps from this user is still the one that counts.
        let exists = |alias: &Text| !matches!(FileSystem::OWN.status(alias), Err(Errno::NOENT | Errno::NOTDIR));
        let found = [asked].into_iter().chain(items(line, b" ")).map(place).find(exists)?;
        // Included files may add to a folder.
        Some(text![found, &path[asked.len()..]]).filter(|source| exists(source) && !(source == path && is_folder(path)))
    }
}
