//! All that can change a launch's result, apart from the files.

use alloc::vec::Vec;

use crate::cache::Mode;
use crate::cache::codec::{Decoder, Encoder};
use crate::cache::prebuilt::anchor::Anchor;
use crate::sys::file::{FileSystem, READ, Stamp};
use crate::sys::{Errno, hash_bytes};
use crate::text::Text;

const BOOT_ID: &[u8] = b"/proc/sys/kernel/random/boot_id";
const BOOT_ID_LENGTH: usize = 36;

pub struct Key {
    pub mode: Mode,
    bytes: Encoder,
}

impl Key {
    /// The program is known by its inode, so that one file serves it by every path and both ways of starting it.
    pub fn new(mode: Mode, program: &Stamp) -> Key {
        let mut bytes = Encoder(Text::with_capacity(256));
        bytes.value(&[program.device, program.inode]);
        bytes.count(0);
        Key { mode, bytes }
    }

    /// For a prebuilt closure, the program is known by its resolved path.
    pub fn prebuilt(program: &[u8], anchor: Option<Anchor>) -> Key {
        let mut key = Key { mode: Mode::Prebuilt, bytes: Encoder(Text::with_capacity(256)) };
        key.bytes.value(&[crate::arch::page_size(), anchor.is_some().into()]);
        key.add_paths(Some(program), b"", anchor);
        key
    }

    /// The key of a relocatable closure stays the same when the paths move with its `anchor`.
    pub fn add_paths(&mut self, list: Option<&[u8]>, separators: &[u8], anchor: Option<Anchor>) {
        match list.zip(anchor) {
            Some((list, anchor)) => self.add(Some(&anchor.generalize(list, separators))),
            None => self.add(list),
        }
    }

    pub fn settings(&self) -> &[u8] {
        &self.bytes.0
    }

    /// The key that a file was recorded with, and the build that recorded it.
    pub fn recorded(mode: Mode, complete: &[u8]) -> Option<(Key, &[u8])> {
        let mut input = Decoder(complete);
        Some((Key { mode, bytes: Encoder(input.list()?.to_vec()) }, input.list()?))
    }

    /// What has been added after the program, in order.
    pub fn added_settings(&self) -> Vec<Option<Text>> {
        let words: Vec<u64> = self.bytes.0.as_chunks().0.iter().copied().map(u64::from_ne_bytes).collect();
        let mut input = Decoder(bytemuck::cast_slice(words.get(2..).unwrap_or_default()));
        let next = || (input.0.len() >= 8).then(|| input.list().map(<[u8]>::to_vec));
        core::iter::from_fn(next).skip(1).collect()
    }

    pub fn add(&mut self, setting: Option<&[u8]>) {
        match setting {
            Some(value) => self.bytes.list(value),
            None => self.bytes.value(&u64::MAX),
        }
    }

    /// The boot and the build are not in the name, so that a new recording replaces the one that they outdate.
    pub fn file_name(&self) -> Text {
        let hash = hash_bytes(&self.bytes.0);
        let digits = (0..16).rev().map(|digit| b"0123456789abcdef"[(hash >> (4 * digit)) as usize % 16]);
        digits.chain([b'.']).chain(self.mode.name().bytes()).collect()
    }

    /// What a file must hold to be for this launch.
    pub fn complete(&self, build: &[u8]) -> Result<Text, Errno> {
        let mut out = Encoder(Text::with_capacity(self.bytes.0.len() + 96));
        [&self.bytes.0, build].into_iter().for_each(|part| out.list(part));
        if self.mode != Mode::Prebuilt {
            out.0.extend_from_slice(&Key::this_boot()?);
        }
        Ok(out.0)
    }

    pub fn this_boot() -> Result<[u8; BOOT_ID_LENGTH], Errno> {
        let mut id = [0; BOOT_ID_LENGTH];
        let length = rustix::io::read(FileSystem::OWN.open_with(BOOT_ID, READ)?, &mut id)?;
        if length == id.len() { Ok(id) } else { Err(Errno::IO) }
    }
}
