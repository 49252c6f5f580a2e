//! Feature flags, and which of those that a processor has are "active": usable by a program.

use core::ops::{BitAnd, BitOr, Not};

use crate::arch::cpu::{Cpu, Leaf, state};

/// The leaves of `<sys/platform/x86.h>`, in its order.
const LEAVES: usize = 10;
const BASIC: u16 = 0;
const STRUCTURED: u16 = 1;
const EXTENDED: u16 = 2;
const XSAVE_LEAF: u16 = 3;
const CAPACITY: u16 = 5;
const STRUCTURED_1: u16 = 6;
const KEY_LOCKER: u16 = 7;
const TRACE: u16 = 8;
const AVX10_LEAF: u16 = 9;

const EAX: u16 = 0;
const EBX: u16 = 1;
const ECX: u16 = 2;
const EDX: u16 = 3;

/// A bit's position in a `Flags`.
#[derive(Clone, Copy)]
pub struct Flag(u16);

macro_rules! flags {
    ($($leaf:ident $register:ident: $($name:ident $bit:literal),+;)+) => {
        $($(pub const $name: Flag = Flag(($leaf * 4 + $register) * 32 + $bit);)+)+
    };
}

flags! {
    BASIC ECX: SSE3 0, PCLMULQDQ 1, SSSE3 9, FMA 12, CMPXCHG16B 13, SSE4_1 19, SSE4_2 20, MOVBE 22, POPCNT 23, AES 25,
        XSAVE 26, OSXSAVE 27, AVX 28, F16C 29, RDRAND 30;
    BASIC EDX: FPU 0, TSC 4, CX8 8, CMOV 15, CLFSH 19, MMX 23, FXSR 24, SSE 25, SSE2 26, HTT 28;
    STRUCTURED EBX: FSGSBASE 0, BMI1 3, HLE 4, AVX2 5, BMI2 8, ERMS 9, RTM 11, AVX512F 16, AVX512DQ 17, RDSEED 18,
        ADX 19, AVX512_IFMA 21, CLFLUSHOPT 23, CLWB 24, AVX512PF 26, AVX512ER 27, AVX512CD 28, SHA 29, AVX512BW 30,
        AVX512VL 31;
    STRUCTURED ECX: PREFETCHWT1 0, AVX512_VBMI 1, PKU 3, OSPKE 4, WAITPKG 5, AVX512_VBMI2 6, SHSTK 7, GFNI 8, VAES 9,
        VPCLMULQDQ 10, AVX512_VNNI 11, AVX512_BITALG 12, AVX512_VPOPCNTDQ 14, RDPID 22, KL 23, CLDEMOTE 25, MOVDIRI 27,
        MOVDIR64B 28;
    STRUCTURED EDX: AVX512_4VNNIW 2, AVX512_4FMAPS 3, FSRM 4, AVX512_VP2INTERSECT 8, RTM_ALWAYS_ABORT 11, SERIALIZE 14,
        TSXLDTRK 16, AMX_BF16 22, AVX512_FP16 23, AMX_TILE 24, AMX_INT8 25;
    EXTENDED ECX: LAHF64 0, LZCNT 5, SSE4A 6, PREFETCHW 8, XOP 11, FMA4 16, TBM 21;
    EXTENDED EDX: RDTSCP 27;
    XSAVE_LEAF EAX: XSAVEOPT 0, XSAVEC 1, XGETBV_1 2, XFD 4;
    CAPACITY EBX: WBNOINVD 9;
    STRUCTURED_1 EAX: RAO_INT 3, AVX_VNNI 4, AVX512_BF16 5, CMPCCXADD 7, FZLRM 10, FSRS 11, FSRCS 12, AMX_FP16 21,
        AVX_IFMA 23;
    STRUCTURED_1 EDX: AVX_VNNI_INT8 4, AVX_NE_CONVERT 5, AMX_COMPLEX 8, PREFETCHI 14, AVX10 19, APX 21;
    KEY_LOCKER EBX: AESKLE 0, WIDE_KL 2;
    TRACE EBX: PTWRITE 4;
    AVX10_LEAF EBX: AVX10_XMM 16, AVX10_YMM 17, AVX10_ZMM 18;
}

#[rustfmt::skip]
mod groups {
    use super::*;

    pub const NEED_NOTHING: FeatureBits = FeatureBits::of(&[
        SSE3, PCLMULQDQ, SSSE3, CMPXCHG16B, SSE4_1, SSE4_2, MOVBE, POPCNT, AES, OSXSAVE, RDRAND, TSC, CX8, CMOV, CLFSH,
        MMX, FXSR, SSE, SSE2, HTT, BMI1, HLE, BMI2, ERMS, RDSEED, ADX, CLFLUSHOPT, CLWB, SHA, PREFETCHWT1, OSPKE,
        WAITPKG, GFNI, RDPID, CLDEMOTE, MOVDIRI, MOVDIR64B, FSRM, RTM_ALWAYS_ABORT, SERIALIZE, TSXLDTRK, LAHF64, LZCNT,
        SSE4A, PREFETCHW, TBM, RDTSCP, WBNOINVD, RAO_INT, CMPCCXADD, FZLRM, FSRS, FSRCS, PREFETCHI, PTWRITE,
    ]);
    pub const NEED_XSAVE: FeatureBits = FeatureBits::of(&[XSAVE, XSAVEOPT, XSAVEC, XGETBV_1, XFD, AVX10, AVX10_XMM]);
    pub const NEED_YMM: FeatureBits = FeatureBits::of(&[
        AVX, AVX2, FMA, FMA4, F16C, XOP, VAES, VPCLMULQDQ, AVX_VNNI, AVX_IFMA, AVX_VNNI_INT8, AVX_NE_CONVERT, AVX10_YMM,
    ]);
    pub const NEED_ZMM: FeatureBits = FeatureBits::of(&[
        AVX512F, AVX512DQ, AVX512_IFMA, AVX512PF, AVX512ER, AVX512CD, AVX512BW, AVX512VL, AVX512_VBMI, AVX512_VBMI2,
        AVX512_VNNI, AVX512_BITALG, AVX512_VPOPCNTDQ, AVX512_4VNNIW, AVX512_4FMAPS, AVX512_VP2INTERSECT, AVX512_FP16,
        AVX512_BF16, AVX10_ZMM,
    ]);
    pub const NEED_TILES: FeatureBits = FeatureBits::of(&[AMX_TILE, AMX_BF16, AMX_INT8, AMX_FP16, AMX_COMPLEX]);
    pub const NEED_KEY_LOCKER: FeatureBits = FeatureBits::of(&[AESKLE, KL, WIDE_KL]);

    /// Flags that the early releases never mark active.
    pub const RECENT: FeatureBits = FeatureBits::of(&[
        RAO_INT, CMPCCXADD, PREFETCHI, AVX_IFMA, AVX_VNNI_INT8, AVX_NE_CONVERT, AMX_FP16, AMX_COMPLEX, AVX10, APX,
    ]);

    /// What each of the psABI's levels adds to the one before.
    pub const ISA_LEVELS: [FeatureBits; 4] = [
        FeatureBits::of(&[CMOV, CX8, FPU, FXSR, MMX, SSE, SSE2]),
        FeatureBits::of(&[CMPXCHG16B, LAHF64, POPCNT, SSE3, SSSE3, SSE4_1, SSE4_2]),
        FeatureBits::of(&[AVX, AVX2, BMI1, BMI2, F16C, FMA, LZCNT, MOVBE]),
        FeatureBits::of(&[AVX512F, AVX512BW, AVX512CD, AVX512DQ, AVX512VL]),
    ];
}

pub use groups::*;

impl Flag {
    /// The flags that `glibc.cpu.hwcaps` can turn off.
    pub fn named(name: &[u8]) -> Option<Flag> {
        macro_rules! among {
            ($($flag:ident)+) => { match str::from_utf8(name) { $(Ok(stringify!($flag)) => Some($flag),)+ _ => None } };
        }
        among! {
            AVX AVX2 AVX512BW AVX512CD AVX512DQ AVX512ER AVX512F AVX512PF AVX512VL BMI1 BMI2 CMOV CX8 ERMS FMA FMA4 HTT
            LZCNT MOVBE OSXSAVE POPCNT RTM SSE2 SSE4_1 SSE4_2 SSSE3 XSAVE XSAVEC
        }
    }
}

/// A set of flags, in the shape of the registers that report them.
#[derive(Clone, Copy)]
pub struct FeatureBits([u32; LEAVES * 4]);

impl FeatureBits {
    pub const fn of(mut flags: &[Flag]) -> FeatureBits {
        let mut set = FeatureBits([0; LEAVES * 4]);
        while let [flag, rest @ ..] = flags {
            set.put(*flag, true);
            flags = rest;
        }
        set
    }

    pub fn present(cpu: &Cpu) -> FeatureBits {
        let Cpu { basic, structured, extended, xsave, power, capacity, key_locker, trace, avx10, .. } = *cpu;
        let leaves = [basic, structured[0], extended, xsave, power, capacity, structured[1], key_locker, trace, avx10];
        FeatureBits(bytemuck::cast(leaves))
    }

    /// Those of the present flags whose registers the kernel saves and whose prerequisites hold.
    pub fn usable(&self, xcr0: u32) -> FeatureBits {
        const YMM: u32 = state::SSE | state::AVX;
        const ZMM: u32 = YMM | state::OPMASK | state::ZMM_UPPER_HALVES | state::ZMM_16_TO_31;
        let is_saved = |state: u32| xcr0 & state == state;
        let mut allowed = NEED_NOTHING;
        let mut allow_if = |condition: bool, group: &FeatureBits| {
            if condition {
                allowed = allowed | *group;
            }
        };
        allow_if(self.has(OSXSAVE), &NEED_XSAVE);
        allow_if(self.has(AVX) && is_saved(YMM), &NEED_YMM);
        allow_if(self.has(AVX512F) && is_saved(ZMM), &NEED_ZMM);
        allow_if(is_saved(state::TILES), &NEED_TILES);
        allow_if(self.has(AESKLE), &NEED_KEY_LOCKER);
        allowed.put(APX, is_saved(state::APX));
        allowed.put(PKU, self.has(OSPKE));
        allowed.put(RTM, !self.has(RTM_ALWAYS_ABORT));
        allowed & *self
    }

    pub fn has(&self, Flag(position): Flag) -> bool {
        self.0[position as usize / 32] >> (position % 32) & 1 == 1
    }

    pub fn has_all(&self, flags: &[Flag]) -> bool {
        flags.iter().all(|&flag| self.has(flag))
    }

    pub const fn put(&mut self, Flag(position): Flag, value: bool) {
        let (word, bit) = (&mut self.0[position as usize / 32], position % 32);
        *word = *word & !(1 << bit) | (value as u32) << bit;
    }

    /// The highest N for which these active flags amount to x86-64-vN, or 0.
    pub fn isa_level(mut self, present: &FeatureBits) -> u8 {
        self.put(FPU, present.has(FPU));
        ISA_LEVELS.iter().take_while(|&&level| (self & level).0 == level.0).count() as u8
    }

    pub fn leaves(&self) -> &[Leaf] {
        bytemuck::cast_slice(&self.0)
    }
}

impl BitAnd for FeatureBits {
    type Output = FeatureBits;

    fn bitand(self, other: FeatureBits) -> FeatureBits {
        FeatureBits(core::array::from_fn(|index| self.0[index] & other.0[index]))
    }
}

impl BitOr for FeatureBits {
    type Output = FeatureBits;

    fn bitor(self, other: FeatureBits) -> FeatureBits {
        FeatureBits(core::array::from_fn(|index| self.0[index] | other.0[index]))
    }
}

impl Not for FeatureBits {
    type Output = FeatureBits;

    fn not(self) -> FeatureBits {
        FeatureBits(self.0.map(|word| !word))
    }
}
