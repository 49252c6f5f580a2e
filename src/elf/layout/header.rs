//! The ELF header.

pub use goblin::elf64::header::Header;
use goblin::elf64::header::*;
use goblin::elf64::program_header::SIZEOF_PHDR;

use crate::arch;
use crate::elf::Malformed;

/// glibc 2.36 knows GNU ABI versions up to this one.
const NEWEST_GNU_ABI: u8 = 3;

/// Checks the header at the start of `bytes`. Class and machine come first: a search passes over such files.
pub fn header(bytes: &[u8]) -> Result<Header, Malformed> {
    let mut header = Header::default();
    plain::copy_from_bytes(&mut header, bytes).map_err(|_| Malformed::TooShort)?;
    let ident = &header.e_ident;
    let machine = if ident[EI_DATA] == ELFDATA2MSB { header.e_machine.swap_bytes() } else { header.e_machine };
    let newest_abi = if ident[EI_OSABI] == ELFOSABI_GNU { NEWEST_GNU_ABI } else { 0 };
    require(ident.starts_with(ELFMAG), Malformed::NotElf)?;
    require(ident[EI_CLASS] == ELFCLASS64, Malformed::OtherClass)?;
    require(header.e_machine == arch::machine().number, Malformed::OtherMachine(machine))?;
    require(ident[EI_DATA] == ELFDATA2LSB, Malformed::BigEndian)?;
    require(ident[EI_VERSION] == EV_CURRENT, Malformed::IdentVersion)?;
    require(matches!(ident[EI_OSABI], ELFOSABI_SYSV | ELFOSABI_GNU), Malformed::OsAbi)?;
    require(ident[EI_ABIVERSION] <= newest_abi, Malformed::AbiVersion)?;
    require(ident[EI_ABIVERSION + 1..].iter().all(|&byte| byte == 0), Malformed::IdentPadding)?;
    require(header.e_version == u32::from(EV_CURRENT), Malformed::Version)?;
    require(matches!(header.e_type, ET_DYN | ET_EXEC), Malformed::Type(header.e_type))?;
    require(usize::from(header.e_phentsize) == SIZEOF_PHDR, Malformed::HeaderSize)?;
    Ok(header)
}

fn require(holds: bool, fault: Malformed) -> Result<(), Malformed> {
    if holds { Ok(()) } else { Err(fault) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scripts_are_refused_in_the_words_that_programs_look_for() {
        assert_eq!(header(b"INPUT(libreal.so.1)").err(), Some(Malformed::TooShort));
        assert_eq!(header(&[b'#'; 64]).err(), Some(Malformed::NotElf));
    }
}
