//! Cache sizes, from the three ways in which processors report them.

use super::since;
use crate::arch::cpu::{Cpu, Leaf, Model, Vendor};
use crate::glibc::profile::CpuLayout;

/// glibc's -1, which `sysconf` passes on.
pub const UNKNOWN: u64 = u64::MAX;

#[derive(Clone, Copy, Default)]
pub struct Cache {
    pub size: u64,
    ways: u64,
    line: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Level {
    Code,
    Data,
    Second,
    Third,
    Fourth,
}

pub struct Caches {
    code: Cache,
    pub data: Cache,
    pub second: Cache,
    third: Cache,
    fourth_size: u64,
    /// How much the last level can hold, with the level before it where neither includes the other.
    pub shared: u64,
    /// One thread's part of `shared`.
    pub per_thread: u64,
}

impl Cache {
    const UNKNOWN: Cache = Cache { size: UNKNOWN, ways: UNKNOWN, line: UNKNOWN };

    fn exists(&self) -> bool {
        !matches!(self.size, 0 | UNKNOWN)
    }

    /// From the format of leaf 4, which holds each number less one.
    fn from_parameters(leaf: Leaf) -> Cache {
        let (ways, partitions, line) =
            (bits(leaf.ebx, 22, 10) + 1, bits(leaf.ebx, 12, 10) + 1, bits(leaf.ebx, 0, 12) + 1);
        Cache { size: (ways * partitions * line).wrapping_mul(u64::from(leaf.ecx) + 1), ways, line }
    }
}

impl Caches {
    pub fn new(cpu: &Cpu, model: Model, tuning: u16) -> Caches {
        match model.vendor {
            Vendor::Intel => Caches::each(|level| intel_cache(cpu, level)).shared_as_on_intel(cpu, model),
            Vendor::Zhaoxin => {
                let cache = |level| parameters(cpu, level).map(Cache::from_parameters).unwrap_or_default();
                Caches { fourth_size: UNKNOWN, ..Caches::each(cache) }.shared_as_on_intel(cpu, model)
            }
            Vendor::Amd | Vendor::Hygon => {
                let caches = Caches::each(|level| amd_cache(cpu, level));
                if tuning >= since::MODEL_THRESHOLDS {
                    caches.shared_by_core_complex(cpu, model)
                } else {
                    caches.shared_by_package(cpu, model)
                }
            }
            Vendor::Other => Caches::each(|_| Cache::UNKNOWN),
        }
    }

    fn each(cache: impl Fn(Level) -> Cache) -> Caches {
        Caches {
            code: cache(Level::Code),
            data: cache(Level::Data),
            second: cache(Level::Second),
            third: cache(Level::Third),
            fourth_size: cache(Level::Fourth).size,
            shared: UNKNOWN,
            per_thread: UNKNOWN,
        }
    }

    #[rustfmt::skip]
    pub fn for_sysconf(&self) -> [u64; CpuLayout::SYSCONF_VALUES] {
        let Caches { code, data, second, third, fourth_size, .. } = *self;
        [
            code.size, code.line,
            data.size, data.ways, data.line,
            second.size, second.ways, second.line,
            third.size, third.ways, third.line,
            fourth_size,
        ]
    }

    #[inline(never)]
    fn shared_as_on_intel(self, cpu: &Cpu, model: Model) -> Caches {
        let (level, last) = if self.third.exists() { (Level::Third, self.third) } else { (Level::Second, self.second) };
        if !cpu.has_many_threads() || !last.exists() {
            return Caches { shared: last.size, per_thread: last.size, ..self };
        }
        let (Some(second_leaf), Some(last_leaf)) = (parameters(cpu, Level::Second), parameters(cpu, level)) else {
            return Caches { shared: last.size, per_thread: last.size / logical_processors(cpu), ..self };
        };
        let [per_core, per_package] =
            if model.vendor == Vendor::Zhaoxin && model.family == 6 { [Leaf::default(); 2] } else { cpu.topology };
        let mut threads = sharers(last_leaf, per_package);
        // Silvermont reports more than the two cores that share its second level.
        if level == Level::Second
            && matches!(
                (model.vendor, model.family, model.number),
                (Vendor::Intel, 6, 0x37 | 0x4a | 0x4d | 0x5a | 0x5d)
            )
        {
            threads = threads.min(2);
        }
        let is_exclusive = level == Level::Third && bits(last_leaf.edx, 1, 1) == 0;
        let extra = if is_exclusive && self.second.exists() { self.second.size } else { 0 };
        let per_thread = (last.size / threads).saturating_add(extra / sharers(second_leaf, per_core));
        Caches { shared: last.size.saturating_add(extra), per_thread, ..self }
    }

    /// Early releases take AMD's third level to be that of the whole package.
    fn shared_by_package(self, cpu: &Cpu, model: Model) -> Caches {
        if !self.third.exists() {
            return Caches { shared: self.second.size, per_thread: self.second.size, ..self };
        }
        let apic_ids = 1 << bits(cpu.capacity.ecx, 12, 4);
        if model.family < ZEN {
            let (second, third) = (self.second.size, self.third.size);
            return Caches { shared: third + second, per_thread: third / apic_ids + second, ..self };
        }
        let threads = if cpu.has_many_threads() { logical_processors(cpu) } else { apic_ids };
        Caches { shared: self.third.size, per_thread: self.third.size / threads * core_complex_threads(cpu), ..self }
    }

    /// Later ones count only the part that this core can reach.
    fn shared_by_core_complex(self, cpu: &Cpu, model: Model) -> Caches {
        let third = if cpu.amd_level3.ecx != 0 {
            Cache::from_parameters(cpu.amd_level3)
        } else {
            let reach = if model.family < ZEN { 1 } else { core_complex_threads(cpu) };
            Cache { size: self.third.size / (bits(cpu.capacity.ecx, 0, 8) + 1) * reach, ..self.third }
        };
        let shared = if third.exists() && model.family >= ZEN { third.size } else { third.size + self.second.size };
        let fourth_size = if model.vendor == Vendor::Amd { 0 } else { UNKNOWN };
        Caches { third, fourth_size, shared, per_thread: shared, ..self }
    }
}

/// The first AMD family with core complexes.
const ZEN: u32 = 0x17;

fn bits(register: u32, lowest: u32, count: u32) -> u64 {
    u64::from(register >> lowest) & ((1 << count) - 1)
}

fn logical_processors(cpu: &Cpu) -> u64 {
    bits(cpu.basic.ebx, 16, 8).max(1)
}

fn core_complex_threads(cpu: &Cpu) -> u64 {
    bits(cpu.amd_level3.eax, 14, 12) + 1
}

/// Leaf 4 counts the APIC ids that share a cache; the topology says how many of them belong to a thread.
fn sharers(cache: Leaf, topology_level: Leaf) -> u64 {
    let highest_id = bits(cache.eax, 14, 10);
    match bits(topology_level.ebx, 0, 8) {
        0 => highest_id + 1,
        threads => (threads - 1) % (highest_id + 1).next_power_of_two() + 1,
    }
}

/// The subleaf of leaf 4 that describes `level`.
fn parameters(cpu: &Cpu, level: Level) -> Option<Leaf> {
    cpu.caches.into_iter().find(|leaf| {
        matches!(
            (level, bits(leaf.eax, 5, 3), bits(leaf.eax, 0, 5)),
            (Level::Data, 1, 1)
                | (Level::Code, 1, 2)
                | (Level::Second, 2, 1..)
                | (Level::Third, 3, 1..)
                | (Level::Fourth, 4, 1..)
        )
    })
}

/// Leaf 2 lists one-byte descriptors. Recent processors only refer to leaf 4, but hypervisors still fill it in.
#[inline(never)]
fn intel_cache(cpu: &Cpu, level: Level) -> Cache {
    const SEE_LEAF_4: u8 = 0xff;
    const NO_HIGHER_LEVEL: u8 = 0x40;
    let Leaf { eax, ebx, ecx, edx } = cpu.cache_descriptors;
    let eax = if eax & 0xff == 1 { eax & !0xff } else { SEE_LEAF_4.into() };
    let mut absent = Cache::default();
    for descriptor in [eax, ebx, ecx, edx].into_iter().filter(|register| register >> 31 == 0).flat_map(u32::to_le_bytes)
    {
        match (descriptor, described_cache(descriptor)) {
            (SEE_LEAF_4, _) => return parameters(cpu, level).map_or(Cache::UNKNOWN, Cache::from_parameters),
            (NO_HIGHER_LEVEL, _) if matches!(level, Level::Second | Level::Third) => absent = Cache::UNKNOWN,
            (_, Some((described, cache))) if described == level => return cache,
            _ => {}
        }
    }
    absent
}

/// The descriptors of leaf 2 that 64-bit processors and their emulators use, by runs that differ only in size.
fn described_cache(descriptor: u8) -> Option<(Level, Cache)> {
    let doubling = |first: u8, kibibytes: u64| kibibytes << (descriptor - first);
    let (level, kibibytes, ways, line) = match descriptor {
        0x09 => (Level::Code, 32, 4, 32),
        0x30 => (Level::Code, 32, 8, 64),
        0x0d => (Level::Data, 16, 4, 64),
        0x0e => (Level::Data, 24, 6, 64),
        0x2c => (Level::Data, 32, 8, 64),
        0x60 => (Level::Data, 16, 8, 64),
        0x66..=0x68 => (Level::Data, doubling(0x66, 8), 4, 64),
        0x21 => (Level::Second, 256, 8, 64),
        0x3f => (Level::Second, 256, 2, 64),
        0x48 => (Level::Second, 3072, 12, 64),
        0x49 => (Level::Second, 4096, 16, 64),
        0x4e => (Level::Second, 6144, 24, 64),
        0x78 | 0x87 => (Level::Second, 1024, 8, 64),
        0x79..=0x7d => (Level::Second, doubling(0x79, 128), 8, 64),
        0x7f => (Level::Second, 512, 2, 64),
        0x80 => (Level::Second, 512, 8, 64),
        0x86 => (Level::Second, 512, 4, 64),
        0x46 => (Level::Third, 4096, 4, 64),
        0x47 => (Level::Third, 8192, 8, 64),
        0x4a => (Level::Third, 6144, 12, 64),
        0x4b => (Level::Third, 8192, 16, 64),
        0x4c => (Level::Third, 12288, 12, 64),
        0x4d => (Level::Third, 16384, 16, 64),
        0xd0..=0xd2 => (Level::Third, doubling(0xd0, 512), 4, 64),
        0xd6..=0xd8 => (Level::Third, doubling(0xd6, 1024), 8, 64),
        0xdc..=0xde => (Level::Third, doubling(0xdc, 2048), 12, 64),
        0xe2..=0xe4 => (Level::Third, doubling(0xe2, 2048), 16, 64),
        0xea..=0xec => (Level::Third, 12288 + 6144 * u64::from(descriptor - 0xea), 24, 64),
        _ => return None,
    };
    Some((level, Cache { size: kibibytes << 10, ways, line }))
}

fn amd_cache(cpu: &Cpu, level: Level) -> Cache {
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
        Level::Code => first(cpu.amd_level1.edx),
        Level::Data => first(cpu.amd_level1.ecx),
        Level::Second => outer(second, bits(second, 16, 16) << 10),
        Level::Third => outer(third, bits(third, 18, 12) << 19),
        Level::Fourth => Cache::UNKNOWN,
    }
}
