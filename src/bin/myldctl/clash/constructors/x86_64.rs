//! Instructions have any length, so every four bytes are tried as an operand.

use goblin::elf64::header::EM_X86_64;

use super::{Operand, Scan};

pub const SCAN: (u16, Scan) = (EM_X86_64, scan);

const CALL: u8 = 0xe8;
const JUMP: u8 = 0xe9;
/// The bits of a ModRM byte that choose an address relative to the next instruction, and their value then.
const RELATIVE: (u8, u8) = (0xc7, 0x05);
/// The opcodes that store a constant, which follows the address, each with the constant's length.
const STORES_CONSTANT: [(u8, u64); 2] = [(0xc6, 1), (0xc7, 4)];

fn scan(code: &[u8], start: u64, has_fixed_address: bool) -> Vec<Operand> {
    let operand = |at: usize| {
        let (&before, number) = (code.get(at - 1)?, i32::from_le_bytes(*code.get(at..)?.first_chunk()?));
        let target = start.wrapping_add(at as u64 + 4).wrapping_add_signed(number.into());
        let constant = STORES_CONSTANT.iter().find(|(opcode, _)| at >= 2 && code[at - 2] == *opcode);
        match before {
            CALL | JUMP => Some(Operand::Call(target)),
            _ if before & RELATIVE.0 == RELATIVE.1 => {
                Some(Operand::Data(target.wrapping_add(constant.map_or(0, |it| it.1))))
            }
            _ => has_fixed_address.then_some(Operand::Data(number as u64)),
        }
    };
    (1..code.len()).filter_map(operand).collect()
}
