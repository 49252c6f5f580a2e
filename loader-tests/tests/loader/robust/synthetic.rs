//! Libraries that are written without a link editor: by the thousand, or in shapes that none would make.

use loader_tests::Lab;
use loader_tests::processor::{IS_X86_64, MACHINE, either};

pub const DT_NEEDED: u64 = 1;
pub const DT_SONAME: u64 = 14;
pub const DT_RUNPATH: u64 = 29;
pub const DT_FLAGS: u64 = 30;
pub const DT_GNU_HASH: u64 = 0x6fff_fef5;
pub const DT_FLAGS_1: u64 = 0x6fff_fffb;
pub const DF_SYMBOLIC: u64 = 2;
pub const DF_1_NODELETE: u64 = 8;

/// The functions of `fixtures/robust/hooks.c`. Each gets the library's number and the addresses that `uses` came to.
const HOOKS: [&str; 3] = ["called", "constructed", "destructed"];

#[derive(Clone, Default)]
pub struct Library {
    pub number: u64,
    /// Dynamic entries whose value is a string.
    pub strings: Vec<(u64, String)>,
    pub numbers: Vec<(u64, u64)>,
    /// Functions that call the hook `called`.
    pub defines: Vec<String>,
    /// One relocation each. Those that it does not define are weak.
    pub uses: Vec<String>,
    pub has_constructors: bool,
    /// Puts all symbols on one hash chain.
    pub one_bucket: bool,
    /// Further program headers: type, address, size in memory and alignment.
    pub headers: Vec<[u64; 4]>,
}

pub fn name(number: usize) -> String {
    format!("lib{number}.so")
}

fn gnu_hash(name: &str) -> u32 {
    name.bytes().fold(5381, |hash: u32, byte| hash.wrapping_mul(33).wrapping_add(byte.into()))
}

#[derive(Default)]
struct Image(Vec<u8>);

impl Image {
    /// Returns the address.
    fn add(&mut self, bytes: impl IntoIterator<Item = u8>) -> u64 {
        self.0.resize(self.0.len().next_multiple_of(8), 0);
        let address = self.0.len() as u64;
        self.0.extend(bytes);
        address
    }

    fn words(&mut self, words: impl IntoIterator<Item = u64>) -> u64 {
        self.add(words.into_iter().flat_map(u64::to_le_bytes))
    }

    fn string(&mut self, string: &str) -> u64 {
        self.add(string.bytes().chain([0]))
    }

    /// Jumps through `slot` with `record` as the argument, and has the library's number in the word before.
    fn stub(&mut self, number: u64, record: u64, slot: u64) -> u64 {
        let start = self.words([number]) + 8;
        if !IS_X86_64 {
            let pages = |to: u64, from: u64| (to >> 12).wrapping_sub((start + from) >> 12) as u32;
            let adrp = |register: u32, pages: u32| {
                0x9000_0000 | pages << 29 & 3 << 29 | (pages >> 2 & 0x7ffff) << 5 | register
            };
            let (add_x0, ldr_x16) =
                (0x9100_0000 | (record as u32 % 4096) << 10, 0xf940_0210 | (slot as u32 % 4096) << 7);
            let code = [adrp(0, pages(record, 0)), add_x0, adrp(16, pages(slot, 8)), ldr_x16, 0xd61f_0200];
            return self.add(code.into_iter().flat_map(u32::to_le_bytes));
        }
        let distance = |to: u64, from: u64| (to.wrapping_sub(start + from) as u32).to_le_bytes();
        self.add([&[0x48, 0x8d, 0x3d][..], &distance(record, 7), &[0xff, 0x25], &distance(slot, 13)].concat())
    }
}

impl Library {
    pub fn new(number: usize, needs: impl IntoIterator<Item = usize>) -> Library {
        let needs = needs.into_iter().map(|needed| (DT_NEEDED, name(needed)));
        let strings = needs.chain([(DT_SONAME, name(number))]).collect();
        Library { number: number as u64, strings, ..Library::default() }
    }

    pub fn store(&self, lab: &Lab) {
        super::store(lab, &name(self.number as usize), &self.bytes());
    }

    /// Everything lies in one segment, which can be read, written and executed.
    fn bytes(&self) -> Vec<u8> {
        let (mut file, mut strings) = (Image(vec![0; 64 + 56 * (3 + self.headers.len())]), Image(vec![0]));
        let slots = file.words([0; 3]);
        let record = file.words([self.number, self.uses.len() as u64].into_iter().chain(self.uses.iter().map(|_| 0)));
        let [function, constructor, destructor] = [0, 8, 16].map(|at| file.stub(self.number, record, slots + at));

        let (names, first_defined) = self.symbol_order();
        let symbols = file.words((0..).zip(&names).flat_map(|(index, name)| match index {
            0 => [0; 3],
            _ if index < first_defined => [strings.string(name) | 0x20 << 32, 0, 0],
            _ => [strings.string(name) | 0x12 << 32 | 1 << 48, function, 13],
        }));
        let hash = file.add(self.hash_table(&names, first_defined).into_iter().flat_map(u32::to_le_bytes));
        let indices: std::collections::HashMap<&str, u64> = names.iter().copied().zip(0..).collect();
        let hooks = (slots..).step_by(8).zip(HOOKS);
        let places = hooks.chain((record + 16..).step_by(8).zip(self.uses.iter().map(String::as_str)));
        let relocations = file.words(places.flat_map(|(place, name)| [place, indices[name] << 32 | either(1, 257), 0]));

        let mut entries: Vec<_> = self.strings.iter().map(|(tag, string)| (*tag, strings.string(string))).collect();
        entries.extend([(DT_GNU_HASH, hash), (6, symbols), (11, 24), (10, strings.0.len() as u64)]);
        entries.extend([(7, relocations), (8, 24 * (3 + self.uses.len() as u64)), (9, 24), (5, file.add(strings.0))]);
        entries.extend([(12, constructor), (13, destructor)].iter().filter(|_| self.has_constructors));
        let dynamic = file.words(entries.iter().chain(&self.numbers).flat_map(|&(tag, it)| [tag, it]).chain([0; 2]));
        let headers = self.file_headers(dynamic, file.0.len() as u64);
        file.0[..headers.len()].copy_from_slice(&headers);
        file.0
    }

    fn bucket_count(&self) -> u32 {
        if self.one_bucket { 1 } else { self.defines.len() as u32 | 1 }
    }

    /// The null symbol, the undefined ones, and from the returned index on the others by bucket.
    fn symbol_order(&self) -> (Vec<&str>, u32) {
        let mut defined: Vec<&str> = self.defines.iter().map(String::as_str).collect();
        defined.sort_by_key(|name| gnu_hash(name) % self.bucket_count());
        let mut undefined: std::collections::BTreeSet<&str> = self.uses.iter().map(String::as_str).collect();
        defined.iter().for_each(|name| _ = undefined.remove(name));
        let names: Vec<&str> = [""].into_iter().chain(HOOKS).chain(undefined).collect();
        ([names.as_slice(), &defined].concat(), names.len() as u32)
    }

    fn hash_table(&self, names: &[&str], first: u32) -> Vec<u32> {
        let hashes: Vec<u32> = names[first as usize..].iter().map(|name| gnu_hash(name)).collect();
        let bucket = |hash: u32| (hash % self.bucket_count()) as usize;
        let (mut buckets, mut bloom) = (vec![0; self.bucket_count() as usize], 0u64);
        for (index, &hash) in hashes.iter().enumerate().rev() {
            buckets[bucket(hash)] = first + index as u32;
            bloom |= 1 << (hash % 64) | 1 << ((hash >> 6) % 64);
        }
        let is_last = |index: usize| hashes.get(index + 1).is_none_or(|&next| bucket(next) != bucket(hashes[index]));
        let chains = (0..hashes.len()).map(|index| hashes[index] & !1 | u32::from(is_last(index)));
        let header = [self.bucket_count(), first, 1, 6, bloom as u32, (bloom >> 32) as u32];
        header.into_iter().chain(buckets).chain(chains).collect()
    }

    fn file_headers(&self, dynamic: u64, size: u64) -> Vec<u8> {
        let header = |kind: u32, flags: u64, address, stored, size, align| {
            [u64::from(kind) | flags << 32, address, address, address, stored, size, align]
        };
        let own = [
            header(libc::PT_LOAD, 7, 0, size, size, 4096),
            header(libc::PT_DYNAMIC, 6, dynamic, size - dynamic, size - dynamic, 8),
            header(libc::PT_GNU_STACK, 6, 0, 0, 0, 16),
        ];
        let further = self.headers.iter().map(|&[kind, at, size, align]| header(kind as u32, 6, at, 0, size, align));
        let (identity, count) = (u64::from_le_bytes(*b"\x7fELF\x02\x01\x01\0"), 3 + self.headers.len() as u64);
        let elf = [identity, 0, 3 | u64::from(MACHINE) << 16 | 1 << 32, 0, 64, 0, 64 << 32 | 56 << 48, count];
        elf.into_iter().chain(own.into_iter().chain(further).flatten()).flat_map(u64::to_le_bytes).collect()
    }
}
