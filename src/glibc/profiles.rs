//! The profiles that a process can use: the one that MYLD_PROFILE names, the built-in ones and the learned ones.

use bytemuck::{Pod, Zeroable};
use xxhash_rust::xxh3::xxh3_64;

use super::calls::Functions;
use super::cpu_features::wants_hardening;
use super::library::{self, Sources};
use super::profile::learned;
use super::profile::{BUILT_IN, Profile};
use super::sets::Catalogue;
use super::tunables::{TunableSources, Tunables};
use crate::arch::cpu::Cpu;
use crate::error::{Cause, Error, Result};
use crate::graph::inspect_file;
use crate::object::{Identity, Object, ObjectId, Role};
use crate::search::{Search, Settings};
use crate::sys::shared::Once;
use crate::text::{Text, items, join_path};

/// The libc of a load, and what is known about it.
#[derive(Clone, Copy)]
pub struct Libc {
    pub object: ObjectId,
    pub profile: &'static Profile,
    pub functions: Functions,
}

pub struct Profiles<'a> {
    sources: Sources<'a>,
    tunables: &'a TunableSources,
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

impl<'a> Profiles<'a> {
    pub fn new(sources: Sources<'a>, tunables: &'a TunableSources) -> Self {
        Profiles { sources, tunables, chosen: Once::empty() }
    }

    /// The profile of a libc that myld can run as the tunables ask. Any other is for its own loader.
    pub fn accept(&self, libc: &Object, loader: Option<&Object>, cpu: &Cpu) -> Result<&'static Profile> {
        let sources = Sources { extra: self.chosen().or(self.sources.extra), ..self.sources };
        let profile = library::identify(libc, loader, &sources)?;
        if !self.tunables.is_empty() && wants_hardening(cpu, profile, &Tunables::parse(profile, self.tunables)) {
            return Err(Error::of(libc, Cause::Hardening));
        }
        Ok(profile)
    }

    /// Tunables can ask for shadow stacks, and their numbering is only checked when one is set.
    pub fn suits_tunables(&self, profile: &Profile, libc: &Object, cpu: &Cpu) -> bool {
        self.tunables.is_empty() || self.accept(libc, None, cpu).is_ok_and(|it| it.text() == profile.text())
    }

    /// The added glibcs, which lie beside the learned profiles.
    pub fn read_sets(&self) -> Catalogue {
        Catalogue::read(&self.sources.learned)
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

    /// Call this once a libc is sure to be used.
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
