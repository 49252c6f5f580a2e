use std::collections::BTreeMap;
use std::process::Command;

use super::*;
use crate::arch::cpu::Leaf;
use crate::glibc::profile::installed::Glibc;
use crate::glibc::profile::processor::PREFERRED_BITS;

/// Values under the names that `ld.so --list-diagnostics` gives them, less the prefix `x86.cpu_features.`.
type Diagnostics = BTreeMap<String, u64>;

fn ours(cpu: &Cpu, profile: &'static Profile, environment: &'static str, hwcap2: u64) -> Diagnostics {
    let tunables = Tunables::new(profile, &[], &[environment.as_bytes()]);
    let mut features = Features::new(cpu, profile, &tunables);
    features.note_hwcap2(hwcap2);
    let searched = [
        ("dl_hwcap".into(), features.hwcap()),
        ("dl_hwcaps_subdirs_active".into(), 0b111 << (4 - features.hwcaps_level()) & 0b111),
        ("dl_platform".into(), platform_code(features.platform().unwrap_or(b"x86_64"))),
    ];
    // Raw leaves name the core that happens to run, and glibc leaves out Zhaoxin's stepping.
    let is_comparable = |name: &str| !name.contains(".cpuid[") && name != "basic.stepping";
    features.listing(profile).into_iter().filter(|(name, _)| is_comparable(name)).chain(searched).collect()
}

fn platform_code(name: &[u8]) -> u64 {
    name.iter().fold(0, |code, &byte| code << 8 | u64::from(byte))
}

fn theirs(listing: &str) -> Diagnostics {
    let value = |text: &str| match text.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).unwrap(),
        None => platform_code(text.trim_matches('"').as_bytes()),
    };
    let pairs = listing.lines().filter_map(|line| line.trim_start_matches("x86.cpu_features.").split_once('='));
    pairs.map(|(name, text)| (name.into(), value(text))).collect()
}

fn differences(cpu: &Cpu, glibc: &Glibc, environment: &'static str, listing: &str) -> Vec<String> {
    // Its lines come in the order of their bits, which comparing by name would not check.
    let preferences =
        listing.lines().filter_map(|line| line.strip_prefix("x86.cpu_features.preferred.")?.split_once('='));
    let names: Vec<_> = preferences.map(|(name, _)| name).collect();
    assert_eq!(glibc.profile().value_of(PREFERRED_BITS).split_ascii_whitespace().collect::<Vec<_>>(), names);

    let theirs = theirs(listing);
    let ours = ours(cpu, glibc.profile(), environment, theirs["dl_hwcap2"]);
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
            let differences = differences(&cpu, &glibc, environment, &output);
            assert!(differences.is_empty(), "{environment} under {}: {differences:#?}", glibc.root.display());
        }
    }
}

/// One of the processors in processors.txt.
#[derive(Clone, Default)]
struct Processor {
    xcr0: u32,
    /// Leaf, subleaf and the four registers. The last row for a leaf counts.
    rows: Vec<[u32; 6]>,
}

impl Processor {
    fn all() -> Vec<Processor> {
        let mut processors: Vec<Processor> = Vec::new();
        let mut described = Processor::default();
        for line in include_str!("processors.txt").lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
            let (key, numbers) = line.split_once(' ').unwrap();
            let numbers: Vec<u32> =
                numbers.split_whitespace().map(|hex| u32::from_str_radix(hex, 16).unwrap()).collect();
            match key {
                "xcr0" => described = Processor { xcr0: numbers[0], rows: Vec::new() },
                "cpuid" => described.rows.push(numbers.try_into().unwrap()),
                _ => processors.extend(numbers.iter().map(|&signature| described.with_signature(signature))),
            }
        }
        processors
    }

    fn with_signature(&self, signature: u32) -> Processor {
        let Leaf { ebx, ecx, edx, .. } = self.cpuid(1, 0);
        Processor { xcr0: self.xcr0, rows: [&self.rows[..], &[[1, 0, signature, ebx, ecx, edx]]].concat() }
    }

    fn cpuid(&self, leaf: u32, subleaf: u32) -> Leaf {
        let row = self.rows.iter().rfind(|row| row[..2] == [leaf, subleaf]);
        row.map_or(Leaf::default(), |&[_, _, eax, ebx, ecx, edx]| Leaf { eax, ebx, ecx, edx })
    }

    fn read(&self) -> Cpu {
        Cpu::read_from(|leaf, subleaf| self.cpuid(leaf, subleaf), |_| self.xcr0)
    }
}

/// What glibc's loader prints on each of the processors, with gdb answering its `cpuid` and `xgetbv`.
fn simulate(glibc: &Glibc, processors: &[Processor], environment: &str) -> Vec<String> {
    let descriptions: Vec<_> = processors.iter().map(|it| format!("[{}, {:?}]", it.xcr0, it.rows)).collect();
    let output = Command::new("gdb")
        .args([
            "--batch",
            "--nx",
            "--command",
            concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/helpers/gdb/simulate_cpus.py"),
        ])
        .arg(&glibc.loader)
        .env("SIMULATED_CPUS", format!("[{}]", descriptions.join(", ")))
        .env("SIMULATED_VARIABLE", environment)
        .output()
        .expect("cannot run gdb");
    let listings: Vec<_> = str::from_utf8(&output.stdout).unwrap().split_terminator("\x0c").map(String::from).collect();
    assert_eq!(listings.len(), processors.len(), "{}", output.stderr.escape_ascii());
    listings
}

#[test]
fn other_processors_are_described_as_by_glibc() {
    let (processors, environment) = (Processor::all(), "GLIBC_TUNABLES=");
    let mut failures = Vec::new();
    for glibc in Glibc::all() {
        for (processor, listing) in processors.iter().zip(simulate(&glibc, &processors, environment)) {
            let cpu = processor.read();
            // Some distributions build for more than the baseline.
            if !listing.contains("CPU does not support x86-64-v") {
                let found = differences(&cpu, &glibc, environment, &listing);
                failures
                    .extend(found.iter().map(|it| format!("{} on {:x?}: {it}", glibc.profile().name(), cpu.model())));
            }
        }
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

/// CI has none of these libcs, so the values are those that their loaders list for this processor.
#[test]
fn the_rules_for_zen_change_in_three_steps() {
    let zen_4 = Processor::all().iter().map(Processor::read).find(|cpu| cpu.model().family == 0x19).unwrap();
    let rules = |name: &str| {
        let profile = crate::glibc::profile::BUILT_IN.iter().find(|profile| profile.name() == name).unwrap();
        let listed = ours(&zen_4, profile, "GLIBC_TUNABLES=", 2);
        (listed["shared_cache_size"] >> 20, listed["rep_stosb_threshold"], listed["features[0x1].active[0x1]"] & 1)
    };
    let expected = [(64, 2048, 0), (32, 2048, 0), (32, 2048, 1), (32, u64::MAX, 1), (32, u64::MAX, 0)];
    assert_eq!(["glibc-2.35", "glibc-2.37", "glibc-2.38", "glibc-2.39", "el9"].map(rules), expected);
}

#[test]
fn turning_xsave_off_takes_the_vector_registers_with_it() {
    let profile = &crate::glibc::profile::BUILT_IN[0];
    let sapphire_rapids = Processor::all()[0].read();
    let levels = |environment: &'static [u8]| {
        let features = Features::new(&sapphire_rapids, profile, &Tunables::new(profile, &[], &[environment]));
        (features.hwcaps_level(), features.isa_levels(), features.platform())
    };
    assert_eq!(levels(b"GLIBC_TUNABLES=glibc.cpu.hwcaps=-XSAVE"), (4, 0xf, Some(&b"haswell"[..])));
    assert_eq!(levels(b"GLIBC_TUNABLES=glibc.cpu.hwcaps=-XSAVE,-XSAVEC"), (2, 0xf, None));
    assert_eq!(levels(b"GLIBC_TUNABLES=glibc.cpu.hwcaps=-OSXSAVE"), (2, 0xf, None));
}

#[test]
fn the_signal_stack_holds_a_frame() {
    let profile = &crate::glibc::profile::BUILT_IN[0];
    let features = |cpu| Features::new(&cpu, profile, &Tunables::new(profile, &[], &[]));
    let with_area_of_832 = Processor::all().iter().map(Processor::read).find(|cpu| cpu.xcr0 == 7 && cpu.xsave.eax == 1);
    assert_eq!(features(with_area_of_832.unwrap()).min_signal_stack_size(None), 1348);
    assert_eq!(features(Cpu::default()).min_signal_stack_size(None), 2048);
    assert_eq!(features(Cpu::default()).min_signal_stack_size(Some(3632)), 3632);
}
