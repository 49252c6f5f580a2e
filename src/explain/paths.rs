//! Paths as a reader would write them, without the `/./` and `/../` that `$ORIGIN` leaves in them.

use alloc::vec::Vec;

use super::Explainer;
use crate::object::Object;
use crate::text;
use crate::text::{Text, items, split_path};

impl Explainer<'_> {
    pub fn path(&self, object: &Object) -> Text {
        self.tidy(object.path())
    }

    /// `..` stays where it follows a symbolic link, and so does not lead back.
    #[cold]
    pub fn tidy(&self, path: &[u8]) -> Text {
        let short = shorten(path);
        let stamp = |path: &[u8]| self.settings.files.status(path).ok().map(|it| (it.stamp.device, it.stamp.inode));
        let is_same = || stamp(path) == stamp(&short) && stamp(split_path(path).0) == stamp(split_path(&short).0);
        let is_folder = || stamp(path).is_some() && stamp(path) == stamp(&short) && path.ends_with(b".");
        if !items(path, b"/").any(|part| part == b"..") || is_folder() || is_same() { short } else { path.to_vec() }
    }
}

/// A plug-in by its file's name, and in a Python environment also by the package that people import.
pub fn import_name(path: &[u8]) -> Text {
    let mut below = items(path, b"/").skip_while(|part| !matches!(*part, b"site-packages" | b"dist-packages"));
    match (below.nth(1), below.next()) {
        (Some(package), Some(_)) => text![package, " (", split_path(path).1, ")"],
        _ => text![split_path(path).1],
    }
}

fn shorten(path: &[u8]) -> Text {
    let mut parts: Vec<&[u8]> = Vec::new();
    for (index, part) in items(path, b"/").enumerate() {
        match part {
            b"." if index > 0 || path.starts_with(b"/") => {}
            b".." if parts.last().is_some_and(|last| !matches!(*last, b"." | b"..")) => drop(parts.pop()),
            _ => parts.push(part),
        }
    }
    let start = if path.starts_with(b"/") { Some("/") } else { (parts.is_empty() && !path.is_empty()).then_some(".") };
    text![start, parts.join(&b'/')]
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_python_module_is_known_by_its_package() {
        assert_eq!(super::import_name(b"/v/site-packages/pkg/sub/m.so"), b"pkg (m.so)");
        assert_eq!(super::import_name(b"/v/site-packages/m.so"), b"m.so");
    }

    #[test]
    fn dots_go_but_for_those_that_a_path_starts_with() {
        for (long, short) in
            [("/a/b/../.././c//d/", "/c/d"), ("./a/./b", "./a/b"), ("../a/../b", "../b"), ("a/..", ".")]
        {
            assert_eq!(super::shorten(long.as_bytes()), short.as_bytes());
        }
    }
}
