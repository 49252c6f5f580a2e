//! All that can change a launch's result, apart from the files.

use crate::cache::Mode;
use crate::cache::codec::Encoder;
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
        Ok([&Key::this_boot()?, build, &self.bytes.0].concat())
    }

    /// What every key of this boot starts with.
    pub fn this_boot() -> Result<[u8; BOOT_ID_LENGTH], Errno> {
        let mut id = [0; BOOT_ID_LENGTH];
        let length = rustix::io::read(FileSystem::OWN.open_with(BOOT_ID, READ)?, &mut id)?;
        if length == id.len() { Ok(id) } else { Err(Errno::IO) }
    }
}
