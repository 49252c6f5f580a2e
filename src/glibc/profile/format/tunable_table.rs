//! The tunables of one build, in the order of their ids.
//!
//! A launch needs only their defaults. Names and ranges stay text until the user sets a tunable, which keeps
//! a profile small.

use super::text::{Assignments, ParseError, Problem, TUNABLE_KEY, lines, parse_number};

const MAX_TUNABLES: usize = u64::BITS as usize;

#[derive(Debug)]
pub struct TunableTable {
    /// Whether the build's own loader rejects a malformed setting with a warning, or takes what it can from it.
    pub is_strict: bool,
    pub numbering: Numbering,
    pub(crate) defaults: [u64; MAX_TUNABLES],
    pub(crate) int32_ids: u64,
}

/// Stands for the tunables' names, in the order of their ids.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Numbering {
    pub count: usize,
    pub hash: u64,
}

impl Numbering {
    fn push(&mut self, name: &[u8]) {
        self.hash = xxhash_rust::xxh3::xxh3_64_with_seed(name, self.hash);
        self.count += 1;
    }

    pub fn of<'a>(names: impl Iterator<Item = &'a [u8]>) -> Numbering {
        let mut numbering = Numbering::default();
        names.for_each(|name| numbering.push(name));
        numbering
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TunableKind {
    Int32,
    /// `uint64_t` or `size_t`.
    Unsigned,
    Text,
}

/// The numbers of an `Int32` are sign-extended.
#[derive(Clone, Copy, Debug)]
pub struct Tunable {
    pub name: &'static str,
    pub kind: TunableKind,
    pub min: u64,
    pub max: u64,
    pub default: u64,
    /// The environment variable that also sets it, or empty.
    pub alias: &'static str,
}

impl Tunable {
    fn parse(line: &'static str) -> Option<Self> {
        let mut words = line.split_ascii_whitespace();
        let name = words.next()?;
        let kind = match words.next()? {
            "int32" => TunableKind::Int32,
            "uint64" | "size" => TunableKind::Unsigned,
            "string" => TunableKind::Text,
            _ => return None,
        };
        let mut number = || parse_number(words.next()?);
        let (min, max, default) = (number()?, number()?, number()?);
        let alias = words.next().unwrap_or_default();
        // libc would take a string's default for an address.
        let is_valid = words.next().is_none() && (default == 0 || kind != TunableKind::Text);
        is_valid.then_some(Self { name, kind, min, max, default, alias })
    }

    pub fn admits(&self, value: u64) -> bool {
        match self.kind {
            TunableKind::Int32 => (self.min.cast_signed()..=self.max.cast_signed()).contains(&value.cast_signed()),
            _ => (self.min..=self.max).contains(&value),
        }
    }
}

impl TunableTable {
    pub(super) fn parse(settings: &mut Assignments) -> Result<Self, ParseError> {
        let is_strict = settings.number("strict_tunables", 0..=1)? == 1;
        let mut table = Self { is_strict, numbering: Numbering::default(), defaults: [0; _], int32_ids: 0 };
        for (id, line) in settings.tunables.iter().enumerate() {
            let malformed = || Problem::Malformed.of(line.split_ascii_whitespace().next().unwrap_or(TUNABLE_KEY));
            let Tunable { name, kind, default, .. } = Tunable::parse(line).ok_or_else(malformed)?;
            *table.defaults.get_mut(id).ok_or(Problem::TooMany.of(name))? = default;
            table.int32_ids |= u64::from(kind == TunableKind::Int32) << id;
            table.numbering.push(name.as_bytes());
        }
        Problem::Missing.unless(table.numbering.count > 0, TUNABLE_KEY).map(|()| table)
    }

    pub fn default(&self, id: usize) -> Option<u64> {
        self.defaults[..self.numbering.count].get(id).copied()
    }

    pub fn is_int32(&self, id: usize) -> bool {
        id < self.numbering.count && self.int32_ids >> id & 1 == 1
    }
}

/// For the text of a profile that has been parsed.
pub fn tunables_in(text: &'static str) -> impl Iterator<Item = Tunable> {
    lines(text).filter(|(key, _)| *key == TUNABLE_KEY).filter_map(|(_, line)| Tunable::parse(line))
}
