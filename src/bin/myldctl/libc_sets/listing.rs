//! The added sets, as reports show them.

use std::fmt;
use std::io::{self, Write};

use myld::explain::versions;
use myld::glibc::sets::Catalogue;
use myld::object::Role;
use myld::search::libc_set::{LibcSet, RuntimeLibrary};
use myld::text;
use serde::Serialize;

use crate::output::Name;
use crate::paths::path_of;
use crate::system::{self, map_file};

#[derive(Serialize)]
pub struct AddedSet {
    pub release: Name,
    pub folder: Name,
    runtimes: Vec<AddedRuntime>,
}

#[derive(Serialize)]
struct AddedRuntime {
    name: Name,
    /// The highest symbol version that it defines.
    newest_version: Option<Name>,
}

impl AddedSet {
    pub fn of(set: &LibcSet) -> AddedSet {
        let describe = |RuntimeLibrary { soname, .. }: &RuntimeLibrary| {
            let library = map_file(path_of(&set.path(soname)), Role::Library).ok();
            let is_main = |version: &&[u8]| matches!(versions::split(version).0, b"GLIBCXX_" | b"GCC_");
            let newest = library.as_ref().and_then(|it| versions::newest(versions::defined(it).filter(is_main)));
            AddedRuntime { name: Name::of(soname), newest_version: newest.map(Name::of) }
        };
        let runtimes = set.runtimes.iter().map(describe).collect();
        AddedSet { release: Name(text![set.release]), folder: Name::of(&set.folder), runtimes }
    }
}

impl fmt::Display for AddedSet {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "glibc {}", self.release)?;
        for runtime in &self.runtimes {
            write!(out, ", {}", runtime.name)?;
            runtime.newest_version.iter().try_for_each(|version| write!(out, " ({version})"))?;
        }
        write!(out, " in {}", self.folder)
    }
}

/// Those that a launch from here may use. It warns of the others.
pub fn added_sets() -> Vec<AddedSet> {
    let catalogue = Catalogue::read(&system::reader());
    catalogue.ignored.iter().for_each(|sentence| log::warn!("{}", Name::of(sentence)));
    catalogue.sets.into_iter().map(AddedSet::of).collect()
}

pub fn write(out: &mut dyn Write, sets: &[AddedSet]) -> io::Result<()> {
    if sets.is_empty() {
        return writeln!(out, "no glibc has been added");
    }
    sets.iter().try_for_each(|set| writeln!(out, "{set}"))
}
