//! The binaries of a wheel or another zip file, unpacked into a private folder.

use std::fs::{self, File};
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use zip::ZipArchive;

use super::folder::{START, is_binary};
use super::wheel::Wheel;
use crate::output::Name;
use crate::paths::{confined, path_of};
use crate::temporary::Temporary;

const MOST_ENTRIES: usize = 500_000;
/// How many symbolic links may lead to each other.
const LONGEST_CHAIN: usize = 8;

pub struct Unpacked {
    pub folder: Temporary,
    /// For a wheel, the folder is the prefix that it is installed in.
    pub wheel: Option<Wheel>,
}

pub fn is_zip(path: &Path) -> bool {
    let mut start = [0; 4];
    let is_read = path.is_file() && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok();
    is_read && matches!(&start, b"PK\x03\x04" | b"PK\x05\x06")
}

impl Unpacked {
    pub fn new(wheel: Option<Wheel>) -> Result<Unpacked> {
        Ok(Unpacked {
            folder: Temporary::folder(&std::env::temp_dir(), 0o700).context("cannot make a temporary folder")?,
            wheel,
        })
    }

    /// Writes at most `limit` bytes, whatever sizes the archive states. No path or link can lead out of the folder.
    pub fn fill(&self, archive: &Path, limit: u64) -> Result<()> {
        let mut zip = ZipArchive::new(BufReader::new(File::open(archive)?))?;
        ensure!(zip.len() <= MOST_ENTRIES, "it has more than {MOST_ENTRIES} entries");
        let is_wheel = self.wheel.is_some();
        let (mut left, mut links) = (limit, Vec::new());
        for index in 0..zip.len() {
            let mut entry = zip.by_index(index)?;
            let name = Name::of(entry.name_raw());
            let Some(path) = confined(path_of(&name.0)) else {
                bail!("the path {name} leads out of its folder");
            };
            let path = self.wheel.as_ref().map(|wheel| wheel.installed(&path)).unwrap_or(path);
            let mut start = Vec::new();
            entry.by_ref().take(START as u64).read_to_end(&mut start).with_context(|| name.to_string())?;
            // pip makes no links: it writes the target's name into a file.
            if entry.is_symlink() && !is_wheel {
                let target = path.with_file_name(path_of(&start));
                links.extend(confined(&target).map(|target| (path, target)));
            } else if !entry.is_dir() && (is_binary(&name.0, &start) || (is_wheel && name.0.ends_with(b".pyd"))) {
                let mut contents = start.as_slice().chain(entry).take(left + 1);
                let written = self.create(&path).and_then(|mut file| io::copy(&mut contents, &mut file));
                left = left.checked_sub(written.with_context(|| name.to_string())?).with_context(|| {
                    format!("its binaries take more than {} MiB; --unpack-limit raises that limit", limit >> 20)
                })?;
            }
        }
        // Only now, so that nothing is written through a link, and each leads straight to a file that was unpacked.
        for _ in 0..LONGEST_CHAIN {
            links.retain(|(path, target)| self.link(path, target).is_err());
        }
        Ok(())
    }

    fn create(&self, path: &Path) -> io::Result<File> {
        File::create(self.prepare(path)?)
    }

    fn link(&self, path: &Path, target: &Path) -> io::Result<()> {
        let target = self.folder.path().join(target).canonicalize()?;
        if target.is_file() { std::os::unix::fs::symlink(target, self.prepare(path)?) } else { Ok(()) }
    }

    fn prepare(&self, path: &Path) -> io::Result<PathBuf> {
        let path = self.folder.path().join(path);
        fs::create_dir_all(path.parent().unwrap_or(self.folder.path()))?;
        Ok(path)
    }
}
