//! The part of a profile that describes x86-64's `struct cpu_features`.

use super::layout::MAX_READ_ONLY_SIZE;
use super::members::{CpuSection, INT, Members, Shape, WORD, words};
use super::text::{Assignments, Problem, Result};

pub const PREFERRED_BITS: &str = "cpu.preferred_bits";

/// `struct cpu_features`, which lies inside `_rtld_global_ro`.
#[derive(Debug)]
pub struct CpuLayout {
    pub size: usize,
    /// The N of the release 2.N whose rules for each processor model this build follows, backports included.
    pub tuning: u16,
    pub features: usize,
    /// The length of the array at `features`.
    pub leaves: usize,
    pub preferred: usize,
    pub isa_1: usize,
    pub data_cache_size: usize,
    pub shared_cache_size: usize,
    pub non_temporal_threshold: usize,
    pub memset_non_temporal_threshold: Option<usize>,
    pub rep_movsb_threshold: usize,
    pub rep_movsb_stop_threshold: usize,
    pub rep_stosb_threshold: usize,
    /// The first of the values that `sysconf` reports.
    pub level1_icache_size: usize,
    pub(crate) preferred_masks: [u32; Preference::COUNT],
}

impl CpuLayout {
    /// Vendor, highest leaf, family, model and stepping.
    pub const HEADER_SIZE: usize = 20;
    /// Four registers as read, then their usable bits.
    pub const LEAF_SIZE: usize = 32;
    pub const SYSCONF_VALUES: usize = 12;

    /// The preference's bit in `preferred`, or 0 if this build does not know it.
    pub fn mask(&self, preference: Preference) -> u32 {
        self.preferred_masks[preference as usize]
    }

    /// The setting names the bits from the lowest. One that we do not know stays clear.
    fn preferred_masks(settings: &mut Assignments) -> Result<[u32; Preference::COUNT]> {
        let mut masks = [0; Preference::COUNT];
        for (bit, name) in (0..).zip(settings.value(PREFERRED_BITS)?.split_ascii_whitespace()) {
            Problem::OutOfRange.unless(bit < u32::BITS, PREFERRED_BITS)?;
            if let Some(preference) = Preference::named(name.as_bytes()) {
                masks[preference as usize] = 1 << bit;
            }
        }
        Ok(masks)
    }
}

impl CpuSection for CpuLayout {
    const LACKED_KEYS: &[&str] = &[];
    const THREAD_ALIGN: usize = 64;

    fn parse(settings: &mut Assignments) -> Result<CpuLayout> {
        let leaves = settings.number("cpu.leaves", 1..=MAX_READ_ONLY_SIZE / CpuLayout::LEAF_SIZE)?;
        let tuning = settings.number("cpu.tuning", 0..=u16::MAX.into())? as u16;
        let preferred_masks = CpuLayout::preferred_masks(settings)?;
        let mut members = Members::new(settings, "cpu.size", CpuLayout::HEADER_SIZE, words(MAX_READ_ONLY_SIZE / 8))?;
        Ok(CpuLayout {
            size: members.size,
            leaves,
            tuning,
            preferred_masks,
            features: members
                .offset("cpu.features", Shape { size: leaves * CpuLayout::LEAF_SIZE, align: INT.align })?,
            preferred: members.offset("cpu.preferred", INT)?,
            isa_1: members.offset("cpu.isa_1", INT)?,
            data_cache_size: members.offset("cpu.data_cache_size", WORD)?,
            shared_cache_size: members.offset("cpu.shared_cache_size", WORD)?,
            non_temporal_threshold: members.offset("cpu.non_temporal_threshold", WORD)?,
            memset_non_temporal_threshold: members.optional("cpu.memset_non_temporal_threshold", WORD)?,
            rep_movsb_threshold: members.offset("cpu.rep_movsb_threshold", WORD)?,
            rep_movsb_stop_threshold: members.offset("cpu.rep_movsb_stop_threshold", WORD)?,
            rep_stosb_threshold: members.offset("cpu.rep_stosb_threshold", WORD)?,
            level1_icache_size: members.offset("cpu.level1_icache_size", words(CpuLayout::SYSCONF_VALUES))?,
        })
    }

    fn size(&self) -> usize {
        self.size
    }
}

/// A hint by which libc chooses among the implementations that a processor can run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Preference {
    I586,
    I686,
    FastRepString,
    FastCopyBackward,
    FastUnalignedLoad,
    FastUnalignedCopy,
    FastUnalignedAvxLoad,
    SlowBsf,
    SlowSse42,
    Pminub,
    Erms,
    Fsrm,
    Evex512,
    Map32BitExec,
    NoVzeroupper,
    NoAvx512,
    NoAvx512InMathVec,
    NoShortDistanceRepMovsb,
    NoNonTemporalMemset,
    NoStosb,
}

impl Preference {
    const COUNT: usize = Self::NoStosb as usize + 1;

    /// By glibc's name, as in `glibc.cpu.hwcaps`.
    pub fn named(name: &[u8]) -> Option<Self> {
        Some(match name {
            b"I586" => Self::I586,
            b"I686" => Self::I686,
            b"Fast_Rep_String" => Self::FastRepString,
            b"Fast_Copy_Backward" => Self::FastCopyBackward,
            b"Fast_Unaligned_Load" => Self::FastUnalignedLoad,
            b"Fast_Unaligned_Copy" => Self::FastUnalignedCopy,
            b"AVX_Fast_Unaligned_Load" => Self::FastUnalignedAvxLoad,
            b"Slow_BSF" => Self::SlowBsf,
            b"Slow_SSE4_2" => Self::SlowSse42,
            b"Prefer_PMINUB_for_stringop" => Self::Pminub,
            b"Prefer_ERMS" => Self::Erms,
            b"Prefer_FSRM" => Self::Fsrm,
            b"Prefer_EVEX512" => Self::Evex512,
            b"Prefer_MAP_32BIT_EXEC" => Self::Map32BitExec,
            b"Prefer_No_VZEROUPPER" => Self::NoVzeroupper,
            b"Prefer_No_AVX512" => Self::NoAvx512,
            b"MathVec_Prefer_No_AVX512" => Self::NoAvx512InMathVec,
            b"Avoid_Short_Distance_REP_MOVSB" => Self::NoShortDistanceRepMovsb,
            b"Avoid_Non_Temporal_Memset" => Self::NoNonTemporalMemset,
            b"Avoid_STOSB" => Self::NoStosb,
            _ => return None,
        })
    }
}
