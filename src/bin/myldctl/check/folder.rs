//! The programs and libraries below a folder.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Result, anyhow};
use goblin::elf64::header::{ELFMAG, ET_CORE, ET_REL};
use myld::sys::Errno;
use myld::sys::file::{File, FileSystem, READ, Stamp};
use myld::text;
use myld::text::{Text, items, join_path};
use rustix::fs::{FileType, OFlags, RawDir};

use super::context::has_library_name;
use crate::output::Name;
use crate::paths::path_of;

/// How much of a file [`is_binary`] needs.
pub const START: usize = 4096;

/// Sources, documents and data, which are most of an environment's files. They are not opened.
const NEVER_BINARY: &[u8] =
    b"py pyc pyi pyx pxd h hh hpp hxx cuh inc tcc c cc cpp f90 go rs java class jar js mjs ts map \
    jl R rb lua tcl pm pl pod qml cmake pc a o json yaml yml toml xml html css md rst txt csv mo png svg gz";

/// The folders in `left_out` are not entered.
pub fn binaries(files: &FileSystem, top: &[u8], left_out: &[Text]) -> Result<Vec<Text>> {
    let never: HashSet<&[u8]> = items(NEVER_BINARY, b" ").collect();
    walk(files, top, left_out, |path| {
        let extension = path_of(path).extension().map(OsStr::as_bytes);
        if extension.is_some_and(|it| never.contains(it)) { None } else { binary_at(files, path) }
    })
}

pub fn all_files(files: &FileSystem, top: &[u8]) -> Result<Vec<Text>> {
    walk(files, top, &[], |path| regular_file_at(files, path))
}

/// In the order of their paths. Links to folders are not followed, and a link to a file counts if the file does not.
fn walk(
    files: &FileSystem,
    top: &[u8],
    left_out: &[Text],
    wanted: impl Fn(&[u8]) -> Option<Stamp>,
) -> Result<Vec<Text>> {
    let (mut pending, mut found, mut links) = (vec![top.to_vec()], Vec::new(), Vec::new());
    while let Some(folder) = pending.pop() {
        let entries = match entries_of(files, &folder) {
            Ok(entries) => entries,
            Err(errno) if folder == top => return Err(anyhow!("{}: {}", Name::of(top), Name(text![errno]))),
            Err(errno) => {
                log::warn!("{} is left out: {}", Name::of(folder), Name(text![errno]));
                continue;
            }
        };
        for (path, kind) in entries {
            match kind {
                FileType::Directory if !left_out.contains(&path) => pending.push(path),
                FileType::RegularFile => found.extend(wanted(&path).map(|stamp| (path, stamp))),
                FileType::Symlink if regular_file_at(files, &path).is_some() => {
                    links.extend(wanted(&path).map(|stamp| (path, stamp)));
                }
                _ => {}
            }
        }
    }
    let mut seen: HashSet<_> = found.iter().map(|(_, stamp)| (stamp.device, stamp.inode)).collect();
    links.sort_by(|one, other| one.0.cmp(&other.0));
    found.extend(links.into_iter().filter(|(_, stamp)| seen.insert((stamp.device, stamp.inode))));
    let mut paths: Vec<Text> = found.into_iter().map(|(path, _)| path).collect();
    paths.sort();
    Ok(paths)
}

/// Most file systems tell each entry's kind in the listing.
fn entries_of(files: &FileSystem, folder: &[u8]) -> Result<Vec<(Text, FileType)>, Errno> {
    let (mut buffer, mut found) = (Vec::with_capacity(32 << 10), Vec::new());
    let mut entries = RawDir::new(files.open_with(folder, READ | OFlags::DIRECTORY)?, buffer.spare_capacity_mut());
    while let Some(entry) = entries.next().transpose()? {
        let (name, kind) = (entry.file_name().to_bytes(), entry.file_type());
        let path = join_path(folder, name);
        let kind = if kind == FileType::Unknown { files.link_status(&path).map_or(kind, |it| it.kind) } else { kind };
        found.extend((name != b"." && name != b"..").then_some((path, kind)));
    }
    Ok(found)
}

fn regular_file_at(files: &FileSystem, path: &[u8]) -> Option<Stamp> {
    files.status(path).ok().filter(|status| status.kind == FileType::RegularFile).map(|status| status.stamp)
}

fn binary_at(files: &FileSystem, path: &[u8]) -> Option<Stamp> {
    let mut start = [0; START];
    let read = |file: File| {
        let length = file.status.stamp.size.min(START as u64) as usize;
        let length = file.read_at(&mut start[..length], 0)?;
        Ok(is_binary(path, &start[..length]).then_some(file.status.stamp))
    };
    files.open(path).and_then(read).unwrap_or_else(|_| regular_file_at(files, path).filter(|_| has_library_name(path)))
}

/// A program or library, or a file that is named like a library and should be one.
pub fn is_binary(path: &[u8], start: &[u8]) -> bool {
    if start.starts_with(ELFMAG) {
        let kind = start.get(16..18).map(|bytes| u16::from_le_bytes([bytes[0], bytes[1]]));
        return !matches!(kind, Some(ET_REL | ET_CORE)) && !path.ends_with(b".debug");
    }
    // A linker script is for the link editor, and a manual page such as ld.so.8 is for people.
    let has = |word: &[u8]| start.windows(word.len()).any(|window| window == word);
    let is_for_others = || !start.contains(&0) && (has(b"GROUP") || has(b"INPUT") || has(b".TH "));
    has_library_name(path) && !is_for_others()
}
