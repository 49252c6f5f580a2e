//! Messages as bytes. Paths and symbol names need not be UTF-8, so they cannot pass through `core::fmt`.

use alloc::boxed::Box;
use alloc::ffi::CString;
use alloc::vec::Vec;
use core::ffi::CStr;
use core::fmt::{self, Write};

/// Joins byte strings, strings, numbers and `format_args!` into one `Vec<u8>`.
#[macro_export]
macro_rules! text {
    ($($piece:expr),* $(,)?) => {{
        let mut out = $crate::text::Text::new();
        $crate::append![&mut out; $($piece),*];
        out
    }};
}

/// As [`text!`], onto the end of a text that exists.
#[macro_export]
macro_rules! append {
    ($out:expr; $($piece:expr),* $(,)?) => {{
        $($crate::text::Piece::append_to(&$piece, $out);)*
    }};
}

/// Declares an enum whose variants each have a text, which `name` returns.
#[macro_export]
macro_rules! named_enum {
    ($(#[$about:meta])* pub enum $enum:ident { $($(#[$note:meta])* $variant:ident = $name:literal,)+ }) => {
        $(#[$about])*
        pub enum $enum { $($(#[$note])* $variant,)+ }

        impl $enum {
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)+ }
            }
        }
    };
}

pub type Text = Vec<u8>;

pub trait Piece {
    fn append_to(&self, out: &mut Text);
}

impl Piece for [u8] {
    // Inlined into every message, it would be an eighth of the loader.
    #[inline(never)]
    fn append_to(&self, out: &mut Text) {
        out.extend_from_slice(self);
    }
}

impl Piece for Text {
    fn append_to(&self, out: &mut Text) {
        self.as_slice().append_to(out);
    }
}

impl Piece for str {
    fn append_to(&self, out: &mut Text) {
        self.as_bytes().append_to(out);
    }
}

impl<T: Piece + ?Sized> Piece for &T {
    fn append_to(&self, out: &mut Text) {
        (**self).append_to(out);
    }
}

impl<T: Piece> Piece for Option<T> {
    fn append_to(&self, out: &mut Text) {
        if let Some(piece) = self {
            piece.append_to(out);
        }
    }
}

impl Piece for fmt::Arguments<'_> {
    #[inline(never)]
    fn append_to(&self, out: &mut Text) {
        // Writing to memory cannot fail.
        let _ = Appender(out).write_fmt(*self);
    }
}

impl Piece for u64 {
    #[inline(never)]
    fn append_to(&self, out: &mut Text) {
        format_args!("{self}").append_to(out);
    }
}

impl Piece for usize {
    fn append_to(&self, out: &mut Text) {
        (*self as u64).append_to(out);
    }
}

/// Lets `core::fmt` write to a [`Text`].
pub struct Appender<'a>(pub &'a mut Text);

impl Write for Appender<'_> {
    fn write_str(&mut self, piece: &str) -> fmt::Result {
        piece.append_to(self.0);
        Ok(())
    }
}

/// The bytes before the first NUL, or all of them.
#[inline(never)]
pub fn until_nul(bytes: &[u8]) -> &[u8] {
    // Eight at a time: every undefined symbol's name passes through here.
    let (words, rest) = bytes.as_chunks::<8>();
    let first_zero = |(index, &word): (usize, &[u8; 8])| {
        let word = u64::from_le_bytes(word);
        let zeros = word.wrapping_sub(0x0101_0101_0101_0101) & !word & 0x8080_8080_8080_8080;
        (zeros != 0).then(|| 8 * index + zeros.trailing_zeros() as usize / 8)
    };
    let in_rest = || 8 * words.len() + rest.iter().take_while(|&&byte| byte != 0).count();
    &bytes[..words.iter().enumerate().find_map(first_zero).unwrap_or_else(in_rest)]
}

/// The items of a list, without empty ones.
pub fn items<'a>(list: &'a [u8], separators: &'static [u8]) -> impl Iterator<Item = &'a [u8]> + Clone {
    list.split(|byte| separators.contains(byte)).filter(|item| !item.is_empty())
}

/// Splits a path into its folder and its last component.
#[inline(never)]
pub fn split_path(path: &[u8]) -> (&[u8], &[u8]) {
    match path.iter().rposition(|&byte| byte == b'/') {
        None => (b".", path),
        Some(slash) => (&path[..slash.max(1)], &path[slash + 1..]),
    }
}

/// `folder/name`. An empty folder is the working directory.
#[inline(never)]
pub fn join_path(folder: &[u8], name: &[u8]) -> Text {
    let slash: &[u8] = if folder.is_empty() || folder.ends_with(b"/") { b"" } else { b"/" };
    [folder, slash, name].concat()
}

/// An absolute path without `.`, `..` and extra slashes, going by its text. The root comes out empty.
pub fn plain_path(path: &[u8]) -> Text {
    let mut plain = Text::new();
    for component in items(path, b"/").filter(|&component| component != b".") {
        match component {
            b".." => plain.truncate(plain.iter().rposition(|&byte| byte == b'/').unwrap_or(0)),
            name => plain.extend([b"/", name].concat()),
        }
    }
    plain
}

/// A copy that is never freed.
pub fn lasting(string: &[u8]) -> &'static CStr {
    Box::leak(CString::new(until_nul(string)).unwrap_or_default().into_boxed_c_str())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_keep_their_bytes() {
        assert_eq!(text!["a", &b"\xff"[..], 12usize, None::<&str>, format_args!("{:#x}", 255)], b"a\xff120xff");
    }

    #[test]
    fn a_string_ends_at_its_first_nul_wherever_that_is() {
        for length in 0..20 {
            let bytes = [&[0x81; 20][..length], b"\0\x01\0"].concat();
            assert_eq!((until_nul(&bytes).len(), until_nul(&bytes[..length]).len()), (length, length));
        }
    }

    #[test]
    fn paths_split_and_join_at_the_root_too() {
        assert_eq!(split_path(b"/lib"), (&b"/"[..], &b"lib"[..]));
        assert_eq!(split_path(b"lib"), (&b"."[..], &b"lib"[..]));
        assert_eq!(join_path(b"/", b"lib"), b"/lib");
        assert_eq!(join_path(b"", b"lib"), b"lib");
    }
}
