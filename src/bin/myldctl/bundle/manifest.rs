//! Writing the file that tells the loader how a bundle is laid out.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use myld::search::bundle::{Bundle, key};
use myld::text;

use super::host::{DRIVERS, NSS_MODULES};
use crate::output::Name;
use crate::paths::path_of;

/// The libraries that a PyInstaller program unpacks from its own file, into a new folder each time.
const UNPACKED: &str = "*/_MEI*/*";

pub struct Manifest(Vec<u8>);

impl Manifest {
    /// Each program's folder becomes `bin`, and what lies around it keeps its distance.
    pub fn new(programs: &[&Path], host_patterns: &[OsString]) -> Result<Manifest> {
        let mut manifest = Manifest(Vec::new());
        for folder in programs.iter().filter_map(|program| program.parent()).filter(|it| it.parent().is_some()) {
            manifest.add(key::PROGRAMS, folder.as_os_str().as_bytes())?;
            // The libraries around /usr/lib/NAME are not that program's own.
            let is_in_system = folder.starts_with("/usr") && !folder.ends_with("bin") && !folder.ends_with("sbin");
            if let Some(prefix) = folder.parent().filter(|prefix| !is_in_system && prefix.parent().is_some()) {
                manifest.add(key::PREFIX, prefix.as_os_str().as_bytes())?;
            }
        }
        let patterns = DRIVERS.split(' ').chain([NSS_MODULES, UNPACKED]).map(str::as_bytes);
        let patterns = patterns.chain(host_patterns.iter().map(|it| it.as_bytes()));
        patterns.into_iter().try_for_each(|pattern| manifest.add(key::HOST, pattern))?;
        Ok(manifest)
    }

    pub fn add(&mut self, key: &'static str, value: &[u8]) -> Result<()> {
        ensure!(!value.contains(&b'\n'), "a bundle cannot refer to {}, which has a line break", Name::of(value));
        if !self.rules().values(key).any(|known| known == value) {
            self.0.extend(text![key, " ", value, "\n"]);
        }
        Ok(())
    }

    /// As it is written. The loader drops white space from the end of a line.
    pub fn file(&self) -> Vec<u8> {
        let guard = |line: &[u8]| line.last().is_some_and(u8::is_ascii_whitespace).then_some("/");
        text::items(&self.0, b"\n").flat_map(|line| text![line, guard(line), "\n"]).collect()
    }

    /// Has the programs find the bundle's copy when they ask for `path`, or for anything below it.
    pub fn redirect(&mut self, path: &Path) -> Result<()> {
        for path in [std::path::absolute(path)?, path.canonicalize()?] {
            if !self.redirects(&path) {
                self.add(key::DATA, &text::plain_path(path.as_os_str().as_bytes()))?;
            }
        }
        Ok(())
    }

    pub fn redirects(&self, path: &Path) -> bool {
        self.redirected().any(|known| path.starts_with(known))
    }

    pub fn redirected(&self) -> impl Iterator<Item = &Path> {
        self.rules().values(key::DATA).map(path_of)
    }

    /// The programs' folders and prefixes.
    pub fn moved_folders(&self) -> impl Iterator<Item = &Path> {
        self.rules().values(key::PROGRAMS).chain(self.rules().values(key::PREFIX)).map(path_of)
    }

    /// Whether starting `path` starts a named program.
    pub fn names_program(&self, path: &Path) -> bool {
        self.rules().program_at(path.as_os_str().as_bytes()).is_some()
    }

    /// Where the file with this absolute path goes, from the bundle's top.
    pub fn place(&self, path: &Path) -> PathBuf {
        OsString::from_vec(self.rules().place(path.as_os_str().as_bytes())).into()
    }

    pub fn is_hosts(&self, name: &[u8]) -> bool {
        self.rules().is_hosts(name)
    }

    fn rules(&self) -> Bundle<'_> {
        Bundle { root: b"", manifest: &self.0 }
    }
}
