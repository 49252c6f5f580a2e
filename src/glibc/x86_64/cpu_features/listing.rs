//! `cpu_features` read back from the bytes that libc sees, under the names that `--list-diagnostics` gives them.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use super::Features;
use super::thresholds::MEMSET_NON_TEMPORAL;
use crate::glibc::profile::Profile;
use crate::glibc::profile::processor::{CpuLayout, PREFERRED_BITS};

const HEADER_NAMES: &str = "kind max_cpuid family model stepping";
const SYSCONF_NAMES: &str = "level1_icache_size level1_icache_linesize level1_dcache_size level1_dcache_assoc \
    level1_dcache_linesize level2_cache_size level2_cache_assoc level2_cache_linesize level3_cache_size \
    level3_cache_assoc level3_cache_linesize level4_cache_size";

impl Features {
    /// `profile` is the one given to `new`.
    pub fn listing(&self, profile: &Profile) -> Vec<(String, u64)> {
        let mut read_only = alloc::vec![0; profile.read_only.size];
        self.write(&mut read_only, profile);
        let (layout, fields) = (&profile.cpu, &read_only[profile.read_only.cpu_features..]);
        let int = |offset: usize| u64::from(bytemuck::pod_read_unaligned::<u32>(&fields[offset..][..4]));
        let word = |offset: usize| bytemuck::pod_read_unaligned::<u64>(&fields[offset..][..8]);

        let header = HEADER_NAMES.split(' ').enumerate().map(|(index, name)| (format!("basic.{name}"), int(4 * index)));
        let registers = (0..layout.leaves * CpuLayout::LEAF_SIZE / 4).map(|index| {
            let (leaf, half, register) = (index / 8, ["cpuid", "active"][index / 4 % 2], index % 4);
            (format!("features[{leaf:#x}].{half}[{register:#x}]"), int(layout.features + 4 * index))
        });
        let preferences = profile.value_of(PREFERRED_BITS).split_ascii_whitespace().enumerate();
        let preferred = preferences.map(|(bit, name)| (format!("preferred.{name}"), int(layout.preferred) >> bit & 1));
        // A backport keeps this one in a variable of its own, so that the structure stays as it was.
        let has_memset = profile.described_tunables().any(|tunable| tunable.name == MEMSET_NON_TEMPORAL);
        let thresholds = [
            ("data_cache_size", Some(word(layout.data_cache_size))),
            ("shared_cache_size", Some(word(layout.shared_cache_size))),
            ("non_temporal_threshold", Some(word(layout.non_temporal_threshold))),
            ("memset_non_temporal_threshold", has_memset.then(|| self.memset_non_temporal_threshold())),
            ("rep_movsb_threshold", Some(word(layout.rep_movsb_threshold))),
            ("rep_movsb_stop_threshold", Some(word(layout.rep_movsb_stop_threshold))),
            ("rep_stosb_threshold", Some(word(layout.rep_stosb_threshold))),
        ];
        let caches = SYSCONF_NAMES.split(' ').zip((layout.level1_icache_size..).step_by(8).map(|at| Some(word(at))));
        let sizes = thresholds.into_iter().chain(caches).filter_map(|(name, size)| Some((name.into(), size?)));
        header.chain(registers).chain(preferred).chain([("isa_1".into(), int(layout.isa_1))]).chain(sizes).collect()
    }
}
