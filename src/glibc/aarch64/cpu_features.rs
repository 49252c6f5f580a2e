//! `cpu_features`: the description of the processor from which libc picks its string functions.

use alloc::string::String;
use alloc::vec::Vec;
use core::ops::RangeInclusive;

use crate::arch::cpu::{Cpu, HWCAP_GCS, HWCAP_SVE, HWCAP2_BTI, HWCAP2_MOPS, HWCAP2_MTE, HWCAP2_SVE2};
use crate::glibc::profile::Profile;
use crate::glibc::tunables::Tunables;
use crate::release::Behaviour;
use crate::text::items;

/// The values of `glibc.cpu.name`, and the model that libc is then to tune for.
const MODELS: [(&[u8], u64); 3] = [(b"a64fx", 0x460f_0010), (b"generic", 0), (b"kunpeng920", 0x481f_d010)];
const EARLIER_MODELS: &[(&[u8], u64)] = &[
    (b"ares", 0x411f_d0c0),
    (b"emag", 0x503f_0001),
    (b"thunderx2t99", 0x431f_0af0),
    (b"thunderx2t99p1", 0x420f_5160),
    (b"thunderxt88", 0x430f_0a10),
];
const LATER_MODELS: &[(&[u8], u64)] = &[(b"kunpeng950", 0x480f_d060)];

/// Whether libc's own loader would set up memory tagging, a guarded control stack or BTI in every object.
pub fn wants_hardening(cpu: &Cpu, _: &Profile, tunables: &Tunables) -> bool {
    let protections = [
        ("glibc.mem.tagging", cpu.hwcap2 & HWCAP2_MTE),
        ("glibc.cpu.aarch64_gcs", cpu.hwcap & HWCAP_GCS),
        ("glibc.cpu.aarch64_bti", cpu.hwcap2 & HWCAP2_BTI),
    ];
    protections.into_iter().any(|(name, hardware)| hardware != 0 && tunables.number(name).is_some_and(|it| it != 0))
}

pub struct Features {
    cpu: Cpu,
}

impl Features {
    pub fn new(cpu: &Cpu, profile: &Profile, tunables: &Tunables) -> Features {
        let named = tunables.text("glibc.cpu.name").and_then(|name| {
            let others = if profile.release().has(Behaviour::TunesForSve2) { LATER_MODELS } else { EARLIER_MODELS };
            MODELS.iter().chain(others).find(|model| model.0 == name)
        });
        let mut cpu = *cpu;
        cpu.midr = named.map_or(cpu.midr, |model| model.1);
        Features { cpu }
    }

    pub fn note_hwcap2(&mut self, hwcap2: u64) {
        self.cpu.hwcap2 = hwcap2;
    }

    /// The name, offset, size and value of each member that the build has. Memory tagging is always off.
    fn members(&self, profile: &Profile) -> impl Iterator<Item = (&'static str, usize, usize, u64)> {
        let (cpu, layout) = (&self.cpu, &profile.cpu);
        let has_sve = cpu.hwcap & HWCAP_SVE != 0;
        let prefers_sve = has_sve
            && layout.prefer_sve_ifuncs.is_some()
            && keeps_sve_in_system_calls(rustix::system::uname().release().to_bytes());
        let members = [
            ("bti", Some(layout.bti), 1, (cpu.hwcap2 & HWCAP2_BTI != 0).into()),
            ("midr_el1", Some(layout.midr_el1), 8, cpu.midr),
            ("mops", layout.mops, 1, (cpu.hwcap2 & HWCAP2_MOPS != 0).into()),
            ("mte_state", layout.mte_state, 1, 0),
            ("prefer_sve_ifuncs", layout.prefer_sve_ifuncs, 1, prefers_sve.into()),
            ("sve", layout.sve, 1, has_sve.into()),
            ("sve2", layout.sve2, 1, (cpu.hwcap2 & HWCAP2_SVE2 != 0).into()),
            ("zva_size", Some(layout.zva_size), 4, cpu.zeroing_block_size().into()),
        ];
        members.into_iter().filter_map(|(name, offset, size, value)| Some((name, offset?, size, value)))
    }

    /// Fills `cpu_features` in `read_only`, the whole of `_rtld_global_ro`.
    pub fn write(&self, read_only: &mut [u8], profile: &Profile) {
        let fields = &mut read_only[profile.read_only.cpu_features..][..profile.cpu.size];
        for (_, offset, size, value) in self.members(profile) {
            fields[offset..][..size].copy_from_slice(&value.to_le_bytes()[..size]);
        }
    }

    /// The members under the names that `--list-diagnostics` gives them.
    pub fn listing(&self, profile: &Profile) -> Vec<(String, u64)> {
        self.members(profile).map(|(name, _, _, value)| (name.into(), value)).collect()
    }

    pub fn hwcap(&self) -> u64 {
        self.cpu.hwcap
    }

    /// AT_PLATFORM is `$PLATFORM` as it stands.
    pub fn platform(&self) -> Option<&'static [u8]> {
        None
    }

    /// There is one instruction set level.
    pub fn isa_levels(&self) -> u32 {
        1
    }

    pub fn hwcaps_level(&self) -> u8 {
        1
    }

    pub fn min_signal_stack_size(&self, at_minsigstksz: Option<u64>) -> u64 {
        at_minsigstksz.filter(|&size| size != 0).unwrap_or(libc::MINSIGSTKSZ as u64)
    }

    /// No tunable's default comes from the processor.
    pub fn tunable_in_effect(&self, _name: &str) -> Option<(u64, RangeInclusive<u64>)> {
        None
    }
}

/// Before Linux 6.2, the first SVE instruction after each system call traps, so SVE makes a poor memcpy. The RHEL
/// family's 5.14.0 has the fix.
fn keeps_sve_in_system_calls(release: &[u8]) -> bool {
    let number = |text: &[u8]| {
        let digits = text.iter().take_while(|byte| byte.is_ascii_digit());
        digits.fold(0u32, |sum, digit| sum.saturating_mul(10).saturating_add((digit - b'0').into()))
    };
    let mut parts = items(release, b".").map(number);
    let version = [(); 3].map(|()| parts.next().unwrap_or(0));
    !([4, 15, 0]..[6, 2, 0]).contains(&version) || version == [5, 14, 0]
}

#[cfg(test)]
mod tests {
    #[test]
    fn sve_is_avoided_only_on_kernels_that_trap() {
        let releases = ["6.1.0-28-arm64", "5.14.1", "6.2", "6.12.48+deb13-arm64", "5.14.0-503.el9.aarch64", "odd"];
        let verdicts = releases.map(|release| super::keeps_sve_in_system_calls(release.as_bytes()));
        assert_eq!(verdicts, [false, false, true, true, true, true]);
    }
}
