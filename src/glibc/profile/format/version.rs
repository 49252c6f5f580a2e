//! glibc's release numbers.

use core::fmt;

/// A release number such as `2.36`, cut to eight bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LibcVersion(pub [u8; 8]);

impl LibcVersion {
    /// `text` may end with a NUL.
    pub fn new(text: &[u8]) -> Self {
        let mut bytes = [0; 8];
        bytes.iter_mut().zip(text.iter().take_while(|&&byte| byte != 0)).for_each(|(to, from)| *to = *from);
        Self(bytes)
    }

    /// Whether this is glibc 2.`minor` or later.
    pub fn is_at_least(self, minor: u32) -> bool {
        let mut numbers = self.0.split(|byte| !byte.is_ascii_digit());
        let mut next = || numbers.next().and_then(|digits| str::from_utf8(digits).ok()?.parse().ok()).unwrap_or(0);
        (next(), next()) >= (2, minor)
    }
}

impl fmt::Display for LibcVersion {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let length = self.0.iter().take_while(|&&byte| byte != 0).count();
        self.0[..length].escape_ascii().fmt(f)
    }
}
