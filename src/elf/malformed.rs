//! The ways in which a file can fail to be a loadable object.

use crate::text::{Piece, Text};
use crate::{arch, limits, text};

crate::named_enum! {
    /// A structure of an object.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub enum Part {
        ProgramHeaders = "program header table",
        Segment = "loadable segment",
        Relro = "RELRO segment",
        TlsSegment = "TLS segment",
        EntryPoint = "entry point",
        Dynamic = "dynamic section",
        Strings = "string table",
        Symbols = "symbol table",
        HashTable = "symbol hash table",
        Versions = "symbol version table",
        Relocations = "relocation table",
        Got = "global offset table",
        Initializers = "table of constructors or destructors",
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Malformed {
    TooShort,
    NotElf,
    OtherClass,
    /// Holds `e_machine`.
    OtherMachine(u16),
    BigEndian,
    IdentVersion,
    OsAbi,
    AbiVersion,
    IdentPadding,
    Version,
    /// Holds `e_type`.
    Type(u16),
    HeaderSize,
    /// The file ends before its program headers do.
    TruncatedHeaders,
    NoSegments,
    MisalignedSegment,
    Truncated {
        needed: u64,
        size: u64,
    },
    NoDynamicSection,
    /// The part lies outside the file's segments, or contradicts itself.
    Bad(Part),
    TooLarge(Part),
    RelocationType(u32),
    /// Holds the address that a relocation would write to.
    RelocationPlace(u64),
}

impl Malformed {
    /// Whether it shows before the contents of any program header are looked at.
    pub fn is_in_elf_header(self) -> bool {
        use Malformed::*;
        !matches!(self, NoSegments | MisalignedSegment | Truncated { .. } | NoDynamicSection | Bad(_) | TooLarge(_))
    }
}

impl Part {
    fn limit(self) -> Option<Text> {
        Some(match self {
            Part::ProgramHeaders => text![": ", limits::SEGMENTS, " loadable segments"],
            Part::Segment => text![": addresses below ", limits::ADDRESS >> 40, " TiB"],
            Part::TlsSegment => {
                text![": ", limits::TLS_SIZE >> 40, " TiB, aligned to at most ", limits::TLS_ALIGN >> 30, " GiB"]
            }
            Part::Dynamic => text![": ", u64::from(u16::MAX), " entries"],
            Part::HashTable => text![": ", limits::HASH_CHAIN, " symbols on a chain"],
            Part::Strings => text![": uses of long names up to ", limits::LONG_NAME_USES, " times its size"],
            Part::Versions => text![": ", limits::VERSIONS, " versions, names of ", limits::VERSION_NAME - 1, " bytes"],
            _ => return None,
        })
    }
}

/// Where glibc has words for a fault, these are the same: programs look for them.
impl Piece for Malformed {
    fn append_to(&self, out: &mut Text) {
        let mut say = |words: core::fmt::Arguments| words.append_to(out);
        match *self {
            Self::TooShort => say(format_args!("file too short")),
            Self::NotElf => say(format_args!("invalid ELF header")),
            Self::OtherClass => say(format_args!("wrong ELF class: ELFCLASS32")),
            Self::OtherMachine(machine) => {
                say(format_args!("built for another machine (ELF machine {machine}), not {}", arch::machine().name));
            }
            Self::BigEndian => say(format_args!("ELF file data encoding not little-endian")),
            Self::IdentVersion => say(format_args!("ELF file version ident does not match current one")),
            Self::OsAbi => say(format_args!("ELF file OS ABI invalid")),
            Self::AbiVersion => say(format_args!("ELF file ABI version invalid")),
            Self::IdentPadding => say(format_args!("nonzero padding in e_ident")),
            Self::Version => say(format_args!("ELF file version does not match current one")),
            Self::Type(_) => say(format_args!("only ET_DYN and ET_EXEC can be loaded")),
            Self::HeaderSize => say(format_args!("ELF file's phentsize not the expected size")),
            Self::TruncatedHeaders => say(format_args!("cannot read file data")),
            Self::NoSegments => say(format_args!("object file has no loadable segments")),
            Self::MisalignedSegment => say(format_args!("ELF load command address/offset not page-aligned")),
            Self::Truncated { needed, size } => {
                say(format_args!(
                    "cannot read file data: the file is truncated: it has {size} bytes and needs {needed}"
                ));
            }
            Self::NoDynamicSection => say(format_args!("object file has no dynamic section")),
            Self::Bad(part) => say(format_args!("malformed {}", part.name())),
            Self::TooLarge(part) => text![part.name(), " is beyond the loader's limits", part.limit()].append_to(out),
            Self::RelocationType(kind @ ..=0xff) => say(format_args!("unexpected reloc type {kind:#04x}")),
            Self::RelocationType(kind) => say(format_args!("unexpected reloc type {kind:#010x}")),
            Self::RelocationPlace(place) => {
                say(format_args!("malformed relocation: address {place:#x} is not in a writable segment"));
            }
        }
    }
}
