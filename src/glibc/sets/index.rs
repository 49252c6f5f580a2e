//! The file that lists the sets of one folder. Each set lies beside it, in a folder named after its release.
//!
//! ```text
//! format 1
//! set 2.41
//! digest 7046029254386353131
//! gconv 1712128 /usr/lib64/gconv/gconv-modules.cache
//! runtime libstdc++.so.6 50
//! ```
//!
//! The lines after `set` describe that set. Unknown keys are passed over, so only an incompatible change needs a new
//! format number.

use alloc::vec::Vec;
use core::str::FromStr;

use crate::glibc::profile::learned::ProfileFolder;
use crate::release::Release;
use crate::search::libc_set::{GconvTable, LibcSet, RuntimeLibrary};
use crate::text::{Piece, Text, items, join_path};
use crate::{append, text};

pub const NAME: &[u8] = b"index";
const FORMAT: &[u8] = b"1";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IndexFault {
    OtherFormat,
    Damaged,
}

impl Piece for IndexFault {
    fn append_to(&self, text: &mut Text) {
        match self {
            IndexFault::OtherFormat => "its format is that of another release of myld".append_to(text),
            IndexFault::Damaged => "it is damaged".append_to(text),
        }
    }
}

fn first_word(line: &[u8]) -> (&[u8], &[u8]) {
    let mut words = line.splitn(2, |&byte| byte == b' ');
    (words.next().unwrap_or_default(), words.next().unwrap_or_default())
}

fn number<N: FromStr>(digits: &[u8]) -> Option<N> {
    str::from_utf8(digits).ok()?.parse().ok()
}

/// A set of which only the release is known yet.
pub fn new_set(home: &ProfileFolder, release: Release) -> LibcSet {
    let folder = join_path(&home.path, &text![release]);
    LibcSet { release, folder, owner: home.owner, digest: 0, gconv: None, runtimes: Vec::new() }
}

/// `home` is the folder that the index is from.
pub fn parse(index: &[u8], home: &ProfileFolder) -> Result<Vec<LibcSet>, IndexFault> {
    let (mut lines, mut sets) = (items(index, b"\n").map(first_word), Vec::new());
    match lines.next() {
        Some((b"format", FORMAT)) => {}
        Some((b"format", _)) => return Err(IndexFault::OtherFormat),
        _ => return Err(IndexFault::Damaged),
    }
    let note = |(key, value): (&[u8], &[u8])| {
        let (first, rest) = first_word(value);
        match key {
            b"set" => sets.push(new_set(home, Release::parse(value)?)),
            b"digest" => sets.last_mut()?.digest = number(value)?,
            b"gconv" => sets.last_mut()?.gconv = Some(GconvTable { address: number(first)?, path: rest.to_vec() }),
            b"runtime" => {
                sets.last_mut()?.runtimes.push(RuntimeLibrary { soname: first.to_vec(), versions: number(rest)? })
            }
            _ => {}
        }
        Some(())
    };
    lines.try_for_each(note).map(|()| sets).ok_or(IndexFault::Damaged)
}

pub fn write(sets: &[LibcSet]) -> Text {
    let mut index = text!["format ", FORMAT, "\n"];
    for set in sets {
        append![&mut index; "set ", set.release, "\ndigest ", set.digest, "\n"];
        set.gconv.iter().for_each(|table| append![&mut index; "gconv ", table.address, " ", table.path, "\n"]);
        set.runtimes.iter().for_each(|it| append![&mut index; "runtime ", it.soname, " ", it.versions, "\n"]);
    }
    index
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Users have stored such files, so this text must go on being read.
    const FORMAT_1: &str = "format 1\nset 2.39\ndigest 5\n\
        set 2.41\ndigest 18446744073709551615\ngconv 4096 /a b/gconv/gconv-modules.cache\nruntime libstdc++.so.6 50\n";

    fn read(index: &str) -> Result<Vec<LibcSet>, IndexFault> {
        parse(index.as_bytes(), &ProfileFolder { path: b"/sets".to_vec(), owner: 7 })
    }

    #[test]
    fn the_first_format_is_read_and_written() {
        let sets = read(FORMAT_1).unwrap();
        assert_eq!((sets[0].release, sets[0].owner, &sets[0].gconv), (Release(39), 7, &None));
        assert_eq!(sets[1].converter(b"/a b/gconv/KOI8-R.so").unwrap(), b"/sets/2.41/gconv/KOI8-R.so");
        assert_eq!(sets[1].runtime(b"libstdc++.so.6").unwrap().versions, 50);
        assert_eq!(write(&sets), FORMAT_1.as_bytes());
        assert_eq!(read(&format!("{FORMAT_1}colour blue\n")), Ok(sets));
    }

    #[test]
    fn other_texts_are_refused() {
        assert_eq!(read("format 2\nset 2.41\n"), Err(IndexFault::OtherFormat));
        for index in ["", "set 2.41", "format 1\ndigest 1", "format 1\nset ../x", "format 1\nset 2.41\ngconv x y"] {
            assert_eq!(read(index), Err(IndexFault::Damaged), "{index}");
        }
    }
}
