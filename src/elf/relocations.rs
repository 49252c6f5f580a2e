//! Relocation records, and the packed form of RELATIVE ones (DT_RELR).

use super::{Rela, Unaligned};
use crate::arch;
pub use crate::arch::relocation::Kind;

pub fn type_of(relocation: &Rela) -> u32 {
    relocation.r_info as u32
}

pub fn symbol_of(relocation: &Rela) -> u32 {
    (relocation.r_info >> 32) as u32
}

/// The addend as it counts in this kind of relocation.
#[inline]
pub fn addend_of(relocation: &Rela, kind: Kind) -> u64 {
    let is_ignored = matches!(kind, Kind::GotEntry | Kind::PltSlot) && !arch::machine().got_entries_have_addends;
    if is_ignored { 0 } else { relocation.r_addend as u64 }
}

/// The places that a DT_RELR table lists. An even word is a place; an odd one is a bitmap of the next 63 words.
pub fn packed_places(table: &[Unaligned<u64>]) -> impl Iterator<Item = u64> {
    let mut next = 0u64;
    table.iter().map(Unaligned::get).flat_map(move |word| {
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
        let places: Vec<u64> = super::packed_places(bytemuck::cast_slice(&[0x1000u64, 0b1011, 0b11, 0x4000])).collect();
        assert_eq!(places, [0x1000, 0x1008, 0x1018, 0x1008 + 63 * 8, 0x4000]);
    }
}
