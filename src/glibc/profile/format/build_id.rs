//! The identity of one build of libc.

/// A hash of a GNU build id, which can have any length.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BuildId(pub u64);

impl BuildId {
    pub fn of(bytes: &[u8]) -> BuildId {
        BuildId(xxhash_rust::xxh3::xxh3_64(bytes))
    }

    /// From two hexadecimal digits for each byte.
    pub(super) fn parse(digits: &str) -> Option<BuildId> {
        let digit = |digit: &u8| char::from(*digit).to_digit(16);
        let byte = |pair: &[u8]| Some((digit(pair.first()?)? << 4 | digit(pair.get(1)?)?) as u8);
        let bytes: alloc::vec::Vec<u8> = digits.as_bytes().chunks(2).map(byte).collect::<Option<_>>()?;
        (!bytes.is_empty()).then(|| BuildId::of(&bytes))
    }
}
