//! The contents of a cache file. Decoding checks every count and number, and borrows the rest in place.

use alloc::vec::Vec;

use bytemuck::{Pod, Zeroable};

use super::member::Member;
use super::stored::StoredFixup;
use crate::arch::cpu::Cpu;
use crate::bind::UniqueSymbol;
use crate::cache::Unusable;
use crate::cache::codec::Decoder;
use crate::cache::fingerprint::in_file;
use crate::cache::prebuilt::anchor::{Anchor, Move};
use crate::cache::prebuilt::conditions::Conditions;
use crate::cache::prebuilt::read_ahead::UsedFiles;
use crate::cache::validate::paths::PathCheck;
use crate::elf::Span;
use crate::elf::layout::Header;
use crate::glibc::calls::Functions;
use crate::glibc::profiles::ProfileReference;
use crate::glibc::sets::SetReference;
use crate::object::ObjectId;
use crate::search::Hwcaps;
use crate::sort::sort_by_number;
use crate::sys::file::{File, FileSystem, Stamp};

const PADDING: usize = (size_of::<Cpu>() + size_of::<ObjectId>()).wrapping_neg() % 8;

/// What the runtime worked out for itself, and need not again.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Facts {
    pub cpu: Cpu,
    /// Zero if the program has no libc.
    pub libc: ObjectId,
    pub padding: [u8; PADDING],
    pub profile: ProfileReference,
    pub libc_functions: Functions,
    /// The added glibc that the launch has moved to by itself.
    pub libc_set: SetReference,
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
    pub preload_count: u64,
    pub unique: &'a [UniqueSymbol],
    /// Binds that an image's pages do not settle, though the chains do.
    pub per_launch: &'a [StoredFixup],
    pub late: &'a [StoredFixup],
    /// Not stored. By object number, the stamps of copies that are known to have the members' contents.
    pub compared: Vec<Option<Stamp>>,
}

/// A prebuilt closure takes copies for its files, and a search loads a file once however many paths lead to it.
pub fn check_distinct<'a>(files: impl Iterator<Item = (Stamp, &'a [u8])>) -> Result<(), Unusable> {
    let mut files: Vec<_> = files.map(|(stamp, path)| ([stamp.inode, stamp.device], path)).collect();
    sort_by_number(&mut files, |&([_, device], _)| device);
    sort_by_number(&mut files, |&([inode, _], _)| inode);
    let linked = files.windows(2).find(|pair| pair[0].0 == pair[1].0);
    linked.map_or(Ok(()), |pair| Err(Unusable::Changed(pair[1].1.to_vec())))
}

impl<'a> Closure<'a> {
    /// `bytes` must be 8-aligned. `Recording::encode` writes the fields in this order.
    pub fn decode(bytes: &'a [u8]) -> Option<Closure<'a>> {
        let mut input = Decoder(bytes);
        let (key, facts) = Closure::decode_start(&mut input)?;
        let closure = Closure {
            key,
            facts,
            path_checks: input.each(PathCheck::decode)?,
            conditions: input.each(Conditions::decode)?.pop(),
            members: input.each(Member::decode)?,
            search_list: input.list()?,
            order: input.list()?,
            preload_count: *input.value()?,
            unique: input.list()?,
            per_launch: input.list()?,
            late: input.list()?,
            compared: Vec::new(),
        };
        closure.is_consistent().then_some(closure)
    }

    /// The key and the facts. Before them comes the program, for eviction to find.
    pub(super) fn decode_start(input: &mut Decoder<'a>) -> Option<(&'a [u8], &'a Facts)> {
        let _: (&[u64; 2], &[u8]) = (input.value()?, input.list()?);
        Some((input.list()?, input.value()?))
    }

    pub fn program(&self) -> &Member<'a> {
        &self.members[0]
    }

    pub fn libraries(&self) -> &[Member<'a>] {
        &self.members[1..]
    }

    /// The number that the first library has, or would have.
    pub fn first_library(&self) -> ObjectId {
        ObjectId((self.id_limit() - self.libraries().len()) as u32)
    }

    /// One more than the highest object number.
    pub fn id_limit(&self) -> usize {
        self.members.last().map_or(0, |last| last.header.id.index() + 1).max(2)
    }

    /// Whether a file with this stamp is the member's, or `None` if its contents have to tell.
    fn judge_by_stamp(&self, member: &Member, stamp: &Stamp) -> Option<bool> {
        let recorded = &member.header.stamp;
        match self.conditions {
            None if stamp != recorded => Some(false),
            None => member.contents.parts.is_empty().then_some(true),
            Some(_) if stamp.size != recorded.size => Some(false),
            Some(_) if self.compared.get(member.header.id.index()) == Some(&Some(*stamp)) => Some(true),
            // A copy will do as well as the very file.
            Some(_) => (recorded.changed != 0 && Stamp { device: 0, ..*stamp } == *recorded).then_some(true),
        }
    }

    /// Whether `file` is the one that the member was recorded from.
    pub fn is_file_of(&self, member: &Member, file: &File) -> bool {
        self.judge_by_stamp(member, &file.status.stamp).unwrap_or_else(|| member.contents.matches(file))
    }

    /// The same for the file at `path`, which has this stamp. It is opened only if its contents count.
    pub fn is_path_of(&self, member: &Member, path: &[u8], stamp: &Stamp) -> bool {
        let compare = || FileSystem::OWN.open(path).is_ok_and(|file| self.is_file_of(member, &file));
        self.judge_by_stamp(member, stamp).unwrap_or_else(compare)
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

    /// The members whose files have to be compared, as their stamps do not show them to be the same.
    pub fn copies(&self) -> Vec<(&Member<'a>, Stamp)> {
        let files = self.in_order().filter_map(|it| Some((it, FileSystem::OWN.status(it.path).ok()?.stamp)));
        files.filter(|(member, stamp)| self.judge_by_stamp(member, stamp).is_none()).collect()
    }

    /// The parts of those that are compared.
    pub fn compared_files(&self) -> UsedFiles {
        let mut used = UsedFiles::default();
        self.copies()
            .iter()
            .for_each(|(member, stamp)| used.add(member.path, stamp.size, member.contents.parts.to_vec()));
        used
    }

    /// The parts of its files that every launch from a prebuilt closure reads.
    pub fn used_files(&self) -> UsedFiles {
        let mut used = UsedFiles { anchor: self.anchor().map_or(&[][..], Anchor::path).to_vec(), files: Vec::new() };
        for Member { header, path, segments, .. } in self.in_order() {
            let written = [header.densely_relocated, header.outline.relro, header.outline.dynamic];
            let written = written.into_iter().filter_map(|span| in_file(segments, span));
            let headers = Span { start: 0, size: size_of::<Header>() as u64 };
            used.add(path, header.stamp.size, written.chain([headers]).collect());
        }
        used
    }

    /// The members, in the order in which a launch maps them.
    fn in_order(&self) -> impl Iterator<Item = &Member<'a>> {
        let first_id = self.first_library().index();
        let library = move |id: &ObjectId| self.libraries().get(id.index().checked_sub(first_id)?);
        [self.program()].into_iter().chain(self.order.iter().rev().filter_map(library))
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
