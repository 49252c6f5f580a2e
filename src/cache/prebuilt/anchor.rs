//! The folder that a relocatable closure moves with, and paths below it.

use crate::text::Text;

#[derive(Clone, Copy)]
pub struct Anchor<'a>(&'a [u8]);

impl<'a> Anchor<'a> {
    /// As [`Anchor::new`], but the empty path is the root. Nothing is built there, but files can be moved there.
    pub fn at(folder: &'a [u8]) -> Option<Anchor<'a>> {
        if folder.is_empty() { Some(Anchor(folder)) } else { Anchor::new(folder) }
    }

    /// The root cannot move, and a search would take a `$` in a path for the start of a token.
    pub fn new(folder: &'a [u8]) -> Option<Anchor<'a>> {
        (folder.starts_with(b"/") && !folder.ends_with(b"/") && !folder.contains(&b'$')).then_some(Anchor(folder))
    }

    pub fn path(self) -> &'a [u8] {
        self.0
    }

    /// The rest of a path that begins with the folder.
    pub fn strip(self, path: &[u8]) -> Option<&[u8]> {
        path.strip_prefix(self.0).filter(|rest| matches!(rest, [] | [b'/', ..]))
    }

    /// A list of paths that reads the same wherever the folder is: a NUL, which no path has, stands for the folder.
    pub fn generalize(self, list: &[u8], separators: &[u8]) -> Text {
        let mut out = Text::with_capacity(list.len());
        for item in list.split_inclusive(|byte| separators.contains(byte)) {
            let length = item.len() - usize::from(item.last().is_some_and(|last| separators.contains(last)));
            let is_below = self.strip(&item[..length]).is_some();
            out.extend(is_below.then_some(0));
            out.extend_from_slice(&item[if is_below { self.0.len() } else { 0 }..]);
        }
        out
    }
}

/// A folder that has moved since a closure was built.
#[derive(Clone, Copy)]
pub struct Move<'a> {
    pub from: Anchor<'a>,
    pub to: Anchor<'a>,
}

impl Move<'_> {
    /// A new path is never freed: a closure borrows its paths, and a process reads few closures.
    pub fn apply(self, path: &mut &[u8]) {
        if let Some(rest) = self.from.strip(path) {
            *path = [self.to.0, rest].concat().leak();
        }
    }

    /// For NUL-terminated names, of which some are paths.
    pub fn apply_to_each(self, names: &mut &[u8]) {
        let mut out = Text::with_capacity(names.len() + self.to.0.len());
        for name in names.split_inclusive(|&byte| byte == 0) {
            let is_below = self.from.strip(&name[..name.len() - 1]).is_some();
            out.extend_from_slice(if is_below { self.to.0 } else { b"" });
            out.extend_from_slice(&name[if is_below { self.from.0.len() } else { 0 }..]);
        }
        *names = out.leak();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_components_at_the_start_of_an_item_are_the_folder() {
        let anchor = Anchor::new(b"/opt/app").unwrap();
        let list = b"/opt/app/lib:/opt/apple;/x/opt/app::/opt/app:/opt/app";
        assert_eq!(anchor.generalize(list, b":;"), b"\0/lib:/opt/apple;/x/opt/app::\0:\0");
        assert_eq!(Anchor::new(b"/a b").unwrap().generalize(b"/a b/lib.so", b": "), b"/a b/lib.so");
        assert!([&b"/"[..], b"", b"app", b"/$LIB"].into_iter().all(|folder| Anchor::new(folder).is_none()));
    }

    #[test]
    fn paths_below_the_folder_move_and_others_stay() {
        let moved = Move { from: Anchor(b"/old"), to: Anchor(b"/new/place") };
        let mut names = &b"libx.so\0/old/lib/libx.so\0/older/libx.so\0"[..];
        moved.apply_to_each(&mut names);
        assert_eq!(names, b"libx.so\0/new/place/lib/libx.so\0/older/libx.so\0");
    }
}
