//! The facts that are established so far, and their text as a profile.

use std::fmt::{self, Display};
use std::ops::Range;

use anyhow::{Result, bail};

/// Each section is a paragraph of the profile. A key without a prefix goes with the first.
const SECTIONS: [&str; 6] = ["", "global", "read_only", "link_map", "thread", "cpu"];

#[derive(Clone, Default)]
pub struct Draft {
    settings: Vec<(String, String)>,
    pub tunables: String,
}

/// What is learned of `struct cpu_features` besides its settings.
pub struct Processor {
    /// Its place in `_rtld_global_ro`.
    pub span: Range<usize>,
    /// The releases whose rules the build may follow, the likeliest first.
    pub tunings: Vec<u16>,
}

impl Draft {
    pub fn put<T: Display>(&mut self, key: &str, value: T) -> T {
        match self.settings.iter_mut().find(|setting| setting.0 == key) {
            Some(setting) => setting.1 = value.to_string(),
            None => self.settings.push((key.into(), value.to_string())),
        }
        value
    }

    /// A field that every build has. Nothing is guessed: there must be exactly one candidate.
    pub fn only(&mut self, key: &str, candidates: impl IntoIterator<Item = usize>) -> Result<usize> {
        let Some(offset) = self.optional(key, candidates)? else {
            bail!("cannot establish {key}: no field behaves like it")
        };
        Ok(offset)
    }

    /// A field that a build may lack.
    pub fn optional(&mut self, key: &str, candidates: impl IntoIterator<Item = usize>) -> Result<Option<usize>> {
        match candidates.into_iter().collect::<Vec<_>>()[..] {
            [] => Ok(None),
            [offset] => Ok(Some(self.put(key, offset))),
            ref several => bail!("cannot establish {key}: the fields at {several:?} all behave like it"),
        }
    }

    /// The offsets that are known in one struct.
    pub fn offsets(&self, section: &str) -> Vec<usize> {
        let is_offset = |key: &str| section_of(key) == section && !key.ends_with(".size") && !key.ends_with("_bit");
        self.settings.iter().filter(|(key, _)| is_offset(key)).filter_map(|(_, value)| value.parse().ok()).collect()
    }
}

fn section_of(key: &str) -> &str {
    key.split_once('.').map_or("", |(section, _)| section)
}

impl Display for Draft {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(out, "# Written by myldctl learn; see docs/profiles.md.")?;
        for section in SECTIONS {
            for (key, value) in self.settings.iter().filter(|(key, _)| section_of(key) == section) {
                writeln!(out, "{key} {value}")?;
            }
            writeln!(out)?;
        }
        out.write_str(&self.tunables)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_doubtful_field_is_named_and_not_kept() {
        let mut draft = Draft::default();
        let error = draft.only("global.nns", [8, 16]).unwrap_err().to_string();
        assert_eq!(error, "cannot establish global.nns: the fields at [8, 16] all behave like it");
        assert!(draft.only("global.nns", []).unwrap_err().to_string().starts_with("cannot establish global.nns"));
        assert_eq!(draft.optional("global.all_dirs", []).unwrap(), None);
        assert_eq!(draft.only("global.load_adds", [24]).unwrap(), 24);
        assert_eq!(draft.offsets("global"), [24]);
    }
}
