//! Loadable segments.

use alloc::vec::Vec;

use bytemuck::{Pod, Zeroable};
use goblin::elf64::program_header::{PF_R, PF_W, PF_X, PT_LOAD};

use crate::arch::page_size;
use crate::elf::{Malformed, Part, ProgramHeader, Span};
use crate::limits;
use crate::sys::pages::{page_end, page_start};

/// Our own flag, above those that a file can have.
pub(super) const LANDING_PADS: u64 = 1 << 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Segment {
    pub memory: Span,
    pub offset: u64,
    pub file_size: u64,
    /// `PF_` bits, and `LANDING_PADS`.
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

    /// Whether it is code in which every target of an indirect branch is marked as one.
    pub fn has_landing_pads(&self) -> bool {
        self.flags & LANDING_PADS != 0
    }

    fn has(&self, flags: u32) -> bool {
        self.flags & u64::from(flags) != 0
    }

    /// The part that comes from the file.
    pub fn stored(&self) -> Span {
        Span { start: self.memory.start, size: self.file_size }
    }

    /// The same with the rest of its last page, unless that is cleared. patchelf can let a table run on into it.
    pub fn stored_with_tail(&self) -> Span {
        let (stored, has_zeros) = (self.stored(), self.file_size < self.memory.size);
        if has_zeros { stored } else { Span { size: page_end(stored.end()) - stored.start, ..stored } }
    }

    pub fn pages(&self) -> Span {
        let start = page_start(self.memory.start);
        Span { start, size: page_end(self.memory.end()) - start }
    }

    fn parse(header: &ProgramHeader, file_size: u64) -> Result<Segment, Malformed> {
        let memory = Span { start: header.p_vaddr, size: header.p_memsz };
        let needed = header.p_offset.saturating_add(header.p_filesz);
        if memory.end() > limits::ADDRESS {
            Err(Malformed::TooLarge(Part::Segment))
        } else if header.p_filesz > header.p_memsz {
            Err(Malformed::Bad(Part::Segment))
        } else if header.p_vaddr % page_size() != header.p_offset % page_size() {
            Err(Malformed::MisalignedSegment)
        } else if needed > file_size && header.p_filesz > 0 {
            Err(Malformed::Truncated { needed, size: file_size })
        } else {
            Ok(Segment { memory, offset: header.p_offset, file_size: header.p_filesz, flags: header.p_flags.into() })
        }
    }

    /// A page that two segments share is mapped from the later one. Says so in both, so that none overlap.
    fn take_shared_page_from(&mut self, earlier: &mut Segment) {
        let (page, lead) = (page_start(self.memory.start), self.memory.start % page_size());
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

/// In address order; no two share a page.
pub fn parse_all(headers: &[ProgramHeader], file_size: u64) -> Result<Vec<Segment>, Malformed> {
    let mut segments: Vec<Segment> = Vec::with_capacity(4);
    for header in headers.iter().filter(|header| header.p_type == PT_LOAD && header.p_memsz > 0) {
        if segments.len() == limits::SEGMENTS {
            return Err(Malformed::TooLarge(Part::ProgramHeaders));
        }
        // The gABI wants them sorted, but tools that edit files do not all keep them so.
        let position = segments.partition_point(|earlier| earlier.memory.start <= header.p_vaddr);
        segments.insert(position, Segment::parse(header, file_size)?);
    }
    for last in 1..segments.len() {
        if let [.., earlier, later] = &mut segments[..=last] {
            if earlier.memory.end() > later.memory.start {
                return Err(Malformed::Bad(Part::Segment));
            }
            later.take_shared_page_from(earlier);
        }
    }
    segments.retain(|segment| !segment.memory.is_empty());
    Ok(segments)
}
