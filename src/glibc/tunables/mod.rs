//! GLIBC_TUNABLES, its aliases such as MALLOC_ARENA_MAX, and the system's settings. The loader parses them, and libc
//! asks for them by id.

mod number;
#[cfg(test)]
mod tests;

use alloc::ffi::CString;
use alloc::vec::Vec;
use core::fmt;
use core::ops::RangeInclusive;

use super::profile::{Profile, Tunable, TunableKind};
use crate::arch;
use crate::release::Behaviour;
use crate::search::SystemTunable;
use crate::text::items;

/// All that sets tunables for one process. The environment of a secure one does not count.
#[derive(Default)]
pub struct TunableSources {
    pub system: Vec<SystemTunable>,
    /// GLIBC_TUNABLES and its aliases, each as `NAME=value`.
    pub variables: Vec<&'static [u8]>,
}

impl TunableSources {
    pub fn of_variables(variables: impl IntoIterator<Item = &'static [u8]>) -> Self {
        TunableSources { system: Vec::new(), variables: variables.into_iter().collect() }
    }

    pub fn is_empty(&self) -> bool {
        self.system.is_empty() && self.variables.is_empty()
    }
}

pub struct Tunables {
    profile: &'static Profile,
    settings: Vec<Setting>,
    warnings: Vec<TunableWarning>,
}

/// The answer to `__tunable_get_val`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reading {
    /// For a string, the address of a NUL-terminated copy, or 0.
    pub value: u64,
    pub is_int32: bool,
    pub set_by_user: bool,
}

struct Setting {
    id: usize,
    name: &'static str,
    value: TunableValue,
    authority: Authority,
}

/// Of two settings of a tunable, the one with more authority counts, or else the later one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Authority {
    System,
    Alias,
    List,
    Locked,
}

enum TunableValue {
    Number(u64),
    Text(CString),
}

/// A malformed setting that the build's own loader would report on standard error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TunableWarning {
    List(&'static [u8]),
    Value { name: &'static str, value: &'static [u8] },
}

impl fmt::Display for TunableWarning {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("WARNING: ld.so: invalid GLIBC_TUNABLES ")?;
        match self {
            Self::List(list) => write!(f, "`{}': ignored.", list.escape_ascii()),
            Self::Value { name, value } => write!(f, "value `{}' for option `{name}': ignored.", value.escape_ascii()),
        }
    }
}

impl Tunables {
    /// As the loader of the profile's build would take them.
    pub fn parse(profile: &'static Profile, sources: &TunableSources) -> Self {
        let follows = |behaviour| profile.release().has(behaviour);
        let mut system = sources.system.clone();
        system.retain(|_| follows(Behaviour::SystemTunables));
        if arch::MALLOC_GAINS_BY_HUGE_PAGES && follows(Behaviour::MallocUsesHugePages) {
            system.insert(0, SystemTunable { name: b"glibc.malloc.hugetlb", value: b"1", is_locked: false });
        }
        Self::new(profile, &system, &sources.variables)
    }

    /// For a profile that only stands in for libc's: all of `system` counts.
    pub fn new(profile: &'static Profile, system: &[SystemTunable], variables: &[&'static [u8]]) -> Self {
        let mut tunables = Self { profile, settings: Vec::new(), warnings: Vec::new() };
        if !system.is_empty() || !variables.is_empty() {
            tunables.read(system, variables);
        }
        tunables
    }

    pub fn by_id(&self, id: u32) -> Option<Reading> {
        let (id, table) = (id as usize, &self.profile.tunables);
        let setting = self.value_of(id);
        let value = match setting {
            Some(TunableValue::Number(number)) => *number,
            Some(TunableValue::Text(text)) => text.as_ptr().expose_provenance() as u64,
            None => table.default(id)?,
        };
        Some(Reading { value, is_int32: table.is_int32(id), set_by_user: setting.is_some() })
    }

    /// `None` unless the user set it.
    pub fn number(&self, name: &str) -> Option<u64> {
        match self.value_named(name)? {
            TunableValue::Number(number) => Some(*number),
            TunableValue::Text(_) => None,
        }
    }

    /// `None` unless the user set it.
    pub fn text(&self, name: &str) -> Option<&[u8]> {
        match self.value_named(name)? {
            TunableValue::Text(text) => Some(text.as_bytes()),
            TunableValue::Number(_) => None,
        }
    }

    pub fn warnings(&self) -> &[TunableWarning] {
        &self.warnings
    }

    /// Writes what `--list-tunables` prints. `in_effect` has the value and bounds of those that the processor decides.
    pub fn list(
        &self,
        in_effect: impl Fn(&str) -> Option<(u64, RangeInclusive<u64>)>,
        out: &mut dyn fmt::Write,
    ) -> fmt::Result {
        for Tunable { name, kind, min, max, default, .. } in self.profile.described_tunables() {
            let (value, min, max) = match in_effect(name) {
                Some((value, range)) => (value, *range.start(), *range.end()),
                None => (self.number(name).unwrap_or(default), min, max),
            };
            match (kind, self.text(name)) {
                (TunableKind::Text, None) => writeln!(out, "{name}:"),
                (TunableKind::Text, Some(text)) => writeln!(out, "{name}: {}", text.escape_ascii()),
                (TunableKind::Unsigned, _) => writeln!(out, "{name}: {value:#x} (min: {min:#x}, max: {max:#x})"),
                (TunableKind::Int32, _) => {
                    writeln!(out, "{name}: {} (min: {}, max: {})", value as i32, min as i32, max as i32)
                }
            }?;
        }
        Ok(())
    }

    fn value_of(&self, id: usize) -> Option<&TunableValue> {
        self.value_where(|setting| setting.id == id)
    }

    fn value_named(&self, name: &str) -> Option<&TunableValue> {
        self.value_where(|setting| setting.name == name)
    }

    fn value_where(&self, is_it: impl Fn(&&Setting) -> bool) -> Option<&TunableValue> {
        self.settings.iter().filter(is_it).max_by_key(|setting| setting.authority).map(|setting| &setting.value)
    }

    #[cold]
    fn read(&mut self, system: &[SystemTunable], variables: &[&'static [u8]]) {
        let table: Vec<Tunable> = self.profile.described_tunables().collect();
        for &SystemTunable { name, value, is_locked } in system {
            if let Some(id) = table.iter().position(|tunable| tunable.name.as_bytes() == name) {
                self.set(id, &table[id], value, Authority::System);
                // The last line decides whether the tunable is locked, even if its value is of no use.
                let authority = if is_locked { Authority::Locked } else { Authority::System };
                self.settings.iter_mut().filter(|it| it.id == id).for_each(|it| it.authority = authority);
                if is_locked && self.value_of(id).is_none() {
                    let value = TunableValue::Number(table[id].default);
                    self.settings.push(Setting { id, name: table[id].name, value, authority });
                }
            }
        }
        self.warnings.clear();
        let variables = || variables.iter().filter_map(|variable| split_assignment(variable));
        for (_, list) in variables().filter(|(name, _)| name == b"GLIBC_TUNABLES") {
            self.read_list(&table, list);
        }
        for (name, value) in variables() {
            if let Some(id) = table.iter().position(|tunable| !name.is_empty() && tunable.alias.as_bytes() == name)
                && !self.settings.iter().any(|setting| setting.id == id && setting.authority >= Authority::Alias)
            {
                self.set(id, &table[id], value, Authority::Alias);
            }
        }
    }

    /// Reads `name=value:name=value`. Unknown names are skipped.
    fn read_list(&mut self, table: &[Tunable], list: &'static [u8]) {
        if self.profile.tunables.is_strict && !is_well_formed(list) {
            return self.warnings.push(TunableWarning::List(list));
        }
        for (name, value) in list.split(|&byte| byte == b':').filter_map(split_assignment) {
            if let Some(id) = table.iter().position(|tunable| tunable.name.as_bytes() == name) {
                self.set(id, &table[id], value, Authority::List);
            }
        }
    }

    /// A number outside the tunable's range changes nothing.
    fn set(&mut self, id: usize, tunable: &Tunable, text: &'static [u8], authority: Authority) {
        let name = tunable.name;
        let value = if tunable.kind == TunableKind::Text {
            CString::new(text).ok().map(TunableValue::Text)
        } else {
            let (number, rest) = number::parse_prefix(text);
            if self.profile.tunables.is_strict && !rest.is_empty() {
                return self.warnings.push(TunableWarning::Value { name, value: text });
            }
            tunable.admits(number).then_some(TunableValue::Number(number))
        };
        self.settings.extend(value.map(|value| Setting { id, name, value, authority }));
    }
}

/// This tunable decides which of the others count, so it cannot wait for libc's table of them.
pub fn asks_for_secure_mode(variable: &[u8]) -> bool {
    let list = variable.strip_prefix(b"GLIBC_TUNABLES=").unwrap_or_default();
    let last = items(list, b":").filter_map(|item| item.strip_prefix(b"glibc.rtld.enable_secure=")).last();
    last.is_some_and(|value| matches!(number::parse_prefix(value), (1, [])) && is_well_formed(list))
}

/// Whether a variable of this name may set one. It covers the aliases of every profile.
pub fn is_set_by(name: &[u8]) -> bool {
    matches!(name, b"GLIBC_TUNABLES" | b"LD_HWCAP_MASK" | b"LD_PREFER_MAP_32BIT_EXEC") || name.starts_with(b"MALLOC_")
}

fn split_assignment(text: &[u8]) -> Option<(&[u8], &[u8])> {
    let equals = text.iter().position(|&byte| byte == b'=')?;
    Some((&text[..equals], &text[equals + 1..]))
}

/// No item has two `=`, and the last has one.
fn is_well_formed(list: &[u8]) -> bool {
    let mut signs = list.split(|&byte| byte == b':').map(|item| item.iter().filter(|&&byte| byte == b'=').count());
    list.is_empty() || signs.next_back() == Some(1) && signs.all(|count| count <= 1)
}
