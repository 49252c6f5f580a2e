//! Taking over the objects that the kernel has mapped: the program, the loader and the vDSO.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::ops::Range;

use goblin::elf64::program_header::{PT_LOAD, PT_PHDR};

use super::segment::protection;
use super::{Mapping, Purpose};
use crate::arch::landing_pad_protection;
use crate::elf::layout::{Header, Layout};
use crate::elf::{Malformed, Part, ProgramHeader, Span, Unaligned};
use crate::sys::pages::{Pages, page_start};
use crate::sys::stack::InitialStack;

impl Mapping {
    /// Takes over the loader or the vDSO.
    ///
    /// # Safety
    /// `address` must be the ELF header of an object that the kernel mapped.
    pub unsafe fn adopt_at_header(address: u64) -> Result<Mapping, Malformed> {
        // SAFETY: such an object's first segment holds its header and program headers.
        unsafe {
            let header = &*(address as *const Header);
            let headers = core::slice::from_raw_parts((address + header.e_phoff) as *const _, header.e_phnum.into());
            let layout = Layout::parse(header, headers, u64::MAX)?;
            let mut mapping = Self::adopt(address.wrapping_sub(layout.pages().start), layout);
            mapping.is_relocated = true;
            Ok(mapping)
        }
    }

    pub fn adopt_vdso(stack: &InitialStack) -> Option<Result<Mapping, Malformed>> {
        let address = stack.auxiliary(libc::AT_SYSINFO_EHDR).filter(|&address| address != 0)?;
        // SAFETY: the kernel maps the vDSO, whole, at this address.
        Some(unsafe { Mapping::adopt_at_header(address) })
    }

    /// Succeeds once, and never for the loader: a second mapping of the pages could write what the first has lent.
    pub fn adopt_program(stack: &InitialStack) -> Result<Mapping, Malformed> {
        let program = Self::kernels(stack.take_kernels_program())?;
        let is_loader = program.range().contains(&(Self::adopt_program as *const () as u64));
        if is_loader { Err(Malformed::Bad(Part::ProgramHeaders)) } else { Ok(program) }
    }

    /// Where the program lies that is yet to be adopted.
    pub fn range_of_program(stack: &InitialStack) -> Option<Range<u64>> {
        Some(Self::kernels(stack.kernels_program()).ok()?.range())
    }

    fn kernels([address, count, entry]: [u64; 3]) -> Result<Mapping, Malformed> {
        if address == 0 {
            return Err(Malformed::Bad(Part::ProgramHeaders));
        }
        // SAFETY: the kernel says that the headers are here.
        let table = unsafe { core::slice::from_raw_parts(address as *const Unaligned<ProgramHeader>, count as usize) };
        let headers: &[ProgramHeader] = &table.iter().map(Unaligned::get).collect::<Vec<_>>();
        let own = headers.iter().find(|header| header.p_type == PT_PHDR).map(|header| header.p_vaddr);
        // Without PT_PHDR, they can only be where link editors put them: in the file's first page.
        let first_page = headers.iter().find(|header| header.p_type == PT_LOAD && header.p_offset == 0);
        let linked = own.or_else(|| Some(first_page?.p_vaddr + (address - page_start(address))));
        let linked = linked.ok_or(Malformed::Bad(Part::ProgramHeaders))?;
        let bias = address.wrapping_sub(linked);

        let e_type = if bias == 0 { libc::ET_EXEC } else { libc::ET_DYN };
        let header = Header { e_type, e_entry: entry.wrapping_sub(bias), ..Header::default() };
        let mut layout = Layout::parse(&header, headers, u64::MAX)?;
        layout.outline.headers = Span { start: linked, size: size_of_val(headers) as u64 };
        layout.unmapped_headers.clear();
        layout.note_landing_pads(|_, address, notes| {
            // SAFETY: the notes lie in a readable segment, which the kernel has mapped.
            unsafe { notes.as_mut_ptr().copy_from(bias.wrapping_add(address) as *const u8, notes.len()) };
            Some(())
        });
        // SAFETY: the kernel mapped each segment by these same headers.
        Ok(unsafe { Self::adopt(bias, layout) })
    }

    /// Turns on the checks that the kernel leaves to a program's loader. A sandbox may refuse; it then runs without.
    pub fn check_landing_pads(&self) {
        for segment in self.layout().segments.iter().filter(|it| landing_pad_protection() != 0 && it.has_landing_pads())
        {
            // SAFETY: no permission is taken away.
            let _ = unsafe { self.pages.protect(self.pages_of(segment.memory), protection(segment)) };
        }
    }

    unsafe fn adopt(bias: u64, layout: Box<Layout>) -> Mapping {
        let start = layout.pages().start.wrapping_add(bias);
        // SAFETY: the callers vouch for the object.
        unsafe { Mapping::new(Pages::permanent(start..start + layout.pages().size), layout, Purpose::Run) }
    }
}
