//! The tunables of one build, in the order of their ids.
//!
//! A launch needs only their defaults. Names and ranges stay text until the user sets a tunable, which keeps
//! a profile small.

use super::Profile;
use super::text::{Cursor, Problem, Settings, TUNABLE_KEY, same};

const MAX_TUNABLES: usize = u64::BITS as usize;

pub struct TunableTable {
    /// Whether the build's own loader rejects a malformed setting with a warning, or takes what it can from it.
    pub is_strict: bool,
    count: usize,
    defaults: [u64; MAX_TUNABLES],
    int32_ids: u64,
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
    const fn parse(mut line: Cursor) -> Option<Self> {
        let name = line.word();
        let kind = match line.word().as_bytes() {
            b"int32" => TunableKind::Int32,
            b"uint64" | b"size" => TunableKind::Unsigned,
            b"string" => TunableKind::Text,
            _ => return None,
        };
        let (Some(min), Some(max), Some(default)) = (line.number(), line.number(), line.number()) else {
            return None;
        };
        let alias = line.word();
        // libc would take a string's default for an address.
        let is_valid = line.0.is_empty() && (default == 0 || !matches!(kind, TunableKind::Text));
        if is_valid { Some(Self { name, kind, min, max, default, alias }) } else { None }
    }

    pub fn admits(&self, value: u64) -> bool {
        match self.kind {
            TunableKind::Int32 => (self.min.cast_signed()..=self.max.cast_signed()).contains(&value.cast_signed()),
            _ => (self.min..=self.max).contains(&value),
        }
    }
}

impl TunableTable {
    pub(super) const fn parse(text: &'static str, settings: &mut Settings) -> Self {
        let is_strict = settings.number("strict_tunables", 0, 1) == 1;
        let mut table = Self { is_strict, count: 0, defaults: [0; MAX_TUNABLES], int32_ids: 0 };
        let mut lines = Cursor(text);
        while let Some((key, mut line)) = lines.setting() {
            if !same(key, TUNABLE_KEY) {
                continue;
            }
            let tunable = Tunable::parse(line);
            let name = line.word();
            settings.require(tunable.is_some(), name, Problem::Malformed);
            if let Some(tunable) = tunable
                && settings.require(table.count < MAX_TUNABLES, name, Problem::TooMany)
            {
                table.defaults[table.count] = tunable.default;
                table.int32_ids |= (matches!(tunable.kind, TunableKind::Int32) as u64) << table.count;
                table.count += 1;
            }
        }
        settings.require(table.count > 0, TUNABLE_KEY, Problem::Missing);
        table
    }

    pub fn default(&self, id: usize) -> Option<u64> {
        self.defaults[..self.count].get(id).copied()
    }

    pub fn is_int32(&self, id: usize) -> bool {
        id < self.count && self.int32_ids >> id & 1 == 1
    }
}

impl Profile {
    /// Reads the profile's text again.
    pub fn described_tunables(&self) -> impl Iterator<Item = Tunable> {
        let mut lines = Cursor(self.source.text());
        core::iter::from_fn(move || lines.setting())
            .filter(|(key, _)| *key == TUNABLE_KEY)
            .filter_map(|(_, line)| Tunable::parse(line))
    }
}
