//! What the environment, the command line and the processor make of a search.

use super::config::{Config, Setting};
use crate::arch::cpu::Cpu;
use crate::glibc::cpu_features::Features;
use crate::glibc::library;
use crate::glibc::tunables::{TunableSources, Tunables};
use crate::search::{Hwcaps, Settings};
use crate::sys::file::FileSystem;
use crate::sys::stack::InitialStack;

pub fn hwcaps(cpu: &Cpu, sources: &TunableSources) -> Hwcaps<'static> {
    let profile = library::default_profile();
    let tunables = Tunables::new(profile, &sources.system, &sources.variables);
    let features = Features::new(cpu, profile, &tunables);
    Hwcaps {
        level: features.hwcaps_level(),
        isa_levels: features.isa_levels(),
        platform: features.platform(),
        legacy: features.hwcap() & tunables.number("glibc.cpu.hwcap_mask").unwrap_or(u64::MAX),
        ..Hwcaps::default()
    }
}

/// dlopen searches long after the launch, so it gets copies of the strings.
pub fn search_settings(config: &Config, stack: &InitialStack, cpu: &Cpu) -> Settings<'static> {
    let keep = |setting: Setting| setting.map(|bytes| &*bytes.to_vec().leak());
    let own = hwcaps(cpu, &config.tunables);
    let hwcaps = Hwcaps {
        platform: own.platform.or(keep(stack.auxiliary_string(libc::AT_PLATFORM).map(|name| name.to_bytes()))),
        prepend: keep(config.hwcaps_prepend).unwrap_or_default(),
        mask: keep(config.hwcaps_mask),
        ..own
    };
    let mut settings = Settings::new(FileSystem::OWN, hwcaps);
    settings.library_path = keep(config.library_path).unwrap_or_default();
    settings.library_path_is_option = config.library_path_is_option;
    settings.preload_variable = keep(config.preload.variable).unwrap_or_default();
    settings.inhibit_cache = config.inhibit_cache;
    settings.inhibit_rpath = keep(config.inhibit_rpath).filter(|_| !config.secure);
    settings.origin_path = keep(config.origin_path);
    settings.bundle = config.bundle;
    config.release.inspect(|&release| _ = settings.system_release.get_or_init(|| release));
    settings.secure = config.secure;
    settings
}
