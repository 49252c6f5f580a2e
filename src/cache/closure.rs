//! The contents of a cache file. Decoding checks every count and number, and borrows the rest in place.

use alloc::vec::Vec;

use bytemuck::{Pod, Zeroable};

use super::codec::{Decoder, Encoder};
use super::witness::Witness;
use crate::arch::cpu::Cpu;
use crate::bind::{Descriptor, Late, LateFixup, Target, UniqueSymbol, Value, Width};
use crate::elf::dynamic::Dynamic;
use crate::elf::layout::{Outline, Segment};
use crate::elf::{ProgramHeader, Span};
use crate::object::ObjectId;
use crate::search::Rule;
use crate::sys::file::Stamp;

/// What the runtime worked out for itself, and need not again.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Facts {
    pub cpu: Cpu,
    /// Zero if the program has no libc.
    pub libc: ObjectId,
    pub profile: u32,
    pub libc_functions: [[u32; 2]; 2],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct MemberHeader {
    pub stamp: Stamp,
    pub outline: Outline,
    pub dynamic: Dynamic,
    pub densely_relocated: Span,
    /// Its part of the file's chains. Each part has its own checksum, since an image has no use for most.
    pub chains: Span,
    pub chains_checksum: u64,
    /// In an image: the bias, and where in the file the pages of the writable segments start.
    pub bias: u64,
    pub pages: u64,
    pub id: ObjectId,
    pub loader: ObjectId,
    pub rule: [u32; 2],
}

/// The program or a library.
#[derive(Clone, Copy)]
pub struct Member<'a> {
    pub header: &'a MemberHeader,
    pub path: &'a [u8],
    /// NUL-terminated.
    pub names: &'a [u8],
    /// What `$ORIGIN` came to; empty if no search asked.
    pub origin: &'a [u8],
    pub segments: &'a [Segment],
    pub unmapped_headers: &'a [u64],
    pub needs: &'a [ObjectId],
    pub filtees: &'a [ObjectId],
    pub slot_providers: &'a [u16],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct StoredFixup {
    place: u64,
    offset: u64,
    number: u64,
    /// In an image: the value that the pages hold already, or zero.
    pub present: u64,
    pub object: u16,
    pub target: u16,
    kind: u16,
    variant: u16,
}

pub struct Closure<'a> {
    pub key: &'a [u8],
    pub facts: &'a Facts,
    /// For an image, the address of its [`Gate`](crate::memory::Gate).
    pub gate: u64,
    pub witnesses: Vec<Witness<'a>>,
    /// The program, then the libraries in the order of their numbers. The loader and the vDSO come between.
    pub members: Vec<Member<'a>>,
    pub search_list: &'a [ObjectId],
    pub order: &'a [ObjectId],
    pub unique: &'a [UniqueSymbol],
    /// Binds that an image's pages do not settle, though the chains do.
    pub floating: &'a [StoredFixup],
    pub late: &'a [StoredFixup],
}

impl<'a> Member<'a> {
    pub fn encode(&self, out: &mut Encoder) {
        out.value(self.header);
        [self.path, self.names, self.origin].into_iter().for_each(|text| out.list(text));
        out.list(self.segments);
        out.list(self.unmapped_headers);
        out.list(self.needs);
        out.list(self.filtees);
        out.list(self.slot_providers);
    }

    fn decode(input: &mut Decoder<'a>) -> Option<Self> {
        Some(Member {
            header: input.value()?,
            path: input.list()?,
            names: input.list()?,
            origin: input.list()?,
            segments: input.list()?,
            unmapped_headers: input.list()?,
            needs: input.list()?,
            filtees: input.list()?,
            slot_providers: input.list()?,
        })
    }

    pub fn rule(&self) -> Rule {
        let [kind, owner] = self.header.rule;
        all_rules(ObjectId(owner)).get(kind as usize).copied().unwrap_or(Rule::Given)
    }
}

fn all_rules(owner: ObjectId) -> [Rule; 6] {
    [Rule::Given, Rule::Rpath(owner), Rule::LibraryPath, Rule::Runpath(owner), Rule::LdCache, Rule::SystemFolder]
}

pub fn encode_rule(rule: Rule) -> [u32; 2] {
    let owner = rule.owner().unwrap_or(ObjectId::PROGRAM);
    [all_rules(owner).iter().position(|&known| known == rule).unwrap_or(0) as u32, owner.0]
}

pub fn encode_headers(headers: &[ProgramHeader]) -> Vec<u64> {
    let words = |it: &ProgramHeader| {
        [
            u64::from(it.p_type) | u64::from(it.p_flags) << 32,
            it.p_offset,
            it.p_vaddr,
            it.p_paddr,
            it.p_filesz,
            it.p_memsz,
            it.p_align,
        ]
    };
    headers.iter().flat_map(words).collect()
}

const WIDTHS: [Width; 3] = [Width::Full, Width::Unsigned32, Width::Relative32];
const DESCRIPTORS: [Descriptor; 3] = [Descriptor::Static, Descriptor::Dynamic, Descriptor::Absent];

impl StoredFixup {
    pub fn new(&LateFixup { object, place, late, present }: &LateFixup) -> StoredFixup {
        let nowhere = Target { object, offset: 0 };
        let (kind, variant, target, number) = match late {
            Late::Copy { from, size } => (0, 0, from, size),
            Late::Descriptor { kind, argument } => (1, kind as u16, nowhere, argument),
            Late::Store { value: Value::Zero, addend, width } => (2, width as u16, nowhere, addend),
            Late::Store { value: Value::Address(target), addend, width } => (3, width as u16, target, addend),
            Late::Store { value: Value::Resolved(target), addend, width } => (4, width as u16, target, addend),
        };
        StoredFixup {
            place,
            offset: target.offset,
            number,
            present,
            object: object.0 as u16,
            target: target.object.0 as u16,
            kind,
            variant,
        }
    }

    /// Decoding has checked the numbers.
    pub fn fixup(&self) -> LateFixup {
        let (target, variant) =
            (Target { object: ObjectId(self.target.into()), offset: self.offset }, usize::from(self.variant));
        let store = |value| Late::Store { value, addend: self.number, width: WIDTHS[variant] };
        let late = match self.kind {
            0 => Late::Copy { from: target, size: self.number },
            1 => Late::Descriptor { kind: DESCRIPTORS[variant], argument: self.number },
            2 => store(Value::Zero),
            3 => store(Value::Address(target)),
            _ => store(Value::Resolved(target)),
        };
        LateFixup::new(ObjectId(self.object.into()), self.place, late)
    }
}

impl<'a> Closure<'a> {
    /// `bytes` must be 8-aligned. `Recording::draft` writes the fields in this order.
    pub fn decode(bytes: &'a [u8]) -> Option<Closure<'a>> {
        let mut input = Decoder(bytes);
        let closure = Closure {
            key: input.list()?,
            facts: input.value()?,
            gate: *input.value()?,
            witnesses: input.each(Witness::decode)?,
            members: input.each(Member::decode)?,
            search_list: input.list()?,
            order: input.list()?,
            unique: input.list()?,
            floating: input.list()?,
            late: input.list()?,
        };
        closure.is_consistent().then_some(closure)
    }

    /// One more than the highest object number.
    pub fn id_limit(&self) -> usize {
        self.members.last().map_or(0, |last| last.header.id.index() + 1).max(2)
    }

    fn is_consistent(&self) -> bool {
        let Some((program, libraries)) = self.members.split_first() else { return false };
        let limit = self.id_limit();
        let exists = |id: &ObjectId| id.index() < limit;
        let is_sound = |member: &Member| {
            member.needs.iter().chain(member.filtees).all(exists)
                && member.header.loader < member.header.id.max(ObjectId(1))
        };
        let is_valid =
            |it: &StoredFixup| usize::from(it.object.max(it.target)) < limit && usize::from(it.variant) < WIDTHS.len();
        program.header.id == ObjectId::PROGRAM
            && limit <= libraries.len() + 3
            && libraries
                .iter()
                .rev()
                .zip((2..limit).rev())
                .filter(|(member, id)| member.header.id.index() == *id)
                .count()
                == libraries.len()
            && self.members.iter().all(is_sound)
            && self.search_list.iter().chain(self.order).chain([&self.facts.libc]).all(exists)
            && self.unique.iter().all(|symbol| exists(&ObjectId(symbol.object)))
            && self.floating.iter().chain(self.late).all(is_valid)
    }
}
