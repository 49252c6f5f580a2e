//! An answer that took many files to find, kept with the checks that show whether they are still the same.

use rustix::process::{Resource, getrlimit};

use super::codec::{Decoder, Encoder};
use super::eviction::Budget;
use super::folder::MEMO_EXTENSION;
use super::validate::paths::{PathCheck, gather};
use super::validate::stamps::StampCheck;
use super::{Folder, Key, Location, Unusable};
use crate::search::Attempt;
use crate::sys::{Errno, hash_bytes};
use crate::text;
use crate::text::{Text, items};

const LARGEST_FILE: u64 = 1 << 20;

/// The file has a checksum, the key, the answer and the checks. It holds for one boot.
pub struct Memo<'a> {
    pub location: &'a Location,
    pub key: Key,
}

impl Memo<'_> {
    fn file_name(&self) -> Text {
        text![items(&self.key.file_name(), b".").next(), ".", MEMO_EXTENSION]
    }

    pub fn recall(&self) -> Result<Text, Unusable> {
        Memo::read(&Folder::open(self.location)?, &self.file_name(), Some(&self.key))
    }

    /// The answer in this file, if it still holds. Without a key, it may be the answer to anything.
    pub fn read(folder: &Folder, name: &[u8], key: Option<&Key>) -> Result<Text, Unusable> {
        let file = folder.open_file(name)?;
        let mut words = alloc::vec![0u64; file.status.stamp.size.min(LARGEST_FILE) as usize / 8];
        file.read_at(bytemuck::cast_slice_mut(&mut words), 0)?;
        let (&checksum, rest) = words.split_first().ok_or(Unusable::Damaged)?;
        let mut input = Decoder(bytemuck::cast_slice(rest));
        let recorded = (hash_bytes(input.0) == checksum).then(|| input.list()).flatten().ok_or(Unusable::Damaged)?;
        if key.map(|key| key.complete(b"")).transpose()?.is_some_and(|key| key != recorded) {
            return Err(Unusable::Foreign);
        }
        let answer = input.list().ok_or(Unusable::Damaged)?;
        while !input.0.is_empty() {
            PathCheck::decode(&mut input).ok_or(Unusable::Damaged)?.check()?;
        }
        Ok(answer.to_vec())
    }

    /// `began` is a time before the first of the attempts.
    pub fn write(&self, answer: &[u8], attempts: &[Attempt], began: i64) -> Result<(), Unusable> {
        let folder = Folder::create(self.location)?;
        let mut out = Encoder::default();
        out.list(&self.key.complete(b"")?);
        out.list(answer);
        gather(attempts.iter(), Some(&mut StampCheck::new(began)), &mut out)?;
        let contents = [&hash_bytes(&out.0).to_ne_bytes()[..], &out.0].concat();
        let size = contents.len() as u64;
        // Writing beyond the limit would raise SIGXFSZ.
        if size > LARGEST_FILE || getrlimit(Resource::Fsize).current.is_some_and(|limit| size > limit) {
            return Err(Errno::FBIG.into());
        }
        Budget::of(&folder)?.make_room(&folder, size, began)?;
        let file = folder.begin_file(self.file_name())?;
        file.write_at(&contents, 0)?;
        Ok(file.finish()?)
    }
}
