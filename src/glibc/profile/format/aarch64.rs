//! The part of a profile that describes AArch64's `struct cpu_features`.

use super::layout::MAX_READ_ONLY_SIZE;
use super::members::{BYTE, CpuSection, INT, Members, Shape, WORD, layout, words};
use super::text::{Assignments, ParseResult};

layout! {
    /// `struct cpu_features`, which lies inside `_rtld_global_ro`. A member that is `None` stays zero.
    pub struct CpuLayout("cpu", release: u16) {
        /// The N of the release 2.N whose rules this build follows.
        tuning: u16 = given(release);
        midr_el1: usize = offset(WORD);
        zva_size: usize = offset(INT);
        bti: usize = offset(BYTE);
        mte_state: Option<usize> = optional(BYTE);
        sve: Option<usize> = optional(BYTE);
        prefer_sve_ifuncs: Option<usize> = optional(BYTE);
        mops: Option<usize> = optional(BYTE);
        sve2: Option<usize> = optional(BYTE);
    }
}

impl CpuSection for CpuLayout {
    const LACKED_KEYS: &[&str] = &["read_only.fpu_control", "read_only.vdso_time", "read_only.vdso_getcpu"];
    const THREAD_ALIGN: usize = 32;

    fn parse(settings: &mut Assignments) -> ParseResult<CpuLayout> {
        let tuning = settings.number("cpu.tuning", 0..=u16::MAX.into())? as u16;
        CpuLayout::read(settings, 0, words(MAX_READ_ONLY_SIZE / 8), tuning)
    }

    fn size(&self) -> usize {
        self.size
    }
}
