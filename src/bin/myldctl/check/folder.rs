//! The programs and libraries below a folder.

use std::collections::HashSet;

use anyhow::{Result, anyhow};
use goblin::elf64::header::{ELFMAG, ET_CORE, ET_REL};
use myld::sys::file::{FileSystem, READ, names_in};
use myld::text;
use myld::text::{Text, join_path};
use rustix::fs::{FileType, OFlags};

use super::context::has_library_name;
use crate::output::Name;

/// How much of a file [`is_binary`] needs.
pub const START: usize = 4096;

pub fn binaries(files: &FileSystem, top: &[u8]) -> Result<Vec<Text>> {
    walk(files, top, |path| is_worth_checking(files, path))
}

pub fn all_files(files: &FileSystem, top: &[u8]) -> Result<Vec<Text>> {
    walk(files, top, |_| true)
}

/// In the order of their paths. Links to folders are not followed, and a link to a file counts if the file does not.
fn walk(files: &FileSystem, top: &[u8], is_wanted: impl Fn(&[u8]) -> bool) -> Result<Vec<Text>> {
    let (mut pending, mut found, mut links) = (vec![top.to_vec()], Vec::new(), Vec::new());
    while let Some(folder) = pending.pop() {
        let names = match files.open_with(&folder, READ | OFlags::DIRECTORY).and_then(names_in) {
            Ok(names) => names,
            Err(errno) if folder == top => return Err(anyhow!("{}: {}", Name::of(top), Name(text![errno]))),
            Err(errno) => {
                log::warn!("{} is left out: {}", Name::of(folder), Name(text![errno]));
                continue;
            }
        };
        for path in names.iter().filter(|name| *name != b"." && *name != b"..").map(|name| join_path(&folder, name)) {
            let Ok(status) = files.status(&path) else { continue };
            let is_link = || files.link_target(&path).is_some();
            match status.kind {
                FileType::Directory if !is_link() => pending.push(path),
                FileType::RegularFile if is_wanted(&path) => {
                    if is_link() { &mut links } else { &mut found }.push((path, status.stamp));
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

fn is_worth_checking(files: &FileSystem, path: &[u8]) -> bool {
    let mut start = [0; START];
    match files.open(path).and_then(|file| file.read_at(&mut start, 0)) {
        Ok(length) => is_binary(path, &start[..length]),
        Err(_) => has_library_name(path),
    }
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
