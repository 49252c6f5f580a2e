//! The files and folders that a command's processes look at, in the order of their first use.

use std::collections::HashMap;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use myld::cache::UsedFile;
use myld::elf::Span;

use crate::process::tracer::Tracee;

/// What describes the running system. Opening some of these files has effects.
const NO_DATA: [&str; 3] = ["/proc", "/sys", "/dev"];
/// Up to this size, a file that is opened is taken to be read whole.
const SMALL_FILE: u64 = 256 << 10;
/// A file of which more is read is a run's input, and the kernel reads ahead in that by itself.
const MOST_OF_DATA_FILE: u64 = 32 << 20;
/// A command that looks at more is searching a tree.
const MOST_PATHS: usize = 20_000;

#[derive(Default)]
pub struct Accesses {
    /// Absolute, but as they were given.
    order: Vec<PathBuf>,
    is_opened: HashMap<PathBuf, bool>,
    /// Of the larger files, by their real paths.
    parts: HashMap<PathBuf, UsedFile>,
}

fn is_data(path: &Path) -> bool {
    !NO_DATA.iter().any(|folder| path.starts_with(folder))
}

fn position(thread: Tracee, descriptor: i32) -> Option<u64> {
    let facts = fs::read_to_string(format!("/proc/{}/fdinfo/{descriptor}", thread.0)).ok()?;
    facts.lines().next()?.strip_prefix("pos:")?.trim().parse().ok()
}

impl Accesses {
    pub fn note_call(&mut self, thread: Tracee, number: i64, arguments: [u64; 6]) -> Option<()> {
        let descriptor = arguments[0] as i32;
        match (number, arguments) {
            (libc::SYS_openat, [_, path, flags, ..]) if flags as i32 & libc::O_WRONLY == 0 => {
                self.note_path(thread.path(descriptor, path)?, flags as i32 & libc::O_PATH == 0);
            }
            (libc::SYS_newfstatat | libc::SYS_statx | libc::SYS_faccessat | libc::SYS_faccessat2, [_, path, ..]) => {
                self.note_path(thread.path(descriptor, path)?, false);
            }
            (libc::SYS_read | libc::SYS_pread64, [_, _, size, offset, ..]) => {
                let path = thread.descriptor(descriptor).filter(|path| path.is_absolute())?;
                let file = fs::metadata(&path).ok().filter(|file| file.len() > SMALL_FILE)?;
                let start = if number == libc::SYS_read { position(thread, descriptor)? } else { offset };
                self.note_parts(&path, file.len(), vec![Span { start, size }], false);
            }
            _ => {}
        }
        Some(())
    }

    fn note_path(&mut self, path: PathBuf, is_opened: bool) {
        if let Some(known) = self.is_opened.get_mut(&path) {
            *known |= is_opened;
        } else if is_data(&path) && self.order.len() < MOST_PATHS {
            self.is_opened.insert(path.clone(), is_opened);
            self.order.push(path);
        }
    }

    /// `path` has no symbolic links.
    pub fn note_parts(&mut self, path: &Path, size: u64, mut parts: Vec<Span>, has_code: bool) {
        let file = self.parts.entry(path.into()).or_insert_with(|| UsedFile::new(path.as_os_str().as_bytes(), size));
        if !has_code {
            let mut room = MOST_OF_DATA_FILE.saturating_sub(file.bytes());
            for part in &mut parts {
                part.size = part.size.min(size.saturating_sub(part.start)).min(room);
                room -= part.size;
            }
        }
        file.add(size, parts);
    }

    /// The regular files and folders that are there now, by their real paths. Some may come twice. A path that was
    /// looked for in vain counts if the run has made it since, as Python does its compiled modules.
    pub fn used_files(&self) -> impl Iterator<Item = UsedFile> {
        self.order.iter().filter_map(|given| {
            let path = given.canonicalize().ok().filter(|path| is_data(path))?;
            let status = fs::metadata(&path).ok().filter(|it| it.is_file() || it.is_dir())?;
            let mut used = UsedFile::new(path.as_os_str().as_bytes(), status.len());
            match self.parts.get(&path) {
                _ if !self.is_opened[given] => {}
                _ if status.is_dir() => used.size = UsedFile::FOLDER,
                _ if used.size <= SMALL_FILE => used.add(used.size, vec![Span { start: 0, size: used.size }]),
                noted => used.add(used.size, noted.map(|noted| noted.parts.clone()).unwrap_or_default()),
            }
            Some(used)
        })
    }
}
