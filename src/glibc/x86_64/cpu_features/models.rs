//! What glibc holds of particular processor models: broken features, and which instructions are fast.

use super::flags::*;
use super::{Preferences, since};
use crate::arch::cpu::{Model, Vendor};
use crate::glibc::profile::processor::Preference::{self, *};

const FAST_UNALIGNED: [Preference; 3] = [FastUnalignedLoad, FastUnalignedCopy, Pminub];

pub fn withdraw_broken_features(model: Model, active: &mut FeatureBits) {
    match (model.vendor, model.family, model.number, model.stepping) {
        // Errata in the transactional memory of Skylake and its refreshes.
        (Vendor::Intel, 6, 0x4e | 0x5e, _)
        | (Vendor::Intel, 6, 0x55, ..=5)
        | (Vendor::Intel, 6, 0x8e | 0x9e, ..=12) => {
            active.put(HLE, false);
            active.put(RTM, false);
            active.put(RTM_ALWAYS_ABORT, true);
        }
        // The same in Haswell.
        (Vendor::Intel, 6, 0x3c | 0x45 | 0x46, _) | (Vendor::Intel, 6, 0x3f, ..=3) => active.put(RTM, false),
        (Vendor::Zhaoxin, 6, 0x0f | 0x19, _) | (Vendor::Zhaoxin, 7, 0x1b | 0x3b, _) => {
            active.put(AVX, false);
            active.put(AVX2, false);
        }
        _ => {}
    }
}

pub fn prefer(model: Model, tuning: u16, present: &FeatureBits, active: &FeatureBits, preferences: &mut Preferences) {
    preferences.put(I586, present.has(CX8));
    preferences.put(I686, present.has(CMOV));
    preferences.put(FastUnalignedAvxLoad, active.has(AVX2));
    preferences.put(NoStosb, !active.has(ERMS));
    preferences.put(NoNonTemporalMemset, avoids_non_temporal_memset(model));

    match (model.vendor, model.family, model.number) {
        (Vendor::Intel, ..) => prefer_for_intel(model, tuning, present, active, preferences),
        // Excavator
        (Vendor::Amd, 0x15, 0x60..=0x7f) => {
            preferences.add(&[FastUnalignedLoad, FastCopyBackward]);
            preferences.put(FastUnalignedAvxLoad, false);
        }
        // Zen 5
        (Vendor::Amd, 0x1a, _) => preferences.put(Evex512, active.has(AVX512F)),
        (Vendor::Hygon, _, ..=3) if tuning >= since::HYGON_MODELS => preferences.put(FastUnalignedAvxLoad, false),
        (Vendor::Hygon, _, 7) if tuning >= since::HYGON_MODELS => preferences.add(&[NoAvx512]),
        (Vendor::Hygon, _, 8) if tuning >= since::HYGON_THRESHOLD => preferences.add(&[NoAvx512]),
        (Vendor::Zhaoxin, 6, 0x0f | 0x19) | (Vendor::Zhaoxin, 7, 0x1b) => preferences.add(&[SlowSse42]),
        (Vendor::Zhaoxin, 7, 0x5b | 0x6b) if tuning >= since::ZHAOXIN_MODELS => {
            preferences.add(&[NoVzeroupper, FastUnalignedLoad]);
            preferences.put(FastUnalignedAvxLoad, false);
        }
        _ => {}
    }
}

fn prefer_for_intel(
    model: Model,
    tuning: u16,
    present: &FeatureBits,
    active: &FeatureBits,
    preferences: &mut Preferences,
) {
    let is_mainstream = present.has(AVX) && (model.family == 6 || tuning >= since::LATER_MODELS);
    let mut fast_unaligned_and = |more: &[Preference]| {
        preferences.add(&FAST_UNALIGNED);
        preferences.add(more);
    };
    match (model.family, model.number) {
        // Bonnell and Saltwell
        (6, 0x1c | 0x26) => preferences.add(&[SlowBsf]),
        (6, 0x27 | 0x35 | 0x36) if tuning >= since::MODEL_THRESHOLDS => preferences.add(&[SlowBsf]),
        // Silvermont to Goldmont Plus, and Knights Landing
        (6, 0x37 | 0x4a | 0x4c | 0x4d | 0x57 | 0x5a | 0x5c | 0x5d | 0x5f | 0x75 | 0x7a) => {
            fast_unaligned_and(&[SlowSse42]);
        }
        // Tremont
        (6, 0x86 | 0x96 | 0x9c) => fast_unaligned_and(&[SlowSse42, FastRepString]),
        // Nehalem and Westmere, which predate AVX
        (6, 0x1a | 0x1e | 0x1f | 0x25 | 0x2c | 0x2e | 0x2f) => fast_unaligned_and(&[FastRepString]),
        _ if is_mainstream => fast_unaligned_and(&[FastRepString]),
        _ => {}
    }

    let is_xeon_phi = present.has(AVX512ER);
    // VZEROUPPER aborts a transaction.
    preferences.put(NoVzeroupper, is_xeon_phi || active.has(RTM));
    // Before AVX-VNNI, 512-bit loads and stores lower the clock.
    preferences.put(NoAvx512, !is_xeon_phi && !present.has(AVX_VNNI));
    preferences.put(NoShortDistanceRepMovsb, present.has(FSRM));
}

fn avoids_non_temporal_memset(model: Model) -> bool {
    // Skylake's server parts and Cannon Lake, and vendors for which nobody has measured it.
    matches!(
        (model.vendor, model.family, model.number),
        (Vendor::Intel, 6, 0x55 | 0x66) | (Vendor::Zhaoxin | Vendor::Other, ..)
    )
}

/// A copy larger than the shared cache divided by this bypasses the cache.
#[rustfmt::skip]
pub fn shared_cache_divisor(model: Model, tuning: u16) -> u64 {
    match (model.vendor, model.family, model.number) {
        _ if tuning < since::MODEL_THRESHOLDS => 4,
        (Vendor::Intel, 6, 0xb5 | 0xc5 | 0xcc | 0xd5) | (Vendor::Intel, 18.., _) if tuning < since::LATER_MODELS => 4,
        // Nehalem to Broadwell
        (Vendor::Intel, 6,
            0x1a | 0x1e | 0x1f | 0x25 | 0x2a | 0x2c..=0x2f | 0x3a | 0x3c..=0x3f | 0x45..=0x47 | 0x4f | 0x56) => 8,
        // The large cores from Skylake on
        (Vendor::Intel, 6,
            0x4e | 0x55 | 0x5e | 0x66 | 0x6a | 0x6c | 0x7d | 0x7e | 0x8a | 0x8c..=0x8f | 0x97 | 0x9a | 0x9d | 0x9e
            | 0xa5..=0xa7 | 0xaa | 0xac..=0xae | 0xb5 | 0xb7 | 0xba | 0xbd..=0xbf | 0xc5 | 0xc6 | 0xcc | 0xcf | 0xd5)
        | (Vendor::Intel, 18, 1 | 3)
        | (Vendor::Intel, 19, 1) => 2,
        (Vendor::Zhaoxin, 7, 0x5b) if tuning >= since::ZHAOXIN_MODELS => 2,
        _ => 4,
    }
}
