//! A file's segments.

use std::io::{self, Write};

use myld::elf::{Span, layout};
use myld::object::Object;
use serde::Serialize;

use super::Row;

#[derive(Serialize)]
pub struct Segment {
    address: u64,
    size: u64,
    offset: u64,
    file_size: u64,
    permissions: String,
    holds: Vec<Part>,
}

/// A part of a segment that matters to the loader.
#[derive(Serialize)]
struct Part {
    name: &'static str,
    address: u64,
    size: u64,
}

pub fn list(object: &Object) -> Vec<Segment> {
    let outline = object.layout().outline;
    let tls = Span { start: outline.tls.image.start, size: outline.tls.size };
    let describe = |segment: &layout::Segment| {
        let zeros = Span { start: segment.stored().end(), size: segment.memory.size - segment.file_size };
        let parts = [("dynamic", outline.dynamic), ("relro", outline.relro), ("tls", tls), ("bss", zeros)];
        let held = parts.into_iter().filter(|(_, span)| !span.is_empty() && segment.memory.contains(span.start));
        let permissions = [(segment.is_readable(), 'r'), (segment.is_writable(), 'w'), (segment.is_executable(), 'x')];
        Segment {
            address: segment.memory.start,
            size: segment.memory.size,
            offset: segment.offset,
            file_size: segment.file_size,
            permissions: permissions.iter().map(|&(granted, letter)| if granted { letter } else { '-' }).collect(),
            holds: held.map(|(name, span)| Part { name, address: span.start, size: span.size }).collect(),
        }
    };
    object.layout().segments.iter().map(describe).collect()
}

impl Row for Segment {
    const HEADING: &str = "address           size  offset         in file       holds";

    fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let Segment { address, size, offset, file_size, permissions, holds } = self;
        let holds: Vec<_> = holds.iter().map(|part| format!("{} {}", part.name, part.size)).collect();
        let line =
            format!("{address:#010x} {size:11}  {offset:#010x} {file_size:11}  {permissions}  {}", holds.join(", "));
        writeln!(out, "{}", line.trim_end())
    }
}
