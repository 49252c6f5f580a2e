//! `cpu_features`: the description of the processor from which libc picks its string and maths functions.
//!
//! This reproduces the behaviour of glibc's x86 loader, so that libc picks the functions and thresholds that it would
//! under its own. The rules on vendors and models are glibc's choices, not ours. They change between releases: a
//! profile's `cpu.tuning` names the release to follow, and `since` lists the changes.
//!
//! `tests.rs` compares the result with `ld.so --list-diagnostics`, field by field, for each glibc that is installed:
//! on this processor with several tunables, and on those of `processors.txt`, whose `cpuid` gdb answers.

mod cache_leaves;
mod caches;
mod flags;
mod hwcaps;
mod listing;
mod models;
#[cfg(test)]
mod tests;
mod thresholds;

use core::ops::RangeInclusive;

use self::caches::Caches;
use self::flags::*;
use self::thresholds::{ThresholdInputs, Thresholds};
use crate::arch::cpu::{Cpu, Model, SaveArea, Vendor};
use crate::glibc::profile::Profile;
use crate::glibc::profile::processor::{CpuLayout, Preference};
use crate::glibc::tunables::Tunables;

/// The `tuning` of a profile from which each rule holds.
mod since {
    /// Until then AMD's third level counts as the whole package's.
    pub const CORE_COMPLEX_CACHE: u16 = 37;
    /// Thresholds that depend on Intel's model.
    pub const MODEL_THRESHOLDS: u16 = 38;
    pub const RECENT_FLAGS: u16 = 38;
    pub const FSGSBASE: u16 = 38;
    /// The rules for Intel's models from 2024 on.
    pub const LATER_MODELS: u16 = 39;
    pub const AMD_AVOIDS_REP: u16 = 39;
    pub const ZHAOXIN_MODELS: u16 = 40;
    /// Until then Hygon counts as AMD.
    pub const HYGON: u16 = 41;
    pub const HYGON_MODELS: u16 = 43;
    pub const HYGON_THRESHOLD: u16 = 44;
    pub const STOSB_BELOW_NON_TEMPORAL: u16 = 44;
}

/// RHEL 9's glibc 2.34 has the rules of 2.38 by backports, but with `AMD_AVOIDS_REP` and without `FSGSBASE`.
fn has_rhel_9_rules(profile: &Profile) -> bool {
    profile.cpu.tuning == 38 && !profile.version.is_at_least(38)
}

/// Whether this libc's own loader would try to give the process shadow stacks. It does so from glibc 2.39, and only
/// for `glibc.cpu.hwcaps=SHSTK`.
pub fn wants_hardening(cpu: &Cpu, profile: &Profile, tunables: &Tunables) -> bool {
    tunables.text("glibc.cpu.hwcaps").is_some_and(|list| hwcaps::turns_on(list, b"SHSTK"))
        && profile.version.is_at_least(39)
        && FeatureBits::present(cpu).has(SHSTK)
}

/// The word `preferred`, in one build's numbering. A preference that the build does not know is never held.
struct Preferences<'a> {
    layout: &'a CpuLayout,
    bits: u32,
}

impl Preferences<'_> {
    fn has(&self, preference: Preference) -> bool {
        self.bits & self.layout.mask(preference) != 0
    }

    fn put(&mut self, preference: Preference, value: bool) {
        let mask = self.layout.mask(preference);
        self.bits = if value { self.bits | mask } else { self.bits & !mask };
    }

    fn add(&mut self, preferences: &[Preference]) {
        preferences.iter().for_each(|&preference| self.put(preference, true));
    }
}

pub struct Features {
    cpu: Cpu,
    model: Model,
    tuning: u16,
    reports_fsgsbase: bool,
    active: FeatureBits,
    preferred: u32,
    /// What the hardware can run, whatever the tunables and the rules for its model turn off.
    hardware_level: u8,
    caches: Caches,
    thresholds: Thresholds,
}

impl Features {
    pub fn new(cpu: &Cpu, profile: &Profile, tunables: &Tunables) -> Features {
        let tuning = profile.cpu.tuning;
        let mut model = cpu.model();
        if model.vendor == Vendor::Hygon && tuning < since::HYGON {
            model.vendor = Vendor::Amd;
        }

        let present = FeatureBits::present(cpu);
        let mut active = present.usable(cpu.xcr0);
        if tuning < since::RECENT_FLAGS {
            active = active & !RECENT;
        }
        let hardware_level = active.isa_level(&present);
        models::withdraw_broken_features(model, &mut active);
        let mut preferences = Preferences { layout: &profile.cpu, bits: 0 };
        models::prefer(model, tuning, &present, &active, &mut preferences);

        // As in glibc, `glibc.cpu.hwcaps` comes too late to move the thresholds.
        let caches = Caches::new(cpu, model, tuning);
        let shuns_rep = model.vendor == Vendor::Amd && (tuning >= since::AMD_AVOIDS_REP || has_rhel_9_rules(profile));
        let machine =
            ThresholdInputs { model, tuning, shuns_rep, active: &active, preferences: &preferences, caches: &caches };
        let thresholds = machine.thresholds(tunables);
        if let Some(list) = tunables.text("glibc.cpu.hwcaps") {
            hwcaps::apply(list, &mut active, &mut preferences);
        }
        preferences.put(Preference::Map32BitExec, tunables.number("glibc.cpu.prefer_map_32bit_exec") == Some(1));

        let (preferred, reports_fsgsbase) = (preferences.bits, tuning >= since::FSGSBASE && !has_rhel_9_rules(profile));
        Features { cpu: *cpu, model, tuning, reports_fsgsbase, active, preferred, hardware_level, caches, thresholds }
    }

    /// Takes in AT_HWCAP2, which alone says whether programs may use FSGSBASE. libc itself never asks.
    pub fn note_hwcap2(&mut self, hwcap2: u64) {
        const HWCAP2_FSGSBASE: u64 = 1 << 1;
        let is_enabled = hwcap2 & HWCAP2_FSGSBASE != 0 && FeatureBits::present(&self.cpu).has(FSGSBASE);
        self.active.put(FSGSBASE, is_enabled && self.reports_fsgsbase);
    }

    /// Fills `cpu_features` in `read_only`, the whole of `_rtld_global_ro`. `profile` is the one given to `new`.
    pub fn write(&self, read_only: &mut [u8], profile: &Profile) {
        let Self { model, thresholds, .. } = self;
        let layout = &profile.cpu;
        let fields = &mut read_only[profile.read_only.cpu_features..][..layout.size];
        let mut put = |offset: usize, bytes: &[u8]| fields[offset..][..bytes.len()].copy_from_slice(bytes);

        let header = [self.vendor_code(), self.cpu.vendor.eax, model.family, model.number, model.stepping];
        put(0, bytemuck::bytes_of(&header));
        let present = FeatureBits::present(&self.cpu);
        for (index, (present, active)) in
            present.leaves().iter().zip(self.active.leaves()).take(layout.leaves).enumerate()
        {
            put(layout.features + index * CpuLayout::LEAF_SIZE, bytemuck::bytes_of(&[*present, *active]));
        }
        put(layout.preferred, &self.preferred.to_ne_bytes());
        put(layout.isa_1, &self.isa_levels().to_ne_bytes());

        put(layout.data_cache_size, &thresholds.data_cache_size.to_ne_bytes());
        put(layout.shared_cache_size, &thresholds.shared_cache_size.to_ne_bytes());
        put(layout.non_temporal_threshold, &thresholds.non_temporal.to_ne_bytes());
        if let Some(offset) = layout.memset_non_temporal_threshold {
            put(offset, &thresholds.memset_non_temporal.to_ne_bytes());
        }
        put(layout.rep_movsb_threshold, &thresholds.rep_movsb.to_ne_bytes());
        put(layout.rep_movsb_stop_threshold, &thresholds.rep_movsb_stop.to_ne_bytes());
        put(layout.rep_stosb_threshold, &thresholds.rep_stosb.to_ne_bytes());
        put(layout.level1_icache_size, bytemuck::bytes_of(&self.caches.for_sysconf()));
    }

    /// glibc's own bits, which `getauxval(AT_HWCAP)` returns in place of the kernel's.
    pub fn hwcap(&self) -> u64 {
        const X86_64: u64 = 1 << 1;
        const AVX512_1: u64 = 1 << 2;
        let is_xeon = self.is_intel_with(&[AVX512CD, AVX512BW, AVX512DQ, AVX512VL]) && !self.active.has(AVX512ER);
        if is_xeon { X86_64 | AVX512_1 } else { X86_64 }
    }

    /// The name that replaces AT_PLATFORM in `$PLATFORM`, if any.
    pub fn platform(&self) -> Option<&'static [u8]> {
        if self.is_intel_with(&[AVX512CD, AVX512ER, AVX512PF]) {
            Some(b"xeon_phi")
        } else if self.is_intel_with(&[AVX2, FMA, BMI1, BMI2, LZCNT, MOVBE, POPCNT]) {
            Some(b"haswell")
        } else {
            None
        }
    }

    /// The bits of GNU_PROPERTY_X86_ISA_1_NEEDED that an object may ask for.
    pub fn isa_levels(&self) -> u32 {
        (1 << self.hardware_level) - 1
    }

    /// The highest N for which glibc-hwcaps/x86-64-vN is searched; 1 for none.
    pub fn hwcaps_level(&self) -> u8 {
        self.active.isa_level(&FeatureBits::present(&self.cpu)).max(1)
    }

    pub(super) fn save_area(&self) -> SaveArea {
        self.cpu.save_area()
    }

    pub fn memset_non_temporal_threshold(&self) -> u64 {
        self.thresholds.memset_non_temporal
    }

    /// Kernels before 5.14 give no AT_MINSIGSTKSZ, so we add up their signal frame.
    pub fn min_signal_stack_size(&self, at_minsigstksz: Option<u64>) -> u64 {
        /// `rt_sigframe` and a return address, the worst padding before the XSAVE area, and the marker after it.
        const FRAME: u64 = 448 + 64 + 4;
        at_minsigstksz
            .filter(|&size| size != 0)
            .or_else(|| Some(FRAME + u64::from(self.cpu.signal_area_size()?)))
            .unwrap_or(libc::MINSIGSTKSZ as u64)
    }

    /// The value and range of a tunable whose default comes from the processor.
    pub fn tunable_in_effect(&self, name: &str) -> Option<(u64, RangeInclusive<u64>)> {
        self.thresholds.as_tunable(name)
    }

    fn is_intel_with(&self, flags: &[Flag]) -> bool {
        self.model.vendor == Vendor::Intel && self.active.has_all(flags)
    }

    /// `enum cpu_features_kind`.
    fn vendor_code(&self) -> u32 {
        match self.model.vendor {
            Vendor::Intel => 1,
            Vendor::Amd => 2,
            Vendor::Zhaoxin => 3,
            Vendor::Hygon => 4,
            Vendor::Other => 4 + u32::from(self.tuning >= since::HYGON),
        }
    }
}
