//! How a file's file system is mounted. This reads /proc, since glibc's loader never calls `statfs`.

use rustix::fd::{AsFd, AsRawFd};

use crate::sys::file::FileSystem;
use crate::text;
use crate::text::{Text, items};

const CHUNK: usize = 16 << 10;

pub fn is_mounted_noexec(files: &FileSystem, path: &[u8]) -> bool {
    mount_options(files, path).is_some_and(|options| items(&options, b",").any(|option| option == b"noexec"))
}

/// See proc_pid_fdinfo(5) and proc_pid_mountinfo(5).
fn mount_options(files: &FileSystem, path: &[u8]) -> Option<Text> {
    let file = files.open(path).ok()?;
    let about_file = read_whole(&text!["/proc/self/fdinfo/", file.as_fd().as_raw_fd() as u64])?;
    let mount_id = items(&about_file, b"\n").find_map(|line| line.strip_prefix(b"mnt_id:"))?.trim_ascii();
    let mounts = read_whole(b"/proc/self/mountinfo")?;
    let line = items(&mounts, b"\n").find(|line| items(line, b" ").next() == Some(mount_id))?;
    items(line, b" ").nth(5).map(<[u8]>::to_vec)
}

/// The files of /proc state no size.
fn read_whole(path: &[u8]) -> Option<Text> {
    let (file, mut contents) = (FileSystem::OWN.open(path).ok()?, Text::new());
    loop {
        let start = contents.len();
        contents.resize(start + CHUNK, 0);
        let length = file.read_at(&mut contents[start..], start as u64).ok()?;
        if length < CHUNK {
            contents.truncate(start + length);
            return Some(contents);
        }
    }
}
