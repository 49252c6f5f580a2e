//! A folder made by `myldctl bundle`: its manifest, and where it keeps each file of the system that it was made on.

use super::matches_file;
use crate::object::{Object, Role};
use crate::sys::file::FileSystem;
use crate::text;
use crate::text::{Text, items, join_path, plain_path, split_path};

pub struct Bundle<'a> {
    /// An absolute path without a last slash, so it is empty for a bundle that is the whole root.
    pub root: &'a [u8],
    /// Lines of a key, a space and a value.
    pub manifest: &'a [u8],
}

/// The manifest's keys. Each but the last may be repeated.
pub mod key {
    /// A folder whose files went to `bin`.
    pub const PROGRAMS: &str = "programs";
    /// A folder whose files went to the top, as those of /usr do.
    pub const PREFIX: &str = "prefix";
    /// A folder of the bundle that takes the place of ld.so.cache and the system's folders.
    pub const SEARCH: &str = "search";
    /// A pattern for libraries that come from the host: for their names or, if it has a slash, for their paths.
    pub const HOST: &str = "host";
    /// Those patterns, with spaces between them, that nothing in the bundle is thought to open. Their needs do not count.
    pub const UNUSED: &str = "unused";
    /// A library of the host's that is used in place of the bundle's of that name. A launch adds these to what it has read.
    pub const NEWER: &str = "newer";
    /// Paths, with spaces between them, at which distributions keep the same thing. The first that is there stands in for
    /// those that are not. A relative one is the bundle's.
    pub const ALIAS: &str = "alias";
    /// A file or folder that programs are to find in the bundle when they ask for this path.
    pub const DATA: &str = "data";
    /// An included path that is a symbolic link to a folder.
    pub const LINK: &str = "link";
    /// A path in an included folder whose place has a file that came from elsewhere, such as a library or a launcher.
    pub const HIDDEN: &str = "hidden";
    /// A program that was named: its place, a space and a path that it had.
    pub const PROGRAM: &str = "program";
    /// The place of a launcher that stands for a script.
    pub const SCRIPT: &str = "script";
    /// Where libc has the path of its table of character sets: a link-time address, a space and that path.
    pub const GCONV: &str = "gconv";
}

const ESCAPES: [(&[u8], &[u8]); 2] = [(b"/", b"%2F"), (b"%", b"%25")];

impl<'a> Bundle<'a> {
    /// Has the next two files, and the prebuilt closures.
    pub const FOLDER: &'static [u8] = b"myld";
    pub const MANIFEST: &'static [u8] = b"myld/manifest";
    pub const PROFILE: &'static [u8] = b"myld/libc.profile";
    pub const PROGRAMS: &'static [u8] = b"bin";
    /// Has an empty folder for each included one, to be the working folder where the host lacks that.
    pub const STAND_INS: &'static [u8] = b"myld/folders";
    /// The `e_flags` of a copy of myld that starts a bundle's program.
    pub const LAUNCHER_FLAGS: u32 = u32::from_le_bytes(*b"myld");

    /// The real program lies beside its launcher, so that its `$ORIGIN` is the folder of /proc/self/exe.
    pub fn program_of(launcher: &[u8]) -> Text {
        let (folder, name) = split_path(launcher);
        join_path(folder, &text![".", name, ".elf"])
    }

    pub fn script_of(launcher: &[u8]) -> Text {
        let (folder, name) = split_path(launcher);
        join_path(folder, &text![".", name, ".script"])
    }

    /// Whether this path in the bundle is that of a script's launcher.
    pub fn is_script(&self, launcher: &[u8]) -> bool {
        self.values(key::SCRIPT).any(|place| below(launcher, self.root) == Some(place))
    }

    /// The named program that had this plain path.
    pub fn program_at(&self, path: &[u8]) -> Option<Text> {
        self.values(key::PROGRAM).find_map(|line| Some(self.path(line.strip_suffix(path)?.strip_suffix(b" ")?)))
    }

    /// The place of the stand-in for the folder with this plain path. Its name is that path, escaped as in a URL.
    pub fn stand_in(folder: &[u8]) -> Text {
        let mut place = text![Self::STAND_INS, "/"];
        for byte in folder.chunks(1) {
            place.extend(ESCAPES.iter().find(|(plain, _)| *plain == byte).map_or(byte, |(_, escaped)| escaped));
        }
        place
    }

    /// The folder that `path` stands in for, if it does.
    pub fn behind_stand_in(&self, path: &[u8]) -> Option<Text> {
        let mut name = below(below(path, self.root)?, Self::STAND_INS).filter(|name| name.starts_with(b"%"))?;
        let mut folder = Text::new();
        while let Some(byte) = name.get(..1) {
            let (plain, escaped) = ESCAPES.into_iter().find(|it| name.starts_with(it.1)).unwrap_or((byte, byte));
            folder.extend(plain);
            name = &name[escaped.len()..];
        }
        Some(folder)
    }

    pub fn values(&self, key: &'static str) -> impl Iterator<Item = &'a [u8]> + Clone + use<'a> {
        items(self.manifest, b"\n").filter_map(move |line| line.strip_prefix(key.as_bytes())?.strip_prefix(b" "))
    }

    pub fn path(&self, relative: &[u8]) -> Text {
        text![self.root, "/", relative]
    }

    /// `path` must be plain, as `plain_path` makes it.
    pub fn contains(&self, path: &[u8]) -> bool {
        !self.root.is_empty() && below(path, self.root).is_some()
    }

    /// Where the bundle has a file that had this absolute path, from the bundle's top.
    pub fn place(&self, path: &[u8]) -> Text {
        let path = plain_path(path);
        let programs = self.values(key::PROGRAMS).map(|folder| (folder, Self::PROGRAMS));
        let prefixes = self.values(key::PREFIX).chain([&b"/usr"[..], b""]).map(|folder| (folder, &b""[..]));
        let fitting = programs.chain(prefixes).filter_map(|(folder, to)| Some((below(&path, folder)?, to)));
        match fitting.min_by_key(|(rest, _)| rest.len()) {
            Some(([], to)) => to.to_vec(),
            Some((rest, to)) => join_path(to, rest),
            None => path.clone(),
        }
    }

    /// The path itself if it leads into the bundle, and otherwise the bundle's place for it.
    pub(super) fn confine(&self, files: &FileSystem, path: &[u8]) -> Text {
        let path = files.absolute(path).unwrap_or_default();
        let path = plain_path(&self.behind_stand_in(&path).unwrap_or(path));
        if self.contains(&path) { path } else { self.path(&self.place(&path)) }
    }

    /// What to try for a library that is asked for by its path, which may reach the bundle through a symbolic link.
    pub(super) fn paths_for(&self, files: &FileSystem, path: &[u8]) -> impl Iterator<Item = Text> {
        let first = self.confine(files, path);
        let real = core::iter::once_with(|| files.real_path(path)).flatten().map(|real| self.confine(files, &real));
        [first.clone()].into_iter().chain(real.filter(move |real| *real != first))
    }

    pub fn is_hosts(&self, name: &[u8]) -> bool {
        self.values(key::HOST).any(|pattern| matches_file(pattern, name))
    }

    /// The host's copy that replaces the bundle's library of this name.
    pub(super) fn newer_copy(&self, name: &[u8]) -> Option<&'a [u8]> {
        self.values(key::NEWER).find(|path| split_path(path).1 == split_path(name).1)
    }

    /// The host's libc must have its own converters of character sets, and they their own helpers.
    pub fn is_hosts_converter(&self, path: &[u8]) -> bool {
        split_path(path).0.ends_with(b"/gconv") && !self.contains(path) && self.newer_copy(b"libc.so.6").is_some()
    }

    /// A library of the host's gets all else that it needs there too.
    pub fn lets_host_provide(&self, name: &[u8], requester: &Object) -> bool {
        self.is_hosts(name) || (requester.role == Role::Library && !self.contains(requester.path()))
    }
}

/// The rest of a plain path that is `folder` or lies in it.
pub fn below<'p>(path: &'p [u8], folder: &[u8]) -> Option<&'p [u8]> {
    let rest = path.strip_prefix(folder)?;
    rest.strip_prefix(b"/").or(rest.is_empty().then_some(rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    const BUNDLE: Bundle = Bundle {
        root: b"/home/ann/app",
        manifest: b"programs /opt/a b/bin\nprefix /opt/a b\nhost lib*_dri*.so\nhost libcuda.so.1\nhost /srv/*\n",
    };

    #[test]
    fn the_longest_prefix_gives_a_path_its_place() {
        let places = [
            ("/usr/lib/libz.so", "lib/libz.so"),
            ("/lib//libz.so", "lib/libz.so"),
            ("/opt/a b/bin", "bin"),
            ("/opt/a b/bin/../lib/x", "lib/x"),
            ("/opt/a b/binary", "binary"),
            ("/usrx/../../../etc", "etc"),
        ];
        for (path, place) in places {
            assert_eq!(BUNDLE.place(path.as_bytes()), place.as_bytes(), "{path}");
        }
    }

    #[test]
    fn a_stand_in_names_its_folder() {
        let stand_in = BUNDLE.path(&Bundle::stand_in(b"/srv/100%2F/a"));
        assert_eq!(stand_in, b"/home/ann/app/myld/folders/%2Fsrv%2F100%252F%2Fa");
        assert_eq!(BUNDLE.behind_stand_in(&text![stand_in, "/../b"]).unwrap(), b"/srv/100%2F/a/../b");
        assert_eq!(BUNDLE.behind_stand_in(b"/home/ann/app/myld/folders"), None);
    }

    #[test]
    fn dots_do_not_lead_out() {
        let confined = |path: &str| String::from_utf8(BUNDLE.confine(&FileSystem::OWN, path.as_bytes())).unwrap();
        assert_eq!(confined("/home/ann/app/bin/../lib"), "/home/ann/app/lib");
        assert_eq!(confined("/home/ann/app/../../../usr/lib"), "/home/ann/app/lib");
        assert_eq!(confined("/home/ann/apple"), "/home/ann/app/home/ann/apple");
    }

    #[test]
    fn patterns_match_whole_names_or_paths() {
        let is_hosts = |name: &str| BUNDLE.is_hosts(name.as_bytes());
        assert!(["libx_dri.so", "/lib/lib_dri_2.so", "libcuda.so.1", "/srv/a/b.so"].into_iter().all(is_hosts));
        assert!(!["libx_dri.so.1", "lib.so", "libcuda.so.12", "/srv/../lib/b.so"].into_iter().any(is_hosts));
    }
}
