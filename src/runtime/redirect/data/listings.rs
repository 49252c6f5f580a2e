//! `getdents64` for a folder that has entries of both the bundle and the host.
//!
//! Entries come in the order of their names' hashes, and the descriptor's offset is the last hash that it has given.
//! So nothing is kept between calls, and `dup`, `seekdir` and removing entries meanwhile all work as usual.

use core::mem::offset_of;

use rustix::fd::BorrowedFd;
use rustix::fs::{self, SeekFrom};

use crate::runtime::redirect::overlay::Overlay;
use crate::sort::sort_by_number;
use crate::sys::{Errno, hash_bytes};
use crate::text;
use crate::text::{Text, plain_path};

/// Every file system can seek this far in a folder.
const END: u64 = i32::MAX as u64;

fn position(name: &[u8]) -> u64 {
    match name {
        b"." | b".." => name.len() as u64,
        _ => 3 + hash_bytes(name) % (END - 3),
    }
}

/// The next entries of `folder` that fit in `size` bytes.
pub fn next(overlay: &Overlay, descriptor: BorrowedFd, folder: &[u8], size: usize) -> Result<Text, Errno> {
    let (mut reached, mut records) = (fs::tell(descriptor)?, Text::new());
    if reached == END {
        return Ok(records);
    }
    let mut names = overlay.names(folder);
    names.retain(|name| position(name) > reached);
    sort_by_number(&mut names, |name| position(name));
    // No position lies between names of one hash, so they go together.
    let mut groups = names.chunk_by(|one, next| position(one) == position(next));
    let is_complete = groups.all(|group| {
        let before = records.len();
        for (index, name) in group.iter().enumerate() {
            if !group[..index].contains(name) {
                add_record(overlay, folder, name, &mut records);
            }
        }
        let fits = records.len() <= size;
        if fits {
            reached = position(&group[0])
        } else {
            records.truncate(before)
        }
        fits
    });
    if records.is_empty() && !is_complete {
        return Err(Errno::INVAL);
    }
    fs::seek(descriptor, SeekFrom::Start(if is_complete { END } else { reached })).map(|_| records)
}

/// Adds a `struct linux_dirent64`, unless the listing is to lack the name.
fn add_record(overlay: &Overlay, folder: &[u8], name: &[u8], records: &mut Text) -> Option<()> {
    let path = plain_path(&text![folder, "/", name]);
    let file = if matches!(name, b"." | b"..") {
        text![overlay.source(&path, true).unwrap_or(path), "/"]
    } else {
        overlay.listed(&path)?
    };
    let (inode, kind) = match fs::lstat(file) {
        Ok(status) => (status.st_ino, ((status.st_mode & libc::S_IFMT) >> 12) as u8),
        Err(Errno::NOENT) => return None,
        Err(_) => (1, libc::DT_UNKNOWN),
    };
    let (start, size) = (records.len(), (offset_of!(libc::dirent64, d_name) + name.len() + 1).next_multiple_of(8));
    for field in [&inode.to_ne_bytes()[..], &position(name).to_ne_bytes(), &(size as u16).to_ne_bytes(), &[kind], name]
    {
        records.extend_from_slice(field);
    }
    records.resize(start + size, 0);
    Some(())
}
