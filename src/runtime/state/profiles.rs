//! The profiles that a process can use: the one that MYLD_PROFILE names, the built-in ones and the learned ones.

use bytemuck::{Pod, Zeroable};
use xxhash_rust::xxh3::xxh3_64;

use super::config::Config;
use crate::error::Result;
use crate::glibc::library::{self, Sources};
use crate::glibc::profile::learned::{self, Reader};
use crate::glibc::profile::{BUILT_IN, Profile};
use crate::graph::inspect_file;
use crate::object::{Identity, Object, Role};
use crate::search::{Search, Settings};
use crate::sys::file::FileSystem;
use crate::sys::process::{FAILURE, exit, print_error};
use crate::sys::shared::Once;
use crate::text;
use crate::text::{Text, items, join_path};

pub struct Profiles {
    sources: Sources<'static>,
    /// The first libc's. Another namespace's libc must get the very same one, whatever the files say by then.
    chosen: Once<&'static Profile>,
}

/// How a cache file refers to a profile.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct ProfileReference {
    /// In `BUILT_IN`, or else `NO_LIBC`, `EXTRA` or `LEARNED`.
    index: u32,
    build_id_length: u32,
    text_hash: u64,
    build_id: [u8; 32],
}

const NO_LIBC: u32 = u32::MAX;
const EXTRA: u32 = NO_LIBC - 1;
const LEARNED: u32 = NO_LIBC - 2;

impl Profiles {
    /// `extra_text` comes from [`read_profile`].
    pub fn new(config: &Config, user: u32, extra_text: Option<&'static [u8]>) -> Profiles {
        let Config { secure, xdg_data_home, home, .. } = *config;
        let sources = Sources {
            extra: extra_text.map(|text| parse_profile(config, text)),
            learned: Reader { user, secure, xdg_data_home, home },
            sets_tunables: !config.tunables.is_empty(),
        };
        Profiles { sources, chosen: Once::empty() }
    }

    pub fn identify(&self, libc: &Object, loader: Option<&Object>) -> Result<&'static Profile> {
        let sources = Sources { extra: self.chosen().or(self.sources.extra), ..self.sources };
        library::identify(libc, loader, &sources).inspect(|&profile| _ = self.chosen.get_or_init(|| profile))
    }

    pub fn chosen(&self) -> Option<&'static Profile> {
        self.chosen.get().copied()
    }

    /// To the profile that the launch's libc got.
    pub fn reference(&self, libc: Option<&Object>) -> ProfileReference {
        let mut reference = ProfileReference { index: NO_LIBC, ..Zeroable::zeroed() };
        let Some((libc, profile)) = libc.zip(self.chosen()) else { return reference };
        let is_chosen = |other: &Profile| core::ptr::eq(other, profile);
        if let Some(index) = BUILT_IN.iter().position(is_chosen) {
            reference.index = index as u32;
        } else if self.sources.extra.is_some_and(is_chosen) {
            reference.index = EXTRA;
        } else {
            // A longer id is cut, and then names no file: such a launch is never a hit.
            let id = libc.build_id().unwrap_or_default();
            let length = id.len().min(reference.build_id.len());
            reference.build_id[..length].copy_from_slice(&id[..length]);
            (reference.index, reference.build_id_length) = (LEARNED, length as u32);
            reference.text_hash = xxh3_64(profile.text().as_bytes());
        }
        reference
    }

    /// The profile of a recorded launch. `Err` if a learned one is gone or has changed.
    pub fn resolve(&self, reference: &ProfileReference) -> Result<Option<&'static Profile>, Text> {
        match reference.index {
            NO_LIBC => Ok(None),
            // Its text is part of the cache's key.
            EXTRA => Ok(self.sources.extra),
            index => BUILT_IN.get(index as usize).map_or_else(|| self.resolve_learned(reference), Ok).map(Some),
        }
    }

    #[cold]
    fn resolve_learned(&self, reference: &ProfileReference) -> Result<&'static Profile, Text> {
        let name = learned::file_name(reference.build_id.get(..reference.build_id_length as usize).unwrap_or_default());
        let is_unchanged = |profile: &Profile| xxh3_64(profile.text().as_bytes()) == reference.text_hash;
        self.sources.learned.find(&name, is_unchanged).map(|found| found.profile).map_err(|_| name)
    }

    /// Call this once a recorded launch is sure to be used.
    pub fn choose(&self, profile: &'static Profile) {
        self.chosen.get_or_init(|| profile);
    }

    /// The profile of the libc that this system's programs get.
    pub fn of_system(&self, settings: &Settings) -> Option<&'static Profile> {
        let files = &settings.files;
        let mut search = Search::new(settings);
        let listed =
            search.ld_cache().and_then(|cache| cache.lookup(library::SONAME, &settings.hwcaps)).map(<[u8]>::to_vec);
        let usual = items(settings.system_folders(), b":").map(|folder| join_path(folder, library::SONAME));
        let identify = |path: Text| {
            let libc = inspect_file(files, &path, Identity::apart(Role::Library)).ok()?;
            library::identify(&libc, None, &self.sources).ok()
        };
        listed.into_iter().chain(usual).find_map(identify)
    }
}

/// The contents of the file that MYLD_PROFILE names.
pub fn read_profile(config: &Config) -> Option<&'static [u8]> {
    let contents = FileSystem::OWN.open(config.libc_profile?).and_then(|file| learned::read_text(&file));
    Some(contents.unwrap_or_else(|errno| refuse_profile(config, &text![errno])).leak())
}

#[cold]
fn parse_profile(config: &Config, text: &'static [u8]) -> &'static Profile {
    let profile = Profile::parse(text).unwrap_or_else(|error| refuse_profile(config, &text![format_args!("{error}")]));
    alloc::boxed::Box::leak(profile.into())
}

fn refuse_profile(config: &Config, problem: &[u8]) -> ! {
    print_error(&text!["myld: MYLD_PROFILE: ", config.libc_profile, ": ", problem, "\n"]);
    exit(FAILURE)
}
