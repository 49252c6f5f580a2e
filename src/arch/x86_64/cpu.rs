//! What `cpuid` and `xgetbv` say of this processor.
//!
//! In a virtual machine every `cpuid` traps, so a leaf is read once, and only if earlier leaves say that it matters.

use bytemuck::{Pod, Zeroable};

/// The bits of XCR0: register files that the kernel saves, and that programs may therefore use.
pub mod state {
    pub const SSE: u32 = 1 << 1;
    pub const AVX: u32 = 1 << 2;
    pub const MPX_BOUNDS: u32 = 1 << 3;
    pub const OPMASK: u32 = 1 << 5;
    pub const ZMM_UPPER_HALVES: u32 = 1 << 6;
    pub const ZMM_16_TO_31: u32 = 1 << 7;
    pub const TILES: u32 = 0b11 << 17;
    pub const APX: u32 = 1 << 19;
}

/// The register files that can hold arguments or a caller's values, and their size beyond the legacy area.
const SAVED_STATE: [(u32, u32); 7] = [
    (state::SSE, 0),
    (state::AVX, 256),
    (state::MPX_BOUNDS, 64),
    (state::OPMASK, 64),
    (state::ZMM_UPPER_HALVES, 512),
    (state::ZMM_16_TO_31, 1024),
    (state::APX, 128),
];
const LEGACY_AREA_SIZE: u32 = 512;
const XSAVE_HEADER_SIZE: u32 = 64;
const EXTENDED: u32 = 0x8000_0000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Leaf {
    pub eax: u32,
    pub ebx: u32,
    pub ecx: u32,
    pub edx: u32,
}

/// Raw readings. A leaf that the processor lacks, or that does not matter for it, is zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Cpu {
    /// Leaf 0.
    pub vendor: Leaf,
    /// Leaf 1.
    pub basic: Leaf,
    /// Leaf 7, subleaves 0 and 1.
    pub structured: [Leaf; 2],
    /// Leaf 0xD, subleaf 1.
    pub xsave: Leaf,
    /// Leaf 0x14.
    pub trace: Leaf,
    /// Leaf 0x19.
    pub key_locker: Leaf,
    /// Leaf 0x24.
    pub avx10: Leaf,
    /// Leaf 0x8000_0001.
    pub extended: Leaf,
    /// Leaf 0x8000_0007.
    pub power: Leaf,
    /// Leaf 0x8000_0008.
    pub capacity: Leaf,
    /// Leaf 2.
    pub cache_descriptors: Leaf,
    /// The subleaves of leaf 4.
    pub caches: [Leaf; 5],
    /// The thread and core levels of leaf 0xB.
    pub topology: [Leaf; 2],
    /// Leaf 0x8000_0005.
    pub amd_level1: Leaf,
    /// Leaf 0x8000_0006.
    pub amd_level2_and_3: Leaf,
    /// Leaf 0x8000_001D, subleaf 3, in the format of leaf 4.
    pub amd_level3: Leaf,
    pub xcr0: u32,
    /// The size of a standard XSAVE area. Read only where XSAVEC is missing.
    standard_area_size: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vendor {
    Intel,
    Amd,
    Hygon,
    Zhaoxin,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Model {
    pub vendor: Vendor,
    pub family: u32,
    pub number: u32,
    pub stepping: u32,
}

/// The assembly has these as numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SaveInstruction {
    Fxsave = 0,
    Xsave = 1,
    Xsavec = 2,
}

/// How a trampoline preserves the registers that are not general-purpose.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SaveArea {
    pub instruction: SaveInstruction,
    /// A multiple of 64 that includes the XSAVE header.
    pub size: u32,
    /// For EAX.
    pub mask: u32,
}

impl Cpu {
    pub fn read() -> Cpu {
        Cpu::read_from(cpuid, xcr0_if_enabled)
    }

    /// Reads a processor that `cpuid(leaf, subleaf)` and `xcr0(leaf 1)` stand for.
    pub(crate) fn read_from(cpuid: impl Fn(u32, u32) -> Leaf, xcr0: impl Fn(Leaf) -> u32) -> Cpu {
        let (vendor, read_if) = leaf_reader(cpuid);
        let mut cpu = Cpu::read_features(vendor, &read_if, xcr0);
        cpu.read_caches(read_if);
        cpu
    }

    /// All but the leaves that describe caches.
    fn read_features(vendor: Leaf, read_if: impl Fn(bool, u32, u32) -> Leaf, xcr0: impl Fn(Leaf) -> u32) -> Cpu {
        let basic = read_if(true, 1, 0);
        let first = read_if(true, 7, 0);
        let second = read_if(first.eax >= 1, 7, 1);
        let mut cpu = Cpu {
            vendor,
            basic,
            structured: [first, second],
            xsave: read_if(true, 0xd, 1),
            trace: read_if(has_bit(first.ebx, 25), 0x14, 0),
            key_locker: read_if(has_bit(first.ecx, 23), 0x19, 0),
            avx10: read_if(has_bit(second.edx, 19), 0x24, 0),
            extended: read_if(true, EXTENDED + 1, 0),
            power: read_if(true, EXTENDED + 7, 0),
            capacity: read_if(true, EXTENDED + 8, 0),
            xcr0: xcr0(basic),
            ..Cpu::default()
        };
        cpu.standard_area_size = read_if(cpu.xcr0 != 0 && !cpu.has_xsavec(), 0xd, 0).ebx;
        cpu
    }

    fn read_caches(&mut self, read_if: impl Fn(bool, u32, u32) -> Leaf) {
        match self.model().vendor {
            Vendor::Amd | Vendor::Hygon => {
                self.amd_level1 = read_if(true, EXTENDED + 5, 0);
                self.amd_level2_and_3 = read_if(true, EXTENDED + 6, 0);
                self.amd_level3 = read_if(true, EXTENDED + 0x1d, 3);
            }
            vendor @ (Vendor::Intel | Vendor::Zhaoxin) => {
                self.cache_descriptors = read_if(vendor == Vendor::Intel, 2, 0);
                let mut list_goes_on = true;
                for (subleaf, cache) in (0..).zip(&mut self.caches) {
                    *cache = read_if(list_goes_on, 4, subleaf);
                    list_goes_on = cache.eax & 0x1f != 0;
                }
                self.topology = [0, 1].map(|level| read_if(self.has_many_threads(), 0xb, level));
            }
            Vendor::Other => {}
        }
    }

    /// Whether readings taken earlier in this boot hold for this process. A virtual machine can move, and an emulator
    /// can be given other flags.
    pub fn is_current(&self) -> bool {
        let (vendor, read_if) = leaf_reader(cpuid);
        self.has_features_of(Cpu::read_features(vendor, read_if, xcr0_if_enabled))
    }

    /// Leaves out what differs between the cores of one machine: their number in leaf 1, and their caches.
    fn has_features_of(&self, other: Cpu) -> bool {
        let Cpu { cache_descriptors, caches, topology, amd_level1, amd_level2_and_3, amd_level3, .. } = *self;
        let basic = Leaf { ebx: self.basic.ebx, ..other.basic };
        *self == Cpu { basic, cache_descriptors, caches, topology, amd_level1, amd_level2_and_3, amd_level3, ..other }
    }

    pub fn model(&self) -> Model {
        let Leaf { ebx, ecx, edx, .. } = self.vendor;
        let vendor = match bytemuck::bytes_of(&[ebx, edx, ecx]) {
            b"GenuineIntel" => Vendor::Intel,
            b"AuthenticAMD" => Vendor::Amd,
            b"HygonGenuine" => Vendor::Hygon,
            b"CentaurHauls" | b"  Shanghai  " => Vendor::Zhaoxin,
            _ => Vendor::Other,
        };
        let nibble = |index: u32| self.basic.eax >> (4 * index) & 0xf;
        let family = nibble(2) + if nibble(2) == 0xf { self.basic.eax >> 20 & 0xff } else { 0 };
        let has_long_number = family >= 0xf || matches!((vendor, family), (Vendor::Intel, 6) | (Vendor::Zhaoxin, _));
        let number = nibble(1) | if has_long_number { nibble(4) << 4 } else { 0 };
        Model { vendor, family, number, stepping: nibble(0) }
    }

    /// The HTT flag: the package may hold more than one logical processor.
    pub fn has_many_threads(&self) -> bool {
        has_bit(self.basic.edx, 28)
    }

    pub fn save_area(&self) -> SaveArea {
        let enabled = || SAVED_STATE.into_iter().filter(|(component, _)| self.xcr0 & component != 0);
        let mask = enabled().map(|(component, _)| component).sum();
        let (instruction, size) = if self.xcr0 == 0 {
            (SaveInstruction::Fxsave, LEGACY_AREA_SIZE)
        } else if self.has_xsavec() {
            // Each size is a multiple of 64, so the compacted format needs no padding.
            (SaveInstruction::Xsavec, LEGACY_AREA_SIZE + enabled().map(|(_, size)| size).sum::<u32>())
        } else {
            (SaveInstruction::Xsave, self.standard_area_size.saturating_sub(XSAVE_HEADER_SIZE))
        };
        SaveArea { instruction, size: (size + XSAVE_HEADER_SIZE).next_multiple_of(64), mask }
    }

    /// The size of the XSAVE area in a signal frame, or `None` without XSAVE. It may cost a `cpuid`.
    pub fn signal_area_size(&self) -> Option<u32> {
        (self.xcr0 != 0).then(|| if self.has_xsavec() { cpuid(0xd, 0).ebx } else { self.standard_area_size })
    }

    fn has_xsavec(&self) -> bool {
        has_bit(self.xsave.eax, 1)
    }
}

/// Leaf 0, and a function that reads a leaf and subleaf if it matters and the processor has it.
fn leaf_reader(cpuid: impl Fn(u32, u32) -> Leaf) -> (Leaf, impl Fn(bool, u32, u32) -> Leaf) {
    let (vendor, highest_extended) = (cpuid(0, 0), cpuid(EXTENDED, 0).eax);
    let read_if = move |matters: bool, leaf: u32, subleaf: u32| {
        let highest = if leaf < EXTENDED { vendor.eax } else { highest_extended };
        if matters && leaf <= highest { cpuid(leaf, subleaf) } else { Leaf::default() }
    };
    (vendor, read_if)
}

fn has_bit(register: u32, bit: u32) -> bool {
    register >> bit & 1 == 1
}

#[allow(unused_unsafe, reason = "the intrinsic is safe only in recent compilers")]
fn cpuid(leaf: u32, subleaf: u32) -> Leaf {
    // SAFETY: every x86-64 processor has cpuid.
    let result = unsafe { core::arch::x86_64::__cpuid_count(leaf, subleaf) };
    Leaf { eax: result.eax, ebx: result.ebx, ecx: result.ecx, edx: result.edx }
}

/// `basic` must be this processor's leaf 1.
fn xcr0_if_enabled(basic: Leaf) -> u32 {
    const OSXSAVE: u32 = 27;
    // SAFETY: OSXSAVE says that the kernel has enabled xgetbv, and register 0 always exists.
    if has_bit(basic.ecx, OSXSAVE) { unsafe { core::arch::x86_64::_xgetbv(0) as u32 } } else { 0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_this_processor_is_current() {
        let cpu = Cpu::read();
        assert!(cpu.is_current());
        assert!(!Cpu { xcr0: cpu.xcr0 ^ state::AVX, ..cpu }.is_current());
        assert!(!Cpu { basic: Leaf { eax: cpu.basic.eax ^ 0x10, ..cpu.basic }, ..cpu }.is_current());
    }

    #[test]
    fn a_change_in_any_leaf_of_features_is_noticed() {
        let leaves: [fn(&mut Cpu) -> &mut Leaf; 11] = [
            |cpu| &mut cpu.vendor,
            |cpu| &mut cpu.basic,
            |cpu| &mut cpu.structured[0],
            |cpu| &mut cpu.structured[1],
            |cpu| &mut cpu.xsave,
            |cpu| &mut cpu.trace,
            |cpu| &mut cpu.key_locker,
            |cpu| &mut cpu.avx10,
            |cpu| &mut cpu.extended,
            |cpu| &mut cpu.power,
            |cpu| &mut cpu.capacity,
        ];
        for (number, leaf) in leaves.into_iter().enumerate() {
            let mut cpu = Cpu::read();
            leaf(&mut cpu).ecx ^= 1;
            assert!(!cpu.is_current(), "leaf {number} of the list");
        }
    }

    #[test]
    fn another_core_is_the_same_processor() {
        let mut cpu = Cpu::read();
        cpu.basic.ebx ^= 1 << 24;
        cpu.caches[0].ebx ^= 1;
        assert!(cpu.is_current());
    }

    #[test]
    fn saved_state_has_the_sizes_that_the_processor_reports() {
        let enabled = Cpu::read().xcr0 & !state::SSE;
        for (component, size) in SAVED_STATE.into_iter().filter(|(component, _)| enabled & component != 0) {
            assert_eq!(cpuid(0xd, component.ilog2()).eax, size);
        }
    }

    #[test]
    fn save_area_follows_the_best_instruction() {
        let area = |cpu: Cpu| (cpu.save_area().instruction, cpu.save_area().size, cpu.save_area().mask);
        let with_xsave = Cpu { xcr0: 0x7, standard_area_size: 832, ..Cpu::default() };
        let with_tiles = Cpu { xcr0: 0x602e7, xsave: Leaf { eax: 0xf, ..Leaf::default() }, ..Cpu::default() };
        assert_eq!(area(Cpu::default()), (SaveInstruction::Fxsave, 576, 0));
        assert_eq!(area(with_xsave), (SaveInstruction::Xsave, 832, 0x6));
        assert_eq!(area(with_tiles), (SaveInstruction::Xsavec, 2432, 0xe6));
    }

    #[test]
    fn no_leaf_is_read_twice() {
        let seen = std::cell::RefCell::new(std::collections::HashSet::new());
        let once = |leaf, subleaf| {
            assert!(seen.borrow_mut().insert((leaf, subleaf)), "leaf {leaf:#x}, subleaf {subleaf}");
            cpuid(leaf, subleaf)
        };
        assert!(Cpu::read_from(once, xcr0_if_enabled).is_current());
    }
}
