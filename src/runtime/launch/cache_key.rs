//! The settings of a launch that select its cache file.

use core::ffi::CStr;

use crate::cache::{Anchor, Key, Mode};
use crate::release::Behaviour;
use crate::runtime::state::config::Config;
use crate::search::SystemTunable;
use crate::sys::stack::InitialStack;

/// What decides where an image's objects may lie.
#[derive(Clone, Copy, Default)]
pub struct Placement {
    /// Only a program that we place has its libraries near it.
    pub is_near_program: bool,
    /// With an unlimited stack the kernel maps upwards from far lower, where ThreadSanitizer accepts nothing.
    pub is_low: bool,
}

/// What a key has besides the program.
pub struct Settings<'a> {
    pub config: &'a Config,
    pub stack: &'a InitialStack,
    pub profile_text: Option<&'a [u8]>,
    pub placement: Placement,
    /// For a relocatable closure.
    pub anchor: Option<Anchor<'a>>,
}

impl Settings<'_> {
    pub fn add_to(&self, mut key: Key) -> Key {
        let Settings { config, stack, profile_text, placement, anchor } = *self;
        // Every field is named, so that a new setting does not compile until it has been given its place.
        #[rustfmt::skip]
        let Config {
            library_path, preload, origin_path, inhibit_rpath, hwcaps_prepend, hwcaps_mask, ref tunables,
            bind_now, dynamic_weak, inhibit_cache, own_exe, bundle, release,
            // These are keyed by their effect: a direct PLT, and the profile's text.
            plt: _, bind_not: _, libc_profile: _,
            // With these the cache is bypassed.
            mode: _, secure: _, audit: _, profile: _, profile_output: _, debug: _,
            // These choose the cache's file, or a learned profile, which the file refers to.
            cache: _, cache_folder: _, xdg_runtime_dir: _, xdg_cache_home: _, xdg_data_home: _, home: _, warm: _,
            prebuilt_folder: _, prebuild: _, relocatable: _,
            // These change nothing that is recorded.
            library_path_is_option: _, warn: _, verbose: _, show_auxv: _, debug_output: _, trace_file: _,
            strict: _, explain: _, seal: _, huge_code: _,
        } = *config;
        let Placement { is_near_program, is_low } =
            if key.mode == Mode::Image { placement } else { Placement::default() };
        let (is_direct, has_vdso) = (config.wants_direct_plt(), stack.auxiliary(libc::AT_SYSINFO_EHDR).is_some());
        let flags = [bind_now, dynamic_weak, inhibit_cache, own_exe, is_direct, has_vdso, is_near_program, is_low];
        key.add(Some(&flags.map(u8::from)));
        let lists = [
            (library_path, ":;"),
            (preload.variable, ": "),
            (preload.option, ": "),
            (origin_path, ""),
            (inhibit_rpath, ":"),
            (bundle.map(|it| it.root).filter(|_| anchor.is_none()), ""),
        ];
        lists.into_iter().for_each(|(list, separators)| key.add_paths(list, separators.as_bytes(), anchor));
        let platform = stack.auxiliary_string(libc::AT_PLATFORM).map(CStr::to_bytes);
        let texts = [hwcaps_prepend, hwcaps_mask, platform, profile_text, bundle.map(|it| it.manifest)];
        texts.into_iter().for_each(|setting| key.add(setting));
        // A prebuilt closure has the effects of the tunables checked, as it has the processor's.
        if key.mode != Mode::Prebuilt {
            tunables.variables.iter().for_each(|variable| key.add(Some(variable)));
            for &SystemTunable { name, value, is_locked } in &tunables.system {
                [name, value, &[is_locked.into()]].into_iter().for_each(|part| key.add(Some(part)));
            }
            key.add(Some(&[release.map_or(0, |release| release.0)]));
        } else if bundle.is_none() {
            // It may move to a system without ld.so.cache, so only what changes every search is keyed.
            key.add(Some(&[release.is_none_or(|release| release.has(Behaviour::LegacyHwcaps)).into()]));
        }
        key
    }
}
