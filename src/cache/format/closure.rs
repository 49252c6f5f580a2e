//! The contents of a cache file. Decoding checks every count and number, and borrows the rest in place.

use alloc::vec::Vec;

use bytemuck::{Pod, Zeroable};

use super::member::Member;
use super::stored::StoredFixup;
use crate::arch::cpu::Cpu;
use crate::bind::UniqueSymbol;
use crate::cache::Unusable;
use crate::cache::codec::Decoder;
use crate::cache::prebuilt::anchor::{Anchor, Move};
use crate::cache::prebuilt::conditions::Conditions;
use crate::cache::prebuilt::fingerprint::in_file;
use crate::cache::prebuilt::read_ahead::UsedFiles;
use crate::cache::validate::paths::PathCheck;
use crate::object::ObjectId;
use crate::search::Hwcaps;
use crate::sys::file::{File, FileSystem, Stamp};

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
    /// Only a prebuilt closure has them.
    pub conditions: Option<Conditions<'a>>,
    /// The program, then the libraries in the order of their numbers. The loader and the vDSO come between.
    pub members: Vec<Member<'a>>,
    pub search_list: &'a [ObjectId],
    pub order: &'a [ObjectId],
    pub unique: &'a [UniqueSymbol],
    /// Binds that an image's pages do not settle, though the chains do.
    pub per_launch: &'a [StoredFixup],
    pub late: &'a [StoredFixup],
}

/// A prebuilt closure knows no inodes, and a search loads a file once however many paths lead to it.
pub fn check_distinct<'a>(files: impl Iterator<Item = (Stamp, &'a [u8])>) -> Result<(), Unusable> {
    let mut files: Vec<_> = files.map(|(stamp, path)| ([stamp.inode, stamp.device], path)).collect();
    files.sort_unstable_by_key(|&(inode, _)| inode);
    let linked = files.windows(2).find(|pair| pair[0].0 == pair[1].0);
    linked.map_or(Ok(()), |pair| Err(Unusable::Changed(pair[1].1.to_vec())))
}

impl<'a> Closure<'a> {
    /// `bytes` must be 8-aligned. `Recording::encode` writes the fields in this order.
    pub fn decode(bytes: &'a [u8]) -> Option<Closure<'a>> {
        let mut input = Decoder(bytes);
        // Members repeat the subject, which is first for eviction to find.
        let _: (&[u64; 2], &[u8]) = (input.value()?, input.list()?);
        let closure = Closure {
            key: input.list()?,
            facts: input.value()?,
            path_checks: input.each(PathCheck::decode)?,
            conditions: input.each(Conditions::decode)?.pop(),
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

    /// Whether `file` is the one that the member at `position` was recorded from.
    pub fn is_file_of(&self, position: usize, file: &File) -> bool {
        let recorded = &self.members[position].header.stamp;
        match &self.conditions {
            Some(conditions) if conditions.summary.ignores_times != 0 => {
                file.status.stamp.size == recorded.size && conditions.fingerprints[position].matches(file)
            }
            Some(conditions) => conditions.fingerprints[position].identifies(file, recorded),
            None => file.status.stamp == *recorded,
        }
    }

    /// Checks the files as a launch would, without mapping any.
    pub fn check_files(&self, hwcaps: &Hwcaps) -> Result<(), Unusable> {
        self.check_search(hwcaps)?;
        let is_same = |position, member: &Member| match self.conditions {
            Some(_) => FileSystem::OWN.open(member.path).is_ok_and(|file| self.is_file_of(position, &file)),
            None => FileSystem::OWN.status(member.path).is_ok_and(|status| status.stamp == member.header.stamp),
        };
        let changed = self.members.iter().enumerate().find(|&(position, member)| !is_same(position, member));
        changed.map_or(Ok(()), |(_, member)| Err(member.changed()))?;
        let stamp_of = |member: &Member<'a>| Some((FileSystem::OWN.status(member.path).ok()?.stamp, member.path));
        check_distinct(self.libraries().iter().filter_map(stamp_of))
    }

    /// Whether a search would arrive at the members' paths.
    pub fn check_search(&self, hwcaps: &Hwcaps) -> Result<(), Unusable> {
        self.conditions.iter().try_for_each(|conditions| conditions.check(hwcaps))?;
        self.path_checks.iter().try_for_each(|check| check.check())
    }

    /// The folder that a relocatable closure moves with.
    pub fn anchor(&self) -> Option<Anchor<'a>> {
        Anchor::new(self.conditions.as_ref()?.anchor)
    }

    /// Makes the paths of a relocatable closure those below `to`.
    pub fn relocate(&mut self, to: Anchor<'a>) {
        let Some(from) = self.anchor().filter(|from| from.path() != to.path()) else { return };
        let moved = Move { from, to };
        self.path_checks.iter_mut().for_each(|check| check.relocate(moved));
        for member in &mut self.members {
            [&mut member.path, &mut member.origin].into_iter().for_each(|path| moved.apply(path));
            moved.apply_to_each(&mut member.names);
        }
        if let Some(conditions) = &mut self.conditions {
            moved.apply_to_each(&mut conditions.folders);
            conditions.anchor = to.path();
        }
    }

    /// The parts of its files that every launch from a prebuilt closure reads, in the order in which it maps them.
    pub fn used_files(&self) -> UsedFiles {
        let mut used = UsedFiles { anchor: self.anchor().map_or(&[][..], Anchor::path).to_vec(), files: Vec::new() };
        let fingerprints = self.conditions.as_ref().map(|it| &it.fingerprints);
        let first_id = self.id_limit() - self.libraries().len();
        let libraries = self.order.iter().rev().filter_map(|id| Some(id.index().checked_sub(first_id)? + 1));
        for position in [0].into_iter().chain(libraries) {
            let Member { header, path, segments, .. } = self.members[position];
            let checked = fingerprints.iter().flat_map(|all| all[position].parts).copied();
            let written = [header.densely_relocated, header.outline.relro].map(|span| in_file(segments, span));
            used.add(path, header.stamp.size, checked.chain(written.into_iter().flatten()).collect());
        }
        used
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
            && self.conditions.as_ref().is_none_or(|it| it.fingerprints.len() == self.members.len())
            && self.search_list.iter().chain(self.order).chain([&self.facts.libc]).all(exists)
            && self.unique.iter().all(|symbol| exists(&ObjectId(symbol.object)))
            && self.per_launch.iter().chain(self.late).all(|fixup| fixup.is_valid(limit))
    }
}
