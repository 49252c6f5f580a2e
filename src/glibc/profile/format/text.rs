//! The syntax of a profile: lines of a key and its value, and `#` comments.

use alloc::vec::Vec;
use core::fmt;
use core::ops::RangeInclusive;

const MAX_SETTINGS: usize = 128;

/// The key of the lines that make up the table of tunables, and the only one that may repeat.
pub(super) const TUNABLE_KEY: &str = "tunable";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ParseError {
    key: &'static str,
    problem: Problem,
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

pub(super) type ParseResult<T> = core::result::Result<T, ParseError>;

impl Problem {
    pub(super) fn of(self, key: &'static str) -> ParseError {
        ParseError { key, problem: self }
    }

    /// Fails with this problem unless `holds`.
    pub(super) fn unless(self, holds: bool, key: &'static str) -> ParseResult<()> {
        if holds { Ok(()) } else { Err(self.of(key)) }
    }

    fn description(self) -> &'static str {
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

/// Each line that says something, as its key and its value.
pub(super) fn lines(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.lines().map(str::trim_ascii).filter(|line| !line.is_empty() && !line.starts_with('#')).map(|line| {
        let (key, value) = line.split_at(line.bytes().take_while(|byte| !byte.is_ascii_whitespace()).count());
        (key, value.trim_ascii_start())
    })
}

pub fn value_in<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    lines(text).find(|line| line.0 == key).map(|(_, value)| value)
}

/// A decimal number, or a hexadecimal one after `0x`.
pub(super) fn parse_number(word: &str) -> Option<u64> {
    word.strip_prefix("0x").map_or_else(|| word.parse(), |digits| u64::from_str_radix(digits, 16)).ok()
}

/// The lines that nobody has asked for yet.
pub struct Assignments {
    unread: Vec<(&'static str, &'static str)>,
    /// The values of the lines with `TUNABLE_KEY`.
    pub tunables: Vec<&'static str>,
}

impl Assignments {
    pub fn new(text: &'static str) -> ParseResult<Self> {
        let mut settings = Assignments { unread: Vec::with_capacity(MAX_SETTINGS), tunables: Vec::new() };
        for (key, value) in lines(text) {
            match key {
                TUNABLE_KEY => settings.tunables.push(value),
                _ if settings.unread.len() == MAX_SETTINGS => return Err(Problem::TooMany.of(key)),
                _ => settings.unread.push((key, value)),
            }
        }
        Ok(settings)
    }

    /// Every launch with a learned profile parses it, and keys differ at their ends.
    fn position(&self, key: &str) -> Option<usize> {
        self.unread.iter().position(|(other, _)| other.len() == key.len() && other.bytes().rev().eq(key.bytes().rev()))
    }

    pub fn has(&self, key: &str) -> bool {
        self.position(key).is_some()
    }

    pub fn value(&mut self, key: &'static str) -> ParseResult<&'static str> {
        let index = self.position(key).ok_or(Problem::Missing.of(key))?;
        Ok(self.unread.swap_remove(index).1)
    }

    pub fn number(&mut self, key: &'static str, range: RangeInclusive<usize>) -> ParseResult<usize> {
        let number = parse_number(self.value(key)?).ok_or(Problem::Malformed.of(key))?;
        usize::try_from(number).ok().filter(|number| range.contains(number)).ok_or(Problem::OutOfRange.of(key))
    }

    pub fn finish(self) -> ParseResult<()> {
        self.unread.first().map_or(Ok(()), |(key, _)| Err(Problem::Unexpected.of(key)))
    }
}
