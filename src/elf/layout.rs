//! The ELF header and program headers: what must be known before a file can be mapped.

use alloc::vec::Vec;

use bytemuck::{Pod, Zeroable};
pub use goblin::elf64::header::Header;
use goblin::elf64::header::*;
use goblin::elf64::program_header::*;

use super::{Malformed, Part, Span};
use crate::arch::{self, PAGE};
use crate::limits;
use crate::sys::pages::{page_end, page_start};

const PT_GNU_PROPERTY: u32 = 0x6474_e553;
/// glibc 2.36 knows GNU ABI versions up to this one.
const NEWEST_GNU_ABI: u8 = 3;

/// Checks the header at the start of `bytes`. Class and machine come first: a search passes over such files.
pub fn header(bytes: &[u8]) -> Result<Header, Malformed> {
    let mut header = Header::default();
    plain::copy_from_bytes(&mut header, bytes).map_err(|_| Malformed::TooShort)?;
    let ident = &header.e_ident;
    let big_endian = ident[EI_DATA] == ELFDATA2MSB;
    let newest_abi = if ident[EI_OSABI] == ELFOSABI_GNU { NEWEST_GNU_ABI } else { 0 };
    Err(match () {
        () if !ident.starts_with(ELFMAG) => Malformed::NotElf,
        () if ident[EI_CLASS] != ELFCLASS64 => Malformed::OtherClass,
        () if header.e_machine != arch::MACHINE => {
            Malformed::OtherMachine(if big_endian { header.e_machine.swap_bytes() } else { header.e_machine })
        }
        () if ident[EI_DATA] != ELFDATA2LSB => Malformed::BigEndian,
        () if ident[EI_VERSION] != EV_CURRENT => Malformed::IdentVersion,
        () if ![ELFOSABI_SYSV, ELFOSABI_GNU].contains(&ident[EI_OSABI]) => Malformed::OsAbi,
        () if ident[EI_ABIVERSION] > newest_abi => Malformed::AbiVersion,
        () if ident[EI_ABIVERSION + 1..].iter().any(|&byte| byte != 0) => Malformed::IdentPadding,
        () if header.e_version != u32::from(EV_CURRENT) => Malformed::Version,
        () if ![ET_DYN, ET_EXEC].contains(&header.e_type) => Malformed::Type(header.e_type),
        () if usize::from(header.e_phentsize) != SIZEOF_PHDR => Malformed::HeaderSize,
        () => return Ok(header),
    })
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Segment {
    pub memory: Span,
    pub offset: u64,
    pub file_size: u64,
    /// `PF_` bits.
    pub flags: u64,
}

impl Segment {
    pub fn is_writable(&self) -> bool {
        self.has(PF_W)
    }

    pub fn is_executable(&self) -> bool {
        self.has(PF_X)
    }

    pub fn is_readable(&self) -> bool {
        self.has(PF_R | PF_W)
    }

    fn has(&self, flags: u32) -> bool {
        self.flags & u64::from(flags) != 0
    }

    /// The part that comes from the file.
    pub fn stored(&self) -> Span {
        Span { start: self.memory.start, size: self.file_size }
    }

    fn check(header: &ProgramHeader, file_size: u64) -> Result<Segment, Malformed> {
        let memory = span(header);
        let needed = header.p_offset.saturating_add(header.p_filesz);
        if memory.end() > limits::ADDRESS {
            Err(Malformed::TooLarge(Part::Segment))
        } else if header.p_filesz > header.p_memsz {
            Err(Malformed::Bad(Part::Segment))
        } else if header.p_vaddr % PAGE != header.p_offset % PAGE {
            Err(Malformed::MisalignedSegment)
        } else if needed > file_size && header.p_filesz > 0 {
            Err(Malformed::Truncated { needed, size: file_size })
        } else {
            Ok(Segment { memory, offset: header.p_offset, file_size: header.p_filesz, flags: header.p_flags.into() })
        }
    }

    /// A page that two segments share is mapped from the later one. Says so in both, so that none overlap.
    fn take_shared_page_from(&mut self, earlier: &mut Segment) {
        let (page, lead) = (page_start(self.memory.start), self.memory.start % PAGE);
        if earlier.memory.end() <= page {
            return;
        }
        self.memory = Span { start: page, size: self.memory.size + lead };
        if self.file_size > 0 {
            (self.offset, self.file_size) = (self.offset - lead, self.file_size + lead);
        } else if earlier.file_size > 0 && earlier.stored().end() > page {
            // This one is all zeros, so the page must still bring the earlier one's last bytes.
            self.offset = earlier.offset + page - earlier.memory.start;
            self.file_size = earlier.stored().end() - page;
        }
        earlier.memory.size = page.saturating_sub(earlier.memory.start);
        earlier.file_size = earlier.file_size.min(earlier.memory.size);
    }
}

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

fn span(header: &ProgramHeader) -> Span {
    Span { start: header.p_vaddr, size: header.p_memsz }
}

impl Layout {
    pub fn parse(header: &Header, headers: &[ProgramHeader], file_size: u64) -> Result<Layout, Malformed> {
        let mut layout = Layout { segments: segments(headers, file_size)?, ..Layout::default() };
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

    /// Checks what mapping and writing rely on, whether the layout came from a file or from the cache.
    pub fn check(&self) -> Result<(), Malformed> {
        let sound = |segment: &Segment| {
            segment.memory.end() <= limits::ADDRESS
                && segment.file_size <= segment.memory.size
                && !segment.memory.is_empty()
        };
        let apart = |pair: &[Segment]| page_end(pair[0].memory.end()) <= pair[1].memory.start;
        if self.segments.is_empty() {
            return Err(Malformed::NoSegments);
        }
        if !self.segments.iter().all(sound) || !self.segments.windows(2).all(apart) {
            return Err(Malformed::Bad(Part::Segment));
        }
        let Outline { tls, relro, align, .. } = self.outline;
        let pages = self.pages();
        if !align.is_power_of_two() || !(PAGE..limits::ADDRESS).contains(&align) {
            Err(Malformed::TooLarge(Part::Segment))
        } else if tls.size > limits::TLS_SIZE || tls.align > limits::TLS_ALIGN {
            Err(Malformed::TooLarge(Part::TlsSegment))
        } else if tls.size > 0 && (tls.image.size > tls.size || !tls.align.is_power_of_two()) {
            Err(Malformed::Bad(Part::TlsSegment))
        } else if !relro.is_empty() && (relro.start < pages.start || page_start(relro.end()) > pages.end()) {
            Err(Malformed::Bad(Part::Relro))
        } else {
            Ok(())
        }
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

    pub fn is_code(&self, address: u64) -> bool {
        self.segment_at(address).is_some_and(Segment::is_executable)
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

fn segments(headers: &[ProgramHeader], file_size: u64) -> Result<Vec<Segment>, Malformed> {
    let mut segments: Vec<Segment> = Vec::with_capacity(4);
    for header in headers.iter().filter(|header| header.p_type == PT_LOAD && header.p_memsz > 0) {
        if segments.len() == limits::SEGMENTS {
            return Err(Malformed::TooLarge(Part::ProgramHeaders));
        }
        // The gABI wants them sorted, but tools that edit files do not all keep them so.
        let position = segments.partition_point(|earlier| earlier.memory.start <= header.p_vaddr);
        segments.insert(position, Segment::check(header, file_size)?);
    }
    for later in 1..segments.len() {
        if let [.., earlier, later] = &mut segments[..=later] {
            if earlier.memory.end() > later.memory.start {
                return Err(Malformed::Bad(Part::Segment));
            }
            later.take_shared_page_from(earlier);
        }
    }
    segments.retain(|segment| !segment.memory.is_empty());
    Ok(segments)
}

fn outline(header: &Header, headers: &[ProgramHeader]) -> Outline {
    let mut outline = Outline {
        entry: header.e_entry,
        kind: header.e_type,
        header_count: headers.len() as u16,
        align: PAGE,
        stack_flags: arch::DEFAULT_STACK_FLAGS as u16,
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
            PT_GNU_STACK => outline.stack_flags = header.p_flags as u16,
            PT_GNU_RELRO => outline.relro = span(header),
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
        let spans = parse(&[load(0x1800, 0x100, PF_R), load(0, 0x1400, PF_W)], 0x2000).unwrap();
        assert_eq!(spans, [Span { start: 0, size: 0x1000 }, Span { start: 0x1000, size: 0x900 }]);
    }

    #[test]
    fn zeros_that_share_a_page_keep_the_data_before_them() {
        let zeros = ProgramHeader { p_filesz: 0, ..load(0x1400, 0x100, PF_W) };
        let last = Layout::parse(&Header::default(), &[load(0x800, 0xa00, PF_W), zeros], 0x1200).unwrap().segments[1];
        assert_eq!((last.offset, last.stored()), (0x1000, Span { start: 0x1000, size: 0x200 }));
    }

    #[test]
    fn impossible_segments_are_refused() {
        assert_eq!(parse(&[load(0, 200, PF_R)], 100), Err(Malformed::Truncated { needed: 200, size: 100 }));
        assert_eq!(parse(&[load(0, 200, PF_R), load(100, 8, PF_R)], 999), Err(Malformed::Bad(Part::Segment)));
        assert_eq!(parse(&[load(u64::MAX, 8, PF_R)], 999), Err(Malformed::TooLarge(Part::Segment)));
        assert_eq!(parse(&[], 999), Err(Malformed::NoSegments));
    }

    #[test]
    fn scripts_are_refused_in_the_words_that_programs_look_for() {
        assert_eq!(header(b"INPUT(libreal.so.1)").err(), Some(Malformed::TooShort));
        assert_eq!(header(&[b'#'; 64]).err(), Some(Malformed::NotElf));
    }
}
