//! Where a launch looks for a recording of itself, and which of its settings select one.

use alloc::vec::Vec;

use super::model::{Action, BindingOptions, CacheChoice, LibcOptions, Placement, Plan, System};
use crate::cache::{Anchor, Key, KeySettings, Location, Mode, SYSTEM_FOLDER, Store};
use crate::release::Behaviour;
use crate::search::{SearchOptions, SystemTunable};
use crate::text;
use crate::trace::Topics;

impl Plan {
    /// Whether the launch has anything to do with the cache. A recording is of the program's own folder.
    pub fn minds_cache(&self) -> bool {
        let is_prebuilding = matches!(self.action, Action::Prebuild { .. });
        (self.cache != CacheChoice::Off || is_prebuilding) && self.program_folder.is_none()
    }

    /// Whether the user has asked for the cache, which is consent to the system calls that make it faster.
    pub fn chooses_cache(&self) -> bool {
        self.action.only_records() || matches!(self.cache, CacheChoice::Chosen(_))
    }

    /// What keeps a launch from the cache, because it has to see each step or must trust no file of the user's.
    pub fn reason_to_bypass_cache(&self) -> Option<&'static str> {
        let steps = self.diagnostics.debug - Topics::CACHE - Topics::STATISTICS - Topics::OUTCOME;
        let reasons = [
            (self.is_secure(), "the program is privileged"),
            (!self.action.links(), "the program is only listed"),
            (!self.diagnostics.auditors.is_empty(), "the launch is audited"),
            (self.diagnostics.counted_library.is_some(), "the launch is profiled"),
            (!steps.is_empty(), "LD_DEBUG shows each step"),
            (self.program.as_ref().is_some_and(|path| !path.contains(&b'/')), "the program is searched for"),
        ];
        reasons.into_iter().find_map(|(applies, reason)| applies.then_some(reason))
    }

    /// The user's store for recordings of this mode.
    pub fn user_store(&self, mode: Mode) -> Store<'_> {
        let (location, mode) = Location::choose(mode, &self.folders, self.system.user);
        Store::User(location, mode)
    }

    /// Where the launch is recorded, if it has to search.
    pub fn destination(&self) -> Store<'_> {
        match (&self.action, self.cache) {
            (Action::Prebuild { folder, .. }, _) => Store::Prebuilt { path: folder, user: self.system.user },
            (_, CacheChoice::Chosen(Mode::Image)) if self.system.allows_images => self.user_store(Mode::Image),
            _ => self.user_store(Mode::Closure),
        }
    }

    /// The stores that others have filled, in the order in which they are asked.
    pub fn prebuilt_stores(&self) -> impl Iterator<Item = Store<'_>> {
        let named = self.folders.prebuilt.as_deref().filter(|&path| path != SYSTEM_FOLDER);
        let paths = named.into_iter().chain([SYSTEM_FOLDER]).filter(|_| self.bundle.is_none());
        paths.map(|path| Store::Prebuilt { path, user: self.system.user }).chain(self.bundle.map(Store::Bundled))
    }

    /// All that the launch asks, in order. Whoever asks for an image or for warming wants a recording of their own.
    pub fn stores(&self) -> Vec<Store<'_>> {
        match self.destination() {
            own @ Store::User(_, Mode::Closure) if self.action == Action::Run => {
                [own].into_iter().chain(self.prebuilt_stores()).collect()
            }
            own @ Store::User(..) => alloc::vec![own],
            _ => Vec::new(),
        }
    }

    /// Takes over the options of the launch that has this key, as far as a verdict depends on them.
    pub fn follow_key(&mut self, key: &Key) {
        let mut settings = key.added_settings().into_iter();
        (self.search.hwcaps_prepend, self.search.hwcaps_mask) = (settings.next().flatten(), settings.next().flatten());
    }
}

impl KeySettings for Plan {
    fn add_to(&self, key: &mut Key, anchor: Option<Anchor>) {
        // Every field is named, so that a new setting does not compile until it has been given its place.
        #[rustfmt::skip]
        let Plan {
            system: System { extensions, platform, has_vdso, maps_low, user: _, is_privileged: _, allows_images: _ },
            search: SearchOptions {
                library_path, preload_variable, preload_option, origin_path, inhibit_cache, inhibit_rpath,
                hwcaps_prepend, hwcaps_mask, isolated, library_path_is_option: _,
            },
            // The last two are keyed by their effect, a direct PLT.
            binding: BindingOptions { bind_now, dynamic_weak, bind_not: _, wants_direct_plt: _ },
            libc: LibcOptions { tunables, profile, release, set, has_gconv_path: _, profile_path: _, strict: _ },
            bundle, own_exe, carried,
            // These choose the store, or bypass the cache, or change nothing that is recorded.
            action: _, secure: _, program: _, program_folder: _, cache: _, folders: _, diagnostics: _,
            seal: _, huge_code: _,
        } = self;
        // `follow_key` reads the first two.
        [hwcaps_prepend, hwcaps_mask, platform].into_iter().for_each(|setting| key.add(setting.as_deref()));
        key.add(profile.map(|profile| profile.text()).as_deref().map(str::as_bytes));
        key.add(bundle.map(|bundle| bundle.manifest));
        if release.is_some() && bundle.is_none() {
            key.add(set.map(|set| text![set.folder, "\0", set.digest]).as_deref());
        }
        let mut flags =
            [*bind_now, *dynamic_weak, *inhibit_cache, *own_exe, self.has_direct_plt(), *has_vdso, false, false];
        if key.mode == Mode::Image {
            flags[6..].copy_from_slice(&[self.placement() == Placement::NearProgram, *maps_low]);
        }
        key.add(Some(&flags.map(u8::from)));
        key.add(carried.as_ref().map(|_| &[][..]));
        let lists = [
            (library_path, ":;"),
            (preload_variable, ": "),
            (preload_option, ": "),
            (origin_path, ""),
            (inhibit_rpath, ":"),
        ];
        lists.into_iter().for_each(|(list, separators)| key.add_paths(list.as_deref(), separators.as_bytes(), anchor));
        if let Some(patterns) = isolated {
            key.add(Some(patterns));
            // A pattern for paths may match other files once their folder has moved.
            key.add(anchor.filter(|_| patterns.contains(&b'/')).map(Anchor::path));
        }
        key.add(bundle.map(|bundle| bundle.root).filter(|_| anchor.is_none()));
        // A prebuilt closure has the effects of the tunables checked, as it has the processor's.
        if key.mode != Mode::Prebuilt {
            tunables.variables.iter().for_each(|variable| key.add(Some(variable)));
            for &SystemTunable { name, value, is_locked } in &tunables.system {
                [name, value, &[is_locked.into()]].into_iter().for_each(|part| key.add(Some(part)));
            }
            key.add(Some(&[extensions.release.map_or(0, |release| release.0)]));
        } else if bundle.is_none() {
            // It may move to a system without ld.so.cache, so only what changes every search is keyed.
            key.add(Some(&[extensions.release.is_none_or(|release| release.has(Behaviour::LegacyHwcaps)).into()]));
        }
    }
}
