//! Enough of the instruction set to walk through a function, by the opcode maps in volume 2 of Intel's manual.

use crate::arch::system_call::{Effect, Instruction};
use crate::span::read;

const REX_W: u8 = 8;
const REX_R: u8 = 4;
const REX_B: u8 = 1;

/// `None` if the code ends within the instruction.
pub fn decode(code: &[u8]) -> Option<Instruction> {
    let is_prefix = |byte: &&u8| matches!(byte, 0x26 | 0x2e | 0x36 | 0x3e | 0x64..=0x67 | 0xf0 | 0xf2 | 0xf3);
    let prefixes = &code[..code.iter().take_while(is_prefix).count()];
    let rex = Some(*code.get(prefixes.len())?).filter(|byte| byte & 0xf0 == 0x40).unwrap_or(0);
    let start = prefixes.len() + usize::from(rex != 0);
    // Map 0 has the opcodes of one byte. The others follow an escape, or a VEX or EVEX prefix.
    let (map, skipped) = match code[start..] {
        [0x0f, 0x38, ..] => (2, 2),
        [0x0f, 0x3a, ..] => (3, 2),
        [0x0f, ..] => (1, 1),
        [0xc5, ..] => (1, 2),
        [0xc4, select, ..] => (select & 31, 3),
        [0x62, select, ..] => (select & 7, 4),
        _ => (0, 0),
    };
    let (opcode, operands) = code.get(start + skipped..)?.split_first()?;
    let modrm = if has_modrm(map, *opcode) { Some(*operands.first()?) } else { None };
    let word = if prefixes.contains(&0x66) && rex & REX_W == 0 { 2 } else { 4 };
    let immediate = match (map, opcode) {
        (0, 0xb8..=0xbf) if rex & REX_W != 0 => 8,
        // Of these groups only `test` has one.
        (0, 0xf6 | 0xf7) if modrm? & 0x30 != 0 => 0,
        _ => immediate_size(map, *opcode, word),
    };
    let size = start + skipped + 1 + modrm.map_or(Some(0), |_| address_size(operands))? + immediate;
    let value = match *code.get(size - immediate..size)? {
        [byte] => i64::from(byte as i8),
        ref bytes => read::<i32>(bytes, 0).map_or(0, i64::from),
    };
    // Whether the fields of ModRM name rax, which has a system call's number.
    let names_rax =
        |mask: u8, bits: u8, extension: u8| modrm.is_some_and(|it| it & mask == bits) && rex & extension == 0;
    let (register, operand) = (names_rax(0x38, 0, REX_R), names_rax(0xc7, 0xc0, REX_B));
    let effect = match (map, opcode) {
        (1, 0x05) => Effect::SystemCall,
        (0, 0xe8) => Effect::Call(size as i64 + value),
        (0, 0x70..=0x7f | 0xe0..=0xe3 | 0xe9 | 0xeb) | (1, 0x80..=0x8f) => Effect::Jump(size as i64 + value),
        // A `nop` is a debugger's probe, or comes before a label that only a table may lead to.
        (0, 0x90) | (1, 0x1f) => Effect::Fixed,
        // Relative to rip.
        _ if modrm.is_some_and(|it| it & 0xc7 == 5) => Effect::Fixed,
        (0, 0xb8) if rex & REX_B == 0 && immediate == 4 => Effect::SetsNumber(value),
        (0, 0xc7) if operand && immediate == 4 => Effect::SetsNumber(value),
        (0, 0xb8) => Effect::Movable { keeps_number: rex & REX_B != 0 },
        (0, 0xb9..=0xbf) => Effect::Movable { keeps_number: true },
        (0, 0x01 | 0x09 | 0x21 | 0x29 | 0x31 | 0x81 | 0x83 | 0x89 | 0xc7) => Effect::Movable { keeps_number: !operand },
        (0, 0x63 | 0x8b | 0x8d) | (1, 0x40..=0x4f) => Effect::Movable { keeps_number: !register },
        // Without REX, register 4 is ah.
        (0, 0x80 | 0xc6) => Effect::Movable { keeps_number: !operand && (rex != 0 || modrm? & 0xc7 != 0xc4) },
        (0, 0x00..=0x3f | 0x84..=0x8b | 0x98 | 0xa8 | 0xa9 | 0xc1 | 0xf7) | (1, 0x10..=0x7f | 0xb6 | 0xb7 | 0xef) => {
            Effect::Movable { keeps_number: false }
        }
        _ => Effect::Fixed,
    };
    Some(Instruction { size, effect })
}

/// How far the code jumps, if it begins with a jump that can reach another function.
pub fn far_jump(code: &[u8]) -> Option<i64> {
    let operand = match code {
        [0xe9, ..] => 1,
        [0x0f, 0x80..=0x8f, ..] => 2,
        _ => return None,
    };
    Some(operand as i64 + 4 + i64::from(read::<i32>(code, operand)?))
}

fn has_modrm(map: u8, opcode: u8) -> bool {
    match map {
        0 if opcode < 0x40 => opcode & 4 == 0,
        0 => {
            matches!(opcode, 0x63 | 0x69 | 0x6b | 0x80..=0x8f | 0xc0 | 0xc1 | 0xc6 | 0xc7 | 0xd0..=0xd3 | 0xd8..=0xdf | 0xf6 | 0xf7 | 0xfe | 0xff)
        }
        1 => {
            !matches!(opcode, 0x05..=0x0b | 0x30..=0x37 | 0x77 | 0x80..=0x8f | 0xa0..=0xa2 | 0xa8..=0xaa | 0xc8..=0xcf)
        }
        _ => true,
    }
}

/// `word` is the operand size, up to four bytes.
fn immediate_size(map: u8, opcode: u8, word: usize) -> usize {
    match (map, opcode) {
        (0, 0x00..=0x3f) if opcode & 7 == 4 => 1,
        (0, 0x00..=0x3f) if opcode & 7 == 5 => word,
        (
            0,
            0x6a
            | 0x6b
            | 0x70..=0x80
            | 0x83
            | 0xa8
            | 0xb0..=0xb7
            | 0xc0
            | 0xc1
            | 0xc6
            | 0xcd
            | 0xe0..=0xe7
            | 0xeb
            | 0xf6,
        ) => 1,
        (1, 0x70..=0x73 | 0xa4 | 0xac | 0xba | 0xc2 | 0xc4..=0xc6) | (3, _) => 1,
        (0, 0x68 | 0x69 | 0x81 | 0xa9 | 0xb8..=0xbf | 0xc7 | 0xf7) => word,
        (0, 0xc2 | 0xca) => 2,
        (0, 0xc8) => 3,
        (0, 0xe8 | 0xe9) | (1, 0x80..=0x8f) => 4,
        (0, 0xa0..=0xa3) => 8,
        _ => 0,
    }
}

/// The size of ModRM together with SIB and the displacement.
fn address_size(operands: &[u8]) -> Option<usize> {
    let (mode, register) = (operands.first()? >> 6, operands.first()? & 7);
    let has_index = mode != 3 && register == 4;
    let base = if has_index { operands.get(1)? & 7 } else { register };
    let displacement = match (mode, base) {
        (1, _) => 1,
        (2, _) | (0, 5) => 4,
        _ => 0,
    };
    Some(1 + usize::from(has_index) + displacement)
}
