//! Knowing a file by its contents. Image builders clamp mtimes, so size and time alone prove nothing.

use alloc::vec::Vec;

use goblin::elf64::program_header::SIZEOF_PHDR;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::cache::codec::{Decoder, Encoder};
use crate::elf::Span;
use crate::elf::dynamic::{DT_AUXILIARY, DT_FILTER, DT_NEEDED, DT_RPATH, DT_RUNPATH, DT_SONAME};
use crate::elf::layout::{self, Header, Segment};
use crate::object::Object;
use crate::sys::file::{File, Stamp};

/// The dynamic entries whose strings steer a search.
pub const SEARCH_TAGS: [u64; 6] = [DT_NEEDED, DT_SONAME, DT_RPATH, DT_RUNPATH, DT_FILTER, DT_AUXILIARY];
/// A shorter id was typed in, not computed from the contents.
const SHORTEST_BUILD_ID: usize = 8;
/// Reading this much more costs less than another call.
const WIDEST_GAP: u64 = 2048;
const CHUNK: usize = 8 << 10;
/// Archives drop or round the fraction of a second.
const TIME_TOLERANCE: u64 = 1_000_000_000;

/// A hash of some parts of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fingerprint<'a> {
    /// In file offsets.
    pub parts: &'a [Span],
    pub hash: u64,
}

impl<'a> Fingerprint<'a> {
    pub fn take(file: &File, parts: &'a [Span]) -> Option<Self> {
        let (mut hash, mut buffer) = (0, [0; CHUNK]);
        for part in parts {
            for offset in (part.start..part.end()).step_by(CHUNK) {
                let chunk = &mut buffer[..(part.end() - offset).min(CHUNK as u64) as usize];
                file.read_at(chunk, offset).ok().filter(|&length| length == chunk.len())?;
                hash = xxh3_64_with_seed(chunk, hash);
            }
        }
        Some(Fingerprint { parts, hash })
    }

    pub fn matches(&self, file: &File) -> bool {
        Fingerprint::take(file, self.parts).is_some_and(|now| now.hash == self.hash)
    }

    /// Whether this is the program or library that had the `recorded` size and time.
    pub fn identifies(&self, file: &File, recorded: &Stamp) -> bool {
        let now = &file.status.stamp;
        now.size == recorded.size && now.modified.abs_diff(recorded.modified) < TIME_TOLERANCE && self.matches(file)
    }

    pub fn encode(&self, out: &mut Encoder) {
        out.list(self.parts);
        out.value(&self.hash);
    }

    pub fn decode(input: &mut Decoder<'a>) -> Option<Self> {
        Some(Fingerprint { parts: input.list()?, hash: *input.value()? })
    }
}

/// The parts of an object's file that show whether it binds as it did.
///
/// A build id vouches for what the link editor wrote, which leaves what patchelf changes in place: the headers, the
/// dynamic section, its strings and the symbols' versions. Without one, all that binding reads counts.
pub fn parts_of(object: &Object, file: &File) -> Option<Vec<Span>> {
    let mut start = [0; size_of::<Header>()];
    file.read_at(&mut start, 0).ok()?;
    let (header, layout, dynamic) = (layout::header(&start).ok()?, object.layout(), object.dynamic());
    let span_of = |bytes: &[u8], extra: u64| Span {
        start: (bytes.as_ptr() as u64).wrapping_sub(object.bias()),
        size: bytes.len() as u64 + extra,
    };
    let section = layout.outline.dynamic;
    let mut spans =
        alloc::vec![section, layout.outline.properties, dynamic.room_from(dynamic.symbol_versions, section)];
    spans.extend(object.strings(&SEARCH_TAGS).ok()?.into_iter().map(|(_, string)| span_of(string, 1)));
    match object.build_id().filter(|id| id.len() >= SHORTEST_BUILD_ID) {
        Some(id) => spans.push(span_of(id, 0)),
        // A rebase in place takes its target from the data.
        None if dynamic.has_text_relocations() => spans.extend(layout.segments.iter().map(Segment::stored)),
        None => {
            let data = layout.segments.iter().filter(|segment| segment.is_writable()).map(Segment::stored);
            spans.extend(dynamic.tables(section).chain(data));
        }
    }
    let headers = [
        Span { start: 0, size: start.len() as u64 },
        Span { start: header.e_phoff, size: u64::from(header.e_phnum) * SIZEOF_PHDR as u64 },
    ];
    let parts = spans.into_iter().filter_map(|span| in_file(&layout.segments, span)).chain(headers);
    Some(merge(parts.collect(), WIDEST_GAP))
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
    spans.sort_unstable_by_key(|span| span.start);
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
