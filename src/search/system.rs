//! What glibc's loader has compiled in. One binary for all distributions has to look at the system's libc.

use rustix::fs::FileType;

use super::Extensions;
use crate::arch;
use crate::release::Release;
use crate::sys::file::FileSystem;
use crate::sys::view::FileView;
use crate::text::{Text, items, join_path, split_path};

const LIBC: &[u8] = b"libc.so.6";

/// Where a distribution keeps its libraries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FolderScheme {
    /// Debian and its derivatives.
    Multiarch,
    /// The RHEL family, SUSE and most others.
    Lib64,
    /// Arch.
    UsrLib,
    /// Yocto.
    Lib,
}

impl FolderScheme {
    /// In the order of trying: the others may have a 32-bit libc in `lib`.
    pub const ALL: [FolderScheme; 4] = [Self::Multiarch, Self::Lib64, Self::UsrLib, Self::Lib];

    /// People add links under other distributions' names, so libc's own place counts before any link to it.
    pub fn of(files: &FileSystem) -> FolderScheme {
        let is = |path: &[u8], kind| files.link_status(path).is_ok_and(|status| status.kind == kind);
        let is_own_place =
            |libc: Text| is(&libc, FileType::RegularFile) && is(split_path(&libc).0, FileType::Directory);
        let first_where = |holds: &dyn Fn(Text) -> bool| Self::ALL.into_iter().find(|it| it.libc_paths().any(holds));
        first_where(&is_own_place)
            .or_else(|| first_where(&|libc| files.status(&libc).is_ok()))
            .or_else(|| first_where(&|libc| files.status(split_path(&libc).0).is_ok()))
            .unwrap_or(Self::Lib64)
    }

    pub fn with_libc_at(path: &[u8]) -> Option<FolderScheme> {
        Self::ALL.into_iter().find(|scheme| scheme.libc_folders().any(|folder| folder == split_path(path).0))
    }

    /// What `$LIB` stands for.
    pub fn lib(self) -> &'static [u8] {
        match self {
            Self::Multiarch => arch::machine().multiarch_folders.0,
            Self::Lib64 => arch::LIB64_FOLDERS.0,
            Self::UsrLib | Self::Lib => b"lib",
        }
    }

    /// The default folders, as a colon-separated list.
    pub fn folders(self) -> &'static [u8] {
        match self {
            Self::Multiarch => arch::machine().multiarch_folders.1,
            Self::Lib64 => arch::LIB64_FOLDERS.1,
            Self::UsrLib => b"/usr/lib",
            Self::Lib => b"/lib:/usr/lib",
        }
    }

    /// Any further folders are other schemes' too.
    fn libc_folders(self) -> impl Iterator<Item = &'static [u8]> {
        items(self.folders(), b":").take(2)
    }

    fn libc_paths(self) -> impl Iterator<Item = Text> {
        self.libc_folders().map(|folder| join_path(folder, LIBC))
    }
}

/// The release of the system's glibc. Where ld.so.cache does not name it, this has to read much of libc.
#[cold]
pub fn system_release(files: &FileSystem) -> Release {
    Extensions::read(files).release.or_else(|| release_of_system_libc(files)).unwrap_or(Release::NEWEST)
}

/// As libc itself states it.
#[cold]
pub fn release_of_system_libc(files: &FileSystem) -> Option<Release> {
    let libc = FolderScheme::of(files).libc_paths().find_map(|path| files.open(&path).ok())?;
    Release::in_banner(FileView::whole(&libc).ok()?.bytes())
}

#[cfg(test)]
mod tests {
    use std::os::unix::ffi::OsStrExt;
    use std::os::unix::fs::symlink;
    use std::{env, fs, process};

    use super::*;

    /// Each entry is a file, a folder with a slash, or `LINK -> TARGET`.
    fn root_with(name: &str, entries: &[&str], check: impl Fn(&FileSystem)) {
        let root = env::temp_dir().join(format!("myld-system-{}-{name}", process::id()));
        let multiarch = str::from_utf8(arch::MULTIARCH_FOLDERS.0).unwrap();
        for entry in entries.iter().map(|entry| entry.replace("MULTIARCH", multiarch)) {
            let (path, target) = entry.split_once(" -> ").unwrap_or((&entry, ""));
            fs::create_dir_all(root.join(path.rsplit_once('/').unwrap_or_default().0)).unwrap();
            if !target.is_empty() {
                symlink(target, root.join(path)).unwrap();
            } else if !path.ends_with('/') {
                fs::write(root.join(path), "GNU C Library (GNU libc) stable release version 2.38.\n").unwrap();
            }
        }
        check(&FileSystem::inside(root.as_os_str().as_bytes()).unwrap());
        fs::remove_dir_all(root).unwrap();
    }

    #[test]
    fn the_folders_are_those_of_libc_whatever_else_exists() {
        let systems: [(&str, &[&str], _); 4] = [
            (
                "debian",
                &["usr/MULTIARCH/libc.so.6", "usr/lib64/libc.so.6 -> ../MULTIARCH/libc.so.6"],
                FolderScheme::Multiarch,
            ),
            ("rhel", &["usr/lib64/libc.so.6", "usr/lib/libc.so.6", "usr/MULTIARCH/"], FolderScheme::Lib64),
            ("linked", &["usr/lib64/libc.so.6", "usr/MULTIARCH -> ../lib64"], FolderScheme::Lib64),
            ("arch", &["usr/lib/libc.so.6", "usr/lib64 -> lib", "lib64 -> usr/lib"], FolderScheme::UsrLib),
        ];
        for (name, entries, scheme) in systems {
            root_with(name, &[entries, &["lib -> usr/lib"]].concat(), |files| {
                assert_eq!((FolderScheme::of(files), system_release(files)), (scheme, Release(38)), "{name}");
            });
        }
    }
}
