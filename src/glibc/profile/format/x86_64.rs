//! The part of a profile that describes x86-64's `struct cpu_features`.

use super::layout::MAX_READ_ONLY_SIZE;
use super::members::{CpuSection, INT, Members, Shape, WORD, layout, words};
use super::text::{Assignments, ParseResult, Problem};

pub const PREFERRED_BITS: &str = "cpu.preferred_bits";

layout! {
    /// `struct cpu_features`, which lies inside `_rtld_global_ro`.
    pub struct CpuLayout("cpu", release: u16, length: usize, masks: [u32; Preference::COUNT]) {
        /// The N of the release 2.N whose rules for each processor model this build follows, backports included.
        tuning: u16 = given(release);
        features: usize = offset(Shape { size: length * Self::LEAF_SIZE, align: INT.align });
        /// The length of the array at `features`.
        leaves: usize = given(length);
        preferred: usize = offset(INT);
        isa_1: usize = offset(INT);
        data_cache_size: usize = offset(WORD);
        shared_cache_size: usize = offset(WORD);
        non_temporal_threshold: usize = offset(WORD);
        memset_non_temporal_threshold: Option<usize> = optional(WORD);
        rep_movsb_threshold: usize = offset(WORD);
        rep_movsb_stop_threshold: usize = offset(WORD);
        rep_stosb_threshold: usize = offset(WORD);
        /// The first of the values that `sysconf` reports.
        level1_icache_size: usize = offset(words(CpuLayout::SYSCONF_VALUES));
        preferred_masks: [u32; Preference::COUNT] = given(masks);
    }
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
    fn preferred_masks(settings: &mut Assignments) -> ParseResult<[u32; Preference::COUNT]> {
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

    fn parse(settings: &mut Assignments) -> ParseResult<CpuLayout> {
        let leaves = settings.number("cpu.leaves", 1..=MAX_READ_ONLY_SIZE / CpuLayout::LEAF_SIZE)?;
        let tuning = settings.number("cpu.tuning", 0..=u16::MAX.into())? as u16;
        let masks = CpuLayout::preferred_masks(settings)?;
        CpuLayout::read(settings, CpuLayout::HEADER_SIZE, words(MAX_READ_ONLY_SIZE / 8), tuning, leaves, masks)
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
