//! The ELF header and program headers: what must be known before a file can be mapped.

mod header;
mod segment;

use alloc::boxed::Box;
use alloc::vec::Vec;

use bytemuck::{Pod, Zeroable};
use goblin::elf64::header::ET_EXEC;
use goblin::elf64::program_header::*;
pub use header::{Header, header};
pub use segment::Segment;

use super::{Malformed, Part, ProgramHeader, Span, notes};
use crate::arch::{self, page_size};
use crate::limits;
use crate::sys::pages::{page_end, page_start};

const PT_GNU_PROPERTY: u32 = 0x6474_e553;
const PT_GNU_SFRAME: u32 = 0x6474_e554;
/// Link editors write one note of a few properties, sorted by type.
const LONGEST_PROPERTIES: usize = 256;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct TlsSegment {
    /// The initial values; the rest of the block is zero.
    pub image: Span,
    pub size: u64,
    pub align: u64,
}

/// All that the headers say, but for the segments. Absent things are zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Outline {
    pub entry: u64,
    /// What the load bias must be a multiple of.
    pub align: u64,
    /// Where the program headers are mapped; empty if no segment holds them.
    pub headers: Span,
    pub dynamic: Span,
    pub relro: Span,
    pub interpreter: Span,
    pub properties: Span,
    pub eh_frame: u64,
    pub sframe: u64,
    pub tls: TlsSegment,
    /// `ET_DYN` or `ET_EXEC`.
    pub kind: u16,
    pub header_count: u16,
    pub dynamic_flags: u16,
    pub stack_flags: u16,
}

#[derive(Clone, Default)]
pub struct Layout {
    pub outline: Outline,
    /// In address order; no two share a page.
    pub segments: Vec<Segment>,
    /// A copy of the program headers, if no segment holds them.
    pub unmapped_headers: Vec<ProgramHeader>,
    /// Where relocation writes to nearly every page. Only speed depends on it. The headers suggest RELRO.
    pub densely_relocated: Span,
}

impl Layout {
    /// It is boxed since it passes through many frames, and libc calls dlopen on small stacks.
    pub fn parse(header: &Header, headers: &[ProgramHeader], file_size: u64) -> Result<Box<Layout>, Malformed> {
        let mut layout = Box::new(Layout { segments: segment::parse_all(headers, file_size)?, ..Layout::default() });
        layout.outline = outline(header, headers);
        layout.densely_relocated = layout.outline.relro;
        let size = size_of_val(headers) as u64;
        let holds_headers = |segment: &&Segment| {
            let room = header.e_phoff.checked_sub(segment.offset).and_then(|at| segment.file_size.checked_sub(at));
            segment.is_readable() && room.is_some_and(|room| room >= size)
        };
        match layout.segments.iter().find(holds_headers) {
            Some(at) => layout.outline.headers = Span { start: at.memory.start + (header.e_phoff - at.offset), size },
            None => layout.unmapped_headers = headers.to_vec(),
        }
        layout.check()?;
        Ok(layout)
    }

    /// Marks the code if the GNU properties say that it has landing pads. `read` fills a buffer from a link-time
    /// address in a segment, and is called only on a processor that has such a property.
    #[inline]
    pub fn note_landing_pads(&mut self, read: impl FnOnce(&Segment, u64, &mut [u8]) -> Option<()>) {
        let Some((property, bit)) = arch::LANDING_PADS else { return };
        let (mut buffer, Span { start, size }) = ([0; LONGEST_PROPERTIES], self.outline.properties);
        let notes = &mut buffer[..size.min(LONGEST_PROPERTIES as u64) as usize];
        let holds_notes = |it: &&Segment| it.is_readable() && start + notes.len() as u64 <= it.stored().end();
        let segment = self.segment_at(start).filter(|_| size > 0).filter(holds_notes);
        let value = segment.and_then(|it| read(it, start, notes)).and_then(|()| notes::property(notes, property));
        if value.is_some_and(|value| value & bit != 0) {
            let code = self.segments.iter_mut().filter(|segment| segment.is_executable());
            code.for_each(|segment| segment.flags |= segment::LANDING_PADS);
        }
    }

    /// Checks what mapping and writing rely on, whether the layout came from a file or from the cache.
    pub fn check(&self) -> Result<(), Malformed> {
        let sound = |segment: &Segment| {
            segment.memory.end() <= limits::ADDRESS
                && segment.file_size <= segment.memory.size
                && !segment.memory.is_empty()
                && (segment.file_size == 0 || segment.offset % page_size() == segment.memory.start % page_size())
        };
        let apart = |pair: &[Segment]| page_end(pair[0].memory.end()) <= pair[1].memory.start;
        if self.segments.is_empty() {
            return Err(Malformed::NoSegments);
        }
        if !self.segments.iter().all(sound) || !self.segments.windows(2).all(apart) {
            return Err(Malformed::Bad(Part::Segment));
        }
        let Outline { tls, relro, align, .. } = self.outline;
        if !align.is_power_of_two() || !(page_size()..limits::ADDRESS).contains(&align) {
            Err(Malformed::TooLarge(Part::Segment))
        } else if tls.size > limits::TLS_SIZE || tls.align > limits::TLS_ALIGN {
            Err(Malformed::TooLarge(Part::TlsSegment))
        } else if tls.size > 0 && (tls.image.size > tls.size || !tls.align.is_power_of_two()) {
            Err(Malformed::Bad(Part::TlsSegment))
        } else if !relro.is_empty() && !self.can_protect_relro() {
            Err(Malformed::Bad(Part::Relro))
        } else {
            Ok(())
        }
    }

    fn can_protect_relro(&self) -> bool {
        let (pages, relro) = (self.pages(), self.relro_pages());
        let mut code = self.read_only_code().map(|it| it.memory);
        relro.start >= pages.start
            && relro.end() <= pages.end()
            && (relro.is_empty() || code.all(|code| code.end() <= relro.start || code.start >= relro.end()))
    }

    /// The whole pages from the first segment to the last.
    pub fn pages(&self) -> Span {
        let start = self.segments.first().map_or(0, |first| page_start(first.memory.start));
        Span { start, size: page_end(self.end()) - start }
    }

    pub fn end(&self) -> u64 {
        self.segments.last().map_or(0, |last| last.memory.end())
    }

    /// The whole pages that become read-only after relocation.
    pub fn relro_pages(&self) -> Span {
        let relro = self.outline.relro;
        Span { start: page_start(relro.start), size: page_start(relro.end()) - page_start(relro.start) }
    }

    pub fn segment_at(&self, address: u64) -> Option<&Segment> {
        self.segments.iter().find(|segment| segment.memory.contains(address))
    }

    /// The segment whose pages hold `address`, and those pages. strip can cut a short .bss off its segment, which
    /// then lives on in the rest of the last page.
    pub fn pages_around(&self, address: u64) -> Option<(&Segment, Span)> {
        self.segments.iter().map(|segment| (segment, segment.pages())).find(|(_, pages)| pages.contains(address))
    }

    /// The readable segment at `address`, and those that continue its stored part without a gap. Tools that edit files
    /// lay tables across them, and a table that ends in a shared page is split in the same way.
    #[inline]
    pub fn adjoining(&self, address: u64) -> &[Segment] {
        let first = self.segments.iter().position(|segment| segment.memory.contains(address));
        let rest = first.map(|first| &self.segments[first..]).filter(|rest| rest[0].is_readable());
        let continues = |one: &Segment, next: &Segment| one.stored().end() == next.memory.start && next.is_readable();
        rest.and_then(|rest| rest.chunk_by(continues).next()).unwrap_or_default()
    }

    pub fn read_only_code(&self) -> impl Iterator<Item = &Segment> {
        self.segments.iter().filter(|segment| segment.is_executable() && !segment.is_writable())
    }

    pub fn is_code(&self, address: u64) -> bool {
        self.segment_at(address).is_some_and(Segment::is_executable)
    }

    pub fn has_entry_point(&self) -> bool {
        self.outline.entry != 0 && self.is_code(self.outline.entry)
    }

    pub fn has_fixed_address(&self) -> bool {
        self.outline.kind == ET_EXEC
    }

    pub fn has_holes(&self) -> bool {
        self.segments.windows(2).any(|pair| page_end(pair[0].memory.end()) < page_start(pair[1].memory.start))
    }

    pub fn wants_executable_stack(&self) -> bool {
        u32::from(self.outline.stack_flags) & PF_X != 0
    }

    pub fn dynamic_is_writable(&self) -> bool {
        let Outline { dynamic, dynamic_flags, .. } = self.outline;
        u32::from(dynamic_flags) & PF_W != 0 && self.segment_at(dynamic.start).is_some_and(Segment::is_writable)
    }
}

fn outline(header: &Header, headers: &[ProgramHeader]) -> Outline {
    let mut outline = Outline {
        entry: header.e_entry,
        kind: header.e_type,
        header_count: headers.len() as u16,
        align: page_size(),
        stack_flags: arch::machine().default_stack_flags as u16,
        ..Outline::default()
    };
    for header in headers {
        let stored = Span { start: header.p_vaddr, size: header.p_filesz };
        match header.p_type {
            PT_LOAD if header.p_align.is_power_of_two() => outline.align = outline.align.max(header.p_align),
            PT_DYNAMIC => (outline.dynamic, outline.dynamic_flags) = (stored, header.p_flags as u16),
            PT_INTERP => outline.interpreter = stored,
            PT_TLS if header.p_memsz > 0 => {
                outline.tls = TlsSegment { image: stored, size: header.p_memsz, align: header.p_align.max(1) };
            }
            PT_GNU_PROPERTY => outline.properties = stored,
            PT_NOTE if header.p_align == 8 && outline.properties.is_empty() => outline.properties = stored,
            PT_GNU_EH_FRAME => outline.eh_frame = header.p_vaddr,
            PT_GNU_SFRAME => outline.sframe = header.p_vaddr,
            PT_GNU_STACK => outline.stack_flags = header.p_flags as u16,
            PT_GNU_RELRO => outline.relro = Span { start: header.p_vaddr, size: header.p_memsz },
            _ => {}
        }
    }
    outline
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(p_vaddr: u64, size: u64, p_flags: u32) -> ProgramHeader {
        let (p_offset, p_filesz, p_memsz) = (p_vaddr, size, size);
        ProgramHeader { p_type: PT_LOAD, p_flags, p_offset, p_vaddr, p_filesz, p_memsz, ..Default::default() }
    }

    fn parse(headers: &[ProgramHeader], file_size: u64) -> Result<Vec<Span>, Malformed> {
        let layout = Layout::parse(&Header::default(), headers, file_size)?;
        Ok(layout.segments.iter().map(|segment| segment.memory).collect())
    }

    #[test]
    fn a_shared_page_belongs_to_the_later_segment() {
        let page = page_size();
        let spans = parse(&[load(page + 0x800, 0x100, PF_R), load(0, page + 0x400, PF_W)], 2 * page).unwrap();
        assert_eq!(spans, [Span { start: 0, size: page }, Span { start: page, size: 0x900 }]);
    }

    #[test]
    fn zeros_that_share_a_page_keep_the_data_before_them() {
        let page = page_size();
        let zeros = ProgramHeader { p_filesz: 0, ..load(page + 0x400, 0x100, PF_W) };
        let last = Layout::parse(&Header::default(), &[load(page - 0x800, 0xa00, PF_W), zeros], page + 0x200)
            .unwrap()
            .segments[1];
        assert_eq!((last.offset, last.stored()), (page, Span { start: page, size: 0x200 }));
    }

    /// Such a segment's last page can lie beyond the file's end, though its last byte does not.
    #[test]
    fn a_cached_segment_must_have_its_files_place_in_the_page() {
        let page = page_size();
        let mut layout = Layout::parse(&Header::default(), &[load(page - 0x1e4, 0x264, PF_W)], page + 0x738).unwrap();
        layout.segments[0].offset = page + 0x41c;
        assert_eq!(layout.check(), Err(Malformed::Bad(Part::Segment)));
    }

    #[test]
    fn relro_must_not_take_execution_from_code() {
        let page = page_size();
        let with_relro = |start, flags| {
            let relro = ProgramHeader { p_type: PT_GNU_RELRO, ..load(start, 2 * page - start, PF_R) };
            parse(&[load(0, page, PF_R | PF_X), load(page, 2 * page, flags), relro], 3 * page).err()
        };
        assert_eq!([with_relro(page, PF_W), with_relro(page, PF_W | PF_X)], [None; 2]);
        assert_eq!(with_relro(page - 8, PF_W), Some(Malformed::Bad(Part::Relro)));
    }

    #[test]
    fn impossible_segments_are_refused() {
        assert_eq!(parse(&[load(0, 200, PF_R)], 100), Err(Malformed::Truncated { needed: 200, size: 100 }));
        assert_eq!(parse(&[load(0, 200, PF_R), load(100, 8, PF_R)], 999), Err(Malformed::Bad(Part::Segment)));
        assert_eq!(parse(&[load(u64::MAX, 8, PF_R)], 999), Err(Malformed::TooLarge(Part::Segment)));
        assert_eq!(parse(&[], 999), Err(Malformed::NoSegments));
    }
}
