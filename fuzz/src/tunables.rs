//! GLIBC_TUNABLES and its aliases, one `NAME=value` on each line, as every profile reads them.

use std::sync::LazyLock;

use myld::arch::cpu::Cpu;
use myld::glibc::cpu_features::Features;
use myld::glibc::profile::{BUILT_IN, MAX_READ_ONLY_SIZE, Profile};
use myld::glibc::tunables::{TunableSources, Tunables};

use crate::Target;

pub const TARGET: Target = Target { name: "tunables", run, seeds };

static CPU: LazyLock<Cpu> = LazyLock::new(Cpu::read);

fn seeds() -> Vec<Vec<u8>> {
    let names = BUILT_IN.iter().flat_map(|profile| profile.described_tunables()).map(|tunable| tunable.name);
    let each = names.collect::<std::collections::BTreeSet<_>>().into_iter().map(|name| {
        format!("GLIBC_TUNABLES={name}=0x10000:glibc.malloc.check=3\nMALLOC_ARENA_MAX=010\nLD_HWCAP_MASK=-1")
    });
    let features = "GLIBC_TUNABLES=glibc.cpu.hwcaps=-AVX2,-XSAVEC,Prefer_ERMS,-SSE4_2:glibc.rtld.nns=8".to_owned();
    each.chain([features]).map(Vec::from).collect()
}

fn run(input: &[u8]) -> bool {
    // SAFETY: the loader's environment lives for ever; nothing that borrows this one outlives the call.
    let input: &'static [u8] = unsafe { &*std::ptr::from_ref(input) };
    BUILT_IN.iter().filter(|profile| read(input, profile)).count() > 0
}

fn read(input: &'static [u8], profile: &'static Profile) -> bool {
    let tunables = Tunables::parse(profile, &TunableSources::of_variables(input.split(|&byte| byte == b'\n')));
    let features = Features::new(&CPU, profile, &tunables);
    features.write(&mut [0; MAX_READ_ONLY_SIZE], profile);
    assert!(features.min_signal_stack_size(None) > 0);
    tunables.warnings().iter().for_each(|warning| assert!(!warning.to_string().contains('\n')));
    let mut any_set = false;
    for (id, tunable) in (0..).zip(profile.described_tunables()) {
        assert!(tunables.number(tunable.name).is_none_or(|number| tunable.admits(number)));
        any_set |= tunables.by_id(id).unwrap().set_by_user;
    }
    any_set
}
