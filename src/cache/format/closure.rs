//! The contents of a cache file. Decoding checks every count and number, and borrows the rest in place.

use alloc::vec::Vec;

use bytemuck::{Pod, Zeroable};

use super::member::Member;
use super::stored::StoredFixup;
use crate::arch::cpu::Cpu;
use crate::bind::UniqueSymbol;
use crate::cache::Unusable;
use crate::cache::codec::Decoder;
use crate::cache::validate::paths::PathCheck;
use crate::object::ObjectId;
use crate::sys::file::FileSystem;

/// What the runtime worked out for itself, and need not again.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Facts {
    pub cpu: Cpu,
    /// Zero if the program has no libc.
    pub libc: ObjectId,
    /// The runtime's reference to libc's profile.
    pub profile: [u32; 12],
    pub libc_functions: [[u32; 2]; 2],
}

pub struct Closure<'a> {
    pub key: &'a [u8],
    pub facts: &'a Facts,
    pub path_checks: Vec<PathCheck<'a>>,
    /// The program, then the libraries in the order of their numbers. The loader and the vDSO come between.
    pub members: Vec<Member<'a>>,
    pub search_list: &'a [ObjectId],
    pub order: &'a [ObjectId],
    pub unique: &'a [UniqueSymbol],
    /// Binds that an image's pages do not settle, though the chains do.
    pub per_launch: &'a [StoredFixup],
    pub late: &'a [StoredFixup],
}

impl<'a> Closure<'a> {
    /// `bytes` must be 8-aligned. `Recording::draft` writes the fields in this order.
    pub fn decode(bytes: &'a [u8]) -> Option<Closure<'a>> {
        let mut input = Decoder(bytes);
        let closure = Closure {
            key: input.list()?,
            facts: input.value()?,
            path_checks: input.each(PathCheck::decode)?,
            members: input.each(Member::decode)?,
            search_list: input.list()?,
            order: input.list()?,
            unique: input.list()?,
            per_launch: input.list()?,
            late: input.list()?,
        };
        closure.is_consistent().then_some(closure)
    }

    pub fn program(&self) -> &Member<'a> {
        &self.members[0]
    }

    pub fn libraries(&self) -> &[Member<'a>] {
        &self.members[1..]
    }

    /// One more than the highest object number.
    pub fn id_limit(&self) -> usize {
        self.members.last().map_or(0, |last| last.header.id.index() + 1).max(2)
    }

    /// Checks, without mapping anything, all that a launch would.
    pub fn check_files(&self) -> Result<(), Unusable> {
        self.path_checks.iter().try_for_each(|check| check.check())?;
        let is_same = |member: &Member| {
            FileSystem::OWN.status(member.path).is_ok_and(|status| status.stamp == member.header.stamp)
        };
        self.members.iter().find(|member| !is_same(member)).map_or(Ok(()), |member| Err(member.changed()))
    }

    fn is_consistent(&self) -> bool {
        let Some((program, libraries)) = self.members.split_first() else { return false };
        let limit = self.id_limit();
        // The loader comes between the program and the libraries, and so does the vDSO if there is one.
        let first_library = limit.checked_sub(libraries.len()).filter(|first| (2..=3).contains(first));
        let library_ids = libraries.iter().map(|member| member.header.id.index());
        let exists = |id: &ObjectId| id.index() < limit;
        let is_sound = |member: &Member| {
            member.needs.iter().chain(member.filtees).all(exists)
                && member.header.loader < member.header.id.max(ObjectId(1))
        };
        program.header.id == ObjectId::PROGRAM
            && first_library.is_some_and(|first| library_ids.eq(first..limit))
            && self.members.iter().all(is_sound)
            && self.search_list.iter().chain(self.order).chain([&self.facts.libc]).all(exists)
            && self.unique.iter().all(|symbol| exists(&ObjectId(symbol.object)))
            && self.per_launch.iter().chain(self.late).all(|fixup| fixup.is_valid(limit))
    }
}
