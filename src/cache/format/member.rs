//! What a closure keeps of one object, and mapping it from that.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;

use bytemuck::{Pod, Zeroable};

use crate::cache::Unusable;
use crate::cache::codec::{Decoder, Encoder};
use crate::cache::fingerprint::Fingerprint;
use crate::elf::dynamic::Dynamic;
use crate::elf::layout::{Layout, Outline, Segment};
use crate::elf::{ProgramHeader, Span};
use crate::graph::{Graph, Node, SlotTarget};
use crate::memory::{self, MapError, Mapped, Placer, Prepared, Purpose};
use crate::object::{Identity, Object, ObjectId, Role, Source};
use crate::search::Rule;
use crate::sys::file::{File, FileSystem, Stamp};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct MemberHeader {
    /// In a prebuilt closure it has no device, and only the size unless it is proof of the contents.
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
    /// It has no parts if the stamp is proof enough.
    pub contents: Fingerprint<'a>,
    /// NUL-terminated.
    pub names: &'a [u8],
    /// What `$ORIGIN` came to; empty if no search asked.
    pub origin: &'a [u8],
    pub segments: &'a [Segment],
    pub unmapped_headers: &'a [u64],
    pub needs: &'a [ObjectId],
    pub filtees: &'a [ObjectId],
    pub slot_targets: &'a [SlotTarget],
}

impl<'a> Member<'a> {
    pub fn encode(&self, out: &mut Encoder) {
        out.value(self.header);
        [self.path, self.names, self.origin].into_iter().for_each(|text| out.list(text));
        self.contents.encode(out);
        out.list(self.segments);
        out.list(self.unmapped_headers);
        out.list(self.needs);
        out.list(self.filtees);
        out.list(self.slot_targets);
    }

    pub fn decode(input: &mut Decoder<'a>) -> Option<Self> {
        Some(Member {
            header: input.value()?,
            path: input.list()?,
            names: input.list()?,
            origin: input.list()?,
            contents: Fingerprint::decode(input)?,
            segments: input.list()?,
            unmapped_headers: input.list()?,
            needs: input.list()?,
            filtees: input.list()?,
            slot_targets: input.list()?,
        })
    }

    pub fn rule(&self) -> Rule {
        let [kind, owner] = self.header.rule;
        all_rules(ObjectId(owner)).get(kind as usize).copied().unwrap_or(Rule::Given)
    }

    pub fn changed(&self) -> Unusable {
        Unusable::Changed(self.path.to_vec())
    }

    /// `file` has been opened by `path`, and is the recorded one.
    pub fn map(
        &self,
        path: &[u8],
        file: &File,
        image: Option<Prepared>,
        placer: &mut Placer,
    ) -> Result<Arc<Object>, Unusable> {
        let (header, layout, files) = (self.header, self.layout().ok_or(Unusable::Damaged)?, &FileSystem::OWN);
        let mapping = match image {
            Some(prepared) => memory::map_prepared(file, layout, prepared).map_err(|_| Unusable::Occupied)?,
            None => memory::map(file, layout, Purpose::Run, placer).map_err(MapError::errno)?,
        };
        let mapped = Mapped::new(mapping, &header.dynamic).map_err(|_| Unusable::Damaged)?;
        let role = if header.id == ObjectId::PROGRAM { Role::Program } else { Role::Library };
        let object = Object::new(Identity::base(header.id, role), Source::file(files, path, file.status.stamp), mapped);
        let has_same_origin = self.origin.is_empty() || object.origin(files) == Some(self.origin);
        if has_same_origin { Ok(Arc::new(object)) } else { Err(self.changed()) }
    }

    fn layout(&self) -> Option<Box<Layout>> {
        let layout = Box::new(Layout {
            outline: self.header.outline,
            segments: self.segments.to_vec(),
            unmapped_headers: bytemuck::try_cast_slice(self.unmapped_headers).ok()?.to_vec(),
            densely_relocated: self.header.densely_relocated,
        });
        let in_file = |segment: &Segment| {
            segment.file_size == 0 || segment.offset.saturating_add(segment.file_size) <= self.header.stamp.size
        };
        (layout.check().is_ok() && layout.segments.iter().all(in_file)).then_some(layout)
    }
}

/// The objects of a launch that a closure has.
pub fn members(graph: &Graph) -> impl Iterator<Item = &Node> {
    graph.nodes().filter(|node| node.object.is_ours_to_link())
}

fn all_rules(owner: ObjectId) -> [Rule; 7] {
    [
        Rule::Given,
        Rule::Rpath(owner),
        Rule::LibraryPath,
        Rule::Runpath(owner),
        Rule::LdCache,
        Rule::SystemFolder,
        Rule::AddedLibc,
    ]
}

pub fn encode_rule(rule: Rule) -> [u32; 2] {
    let owner = rule.owner().unwrap_or(ObjectId::PROGRAM);
    [all_rules(owner).iter().position(|&known| known == rule).unwrap_or(0) as u32, owner.0]
}

pub fn encode_headers(headers: &[ProgramHeader]) -> Vec<u64> {
    bytemuck::cast_slice(headers).to_vec()
}
