//! One sort for every type of item. The standard library's takes 4 to 8 KiB of code for each type and key.

use alloc::vec::Vec;

/// A stable sort by a number of up to 64 bits.
pub fn sort_by_number<T, N: Into<i128>>(items: &mut [T], number: impl Fn(&T) -> N) {
    if items.is_sorted_by_key(|item| number(item).into()) {
        return;
    }
    // The low bits of an entry are the item's index, which also breaks ties.
    let entry = |(item, index): (&T, u32)| number(item).into() << u32::BITS | i128::from(index);
    arrange(items.iter().zip(0..).map(entry).collect(), &mut |one, other| items.swap(one, other));
}

/// Sorts the entries, and makes the swaps that bring the items into the same order.
#[inline(never)]
fn arrange(mut entries: Vec<i128>, swap: &mut dyn FnMut(usize, usize)) {
    entries.sort_unstable();
    for start in 0..entries.len() {
        // This follows one cycle of the permutation. A place that is filled names itself as its source.
        let mut place = start;
        loop {
            let source = core::mem::replace(&mut entries[place], place as i128) as u32 as usize;
            if source == start {
                break;
            }
            swap(place, source);
            place = source;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_short_list_sorts_as_by_the_standard_stable_sort() {
        let numbers = [i64::MIN.into(), -1, 0, i128::from(u64::MAX)];
        for length in 0..7 {
            for choice in 0..1usize << (2 * length) {
                let mut items: Vec<_> = (0..length).map(|index| (numbers[choice >> (2 * index) & 3], index)).collect();
                let mut expected = items.clone();
                expected.sort_by_key(|item| item.0);
                sort_by_number(&mut items, |item| item.0);
                assert_eq!(items, expected);
            }
        }
    }
}
