//! Plain values and lists of them, each padded to 8 bytes so that a reader can borrow them in place.

use alloc::vec::Vec;

use bytemuck::Pod;

#[derive(Default)]
pub struct Encoder(pub Vec<u8>);

impl Encoder {
    pub fn value<T: Pod>(&mut self, value: &T) {
        self.padded(bytemuck::bytes_of(value));
    }

    pub fn count(&mut self, count: usize) {
        self.value(&(count as u64));
    }

    pub fn list<T: Pod>(&mut self, values: &[T]) {
        self.count(values.len());
        self.padded(bytemuck::cast_slice(values));
    }

    fn padded(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
        self.0.resize(self.0.len().next_multiple_of(8), 0);
    }
}

/// Each read gives `None` where the bytes run out.
#[derive(Clone, Copy)]
pub struct Decoder<'a>(pub &'a [u8]);

impl<'a> Decoder<'a> {
    pub fn value<T: Pod>(&mut self) -> Option<&'a T> {
        bytemuck::try_from_bytes(self.padded(size_of::<T>())?).ok()
    }

    /// Everything that is counted takes at least a byte.
    pub fn count(&mut self) -> Option<usize> {
        Some(*self.value::<u64>()? as usize).filter(|&count| count <= self.0.len())
    }

    pub fn list<T: Pod>(&mut self) -> Option<&'a [T]> {
        let size = self.count()? * size_of::<T>();
        bytemuck::try_cast_slice(self.padded(size)?).ok()
    }

    /// A count, and that many of what `read` takes.
    pub fn each<T>(&mut self, mut read: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let count = self.count().filter(|&count| count <= self.0.len() / 8)?;
        let mut items = Vec::with_capacity(count);
        for _ in 0..count {
            items.push(read(self)?);
        }
        Some(items)
    }

    fn padded(&mut self, size: usize) -> Option<&'a [u8]> {
        self.0.split_off(..size.next_multiple_of(8)).map(|bytes| &bytes[..size])
    }
}

/// The NUL-terminated strings in `bytes`.
pub fn strings(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    bytes.split_inclusive(|&byte| byte == 0).map(|string| &string[..string.len() - 1])
}

pub fn join_strings<'a>(strings: impl Iterator<Item = &'a [u8]>) -> Vec<u8> {
    strings.flat_map(|string| string.iter().copied().chain([0])).collect()
}
