//! A file that a search has opened, and its headers.

use alloc::boxed::Box;

use rustix::fs::FileType;

use super::Rule;
use crate::elf::layout::{self, Layout};
use crate::elf::{Malformed, ProgramHeader};
use crate::error::{Cause, Error, Result};
use crate::sys::Errno;
use crate::sys::file::{File, FileSystem};
use crate::text::Text;

pub struct Candidate {
    pub path: Text,
    pub file: File,
    pub layout: Box<Layout>,
    pub rule: Rule,
}

impl Candidate {
    /// A file that is named by its path, as it stands.
    pub fn open(files: &FileSystem, path: &[u8]) -> Result<Candidate> {
        Candidate::given(path, files.open(path))
    }

    pub fn given(path: &[u8], file: Result<File, Errno>) -> Result<Candidate> {
        let file = file.map_err(|errno| Error::new(path, Cause::CannotOpen(errno)))?;
        let layout = read_layout(&file).map_err(|cause| Error::new(path, cause))?;
        Ok(Candidate { path: path.to_vec(), file, layout, rule: Rule::Given })
    }
}

/// Reads and checks the ELF header and the program headers; usually with one read.
pub fn read_layout(file: &File) -> Result<Box<Layout>, Cause> {
    let size = file.status.stamp.size;
    let mut words = [0u64; 128];
    let start = bytemuck::bytes_of_mut(&mut words);
    let wanted = match file.status.kind {
        FileType::RegularFile => start.len().min(size as usize),
        FileType::Directory => return Err(Cause::CannotRead(Errno::ISDIR)),
        _ => 0,
    };
    let length = file.read_at(&mut start[..wanted], 0).map_err(Cause::CannotRead)?;
    let header = layout::header(&start[..length])?;

    let table_size = usize::from(header.e_phnum) * usize::from(header.e_phentsize);
    let needed = header.e_phoff.saturating_add(table_size as u64);
    if needed > size {
        return Err(Malformed::TruncatedHeaders.into());
    }
    let start = &start[..length];
    let mut layout = match start.get(header.e_phoff as usize..needed as usize).map(bytemuck::try_cast_slice) {
        Some(Ok(headers)) => Layout::parse(&header, headers, size)?,
        _ => {
            let mut headers =
                bytemuck::try_zeroed_vec::<ProgramHeader>(header.e_phnum.into()).map_err(|()| Cause::OutOfMemory)?;
            file.read_at(bytemuck::cast_slice_mut(&mut headers), header.e_phoff).map_err(Cause::CannotRead)?;
            Layout::parse(&header, &headers, size)?
        }
    };
    layout.note_landing_pads(|segment, address, notes| {
        let offset = segment.offset + (address - segment.memory.start);
        let at_hand = start.get(offset as usize..offset as usize + notes.len());
        at_hand.map(|bytes| notes.copy_from_slice(bytes)).or_else(|| file.read_at(notes, offset).ok().map(drop))
    });
    Ok(layout)
}
