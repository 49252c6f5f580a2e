//! All that can change a launch's result, apart from the files.

use crate::cache::Mode;
use crate::cache::codec::Encoder;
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
        if self.mode == Mode::Prebuilt {
            return Ok([build, &self.bytes.0].concat());
        }
        Ok([&Key::this_boot()?, build, &self.bytes.0].concat())
    }

    /// What every key of this boot starts with.
    pub fn this_boot() -> Result<[u8; BOOT_ID_LENGTH], Errno> {
        let mut id = [0; BOOT_ID_LENGTH];
        let length = rustix::io::read(FileSystem::OWN.open_with(BOOT_ID, READ)?, &mut id)?;
        if length == id.len() { Ok(id) } else { Err(Errno::IO) }
    }
}
