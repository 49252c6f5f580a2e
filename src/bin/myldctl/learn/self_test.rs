//! Whether libc behaves under myld, with a new profile, as it does under its own loader.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use myld::glibc::profile::{Profile, TunableKind};

use super::probe::{Probe, Task};
use super::processor;
use crate::output::Name;
use crate::temporary::Temporary;

/// The tunables that the loader itself computes or uses.
const LOADERS_GROUPS: [&str; 4] = ["glibc.cpu.", "glibc.rtld.", "glibc.elf.", "glibc.mem.tagging"];
/// Some builds leave rseq off unless they are asked, and myld does not.
pub const RSEQ: (&str, &str) = ("GLIBC_TUNABLES", "glibc.pthread.rseq=1");
const SOME_TUNABLES: [(&str, &str); 2] = [
    ("GLIBC_TUNABLES", "glibc.malloc.perturb=0x55:glibc.pthread.mutex_spin_count=77:glibc.malloc.check=9"),
    ("MALLOC_MMAP_THRESHOLD_", "50000"),
];

pub struct SelfTest<'a> {
    probe: &'a Probe,
    myld: &'a Path,
    file: Temporary,
    pub profile: &'static Profile,
}

impl<'a> SelfTest<'a> {
    pub fn new(probe: &'a Probe, myld: &'a Path, text: String) -> Result<SelfTest<'a>> {
        let file = Temporary::for_child(text.as_bytes())?;
        let profile = Profile::parse(text.leak().as_bytes());
        let profile =
            profile.map_err(|fault| anyhow!("myld cannot hold this layout: {}", Name::of(fault.to_string())))?;
        Ok(SelfTest { probe, myld, file, profile: Box::leak(profile.into()) })
    }

    pub fn processor(&self) -> Result<()> {
        let numbers = &processor::compared_ints(self.profile);
        let compare = |list| self.compare(Task { topic: "processor", numbers, variables: &[("GLIBC_TUNABLES", list)] });
        ["", processor::MARKERS].into_iter().try_for_each(compare)
    }

    /// All but the processor.
    pub fn services(&self) -> Result<()> {
        for topic in ["start-up", "threads", "TLS", "dlopen", "fork", "setxid", "backtrace"] {
            self.compare(Task { variables: &[RSEQ], ..Task::new(topic) })?;
        }
        self.vdso()?;
        self.tunables()
    }

    fn vdso(&self) -> Result<()> {
        let it = &self.profile.read_only;
        let always = [it.vdso_clock_gettime, it.vdso_gettimeofday, it.vdso_clock_getres];
        let others = [it.vdso_time, it.vdso_getcpu, it.vdso_getrandom];
        let numbers: Vec<usize> = always.into_iter().chain(others.into_iter().flatten()).collect();
        self.compare(Task { numbers: &numbers, ..Task::new("vDSO") })
    }

    fn tunables(&self) -> Result<()> {
        let is_libcs = |name: &str| !LOADERS_GROUPS.iter().any(|group| name.starts_with(group));
        let tunables = self.profile.described_tunables().enumerate();
        let ids = tunables.filter(|(_, it)| is_libcs(it.name) && it.kind != TunableKind::Text).map(|(id, _)| id);
        let numbers = &ids.collect::<Vec<_>>();
        self.compare(Task { topic: "tunables", numbers, variables: &[] })?;
        self.compare(Task { topic: "tunables", numbers, variables: &SOME_TUNABLES })
    }

    fn compare(&self, task: Task) -> Result<()> {
        let failure = |loader| format!("the self-test of {} fails under {loader}", task.topic);
        let expected = self.probe.test_natively(task).with_context(|| failure("libc's own loader"))?;
        let seen = self.probe.test_under(self.myld, &self.file, task).with_context(|| failure("myld"))?;
        if seen != expected {
            let [seen, expected] = [&seen, &expected].map(|output| output.lines().chain(["nothing more"]));
            let (seen, expected) = seen.zip(expected).find(|(seen, expected)| seen != expected).unwrap_or_default();
            bail!("{}: it prints `{}` for `{}`", failure("myld"), Name::of(seen), Name::of(expected));
        }
        Ok(())
    }
}
