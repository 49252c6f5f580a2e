//! Finding the offsets of a struct's members in code that uses them.

/// Whether an instruction adds `offset` to a register, or loads or stores at that offset from one.
pub fn uses_offset(code: &[u8], offset: usize) -> bool {
    code.as_chunks().0.iter().any(|&bytes| offsets_in(u32::from_le_bytes(bytes)).contains(&Some(offset as u32)))
}

fn offsets_in(instruction: u32) -> [Option<u32>; 2] {
    let field = |lowest: u32, width: u32| instruction >> lowest & ((1 << width) - 1);
    let is_vector = field(26, 1) == 1;
    if instruction & 0xff80_0000 == 0x9100_0000 {
        // add, with an immediate that may be shifted
        [Some(field(10, 12) << (12 * field(22, 1))), None]
    } else if instruction & 0x3b00_0000 == 0x3900_0000 {
        // ldr or str, with an offset in units of its size
        let scale = if is_vector && field(23, 1) == 1 { 4 } else { field(30, 2) };
        [Some(field(10, 12) << scale), None]
    } else if instruction & 0x3ba0_0000 == 0x2900_0000 {
        // ldp or stp, with a positive offset
        let scale = 2 + if is_vector { field(30, 2) } else { field(31, 1) };
        [0, 1].map(|register| Some((field(15, 6) + register) << scale))
    } else {
        [None; 2]
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn immediates_are_scaled_by_the_size_of_the_access() {
        let found = |instruction: u32| -> Vec<usize> {
            (0..5000).filter(|&offset| super::uses_offset(&instruction.to_le_bytes(), offset)).collect()
        };
        // add x0, x1, 2696; ldr x1, [x0, 648]; ldrh w1, [x0, 768]; ldp x2, x1, [x0, 464]; stp x29, x30, [sp, -32]!
        let instructions = [0x912a_2020, 0xf941_4401, 0x7946_0001, 0xa95d_0402, 0xa9be_7bfd];
        assert_eq!(instructions.map(found), [vec![2696], vec![648], vec![768], vec![464, 472], vec![]]);
    }
}
