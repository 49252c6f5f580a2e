//! Where glibc's own loader may be, and how to tell a myld from it.

use core::iter;

use crate::arch::LOADER_SONAME;
use crate::bind::Request;
use crate::object::Object;
use crate::sys::file::FileSystem;
use crate::text;
use crate::text::{Text, join_path, split_path};

/// What dpkg-divert appends to the name of the file that it moves aside.
pub const DIVERTED: &str = ".distrib";

pub fn or_diverted(path: Text) -> [Text; 2] {
    [path.clone(), text![path, DIVERTED]]
}

/// glibc installs its loader in the folder of its libc: first by that path, then with its links followed.
pub fn beside(libc: &[u8]) -> impl DoubleEndedIterator<Item = Text> {
    let paths = iter::once(libc.to_vec()).chain(iter::once_with(|| FileSystem::OWN.resolve(libc)).flatten());
    paths.map(|path| join_path(split_path(&path).0, LOADER_SONAME))
}

/// Of any release: no other loader has our API.
pub fn is_myld(loader: &Object) -> bool {
    Request::named(b"myld_open", None).within(loader).is_some()
}
