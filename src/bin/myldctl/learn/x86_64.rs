//! `struct cpu_features`, by the values that the loader lists for it with and without markers in its tunables.

use anyhow::{Context, Result};
use myld::glibc::profile::processor::CpuLayout;
use myld::glibc::profile::{BUILT_IN, LibcVersion, Profile};

use super::draft::{Draft, Processor};
use super::probe::{Probe, Task};
use super::report::{INT, Report, WORD, holding};

/// Gives each threshold a value of its own, and changes a preference.
pub const MARKERS: &str = "glibc.cpu.hwcaps=Prefer_ERMS:glibc.cpu.x86_data_cache_size=0x12300:\
    glibc.cpu.x86_shared_cache_size=0x345600:glibc.cpu.x86_non_temporal_threshold=0x45600:\
    glibc.cpu.x86_memset_non_temporal_threshold=0x56700:glibc.cpu.x86_rep_movsb_threshold=0x6700:\
    glibc.cpu.x86_rep_stosb_threshold=0x7800";

/// In the order of their declaration, which decides between two that a build keeps equal.
const THRESHOLDS: [&str; 7] = [
    "data_cache_size",
    "shared_cache_size",
    "non_temporal_threshold",
    MEMSET_THRESHOLD,
    "rep_movsb_threshold",
    "rep_movsb_stop_threshold",
    "rep_stosb_threshold",
];
/// A backport lists it, but keeps it outside the struct.
const MEMSET_THRESHOLD: &str = "memset_non_temporal_threshold";
/// What a build lists once it has the rules of a release, if only by a backport.
const SIGNS_OF_TUNING: [(&str, u16); 2] = [("cachesize_non_temporal_divisor", 38), ("preferred.Avoid_STOSB", 41)];
const FIRST_RELEASE: u16 = 34;

/// The `x86.cpu_features` of `--list-diagnostics`, in their order.
struct Listing(Vec<(String, u64)>);

impl Listing {
    fn take(probe: &Probe, variables: &[(&str, &str)]) -> Result<Listing> {
        let entry = |line: &str| {
            let (name, digits) = line.strip_prefix("x86.cpu_features.")?.split_once("=0x")?;
            Some((name.into(), u64::from_str_radix(digits, 16).ok()?))
        };
        Ok(Listing(probe.ask_loader("--list-diagnostics", variables)?.lines().filter_map(entry).collect()))
    }

    fn get(&self, name: &str) -> Option<u64> {
        self.0.iter().find(|entry| entry.0 == name).map(|entry| entry.1)
    }

    fn preferences(&self) -> impl DoubleEndedIterator<Item = (&str, u64)> {
        self.0.iter().filter_map(|(name, value)| Some((name.strip_prefix("preferred.")?, *value)))
    }

    fn value_of(&self, field: &str) -> Option<u64> {
        let preferred = || self.preferences().rev().fold(0, |bits, (_, bit)| bits << 1 | bit);
        if field == "preferred" { Some(preferred()) } else { self.get(field) }
    }
}

pub fn learn(probe: &Probe, seen: &Report, version: LibcVersion, draft: &mut Draft) -> Result<Processor> {
    let variables = &[("GLIBC_TUNABLES", MARKERS)];
    let (plain, marked) = (Listing::take(probe, &[])?, Listing::take(probe, variables)?);
    let seen_marked = probe.observe(Task { variables, ..Task::new("start") })?;
    let dumps = [seen.dump("read_only")?, seen_marked.dump("read_only")?];
    let place_of = |name| anyhow::Ok(seen.number(name)?.wrapping_sub(dumps[0].address) as usize);
    let start = draft
        .only("read_only.cpu_features", Some(place_of("cpu_features")?).filter(|&at| at < dumps[0].bytes.len()))?;
    let inside = |offset: usize| offset.checked_sub(start).filter(|_| offset < dumps[0].bytes.len());

    let leaves = draft.put("cpu.leaves", plain.0.iter().filter(|(name, _)| name.ends_with(".active[0x0]")).count());
    let features = draft.only("cpu.features", inside(place_of("first_leaf")?))?;
    let caches = draft.only("cpu.level1_icache_size", inside(seen.offset("marked.level1_icache_size")?))?;
    let mut taken = vec![
        0..CpuLayout::HEADER_SIZE,
        features..features + leaves * CpuLayout::LEAF_SIZE,
        caches..caches + CpuLayout::SYSCONF_VALUES * WORD,
    ];
    for (name, width) in [("preferred", INT), ("isa_1", INT)].into_iter().chain(THRESHOLDS.map(|name| (name, WORD))) {
        let values = plain.value_of(name).zip(marked.value_of(name));
        let offsets = values.into_iter().flat_map(|values| holding(width, dumps, values.into())).filter_map(inside);
        let first = offsets.into_iter().find(|offset| !taken.iter().any(|field| field.contains(offset)));
        if first.is_some() || name != MEMSET_THRESHOLD {
            let offset = draft.only(&format!("cpu.{name}"), first)?;
            taken.push(offset..offset + width);
        }
    }
    // One more member may follow, which libc does not read.
    let end = taken.iter().map(|field| field.end).max().context("no field")?.next_multiple_of(WORD);
    let has_divisor = plain.get(SIGNS_OF_TUNING[0].0).is_some_and(|value| dumps[0].word(start + end) == Some(value));
    let size = draft.put("cpu.size", end + WORD * usize::from(has_divisor));
    draft.put("cpu.preferred_bits", plain.preferences().map(|(name, _)| name).collect::<Vec<_>>().join(" "));
    Ok(Processor { span: start..start + size, tunings: tunings(version, &plain) })
}

fn tunings(version: LibcVersion, listing: &Listing) -> Vec<u16> {
    let newest = BUILT_IN.iter().map(|profile| profile.cpu.tuning).max().unwrap_or(FIRST_RELEASE);
    let mut releases: Vec<u16> = (FIRST_RELEASE..=newest).collect();
    let signs = SIGNS_OF_TUNING.iter().filter(|(sign, _)| listing.get(sign).is_some()).map(|(_, release)| *release);
    let likeliest = releases.iter().copied().filter(|&it| version.is_at_least(it.into())).chain(signs).max();
    releases.sort_by_key(|release| release.abs_diff(likeliest.unwrap_or(FIRST_RELEASE)));
    releases
}

/// The offsets in `_rtld_global_ro` of the ints that both loaders must fill in alike. Raw leaves are left out, since
/// myld does not read those that libc has no use for.
pub fn compared_ints(profile: &Profile) -> Vec<usize> {
    let cpu = &profile.cpu;
    let usable = (0..cpu.leaves).map(|leaf| (cpu.features + leaf * CpuLayout::LEAF_SIZE + 4 * INT, 4 * INT));
    let thresholds = [
        cpu.data_cache_size,
        cpu.shared_cache_size,
        cpu.non_temporal_threshold,
        cpu.rep_movsb_threshold,
        cpu.rep_movsb_stop_threshold,
        cpu.rep_stosb_threshold,
    ];
    let thresholds = thresholds.into_iter().chain(cpu.memset_non_temporal_threshold).map(|offset| (offset, WORD));
    // The vendor, the highest leaf, the family and the model come first.
    let fields = [(0, 4 * INT), (cpu.preferred, INT), (cpu.isa_1, INT)].into_iter().chain(usable).chain(thresholds);
    fields.flat_map(|(at, size)| (at..at + size).step_by(INT)).map(|at| profile.read_only.cpu_features + at).collect()
}
