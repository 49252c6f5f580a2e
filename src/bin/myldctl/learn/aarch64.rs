//! `struct cpu_features`, by the values that this processor must give it.

use anyhow::{Context, Result, ensure};
use myld::arch::cpu::{Cpu, HWCAP_SVE, HWCAP2_BTI, HWCAP2_MOPS, HWCAP2_SVE2};
use myld::glibc::profile::{LibcVersion, Profile};
use myld::release::{Behaviour, Release};

use super::draft::{Draft, Processor};
use super::probe::{Probe, Task};
use super::report::{BYTE, INT, Report, WORD, holding};

/// Names a model that every release knows, and whose functions run on any processor.
pub const MARKERS: &str = "glibc.cpu.name=kunpeng920";
const MARKED_MODEL: u64 = 0x481f_d010;
/// The members that every release has, in the same places.
const FIRST_MEMBERS: [(&str, usize); 3] = [("midr_el1", 0), ("zva_size", 8), ("bti", BTI)];
const BTI: usize = 12;
const MTE_STATE: usize = 13;
const SVE: usize = 14;
const SVE2: usize = 17;

/// A later flag that is clear on this machine cannot be seen. It is left out, so libc never picks the functions
/// that need it.
pub fn learn(probe: &Probe, seen: &Report, version: LibcVersion, draft: &mut Draft) -> Result<Processor> {
    let seen_marked = probe.observe(Task { variables: &[("GLIBC_TUNABLES", MARKERS)], ..Task::new("start") })?;
    let (cpu, plain, marked) = (Cpu::read(), seen.dump("read_only")?, seen_marked.dump("read_only")?);
    let mut models = holding(WORD, [plain, marked], [cpu.midr, MARKED_MODEL]);
    if models.is_empty() {
        // The build has no such tunable.
        models = holding(WORD, [plain, marked], [cpu.midr; 2]);
    }
    let precedes_block_size = |&at: &usize| plain.value(at + WORD, INT) == Some(cpu.zeroing_block_size().into());
    let start = draft.only("read_only.cpu_features", models.into_iter().filter(precedes_block_size))?;
    let is_set = |offset| plain.value(start + offset, BYTE) == Some(1);
    ensure!(is_set(BTI) == (cpu.hwcap2 & HWCAP2_BTI != 0), "cannot establish cpu.bti: no field behaves like it");
    for (name, offset) in FIRST_MEMBERS {
        draft.put(&format!("cpu.{name}"), offset);
    }

    // Builds that have `prefer_sve_ifuncs` have it between these two.
    let (has_sve, has_mops) = (cpu.hwcap & HWCAP_SVE != 0, cpu.hwcap2 & HWCAP2_MOPS != 0);
    draft.optional("cpu.sve", Some(SVE).filter(|&at| has_sve && is_set(at)))?;
    let mops = draft.optional("cpu.mops", [SVE + 2, SVE + 1].into_iter().find(|&at| has_mops && is_set(at)))?;
    let release = Release::parse(&version.0).with_context(|| format!("glibc {version} has no known rules"))?;
    let mut last = mops.unwrap_or(SVE);
    if release.has(Behaviour::TunesForSve2) {
        let has_sve2 = cpu.hwcap2 & HWCAP2_SVE2 != 0;
        last = draft.optional("cpu.sve2", Some(SVE2).filter(|&at| has_sve2 && is_set(at)))?.unwrap_or(last);
    } else {
        draft.put("cpu.mte_state", MTE_STATE);
        let is_preference = |&at: &usize| mops.map_or(has_sve && is_set(at), |mops| mops > at);
        draft.optional("cpu.prefer_sve_ifuncs", Some(SVE + 1).filter(is_preference))?;
    }
    let size = draft.put("cpu.size", (last + 1).next_multiple_of(WORD));
    Ok(Processor { span: start..start + size, tunings: vec![release.0.into()] })
}

/// The offsets in `_rtld_global_ro` of the ints that both loaders must fill in alike.
pub fn compared_ints(profile: &Profile) -> Vec<usize> {
    (0..profile.cpu.size).step_by(INT).map(|at| profile.read_only.cpu_features + at).collect()
}
