//! The sizes at which `memcpy` and `memset` change strategy.

use core::ops::RangeInclusive;

use super::cache_leaves::UNKNOWN;
use super::caches::Caches;
use super::flags::{AVX512F, ERMS, FSRM, FeatureBits};
use super::{Preferences, models, since};
use crate::arch::cpu::{Model, Vendor};
use crate::glibc::profile::processor::Preference;
use crate::glibc::tunables::Tunables;

const DATA_CACHE_SIZE: &str = "glibc.cpu.x86_data_cache_size";
const SHARED_CACHE_SIZE: &str = "glibc.cpu.x86_shared_cache_size";
const NON_TEMPORAL: &str = "glibc.cpu.x86_non_temporal_threshold";
pub const MEMSET_NON_TEMPORAL: &str = "glibc.cpu.x86_memset_non_temporal_threshold";
const REP_MOVSB: &str = "glibc.cpu.x86_rep_movsb_threshold";
const REP_STOSB: &str = "glibc.cpu.x86_rep_stosb_threshold";

const NEVER: u64 = u64::MAX;
/// The non-temporal loops move four pages at a time after aligning to a line, and multiply the threshold by 16.
const MIN_NON_TEMPORAL: u64 = 4 * 4096 + 64;
const MAX_NON_TEMPORAL: u64 = u64::MAX / 16;

pub struct Thresholds {
    pub data_cache_size: u64,
    pub shared_cache_size: u64,
    pub non_temporal: u64,
    pub memset_non_temporal: u64,
    pub rep_movsb: u64,
    pub rep_movsb_stop: u64,
    pub rep_stosb: u64,
    min_rep_movsb: u64,
}

/// What the thresholds depend on.
pub struct ThresholdInputs<'a> {
    pub model: Model,
    pub tuning: u16,
    /// Whether libc is to do without `rep movsb` and `rep stosb`.
    pub shuns_rep: bool,
    pub active: &'a FeatureBits,
    pub preferences: &'a Preferences<'a>,
    pub caches: &'a Caches,
}

impl ThresholdInputs<'_> {
    pub fn thresholds(&self, tunables: &Tunables) -> Thresholds {
        let ThresholdInputs { model, tuning, shuns_rep, caches, preferences, .. } = *self;
        let chosen = |name, above: u64, max: u64| tunables.number(name).filter(|&value| above < value && value <= max);

        let beyond_cache = self.beyond_cache();
        let non_temporal = chosen(NON_TEMPORAL, MIN_NON_TEMPORAL, MAX_NON_TEMPORAL).unwrap_or(match model.vendor {
            Vendor::Hygon if tuning >= since::HYGON_THRESHOLD => (beyond_cache / 2).max(MIN_NON_TEMPORAL),
            _ => beyond_cache,
        });
        let memset_non_temporal = chosen(MEMSET_NON_TEMPORAL, MIN_NON_TEMPORAL, MAX_NON_TEMPORAL)
            .unwrap_or(if preferences.has(Preference::NoNonTemporalMemset) { NEVER } else { beyond_cache });

        let min_rep_movsb = 8 * self.vector_size();
        let rep_movsb = if shuns_rep { beyond_cache } else { self.rep_movsb_break_even() };
        let stops_at_second_level = model.vendor == Vendor::Amd && !shuns_rep;

        let rep_stosb = match (tunables.number(REP_STOSB), if shuns_rep { NEVER } else { 2048 }) {
            _ if preferences.has(Preference::NoStosb) => memset_non_temporal,
            (Some(chosen), _) => chosen,
            (None, default) if tuning >= since::STOSB_BELOW_NON_TEMPORAL => default.min(memset_non_temporal),
            (None, default) => default,
        };

        Thresholds {
            data_cache_size: chosen(DATA_CACHE_SIZE, 0, u64::MAX).unwrap_or(caches.data.size),
            shared_cache_size: chosen(SHARED_CACHE_SIZE, 0, u64::MAX).unwrap_or(caches.shared),
            non_temporal,
            memset_non_temporal,
            rep_movsb: chosen(REP_MOVSB, min_rep_movsb, u64::MAX).unwrap_or(rep_movsb),
            rep_movsb_stop: if stops_at_second_level { caches.second.size } else { non_temporal },
            rep_stosb,
            min_rep_movsb,
        }
    }

    /// The size of a copy that would do more harm to the cache than good.
    fn beyond_cache(&self) -> u64 {
        let ThresholdInputs { model, tuning, active, caches, .. } = *self;
        let known = |size| if size == UNKNOWN { 0 } else { size };
        let own_part = known(caches.per_thread).saturating_mul(3) / 4;
        let streams_well = active.has(ERMS) || model.vendor == Vendor::Zhaoxin && tuning >= since::ZHAOXIN_MODELS;
        let of_all = if streams_well { known(caches.shared) / models::shared_cache_divisor(model, tuning) } else { 0 };
        match own_part.max(of_all) {
            ..MIN_NON_TEMPORAL if tuning >= since::MODEL_THRESHOLDS => 64 << 20,
            size => size.clamp(MIN_NON_TEMPORAL, MAX_NON_TEMPORAL),
        }
    }

    /// The width of the registers that libc will copy with.
    fn vector_size(&self) -> u64 {
        if self.active.has(AVX512F) && !self.preferences.has(Preference::NoAvx512) {
            64
        } else if self.preferences.has(Preference::FastUnalignedAvxLoad) {
            32
        } else {
            16
        }
    }

    fn rep_movsb_break_even(&self) -> u64 {
        match self.vector_size() {
            _ if self.active.has(FSRM) => 2112,
            16 => 2048,
            size => 256 * size,
        }
    }
}

impl Thresholds {
    pub fn as_tunable(&self, name: &str) -> Option<(u64, RangeInclusive<u64>)> {
        Some(match name {
            DATA_CACHE_SIZE => (self.data_cache_size, 0..=u64::MAX),
            SHARED_CACHE_SIZE => (self.shared_cache_size, 0..=u64::MAX),
            NON_TEMPORAL => (self.non_temporal, MIN_NON_TEMPORAL..=MAX_NON_TEMPORAL),
            MEMSET_NON_TEMPORAL => (self.memset_non_temporal, MIN_NON_TEMPORAL..=u64::MAX),
            REP_MOVSB => (self.rep_movsb, self.min_rep_movsb..=u64::MAX),
            REP_STOSB => (self.rep_stosb, 1..=u64::MAX),
            _ => return None,
        })
    }
}
