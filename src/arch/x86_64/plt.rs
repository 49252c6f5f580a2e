//! Recognising a procedure linkage table by its code alone, and making direct jumps for its entries.
//!
//! A table is a header that refers to the object's own GOT, and then an unbroken run of entries of known shapes.
//! That covers `.plt`, `.plt.got` and `.plt.sec`, which every link editor puts side by side.

use alloc::vec::Vec;

pub use crate::arch::plt_table::{GOT_HANDLE, GOT_RESOLVER, Jump, Table};
use crate::span::{Span, read};

/// Whether tables can be recognised by their code and rewritten.
pub const IS_DECODED: bool = true;
/// Tables begin at a multiple of this.
pub const ALIGN: u64 = 16;
/// The most that one function takes of a table: an entry in `.plt` and one in `.plt.sec`.
pub const BYTES_PER_FUNCTION: u64 = 32;
/// How far a direct jump reaches either way.
pub const REACH: u64 = 1 << 31;

const ENDBR64: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];
/// The prefix that GNU ld before 2.40 puts on the jumps of an IBT table.
const BND: &[u8] = &[0xf2];
const PUSH_R11: &[u8] = &[0x41, 0x53];
const PUSH_FROM: &[u8] = &[0xff, 0x35];
const JUMP_THROUGH: &[u8] = &[0xff, 0x25];
const JUMP: u8 = 0xe9;
const INT3: u8 = 0xcc;
/// Of a push or a jump whose operand is relative to the next instruction.
const INDIRECT_SIZE: usize = 6;

/// Code, and the address of its first byte.
#[derive(Clone, Copy)]
struct Code<'a> {
    bytes: &'a [u8],
    address: u64,
}

impl<'a> Code<'a> {
    fn skip(self, count: usize) -> Option<Code<'a>> {
        Some(Code { bytes: self.bytes.get(count..)?, address: self.address + count as u64 })
    }

    fn skip_optional(self, prefix: &[u8]) -> Code<'a> {
        self.skip(prefix.len()).filter(|_| self.bytes.starts_with(prefix)).unwrap_or(self)
    }

    /// If this instruction comes next: the address that it reads, and the code after it.
    fn operand_of(self, opcode: &[u8]) -> Option<(u64, Code<'a>)> {
        let distance: i32 = read(self.bytes.strip_prefix(opcode)?, 0)?;
        let rest = self.skip(INDIRECT_SIZE)?;
        Some((rest.address.wrapping_add_signed(distance.into()), rest))
    }

    fn jump(self) -> Option<Jump> {
        Some(Jump { place: self.address, slot: self.operand_of(JUMP_THROUGH)?.0 })
    }
}

impl Table {
    /// The table whose header is the start of `bytes`. `got` is DT_PLTGOT.
    pub fn with_header(bytes: &[u8], address: u64, got: u64) -> Option<Table> {
        let code = Code { bytes, address };
        let unmarked = code.skip_optional(ENDBR64);
        let (pushed, rest) = unmarked.skip_optional(PUSH_R11).operand_of(PUSH_FROM)?;
        let jump = rest.skip_optional(BND).jump()?;
        let size = if unmarked.bytes.starts_with(PUSH_R11) { 32 } else { 16 };
        let entries = code
            .skip(size)
            .filter(|_| [pushed, jump.slot] == [GOT_HANDLE, GOT_RESOLVER].map(|word| got.wrapping_add(word)))?;
        Some(Table { to_resolver: Some(jump.place), ..Table::of_entries(address, entries) })
    }

    /// A table with no header, as mold makes when no function is bound lazily.
    pub fn bare(bytes: &[u8], address: u64) -> Option<Table> {
        Some(Table::of_entries(address, Code { bytes, address })).filter(|table| !table.jumps.is_empty())
    }

    fn of_entries(start: u64, mut code: Code) -> Table {
        let mut jumps = Vec::new();
        while let Some((size, jump)) = shape(code.bytes)
            && let Some(rest) = code.skip(size)
        {
            jumps.extend(jump.and_then(|offset| code.skip(offset)?.jump()));
            code = rest;
        }
        Table { span: Span { start, size: code.address - start }, to_resolver: None, jumps }
    }
}

/// The size of the entry that `bytes` starts with, and where it jumps through its slot, if it does.
fn shape(bytes: &[u8]) -> Option<(usize, Option<usize>)> {
    Some(match (bytes.strip_prefix(ENDBR64), bytes) {
        // .plt: jmp *slot; push $index; jmp header
        (None, [0xff, 0x25, _, _, _, _, 0x68, _, _, _, _, JUMP, ..]) => (16, Some(0)),
        // .plt.got: jmp *slot; padding
        (None, [0xff, 0x25, _, _, _, _, 0x66, 0x90, ..] | [0xff, 0x25, _, _, _, _, INT3, INT3, ..]) => (8, Some(0)),
        // mold 2's .plt: mov $index, %r11d; jmp *slot; padding
        (None, [0x41, 0xbb, _, _, _, _, 0xff, 0x25, _, _, _, _, INT3, INT3, INT3, INT3, ..]) => (16, Some(6)),
        // mold 1's .plt: mov $index, %r11d; jmp *slot
        (Some([0x41, 0xbb, _, _, _, _, 0xff, 0x25, ..]), _) => (16, Some(10)),
        // .plt.sec and .plt.got: jmp *slot; padding
        (Some([0xff, 0x25, _, _, _, _, 0x66, 0x0f, 0x1f, 0x44, 0, 0, ..]), _) => (16, Some(4)),
        (Some([0xff, 0x25, _, _, _, _, INT3, INT3, INT3, INT3, INT3, INT3, ..]), _) => (16, Some(4)),
        (Some([0xf2, 0xff, 0x25, _, _, _, _, 0x0f, 0x1f, 0x44, 0, 0, ..]), _) => (16, Some(5)),
        // The lazy half of an IBT entry: push $index; jmp header
        (Some([0x68, _, _, _, _, JUMP, ..] | [0x68, _, _, _, _, 0xf2, JUMP, ..]), _) => (16, None),
        // The stub for lazy TLS descriptors: push GOT+8; jmp *resolver
        (Some([0xff, 0x35, _, _, _, _, 0xff, 0x25, ..]), _) => (16, None),
        _ => return None,
    })
}

/// What replaces the indirect jump at `place`, if `target` is in reach. Both are run-time addresses.
pub fn direct_jump(place: u64, target: u64) -> Option<[u8; INDIRECT_SIZE]> {
    let distance = i32::try_from(target.wrapping_sub(place.wrapping_add(5)) as i64).ok()?;
    let [a, b, c, d] = distance.to_le_bytes();
    Some([JUMP, a, b, c, d, INT3])
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: u64 = 0x1000;
    const GOT: u64 = 0x3000;
    const HEADER: &str = "ff35 @3008 ff25 @3010 0f1f4000";
    const MOLD_HEADER: &str = "f30f1efa 4153 ff35 @3008 ff25 @3010 cccccccccccccccccccccccccccc";
    const CLASSIC: &str = "ff25 @3018 6800000000 e9e0ffffff";

    /// Hexadecimal bytes. `@ADDRESS` is a distance from the end of that word.
    fn assemble(parts: &[&str]) -> Vec<u8> {
        let mut bytes = Vec::new();
        for word in parts.iter().flat_map(|part| part.split(' ')) {
            match word.strip_prefix('@').map(|address| i32::from_str_radix(address, 16).unwrap()) {
                Some(address) => bytes.extend((address - START as i32 - bytes.len() as i32 - 4).to_le_bytes()),
                None => {
                    bytes.extend((0..word.len()).step_by(2).map(|at| u8::from_str_radix(&word[at..][..2], 16).unwrap()))
                }
            }
        }
        bytes
    }

    fn jumps(parts: &[&str]) -> Option<Vec<(u64, u64)>> {
        let table = Table::with_header(&assemble(parts), START, GOT)?;
        Some(table.jumps.iter().map(|jump| (jump.place, jump.slot)).collect())
    }

    #[test]
    fn classic_entries_are_followed_by_short_ones() {
        let found = jumps(&[HEADER, CLASSIC, "ff25 @2ff0 6690", "ff25 @2ff8 6690"]);
        assert_eq!(found.unwrap(), [(0x1010, 0x3018), (0x1020, 0x2ff0), (0x1028, 0x2ff8)]);
    }

    #[test]
    fn an_ibt_table_jumps_from_its_second_half() {
        let (lazy, descriptor) = ("f30f1efa 6800000000 e9e2ffffff 6690", "f30f1efa ff35 @3008 ff25 @2fe0");
        assert_eq!(jumps(&[HEADER, lazy, descriptor, "f30f1efa ff25 @3018 660f1f440000"]).unwrap(), [(0x1034, 0x3018)]);
        let with_bnd = [
            "ff35 @3008 f2ff25 @3010 0f1f00",
            "f30f1efa 6800000000 f2e9e1ffffff 90",
            "f30f1efa f2ff25 @3018 0f1f440000",
        ];
        assert_eq!(jumps(&with_bnd).unwrap(), [(0x1025, 0x3018)]);
    }

    #[test]
    fn mold_has_a_longer_header_or_none() {
        let (old, new) = ("f30f1efa 41bb00000000 ff25 @3018", "41bb00000000 ff25 @3018 cccccccc");
        assert_eq!(jumps(&[MOLD_HEADER, old]).unwrap(), [(0x102a, 0x3018)]);
        assert_eq!(jumps(&[MOLD_HEADER, new, "ff25 @2ff0 cccc"]).unwrap(), [(0x1026, 0x3018), (0x1030, 0x2ff0)]);
        let bare = Table::bare(&assemble(&["f30f1efa ff25 @2ff0 cccccccccccc", "c3"]), START).unwrap();
        assert_eq!((bare.span.size, bare.jumps), (16, vec![Jump { place: 0x1004, slot: 0x2ff0 }]));
    }

    #[test]
    fn a_header_jumps_to_the_resolver_after_its_pushes() {
        let place = |header| Table::with_header(&assemble(&[header]), START, GOT)?.to_resolver;
        let found = [HEADER, "ff35 @3008 f2ff25 @3010 0f1f00", MOLD_HEADER].map(place);
        assert_eq!(found, [0x1006, 0x1007, 0x100c].map(Some));
    }

    #[test]
    fn a_header_must_name_the_objects_own_got() {
        assert_eq!(jumps(&["ff35 @3008 ff25 @3018 0f1f4000", CLASSIC]), None);
        assert_eq!(jumps(&["ff35 @4008 ff25 @4010 0f1f4000", CLASSIC]), None);
    }

    #[test]
    fn the_table_ends_at_the_first_thing_that_is_no_whole_entry() {
        let tail_call = "ff25 @3020 662e0f1f840000000000";
        assert_eq!(jumps(&[HEADER, CLASSIC, tail_call, CLASSIC]).unwrap(), [(0x1010, 0x3018)]);
        let bytes = assemble(&[HEADER, CLASSIC]);
        for length in 0..bytes.len() {
            assert!(Table::with_header(&bytes[..length], START, GOT).is_none_or(|table| table.jumps.is_empty()));
        }
    }

    #[test]
    fn a_direct_jump_reaches_two_gibibytes_either_way() {
        let (place, next) = (0x5555_0000_0000, 0x5555_0000_0005);
        assert_eq!(direct_jump(place, next - 0x10), Some([0xe9, 0xf0, 0xff, 0xff, 0xff, 0xcc]));
        assert!(direct_jump(place, next - REACH).is_some() && direct_jump(place, next + REACH - 1).is_some());
        assert_eq!([next - REACH - 1, next + REACH].map(|target| direct_jump(place, target)), [None, None]);
    }
}
