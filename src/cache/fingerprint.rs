//! Knowing a file by its contents, where its stamp proves nothing. A build id will not do: an edit in place keeps it.

use alloc::vec::Vec;

use goblin::elf64::program_header::SIZEOF_PHDR;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::cache::codec::{Decoder, Encoder};
use crate::cache::{Mode, Unusable};
use crate::elf::Span;
use crate::elf::layout::{self, Header, Segment};
use crate::memory::BLOCK;
use crate::object::Object;
use crate::sort::sort_by_number;
use crate::sys::file::{File, FileSystem, Stamp};
use crate::sys::view::FileView;

/// Tables are padded by less than this.
const WIDEST_GAP: u64 = 64;

/// A hash of some parts of a file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Fingerprint<'a> {
    /// In file offsets, ascending.
    pub parts: &'a [Span],
    pub hash: u64,
}

fn hash_parts(file: &File, parts: &[Span]) -> Option<u64> {
    let view = FileView::prefix(file, parts.last().map_or(0, |last| last.end()), false).ok()?;
    let bytes = |part: &Span| view.bytes().get(part.start as usize..part.end() as usize);
    parts.iter().try_fold(0, |hash, part| Some(xxh3_64_with_seed(bytes(part)?, hash)))
}

impl<'a> Fingerprint<'a> {
    /// The chosen parts and their hash. The file must still be the one that the search saw, with this stamp.
    pub fn take(
        path: &[u8],
        stamp: Stamp,
        choose: impl FnOnce(&File) -> Option<Vec<Span>>,
    ) -> Result<(Vec<Span>, u64), Unusable> {
        let file = FileSystem::OWN.open(path)?;
        let parts = (file.status.stamp == stamp).then(|| choose(&file)).flatten();
        let taken = parts.and_then(|parts| hash_parts(&file, &parts).map(|hash| (parts, hash)));
        taken.ok_or_else(|| Unusable::Changed(path.to_vec()))
    }

    pub fn matches(&self, file: &File) -> bool {
        hash_parts(file, self.parts) == Some(self.hash)
    }

    pub fn encode(&self, out: &mut Encoder) {
        out.list(self.parts);
        out.value(&self.hash);
    }

    pub fn decode(input: &mut Decoder<'a>) -> Option<Self> {
        Some(Fingerprint { parts: input.list()?, hash: *input.value()? })
    }
}

/// All the parts of an object's file that a recording depends on. A launch maps the rest from the file as it is then.
pub fn parts_of(object: &Object, file: &File, mode: Mode) -> Option<Vec<Span>> {
    let mut start = [0; size_of::<Header>()];
    file.read_at(&mut start, 0).ok()?;
    let (header, layout, dynamic) = (layout::header(&start).ok()?, object.layout(), object.dynamic());
    let section = layout.outline.dynamic;
    // libc's profile may have been chosen by it.
    let build_id = object.build_id().unwrap_or_default();
    let build_id = Span { start: (build_id.as_ptr() as u64).wrapping_sub(object.bias()), size: build_id.len() as u64 };
    let tables = [section, layout.outline.properties, build_id].into_iter().chain(dynamic.tables(section));
    let headers = [
        Span { start: 0, size: start.len() as u64 },
        Span { start: header.e_phoff, size: u64::from(header.e_phnum) * SIZEOF_PHDR as u64 },
    ];
    let parts = tables.filter_map(|span| in_file(&layout.segments, span)).chain(relocated_parts(object));
    let data = layout.segments.iter().filter(|segment| mode == Mode::Image && segment.is_writable());
    let data = data.map(|segment| Span { start: segment.offset, size: segment.file_size });
    Some(merge(parts.chain(data).chain(headers).collect(), WIDEST_GAP))
}

/// A closure leaves out a rebase's target if the word in the file has it already.
fn relocated_parts(object: &Object) -> Vec<Span> {
    let (tables, mut parts) = (object.tables(), Vec::<Span>::new());
    let words = tables.relocations.iter().chain(tables.plt_relocations).map(|it| Span { start: it.r_offset, size: 8 });
    for word in words.filter_map(|word| in_file(&object.layout().segments, word)) {
        match parts.last_mut() {
            Some(last) if (last.start..last.end() + BLOCK).contains(&word.start) => {
                last.size = last.size.max(word.end() - last.start);
            }
            _ => parts.push(word),
        }
    }
    parts
}

/// Where the file has a span of addresses, up to the end of the segment that it starts in.
pub fn in_file(segments: &[Segment], span: Span) -> Option<Span> {
    let segment = segments.iter().find(|segment| segment.stored().contains(span.start))?;
    let inside = span.start.checked_sub(segment.memory.start)?;
    Some(Span { start: segment.offset.checked_add(inside)?, size: span.size.min(segment.file_size - inside) })
}

/// Sorts the spans, and joins those that are at most `gap` apart.
pub fn merge(mut spans: Vec<Span>, gap: u64) -> Vec<Span> {
    spans.retain(|span| !span.is_empty());
    sort_by_number(&mut spans, |span| span.start);
    spans.dedup_by(|next, kept| {
        let is_near = next.start <= kept.end().saturating_add(gap);
        if is_near {
            kept.size = kept.end().max(next.end()) - kept.start;
        }
        is_near
    });
    spans
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn near_and_nested_spans_are_joined() {
        let spans = |list: &[(u64, u64)]| list.iter().map(|&(start, size)| Span { start, size }).collect::<Vec<_>>();
        let merged = merge(spans(&[(100, 5), (0, 50), (10, 5), (54, 6), (80, 0), (u64::MAX - 1, 9)]), 4);
        assert_eq!(merged, spans(&[(0, 60), (100, 5), (u64::MAX - 1, 9)]));
    }
}
