//! The part of a profile that describes AArch64's `struct cpu_features`.

use super::layout::MAX_READ_ONLY_SIZE;
use super::members::{BYTE, CpuSection, INT, Members, WORD, words};
use super::text::{Assignments, Result};

/// `struct cpu_features`, which lies inside `_rtld_global_ro`. A member that is `None` stays zero.
#[derive(Debug)]
pub struct CpuLayout {
    pub size: usize,
    /// The N of the release 2.N whose rules this build follows.
    pub tuning: u16,
    pub midr_el1: usize,
    pub zva_size: usize,
    pub bti: usize,
    pub mte_state: Option<usize>,
    pub sve: Option<usize>,
    pub prefer_sve_ifuncs: Option<usize>,
    pub mops: Option<usize>,
    pub sve2: Option<usize>,
}

impl CpuSection for CpuLayout {
    const LACKED_KEYS: &[&str] = &["read_only.fpu_control", "read_only.vdso_time", "read_only.vdso_getcpu"];
    const THREAD_ALIGN: usize = 32;

    fn parse(settings: &mut Assignments) -> Result<CpuLayout> {
        let tuning = settings.number("cpu.tuning", 0..=u16::MAX.into())? as u16;
        let mut members = Members::new(settings, "cpu.size", 0, words(MAX_READ_ONLY_SIZE / 8))?;
        Ok(CpuLayout {
            size: members.size,
            tuning,
            midr_el1: members.offset("cpu.midr_el1", WORD)?,
            zva_size: members.offset("cpu.zva_size", INT)?,
            bti: members.offset("cpu.bti", BYTE)?,
            mte_state: members.optional("cpu.mte_state", BYTE)?,
            sve: members.optional("cpu.sve", BYTE)?,
            prefer_sve_ifuncs: members.optional("cpu.prefer_sve_ifuncs", BYTE)?,
            mops: members.optional("cpu.mops", BYTE)?,
            sve2: members.optional("cpu.sve2", BYTE)?,
        })
    }

    fn size(&self) -> usize {
        self.size
    }
}
