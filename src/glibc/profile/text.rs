//! The syntax of a profile: lines of a key and its value, and `#` comments. All of it can run at compile time.

use core::fmt;

const MAX_SETTINGS: usize = 128;

/// The key of the lines that make up the table of tunables, and the only one that may repeat.
pub(super) const TUNABLE_KEY: &str = "tunable";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ParseError {
    pub(super) key: &'static str,
    pub(super) problem: Problem,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Problem {
    NotText,
    TooMany,
    Missing,
    Unexpected,
    Malformed,
    OutOfRange,
    OutsideStruct,
    Misaligned,
}

impl Problem {
    pub(super) const fn description(self) -> &'static str {
        match self {
            Self::NotText => "is not UTF-8 text",
            Self::TooMany => "is one line more than a profile can hold",
            Self::Missing => "is missing",
            Self::Unexpected => "is unknown, repeated or excluded by another key",
            Self::Malformed => "has a malformed value",
            Self::OutOfRange => "is out of range",
            Self::OutsideStruct => "lies outside its struct",
            Self::Misaligned => "is misaligned",
        }
    }
}

impl fmt::Display for ParseError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.problem {
            Problem::NotText => write!(f, "the file {}", self.problem.description()),
            _ => write!(f, "`{}` {}", self.key, self.problem.description()),
        }
    }
}

impl core::error::Error for ParseError {}

/// Text that is consumed from the front.
#[derive(Clone, Copy)]
pub(super) struct Cursor(pub &'static str);

impl Cursor {
    /// The next line that says something, as its key and the rest.
    pub const fn setting(&mut self) -> Option<(&'static str, Cursor)> {
        while !self.0.is_empty() {
            let mut line = Cursor(self.take_until(b'\n'));
            let key = line.word();
            if !matches!(key.as_bytes(), [] | [b'#', ..]) {
                return Some((key, line));
            }
        }
        None
    }

    /// Empty at the end of the text.
    pub const fn word(&mut self) -> &'static str {
        self.take_until(b' ')
    }

    /// A decimal number, or a hexadecimal one after `0x`.
    pub const fn number(&mut self) -> Option<u64> {
        let word = self.word();
        let parsed = match word.as_bytes() {
            [b'0', b'x', ..] => u64::from_str_radix(word.split_at(2).1, 16),
            _ => u64::from_str_radix(word, 10),
        };
        if let Ok(number) = parsed { Some(number) } else { None }
    }

    const fn take_until(&mut self, separator: u8) -> &'static str {
        let bytes = self.0.as_bytes();
        let (mut end, limit) = (0, bytes.len());
        while end < limit && bytes[end] != separator {
            end += 1;
        }
        let (taken, rest) = self.0.split_at(end);
        self.0 = rest.trim_ascii();
        taken
    }
}

pub(super) const fn same(left: &str, right: &str) -> bool {
    let (mut left, mut right) = (left.as_bytes(), right.as_bytes());
    while let ([left_rest @ .., left_last], [right_rest @ .., right_last]) = (left, right) {
        if *left_last != *right_last {
            return false;
        }
        (left, right) = (left_rest, right_rest);
    }
    left.is_empty() && right.is_empty()
}

/// The settings that nobody has asked for yet. A `const fn` has no `?`, so a failed request gives a placeholder
/// and `finish` reports the first failure.
pub(super) struct Settings {
    unread: [Option<(&'static str, Cursor)>; MAX_SETTINGS],
    error: Option<ParseError>,
}

impl Settings {
    pub const fn new(text: &'static str) -> Self {
        let mut settings = Self { unread: [None; MAX_SETTINGS], error: None };
        let (mut lines, mut count) = (Cursor(text), 0);
        while let Some((key, value)) = lines.setting() {
            if !same(key, TUNABLE_KEY) && settings.require(count < MAX_SETTINGS, key, Problem::TooMany) {
                settings.unread[count] = Some((key, value));
                count += 1;
            }
        }
        settings
    }

    /// Returns `holds`.
    pub const fn require(&mut self, holds: bool, key: &'static str, problem: Problem) -> bool {
        if !holds && self.error.is_none() {
            self.error = Some(ParseError { key, problem });
        }
        holds
    }

    const fn position(&self, key: &str) -> Option<usize> {
        let mut index = 0;
        while index < MAX_SETTINGS {
            if matches!(self.unread[index], Some((candidate, _)) if same(candidate, key)) {
                return Some(index);
            }
            index += 1;
        }
        None
    }

    pub const fn has(&self, key: &str) -> bool {
        self.position(key).is_some()
    }

    pub const fn value(&mut self, key: &'static str) -> Cursor {
        if let Some(index) = self.position(key)
            && let Some((_, value)) = self.unread[index].take()
        {
            return value;
        }
        self.require(false, key, Problem::Missing);
        Cursor("")
    }

    /// A number from `min` to `max`.
    pub const fn number(&mut self, key: &'static str, min: usize, max: usize) -> usize {
        let mut value = self.value(key);
        let parsed = value.number();
        self.require(parsed.is_some() && value.0.is_empty(), key, Problem::Malformed);
        match parsed {
            Some(number) if min as u64 <= number && number <= max as u64 => number as usize,
            _ => {
                self.require(false, key, Problem::OutOfRange);
                min
            }
        }
    }

    pub const fn finish(mut self) -> Option<ParseError> {
        let mut index = 0;
        while index < MAX_SETTINGS {
            if let Some((key, _)) = self.unread[index] {
                self.require(false, key, Problem::Unexpected);
            }
            index += 1;
        }
        self.error
    }
}
