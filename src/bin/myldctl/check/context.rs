//! Where a file is to load: on which system, and in which program.

use std::path::Path;
use std::rc::Rc;

use myld::elf::dynamic::DF_1_PIE;
use myld::graph::inspect_file;
use myld::object::{Identity, Object, Role};
use myld::search::{Candidate, Settings};
use myld::sys::file::FileSystem;
use myld::text::{Text, split_path};

use crate::inspect::Inspection;
use crate::target::{Target, Unloadable};

pub struct LoadContext<'a> {
    pub target: &'a Target,
    pub settings: Rc<Settings<'static>>,
    pub host: Option<Inspection>,
    /// The host opens only the libraries whose paths begin with this.
    pub hosted: Text,
}

/// A file to check.
#[derive(Clone)]
pub struct Entry {
    pub path: Text,
    /// It is not in the target's root, though its libraries are.
    pub is_outside: bool,
}

impl LoadContext<'_> {
    pub fn locate(&self, file: &Path) -> Entry {
        let (files, path) = self.target.locate(file, &self.settings.files);
        Entry { path, is_outside: !std::ptr::eq(files, &self.settings.files) }
    }

    pub fn files_of(&self, entry: &Entry) -> &FileSystem {
        static OUTSIDE: FileSystem = FileSystem::OWN;
        if entry.is_outside { &OUTSIDE } else { &self.settings.files }
    }

    /// The file by itself, without its libraries.
    pub fn peek(&self, entry: &Entry) -> Option<Object> {
        inspect_file(self.files_of(entry), &entry.path, Identity::apart(Role::Program)).ok()
    }

    /// A library as the host would open it, and anything else as a launch would load it.
    pub fn inspect(&self, entry: &Entry) -> Result<Inspection, Unloadable> {
        let host = self.host.as_ref().filter(|_| entry.path.starts_with(&self.hosted));
        match host.filter(|_| !self.peek(entry).is_some_and(|file| is_program(&file))) {
            Some(host) => self.open_in(host, entry),
            None => self.target.launch(Rc::clone(&self.settings), self.files_of(entry), &entry.path),
        }
    }

    /// A program as a launch with raised privileges would load it.
    pub fn inspect_securely(&self, entry: &Entry) -> Result<Inspection, Unloadable> {
        let settings = self.target.secure_settings(&self.settings, &entry.path);
        self.target.launch(Rc::new(settings), self.files_of(entry), &entry.path)
    }

    /// What would come of opening `entry` in the process that `earlier` describes.
    pub fn open_in(&self, earlier: &Inspection, entry: &Entry) -> Result<Inspection, Unloadable> {
        let files = self.files_of(entry);
        let survey = Candidate::open(files, &entry.path).and_then(|file| earlier.survey.open(file, &earlier.settings));
        let survey = survey.map_err(|error| Unloadable::new(&error, files))?;
        Ok(Inspection::new(Rc::clone(&earlier.settings), survey, None))
    }
}

/// Old link editors did not mark a position-independent program, and a few libraries have an interpreter too.
pub fn is_program(file: &Object) -> bool {
    let is_marked = file.layout().has_fixed_address() || file.dynamic().has_flag_1(DF_1_PIE);
    is_marked || (file.interpreter().is_some() && file.soname().is_none() && !has_library_name(file.path()))
}

/// As `libx.so`, `libx.so.1.2` and Node's `x.node`.
pub fn has_library_name(path: &[u8]) -> bool {
    let parts = split_path(path).1.rsplit(|&byte| byte == b'.');
    let mut parts = parts.skip_while(|part| part.first().is_some_and(u8::is_ascii_digit));
    matches!(parts.next(), Some(b"so" | b"node")) && parts.next().is_some()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_librarys_name_may_end_in_a_version() {
        let is_library = |name: &&str| super::has_library_name(name.as_bytes());
        assert!(["a/libx.so", "libx.so.1.2", "m.cpython-311-x86_64-linux-gnu.so", "x.node"].iter().all(is_library));
        assert!(!["so", "libx.so.debug", "libx.so.1-gdb.py", "ld.so.conf", "a.so/b"].iter().any(is_library));
    }
}
