use std::collections::BTreeMap;

use super::*;
use crate::glibc::profile::installed::Glibc;

/// Values under the names that `ld.so --list-diagnostics` gives them, less the prefix `x86.cpu_features.`.
type Diagnostics = BTreeMap<String, u64>;

const SYSCONF_NAMES: &str = "level1_icache_size level1_icache_linesize level1_dcache_size level1_dcache_assoc \
    level1_dcache_linesize level2_cache_size level2_cache_assoc level2_cache_linesize level3_cache_size \
    level3_cache_assoc level3_cache_linesize level4_cache_size";

/// Reads our results back from the bytes that libc would see.
fn ours(cpu: &Cpu, profile: &'static Profile, environment: &'static str) -> Diagnostics {
    let tunables = Tunables::parse(profile, [environment.as_bytes()].into_iter(), false);
    let mut features = Features::new(cpu, profile, &tunables);
    features.note_hwcap2(2);
    let mut read_only = vec![0; profile.read_only.size];
    features.write(&mut read_only, profile);

    let (layout, fields) = (&profile.cpu, &read_only[profile.read_only.cpu_features..]);
    let int = |offset: usize| u64::from(bytemuck::pod_read_unaligned::<u32>(&fields[offset..][..4]));
    let word = |offset: usize| int(offset) | int(offset + 4) << 32;
    let named = [
        ("dl_hwcap", features.hwcap()),
        ("dl_hwcaps_subdirs_active", 0b111 << (4 - features.hwcaps_level()) & 0b111),
        ("dl_platform", platform_code(features.platform().unwrap_or(b"x86_64"))),
        ("basic.kind", int(0)),
        ("basic.max_cpuid", int(4)),
        ("basic.family", int(8)),
        ("basic.model", int(12)),
        ("preferred", int(layout.preferred)),
        ("isa_1", int(layout.isa_1)),
        ("data_cache_size", word(layout.data_cache_size)),
        ("shared_cache_size", word(layout.shared_cache_size)),
        ("non_temporal_threshold", word(layout.non_temporal_threshold)),
        ("rep_movsb_threshold", word(layout.rep_movsb_threshold)),
        ("rep_movsb_stop_threshold", word(layout.rep_movsb_stop_threshold)),
        ("rep_stosb_threshold", word(layout.rep_stosb_threshold)),
    ];
    let caches = SYSCONF_NAMES.split(' ').zip((layout.level1_icache_size..).step_by(8).map(word));
    let memset = layout.memset_non_temporal_threshold.map(|offset| ("memset_non_temporal_threshold", word(offset)));
    let mut values: Diagnostics =
        named.into_iter().chain(caches).chain(memset).map(|(name, value)| (name.into(), value)).collect();
    for (leaf, register) in (0..layout.leaves).flat_map(|leaf| (0..4).map(move |register| (leaf, register))) {
        let offset = layout.features + leaf * CpuLayout::LEAF_SIZE + 16 + register * 4;
        values.insert(format!("features[{leaf:#x}].active[{register:#x}]"), int(offset));
    }
    values
}

fn platform_code(name: &[u8]) -> u64 {
    name.iter().fold(0, |code, &byte| code << 8 | u64::from(byte))
}

/// Gathers the `preferred.NAME` lines, which come in the order of their bits, into one value.
fn theirs<'a>(lines: impl Iterator<Item = &'a str>) -> Diagnostics {
    let mut values = Diagnostics::new();
    let mut preferred_bits = 0..;
    for (name, value) in lines.filter_map(|line| line.trim_start_matches("x86.cpu_features.").split_once('=')) {
        let value = match value.strip_prefix("0x") {
            Some(digits) => u64::from_str_radix(digits, 16).unwrap(),
            None => platform_code(value.trim_matches('"').as_bytes()),
        };
        if name.starts_with("preferred.") {
            *values.entry("preferred".into()).or_default() |= value << preferred_bits.next().unwrap();
        } else {
            values.insert(name.into(), value);
        }
    }
    values
}

fn differences(ours: &Diagnostics, theirs: &Diagnostics) -> Vec<String> {
    let differing = ours.iter().filter(|&(name, value)| theirs.get(name) != Some(value));
    differing.map(|(name, value)| format!("{name}: ours {value:#x}, glibc's {:x?}", theirs.get(name))).collect()
}

#[test]
fn this_processor_is_described_as_by_glibc() {
    let cpu = Cpu::read();
    for glibc in Glibc::all() {
        for environment in [
            "GLIBC_TUNABLES=",
            "GLIBC_TUNABLES=glibc.cpu.hwcaps=-AVX512F,-ERMS,AVX512ER,-Unknown,,Prefer_No_AVX512,-I586",
            "GLIBC_TUNABLES=glibc.cpu.hwcaps=Prefer_ERMS,Slow_SSE4_2,Fast_Copy_Backward,-Fast_Rep_String,-XSAVEC",
            "GLIBC_TUNABLES=glibc.cpu.x86_shared_cache_size=0x100000:glibc.cpu.x86_rep_movsb_threshold=9000",
            "GLIBC_TUNABLES=glibc.cpu.x86_non_temporal_threshold=0x20000:glibc.cpu.x86_rep_stosb_threshold=7",
            "GLIBC_TUNABLES=glibc.cpu.x86_memset_non_temporal_threshold=0x30000",
        ] {
            let output = String::from_utf8(glibc.run_loader("--list-diagnostics", &[environment]).stdout).unwrap();
            let differences = differences(&ours(&cpu, glibc.profile(), environment), &theirs(output.lines()));
            assert!(differences.is_empty(), "{environment} under {}: {differences:#?}", glibc.root.display());
        }
    }
}
