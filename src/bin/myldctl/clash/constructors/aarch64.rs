//! An address takes two instructions: `adrp` for its page, and later a load, a store or an `add` for the rest.

use goblin::elf64::header::EM_AARCH64;

use super::{Operand, Scan};

pub const SCAN: (u16, Scan) = (EM_AARCH64, scan);

/// Each is a mask, and what an instruction of the kind has there.
const BRANCH: (u32, u32) = (0x7c00_0000, 0x1400_0000);
const ADRP: (u32, u32) = (0x9f00_0000, 0x9000_0000);
const ADD: (u32, u32) = (0xffc0_0000, 0x9100_0000);
const LOAD_OR_STORE: (u32, u32) = (0x3b00_0000, 0x3900_0000);

fn scan(code: &[u8], start: u64, _: bool) -> Vec<Operand> {
    let (mut pages, mut operands) = ([None::<u64>; 32], Vec::new());
    for (index, word) in code.as_chunks().0.iter().map(|&bytes| u32::from_le_bytes(bytes)).enumerate() {
        let (address, is) = (start.wrapping_add(4 * index as u64), |(mask, value)| word & mask == value);
        let field = |first: u32, width: u32| (word >> first) & ((1 << width) - 1);
        let signed = |value: u32, width: u32| i64::from((value << (32 - width)).cast_signed() >> (32 - width));
        if is(BRANCH) {
            operands.push(Operand::Call(address.wrapping_add_signed(signed(field(0, 26), 26) * 4)));
        } else if is(ADRP) {
            let distance = signed(field(5, 19) << 2 | field(29, 2), 21) << 12;
            pages[field(0, 5) as usize] = Some((address & !0xfff).wrapping_add_signed(distance));
        } else if is(ADD) || is(LOAD_OR_STORE) {
            let offset = u64::from(field(10, 12)) << if is(ADD) { 0 } else { field(30, 2) };
            operands.extend(pages[field(5, 5) as usize].map(|page| Operand::Data(page.wrapping_add(offset))));
        }
    }
    operands
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_and_an_offset_make_an_address() {
        // adrp x0, . + 0x1f000; ldr x0, [x0, #4064]; bl . - 8
        let code = [0xf000_00e0u32, 0xf947_f000, 0x97ff_fffe].map(u32::to_le_bytes);
        let operands = scan(code.as_flattened(), 0x700, false);
        assert!(matches!(operands[..], [Operand::Data(0x1ffe0), Operand::Call(0x700)]));
    }
}
