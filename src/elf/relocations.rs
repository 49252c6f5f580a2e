//! Relocation records, and the packed form of rebases (DT_RELR).

use super::Rela;

/// What a relocation asks for, on any architecture.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    None,
    /// The object's base plus the addend.
    Relative,
    /// The result of calling the function at the object's base plus the addend.
    IndirectRelative,
    /// The symbol's address plus the addend.
    Absolute,
    /// The symbol's address, in the GOT.
    GotEntry,
    /// A function's address, in the slot that a PLT entry jumps through.
    PltSlot,
    Copy,
    /// The symbol's size plus the addend.
    Size,
    TlsModule,
    /// The symbol's offset in its module's block.
    TlsBlockOffset,
    /// The symbol's offset from the thread pointer.
    TlsThreadOffset,
    TlsDescriptor,
    /// `Absolute` in 32 bits.
    Absolute32,
    /// `Absolute` less the place, in 32 bits.
    PlaceRelative32,
    /// `Size` in 32 bits.
    Size32,
}

pub fn type_of(relocation: &Rela) -> u32 {
    relocation.r_info as u32
}

pub fn symbol_of(relocation: &Rela) -> u32 {
    (relocation.r_info >> 32) as u32
}

/// The places that a DT_RELR table lists. An even word is a place; an odd one is a bitmap of the next 63 words.
pub fn packed_places(table: &[u64]) -> impl Iterator<Item = u64> {
    let mut next = 0u64;
    table.iter().flat_map(move |&word| {
        let (first, mut bits, covered) = if word & 1 == 0 { (word, 1, 1) } else { (next, word >> 1, 63) };
        next = first.wrapping_add(8 * covered);
        core::iter::from_fn(move || {
            let step = (bits != 0).then(|| u64::from(bits.trailing_zeros()))?;
            bits &= bits - 1;
            Some(first.wrapping_add(8 * step))
        })
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn bitmaps_continue_where_the_last_word_ended() {
        let places: Vec<u64> = super::packed_places(&[0x1000, 0b1011, 0b11, 0x4000]).collect();
        assert_eq!(places, [0x1000, 0x1008, 0x1018, 0x1008 + 63 * 8, 0x4000]);
    }
}
