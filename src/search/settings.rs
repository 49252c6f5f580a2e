//! What decides a search, besides the object that asks.

use alloc::vec::Vec;

use super::bundle::Bundle;
use crate::arch;
use crate::sys::file::FileSystem;
use crate::sys::shared::Once;
use crate::text::{Text, items, join_path, plain_path, split_path};

/// What the processor can run, as far as it selects libraries.
#[derive(Clone, Copy, Default)]
pub struct Hwcaps<'a> {
    /// From 1 up.
    pub level: u8,
    /// The instruction set levels that an object may need, as bits.
    pub isa_levels: u32,
    /// `$PLATFORM`.
    pub platform: Option<&'a [u8]>,
    /// glibc's `_dl_hwcap`, less the bits that LD_HWCAP_MASK clears.
    pub legacy: u64,
    /// `--glibc-hwcaps-prepend`.
    pub prepend: &'a [u8],
    /// `--glibc-hwcaps-mask`.
    pub mask: Option<&'a [u8]>,
}

impl<'a> Hwcaps<'a> {
    /// The names under glibc-hwcaps that are searched, best first.
    pub fn names(&self) -> impl Iterator<Item = &'a [u8]> {
        let supported = arch::HWCAPS_FOLDERS.into_iter().take(usize::from(self.level).saturating_sub(1)).rev();
        let allowed = |name: &&[u8]| self.mask.is_none_or(|mask| items(mask, b":").any(|item| item == *name));
        items(self.prepend, b":").chain(supported.filter(allowed))
    }

    /// The names whose combinations glibc searched before 2.37, in the order in which they nest.
    pub fn legacy_names(&self) -> impl Iterator<Item = &'a [u8]> {
        let capabilities = arch::LEGACY_HWCAP_FOLDERS.into_iter().filter(|(bit, _)| self.legacy & bit != 0);
        [&b"tls"[..]].into_iter().chain(self.platform).chain(capabilities.map(|(_, name)| name))
    }

    /// The subfolders to try in each folder of a search path, best first, and last the empty one.
    pub fn subfolders(&self) -> Vec<Text> {
        let legacy: Vec<&[u8]> = self.legacy_names().collect();
        let combination = |bits: usize| {
            let chosen = legacy.iter().enumerate().filter(|(at, _)| bits >> (legacy.len() - 1 - at) & 1 != 0);
            chosen.fold(Text::new(), |path, (_, name)| join_path(&path, name))
        };
        let mut subfolders: Vec<Text> = self.names().map(|name| join_path(b"glibc-hwcaps", name)).collect();
        subfolders.extend((0..1 << legacy.len()).rev().map(combination));
        subfolders.dedup();
        subfolders
    }
}

pub struct Settings<'a> {
    pub files: FileSystem,
    pub hwcaps: Hwcaps<'a>,
    /// LD_LIBRARY_PATH, or `--library-path`.
    pub library_path: &'a [u8],
    pub library_path_is_option: bool,
    /// LD_PRELOAD as it was at launch, for an explanation to compare with.
    pub preload_variable: &'a [u8],
    pub inhibit_cache: bool,
    /// The objects whose RPATH and RUNPATH are ignored.
    pub inhibit_rpath: Option<&'a [u8]>,
    /// LD_ORIGIN_PATH: the program's `$ORIGIN` where /proc is not mounted.
    pub origin_path: Option<&'a [u8]>,
    /// AT_SECURE.
    pub secure: bool,
    /// The bundle that searches keep to.
    pub bundle: Option<&'a Bundle<'a>>,
    multiarch: Once<bool>,
}

impl<'a> Settings<'a> {
    /// The path whose presence marks a system with Debian's folders.
    pub const MULTIARCH_MARK: &'static [u8] = arch::MULTIARCH_MARK;

    pub fn new(files: FileSystem, hwcaps: Hwcaps<'a>) -> Self {
        Settings {
            files,
            hwcaps,
            library_path: b"",
            library_path_is_option: false,
            preload_variable: b"",
            inhibit_cache: false,
            inhibit_rpath: None,
            origin_path: None,
            secure: false,
            bundle: None,
            multiarch: Once::empty(),
        }
    }

    /// What `$LIB` stands for.
    pub fn lib(&self) -> &'static [u8] {
        self.system().0
    }

    /// The default folders, as a colon-separated list.
    pub fn system_folders(&self) -> &'static [u8] {
        self.system().1
    }

    /// Whether anything so far depended on the kind of system, and if so whether it is multiarch.
    pub fn multiarch_if_asked(&self) -> Option<bool> {
        self.multiarch.get().copied()
    }

    /// Settles the kind of system by where its libc was found, for a process that may have changed its root since.
    pub fn learn_from_libc(&self, path: &[u8]) {
        let folder = split_path(path).0;
        for (is_multiarch, (_, folders)) in [(true, arch::machine().multiarch_folders), (false, arch::LIB64_FOLDERS)] {
            // Both kinds have /lib and /usr/lib, so only the first two folders tell.
            if items(folders, b":").take(2).any(|known| known == folder) {
                self.multiarch.get_or_init(|| is_multiarch);
            }
        }
    }

    /// glibc's loader has these compiled in; one binary for all distributions has to look.
    fn system(&self) -> (&'static [u8], &'static [u8]) {
        let multiarch = self.multiarch.get_or_init(|| self.files.status(arch::machine().multiarch_mark).is_ok());
        if *multiarch { arch::machine().multiarch_folders } else { arch::LIB64_FOLDERS }
    }

    /// Whether a path lies in a default folder, going by its text.
    pub fn is_in_system_folder(&self, path: &[u8]) -> bool {
        let plain = plain_path(path);
        let inside = |folder: &[u8]| matches!(plain.strip_prefix(folder), Some([] | [b'/', ..]));
        path.starts_with(b"/") && items(self.system_folders(), b":").any(inside)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[cfg(target_arch = "x86_64")]
    fn subfolders_go_from_the_most_specific_to_none() {
        let hwcaps =
            Hwcaps { level: 3, legacy: 2, prepend: b"own", mask: Some(b"x86-64-v2:x86-64-v4"), ..Hwcaps::default() };
        assert_eq!(hwcaps.subfolders().join(&b' '), b"glibc-hwcaps/own glibc-hwcaps/x86-64-v2 tls/x86_64 tls x86_64 ");
    }

    #[test]
    fn dots_do_not_lead_into_a_trusted_folder() {
        let settings = Settings::new(FileSystem::OWN, Hwcaps::default());
        let folder = items(settings.system_folders(), b":").next().unwrap();
        assert!(settings.is_in_system_folder(&[b"/tmp/..", folder, b"/./app"].concat()));
        assert!(!settings.is_in_system_folder(&[folder, b"/../../tmp"].concat()));
    }
}
