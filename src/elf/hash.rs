//! The GNU and System V symbol hash tables.

use core::ops::Range;

use super::Unaligned;

/// `Elf64_Word`, of which both tables are made.
pub type HashWord = Unaligned<u32>;

pub fn gnu_hash(name: &[u8]) -> u32 {
    // Four bytes a step, so that the multiplications do not wait for each other.
    let (steps, rest) = name.as_chunks::<4>();
    let hash = steps.iter().fold(5381u32, |hash, step| {
        let [a, b, c, d] = step.map(u32::from);
        hash.wrapping_mul(33u32.pow(4)).wrapping_add(a * 33u32.pow(3) + b * 33u32.pow(2) + c * 33 + d)
    });
    rest.iter().fold(hash, |hash, &byte| hash.wrapping_mul(33).wrapping_add(byte.into()))
}

pub fn sysv_hash(name: &[u8]) -> u32 {
    name.iter().fold(0u32, |hash, &byte| {
        let hash = (hash << 4).wrapping_add(byte.into());
        (hash ^ (hash >> 24 & 0xf0)) & 0x0fff_ffff
    })
}

#[derive(Clone, Copy, Default)]
pub enum HashTable<'a> {
    Gnu(Gnu<'a>),
    SysV(SysV<'a>),
    #[default]
    Empty,
}

#[derive(Clone, Copy)]
pub struct Gnu<'a> {
    /// Its length is a power of two.
    bloom: &'a [Unaligned<u64>],
    shift: u32,
    pub first_symbol: u32,
    pub buckets: &'a [HashWord],
    /// The hash of each symbol from `first_symbol` on, with the lowest bit set on the last of a bucket.
    pub chains: &'a [HashWord],
}

#[derive(Clone, Copy)]
pub struct SysV<'a> {
    buckets: &'a [HashWord],
    chains: &'a [HashWord],
}

impl<'a> HashTable<'a> {
    pub fn gnu(words: &'a [HashWord], [bucket_count, first_symbol, bloom_size, shift]: [u32; 4]) -> Option<Self> {
        if bucket_count == 0 {
            return Some(HashTable::Empty);
        }
        let (bloom, rest) = words.get(4..)?.split_at_checked(2 * bloom_size as usize)?;
        let (buckets, chains) = rest.split_at_checked(bucket_count as usize)?;
        let table = Gnu { bloom: bytemuck::cast_slice(bloom), shift: shift % 32, first_symbol, buckets, chains };
        bloom_size.is_power_of_two().then_some(HashTable::Gnu(table))
    }

    pub fn sysv(words: &'a [HashWord], [bucket_count, chain_count, ..]: [u32; 4]) -> Option<Self> {
        let (buckets, rest) = words.get(2..)?.split_at_checked(bucket_count as usize)?;
        let table = SysV { buckets, chains: rest.get(..chain_count as usize)? };
        Some(if buckets.is_empty() { HashTable::Empty } else { HashTable::SysV(table) })
    }

    /// The symbols before this one are left out of the table, as imports are.
    pub fn first_symbol(&self) -> u32 {
        if let HashTable::Gnu(table) = self { table.first_symbol } else { 0 }
    }

    /// The indices of the symbols in the table.
    pub fn symbols(&self) -> Range<u32> {
        match self {
            HashTable::Gnu(table) => table.first_symbol..table.first_symbol.saturating_add(table.hashes().len() as u32),
            HashTable::SysV(table) => 0..table.chains.len() as u32,
            HashTable::Empty => 0..0,
        }
    }

    pub fn has_chain_longer_than(&self, limit: usize) -> bool {
        match self {
            HashTable::Gnu(table) => table.buckets.iter().any(|first| table.chain_from(first.get()).len() > limit),
            HashTable::SysV(table) => {
                (0..table.buckets.len() as u32).any(|it| table.candidates(it).nth(limit).is_some())
            }
            HashTable::Empty => false,
        }
    }

    /// Roughly how many symbols the table has, without reading it.
    pub fn estimated_size(&self) -> usize {
        match self {
            HashTable::Gnu(table) => 2 * table.buckets.len(),
            HashTable::SysV(table) => table.chains.len(),
            HashTable::Empty => 0,
        }
    }
}

impl<'a> Gnu<'a> {
    #[inline]
    pub fn may_contain(&self, hash: u32) -> bool {
        let word = self.bloom[(hash / 64) as usize & (self.bloom.len() - 1)].get();
        let (first_bit, second_bit) = (hash % 64, (hash >> self.shift) % 64);
        (word >> first_bit) & (word >> second_bit) & 1 != 0
    }

    /// The symbols whose names have this hash.
    #[inline(always)]
    pub fn candidates(&self, hash: u32) -> impl Iterator<Item = u32> {
        let mut index = self.bucket(hash);
        let mut goes_on = index != 0;
        core::iter::from_fn(move || {
            while goes_on {
                let (symbol, stored) = (index, self.chain_entry(index)?);
                (index, goes_on) = (index.wrapping_add(1), stored & 1 == 0);
                if stored ^ hash < 2 {
                    return Some(symbol);
                }
            }
            None
        })
    }

    /// The symbol's word of `chains`, if it is in the table.
    #[inline]
    pub fn chain_entry(&self, symbol: u32) -> Option<u32> {
        self.chains.get(symbol.checked_sub(self.first_symbol)? as usize).map(HashWord::get)
    }

    /// The hash of a symbol's name, without reading the name. The stored value lacks the lowest bit, which
    /// shows in the bucket that leads to the symbol.
    pub fn stored_hash(&self, symbol: u32) -> Option<u32> {
        let even = self.chain_entry(symbol)? & !1;
        let leads_here = |hash| {
            let first = self.bucket(hash);
            symbol.checked_sub(first).is_some_and(|steps| (steps as usize) < self.chain_from(first).len())
        };
        match (leads_here(even), leads_here(even | 1)) {
            (true, false) => Some(even),
            (false, true) => Some(even | 1),
            _ => None,
        }
    }

    /// The stored hashes of all symbols.
    pub fn hashes(&self) -> &'a [HashWord] {
        let last_bucket = self.buckets.iter().map(HashWord::get).max().unwrap_or(0);
        match self.chain_from(last_bucket).len() {
            0 => &[],
            length => &self.chains[..(last_bucket - self.first_symbol) as usize + length],
        }
    }

    #[inline(always)]
    fn bucket(&self, hash: u32) -> u32 {
        self.buckets[(hash % self.buckets.len() as u32) as usize].get()
    }

    fn chain_from(&self, first: u32) -> &'a [HashWord] {
        let start = first.checked_sub(self.first_symbol).filter(|_| first != 0);
        let rest = start.and_then(|start| self.chains.get(start as usize..)).unwrap_or_default();
        rest.iter().position(|stored| stored.get() & 1 != 0).map_or(rest, |last| &rest[..=last])
    }
}

impl SysV<'_> {
    /// The symbols in the bucket for this hash.
    pub fn candidates(&self, hash: u32) -> impl Iterator<Item = u32> {
        let first = self.buckets[hash as usize % self.buckets.len()].get();
        let chain = core::iter::successors(Some(first), |&index| self.chains.get(index as usize).map(HashWord::get));
        // A damaged chain can be a circle.
        chain.take_while(|&index| index != 0).take(self.chains.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hashes_match_published_values() {
        assert_eq!((gnu_hash(b""), gnu_hash(b"printf"), gnu_hash(b"exit")), (0x1505, 0x156b_2bb8, 0x7c96_7e3f));
        assert_eq!((sysv_hash(b"printf"), sysv_hash(b"GLIBC_2.2.5")), (0x0779_05a6, 0x0969_1a75));
    }

    #[test]
    fn the_lowest_bit_of_a_hash_is_recovered_from_its_bucket() {
        let words = [0u32, 0, 0, 0, !0, !0, 1, 3, 10, 12 | 1, 13];
        let Some(HashTable::Gnu(table)) = HashTable::gnu(bytemuck::cast_slice(&words), [2, 1, 1, 6]) else {
            panic!("no table")
        };
        assert_eq!([0, 1, 2, 3].map(|symbol| table.stored_hash(symbol)), [None, Some(10), Some(12), Some(13)]);
        assert_eq!(table.candidates(12).collect::<Vec<_>>(), [2]);
        assert_eq!(HashTable::Gnu(table).symbols(), 1..4);
    }

    #[test]
    fn a_circular_chain_ends() {
        let words = bytemuck::cast_slice(&[1u32, 2, 1, 0, 1]);
        let Some(HashTable::SysV(table)) = HashTable::sysv(words, [1, 2, 0, 0]) else { panic!("no table") };
        assert_eq!(table.candidates(7).collect::<Vec<_>>(), [1, 1]);
    }
}
