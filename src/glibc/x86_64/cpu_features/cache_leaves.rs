//! One cache's size and shape, from the three ways in which processors report them.

use crate::arch::cpu::{Cpu, Leaf};

/// glibc's -1, which `sysconf` passes on.
pub const UNKNOWN: u64 = u64::MAX;

#[derive(Clone, Copy, Default)]
pub struct Cache {
    pub size: u64,
    pub ways: u64,
    pub line: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub enum CacheLevel {
    Code,
    Data,
    Second,
    Third,
    Fourth,
}

impl Cache {
    pub const UNKNOWN: Cache = Cache { size: UNKNOWN, ways: UNKNOWN, line: UNKNOWN };

    pub fn exists(&self) -> bool {
        !matches!(self.size, 0 | UNKNOWN)
    }

    /// From the format of leaf 4, which holds each number less one.
    pub fn from_parameters(leaf: Leaf) -> Cache {
        let (ways, partitions, line) =
            (bits(leaf.ebx, 22, 10) + 1, bits(leaf.ebx, 12, 10) + 1, bits(leaf.ebx, 0, 12) + 1);
        Cache { size: (ways * partitions * line).wrapping_mul(u64::from(leaf.ecx) + 1), ways, line }
    }
}

pub fn bits(register: u32, lowest: u32, count: u32) -> u64 {
    u64::from(register >> lowest) & ((1 << count) - 1)
}

/// The subleaf of leaf 4 that describes `level`.
pub fn parameters(cpu: &Cpu, level: CacheLevel) -> Option<Leaf> {
    cpu.caches.into_iter().find(|leaf| {
        matches!(
            (level, bits(leaf.eax, 5, 3), bits(leaf.eax, 0, 5)),
            (CacheLevel::Data, 1, 1)
                | (CacheLevel::Code, 1, 2)
                | (CacheLevel::Second, 2, 1..)
                | (CacheLevel::Third, 3, 1..)
                | (CacheLevel::Fourth, 4, 1..)
        )
    })
}

/// Leaf 2 lists one-byte descriptors. Recent processors only refer to leaf 4, but hypervisors still fill it in.
pub fn intel_cache(cpu: &Cpu, level: CacheLevel) -> Cache {
    const SEE_LEAF_4: u8 = 0xff;
    const NO_HIGHER_LEVEL: u8 = 0x40;
    let Leaf { eax, ebx, ecx, edx } = cpu.cache_descriptors;
    let eax = if eax & 0xff == 1 { eax & !0xff } else { SEE_LEAF_4.into() };
    let mut absent = Cache::default();
    for descriptor in [eax, ebx, ecx, edx].into_iter().filter(|register| register >> 31 == 0).flat_map(u32::to_le_bytes)
    {
        match (descriptor, described_cache(descriptor)) {
            (SEE_LEAF_4, _) => return parameters(cpu, level).map_or(Cache::UNKNOWN, Cache::from_parameters),
            (NO_HIGHER_LEVEL, _) if matches!(level, CacheLevel::Second | CacheLevel::Third) => absent = Cache::UNKNOWN,
            (_, Some((described, cache))) if described == level => return cache,
            _ => {}
        }
    }
    absent
}

/// The descriptors of leaf 2 that 64-bit processors and their emulators use, by runs that differ only in size.
fn described_cache(descriptor: u8) -> Option<(CacheLevel, Cache)> {
    let doubling = |first: u8, kibibytes: u64| kibibytes << (descriptor - first);
    let (level, kibibytes, ways, line) = match descriptor {
        0x09 => (CacheLevel::Code, 32, 4, 32),
        0x30 => (CacheLevel::Code, 32, 8, 64),
        0x0d => (CacheLevel::Data, 16, 4, 64),
        0x0e => (CacheLevel::Data, 24, 6, 64),
        0x2c => (CacheLevel::Data, 32, 8, 64),
        0x60 => (CacheLevel::Data, 16, 8, 64),
        0x66..=0x68 => (CacheLevel::Data, doubling(0x66, 8), 4, 64),
        0x21 => (CacheLevel::Second, 256, 8, 64),
        0x3f => (CacheLevel::Second, 256, 2, 64),
        0x48 => (CacheLevel::Second, 3072, 12, 64),
        0x49 => (CacheLevel::Second, 4096, 16, 64),
        0x4e => (CacheLevel::Second, 6144, 24, 64),
        0x78 | 0x87 => (CacheLevel::Second, 1024, 8, 64),
        0x79..=0x7d => (CacheLevel::Second, doubling(0x79, 128), 8, 64),
        0x7f => (CacheLevel::Second, 512, 2, 64),
        0x80 => (CacheLevel::Second, 512, 8, 64),
        0x86 => (CacheLevel::Second, 512, 4, 64),
        0x46 => (CacheLevel::Third, 4096, 4, 64),
        0x47 => (CacheLevel::Third, 8192, 8, 64),
        0x4a => (CacheLevel::Third, 6144, 12, 64),
        0x4b => (CacheLevel::Third, 8192, 16, 64),
        0x4c => (CacheLevel::Third, 12288, 12, 64),
        0x4d => (CacheLevel::Third, 16384, 16, 64),
        0xd0..=0xd2 => (CacheLevel::Third, doubling(0xd0, 512), 4, 64),
        0xd6..=0xd8 => (CacheLevel::Third, doubling(0xd6, 1024), 8, 64),
        0xdc..=0xde => (CacheLevel::Third, doubling(0xdc, 2048), 12, 64),
        0xe2..=0xe4 => (CacheLevel::Third, doubling(0xe2, 2048), 16, 64),
        0xea..=0xec => (CacheLevel::Third, 12288 + 6144 * u64::from(descriptor - 0xea), 24, 64),
        _ => return None,
    };
    Some((level, Cache { size: kibibytes << 10, ways, line }))
}

pub fn amd_cache(cpu: &Cpu, level: CacheLevel) -> Cache {
    let first =
        |register| Cache { size: bits(register, 24, 8) << 10, ways: bits(register, 16, 8), line: bits(register, 0, 8) };
    let outer = |register, size: u64| {
        const WAYS: [u8; 15] = [0, 1, 2, 0, 4, 0, 8, 0, 16, 0, 32, 48, 64, 96, 128];
        let line = bits(register, 0, 8);
        match bits(register, 12, 4) as usize {
            0 => Cache::default(),
            code => Cache { size, ways: WAYS.get(code).map_or(size / line.max(1), |&ways| ways.into()), line },
        }
    };
    let Leaf { ecx: second, edx: third, .. } = cpu.amd_level2_and_3;
    match level {
        CacheLevel::Code => first(cpu.amd_level1.edx),
        CacheLevel::Data => first(cpu.amd_level1.ecx),
        CacheLevel::Second => outer(second, bits(second, 16, 16) << 10),
        CacheLevel::Third => outer(third, bits(third, 18, 12) << 19),
        CacheLevel::Fourth => Cache::UNKNOWN,
    }
}
