//! A bundle's copy of libc, whose system calls the loader can redirect without changing any code.

use std::fs;
use std::mem::offset_of;

use anyhow::{Context, Result, anyhow};
use goblin::elf64::program_header::{PF_R, PF_X, PT_INTERP, PT_LOAD};
use goblin::elf64::section_header::{SHF_EXECINSTR, SIZEOF_SHDR, SectionHeader};
use myld::elf::layout::Header;
use myld::elf::{ProgramHeader, Unaligned, layout, records};
use myld::glibc::rewrite::{Obstacle, Rewrite, is_rewritten};
use myld::object::Object;

use crate::paths::path_of;

/// The file's new contents. The stubs are a last segment, which takes the header of the interpreter's name.
pub fn make(libc: &Object) -> Result<Vec<u8>> {
    let (mut file, layout) = (fs::read(path_of(libc.path()))?, libc.layout());
    if is_rewritten(libc) {
        return Ok(file);
    }
    let align = layout.outline.align.max(myld::arch::page_size());
    let rewrite = Rewrite::new(libc, layout.end().next_multiple_of(align));
    let Rewrite { patches, stubs } =
        rewrite.map_err(|Obstacle(address)| anyhow!("its code at {address:#x} cannot be rewritten"))?;
    for (address, code) in patches {
        let offset = layout.segment_at(address).map(|segment| segment.offset + address - segment.memory.start);
        part(&mut file, offset.context("it has code outside its segments")?, code.len())?.copy_from_slice(&code);
    }

    let (offset, size) = ((file.len() as u64).next_multiple_of(align), stubs.code.len() as u64);
    let segment = ProgramHeader {
        p_type: PT_LOAD,
        p_flags: PF_R | PF_X,
        p_offset: offset,
        p_vaddr: stubs.start,
        p_paddr: stubs.start,
        p_filesz: size,
        p_memsz: size,
        p_align: align,
    };
    let header = layout::header(&file).ok().context("it has changed meanwhile")?;
    let table = part(&mut file, header.e_phoff, usize::from(header.e_phnum) * size_of::<ProgramHeader>())?;
    let mut headers: Vec<ProgramHeader> = records(table).iter().map(Unaligned::get).collect();
    headers.remove(headers.iter().position(|it| it.p_type == PT_INTERP).context("it has no header to spare")?);
    headers.insert(headers.iter().rposition(|it| it.p_type == PT_LOAD).map_or(0, |last| last + 1), segment);
    table.copy_from_slice(bytemuck::cast_slice(&headers));
    file.resize(offset as usize, 0);
    file.extend(stubs.code);
    add_section(&mut file, &header, &segment)?;
    Ok(file)
}

/// `strip`, which packaging tools run, keeps only what is in a section. The new one is like `.text`, and is called `text`.
fn add_section(file: &mut Vec<u8>, header: &Header, segment: &ProgramHeader) -> Result<()> {
    let mut table = part(file, header.e_shoff, usize::from(header.e_shnum) * SIZEOF_SHDR)?.to_vec();
    let mut sections = vec![SectionHeader::default(); header.e_shnum.into()];
    plain::copy_from_bytes(sections.as_mut_slice(), &table).ok().context("its sections cannot be read")?;
    let code = sections.iter().filter(|section| section.sh_flags & u64::from(SHF_EXECINSTR) != 0);
    let Some(text) = code.max_by_key(|section| section.sh_size) else { return Ok(()) };
    table.extend(bytemuck::bytes_of(&[text.sh_name.saturating_add(1), text.sh_type]));
    table.extend(bytemuck::bytes_of(&[text.sh_flags, segment.p_vaddr, segment.p_offset, segment.p_filesz, 0, 16, 0]));

    file.resize(file.len().next_multiple_of(align_of::<SectionHeader>()), 0);
    let (start, count) = (file.len() as u64, header.e_shnum.checked_add(1).context("it has too many sections")?);
    part(file, offset_of!(Header, e_shoff) as u64, 8)?.copy_from_slice(&start.to_ne_bytes());
    part(file, offset_of!(Header, e_shnum) as u64, 2)?.copy_from_slice(&count.to_ne_bytes());
    file.extend(table);
    Ok(())
}

fn part(file: &mut [u8], offset: u64, size: usize) -> Result<&mut [u8]> {
    file.get_mut(offset as usize..).and_then(|rest| rest.get_mut(..size)).context("it has changed meanwhile")
}
