//! What decides a search, besides the object that asks.

use super::bundle::Bundle;
use super::libc_set::LibcSet;
use super::{FolderScheme, Hwcaps, system_release};
use crate::release::Release;
use crate::sys::file::FileSystem;
use crate::sys::shared::Once;
use crate::text::{Text, items, plain_path};

/// What the environment and the command line ask of a search.
#[derive(Default)]
pub struct SearchOptions {
    /// LD_LIBRARY_PATH, or `--library-path`.
    pub library_path: Option<Text>,
    pub library_path_is_option: bool,
    pub preload_variable: Option<Text>,
    pub preload_option: Option<Text>,
    /// LD_ORIGIN_PATH: the program's `$ORIGIN` where /proc is not mounted.
    pub origin_path: Option<Text>,
    pub inhibit_cache: bool,
    /// The objects whose RPATH and RUNPATH are ignored.
    pub inhibit_rpath: Option<Text>,
    pub hwcaps_prepend: Option<Text>,
    pub hwcaps_mask: Option<Text>,
    /// MYLD_ISOLATE, or `--isolate`: patterns for the libraries that search their own dependencies first.
    pub isolated: Option<Text>,
}

pub struct Settings<'a> {
    pub files: FileSystem,
    pub hwcaps: Hwcaps<'a>,
    pub options: &'a SearchOptions,
    /// AT_SECURE.
    pub secure: bool,
    /// The bundle that searches keep to.
    pub bundle: Option<&'a Bundle<'a>>,
    /// The added glibc that takes the place of the system's.
    pub libc_set: Once<&'static LibcSet>,
    /// That of the system's glibc, if it has been looked at.
    pub system_release: Once<Release>,
    /// That of the process's libc, once it has one.
    pub libc_release: Once<Release>,
    scheme: Once<FolderScheme>,
}

impl<'a> Settings<'a> {
    pub fn new(files: FileSystem, hwcaps: Hwcaps<'a>, options: &'a SearchOptions) -> Self {
        let (system_release, libc_release, scheme) = (Once::empty(), Once::empty(), Once::empty());
        Settings {
            files,
            hwcaps,
            options,
            secure: false,
            bundle: None,
            libc_set: Once::empty(),
            system_release,
            libc_release,
            scheme,
        }
    }

    pub fn library_path(&self) -> &'a [u8] {
        self.options.library_path.as_deref().unwrap_or_default()
    }

    /// Whether the system's folders and its list of preloads count. A bundle has folders of its own.
    pub fn uses_system_files(&self) -> bool {
        self.bundle.is_none()
    }

    /// The same, for a launch on an added glibc.
    #[cold]
    pub fn with_libc(&self, set: &'static LibcSet) -> Self {
        let settings = Settings::new(self.files.clone(), self.hwcaps, self.options);
        settings.libc_set.get_or_init(|| set);
        settings
    }

    pub fn added_libc(&self) -> Option<&'static LibcSet> {
        self.libc_set.get().copied()
    }

    /// What `$LIB` stands for.
    pub fn lib(&self) -> &'static [u8] {
        self.scheme().lib()
    }

    /// The default folders, as a colon-separated list.
    pub fn system_folders(&self) -> &'static [u8] {
        self.scheme().folders()
    }

    /// The system's folders, if anything so far has depended on them.
    pub fn scheme_if_asked(&self) -> Option<FolderScheme> {
        self.scheme.get().copied()
    }

    /// Settles the system's folders by where its libc was found, for a process that may have changed its root since.
    pub fn learn_from_libc(&self, path: &[u8]) {
        FolderScheme::with_libc_at(path).inspect(|&scheme| _ = self.scheme.get_or_init(|| scheme));
    }

    fn scheme(&self) -> FolderScheme {
        *self.scheme.get_or_init(|| FolderScheme::of(&self.files))
    }

    /// The release whose loader is followed: that of the process's libc, and until there is one the system's.
    pub fn release(&self) -> Release {
        self.release_if_known().unwrap_or_else(|| *self.system_release.get_or_init(|| system_release(&self.files)))
    }

    pub(super) fn release_if_known(&self) -> Option<Release> {
        self.libc_release.get().or(self.system_release.get()).copied()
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
    fn dots_do_not_lead_into_a_trusted_folder() {
        let options = SearchOptions::default();
        let settings = Settings::new(FileSystem::OWN, Hwcaps::default(), &options);
        let folder = items(settings.system_folders(), b":").next().unwrap();
        assert!(settings.is_in_system_folder(&[b"/tmp/..", folder, b"/./app"].concat()));
        assert!(!settings.is_in_system_folder(&[folder, b"/../../tmp"].concat()));
    }
}
