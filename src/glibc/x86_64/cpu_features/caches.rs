//! A processor's caches, and how much of the last one a thread can count on.

use super::cache_leaves::{Cache, CacheLevel, UNKNOWN, amd_cache, bits, intel_cache, parameters};
use super::since;
use crate::arch::cpu::{Cpu, Leaf, Model, Vendor};
use crate::glibc::profile::processor::CpuLayout;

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
                if tuning >= since::CORE_COMPLEX_CACHE {
                    caches.shared_by_core_complex(cpu, model)
                } else {
                    caches.shared_by_package(cpu, model)
                }
            }
            Vendor::Other => Caches::each(|_| Cache::UNKNOWN),
        }
    }

    fn each(cache: impl Fn(CacheLevel) -> Cache) -> Caches {
        Caches {
            code: cache(CacheLevel::Code),
            data: cache(CacheLevel::Data),
            second: cache(CacheLevel::Second),
            third: cache(CacheLevel::Third),
            fourth_size: cache(CacheLevel::Fourth).size,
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

    fn shared_as_on_intel(self, cpu: &Cpu, model: Model) -> Caches {
        let (level, last) =
            if self.third.exists() { (CacheLevel::Third, self.third) } else { (CacheLevel::Second, self.second) };
        if !cpu.has_many_threads() || !last.exists() {
            return Caches { shared: last.size, per_thread: last.size, ..self };
        }
        let (Some(second_leaf), Some(last_leaf)) = (parameters(cpu, CacheLevel::Second), parameters(cpu, level)) else {
            return Caches { shared: last.size, per_thread: last.size / logical_processors(cpu), ..self };
        };
        let [per_core, per_package] =
            if model.vendor == Vendor::Zhaoxin && model.family == 6 { [Leaf::default(); 2] } else { cpu.topology };
        let mut threads = sharers(last_leaf, per_package);
        // Silvermont reports more than the two cores that share its second level.
        if level == CacheLevel::Second
            && matches!(
                (model.vendor, model.family, model.number),
                (Vendor::Intel, 6, 0x37 | 0x4a | 0x4d | 0x5a | 0x5d)
            )
        {
            threads = threads.min(2);
        }
        let is_exclusive = level == CacheLevel::Third && bits(last_leaf.edx, 1, 1) == 0;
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
