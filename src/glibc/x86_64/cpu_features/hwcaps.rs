//! The tunable `glibc.cpu.hwcaps`: a list such as `-AVX2,Prefer_ERMS`, by which users steer libc's choices.

use super::Preferences;
use super::flags::*;
use crate::glibc::profile::processor::Preference;

/// A feature can only be turned off; most preferences can also be turned on. Unknown names are skipped.
#[cold]
pub fn apply(list: &[u8], active: &mut FeatureBits, preferences: &mut Preferences) {
    for item in list.split(|&byte| byte == b',') {
        let (name, turns_on) = item.strip_prefix(b"-").map_or((item, true), |name| (name, false));
        if let Some(flag) = Flag::named(name).filter(|_| !turns_on) {
            active.put(flag, false);
        } else if let Some(preference) = Preference::named(name).filter(|&it| can_turn(it, turns_on, active)) {
            preferences.put(preference, turns_on);
        }
    }
    if !active.has(OSXSAVE) {
        *active = *active & !NEED_XSAVE;
    }
    if !active.has(XSAVE) && !active.has(XSAVEC) {
        *active = *active & !(NEED_YMM | NEED_ZMM | NEED_TILES);
    }
}

/// Whether the last mention of a feature turns it on.
pub fn turns_on(list: &[u8], feature: &[u8]) -> bool {
    list.split(|&byte| byte == b',').rfind(|item| item.strip_prefix(b"-").unwrap_or(item) == feature) == Some(feature)
}

fn can_turn(preference: Preference, on: bool, active: &FeatureBits) -> bool {
    let needs = |flag| !on || active.has(flag);
    match preference {
        Preference::Map32BitExec | Preference::NoShortDistanceRepMovsb => false,
        Preference::I586 | Preference::I686 => !on,
        Preference::Pminub => needs(SSE2),
        Preference::SlowSse42 => needs(SSE4_2),
        Preference::NoVzeroupper | Preference::FastUnalignedAvxLoad => needs(AVX),
        Preference::NoAvx512 | Preference::NoAvx512InMathVec | Preference::Evex512 => needs(AVX512F),
        _ => true,
    }
}
