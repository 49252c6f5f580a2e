//! What probe/observe.c prints: named numbers, and named dumps of memory.

use std::collections::HashMap;

use anyhow::{Context, Result};

pub const BYTE: usize = 1;
pub const SHORT: usize = 2;
pub const INT: usize = 4;
pub const WORD: usize = 8;

pub struct Report {
    numbers: HashMap<String, u64>,
    dumps: HashMap<String, Vec<u8>>,
}

#[derive(Clone, Copy)]
pub struct Dump<'a> {
    pub address: u64,
    pub bytes: &'a [u8],
}

impl Report {
    /// Lines of any other form, such as a loader's warnings, are passed over.
    pub fn parse(output: &str) -> Report {
        let pairs = |separator| output.lines().filter_map(move |line: &str| line.split_once(separator));
        let byte = |digits| u8::from_str_radix(str::from_utf8(digits).ok()?, 16).ok();
        let number = |(name, value): (&str, &str)| {
            Some((name.into(), u64::from_str_radix(value.trim_start_matches("0x"), 16).ok()?))
        };
        let dump = |(name, digits): (&str, _)| {
            Some((name.into(), str::as_bytes(digits).chunks(2).map(byte).collect::<Option<_>>()?))
        };
        Report { numbers: pairs(" ").filter_map(number).collect(), dumps: pairs(" =").filter_map(dump).collect() }
    }

    pub fn number(&self, name: &str) -> Result<u64> {
        self.numbers.get(name).copied().with_context(|| format!("the probe did not see {name}"))
    }

    pub fn offset(&self, name: &str) -> Result<usize> {
        Ok(self.number(name)? as usize)
    }

    pub fn dump(&self, name: &str) -> Result<Dump<'_>> {
        let bytes = self.dumps.get(name).with_context(|| format!("the probe did not see {name}"))?;
        Ok(Dump { address: self.number(&format!("{name}.address"))?, bytes })
    }

    pub fn dumps<const N: usize>(&self, names: [&str; N]) -> Result<[Dump<'_>; N]> {
        let mut dumps = [Dump { address: 0, bytes: &[] }; N];
        for (dump, name) in dumps.iter_mut().zip(names) {
            *dump = self.dump(name)?;
        }
        Ok(dumps)
    }
}

impl Dump<'_> {
    pub fn value(&self, offset: usize, width: usize) -> Option<u64> {
        let bytes = self.bytes.get(offset..offset.checked_add(width)?)?;
        Some(bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)))
    }

    pub fn word(&self, offset: usize) -> Option<u64> {
        self.value(offset, WORD)
    }

    pub fn address_of(&self, offset: usize) -> u64 {
        self.address.wrapping_add(offset as u64)
    }

    /// The aligned offsets that hold `value`.
    pub fn find(self, width: usize, value: u64) -> Vec<usize> {
        holding(width, [self], [value])
    }
}

/// The aligned offsets at which each dump holds its value.
pub fn holding<const N: usize>(width: usize, dumps: [Dump; N], values: [u64; N]) -> Vec<usize> {
    satisfying(width, dumps, |_, seen| seen == values)
}

/// The aligned offsets whose values, one from each dump, pass the test.
pub fn satisfying<const N: usize>(
    width: usize,
    dumps: [Dump; N],
    test: impl Fn(usize, [u64; N]) -> bool,
) -> Vec<usize> {
    let fields = dumps.iter().map(|dump| dump.bytes.len() / width).min().unwrap_or(0);
    let passes = |&offset: &usize| test(offset, dumps.map(|dump| dump.value(offset, width).unwrap_or_default()));
    (0..fields).map(|index| index * width).filter(passes).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_is_found_by_its_values() {
        let report =
            Report::parse("a.address 0x10\na =0100070007\nWARNING: other\nb.address 0\nb =0700070009\nc =0x\n");
        let dumps = report.dumps(["a", "b"]).unwrap();
        assert_eq!(holding(SHORT, dumps, [7, 7]), [2]);
        assert_eq!(dumps[0].find(BYTE, 7), [2, 4]);
        assert_eq!((dumps[0].address_of(1), dumps[0].word(0)), (0x11, None));
        assert_eq!(report.dump("c").err().unwrap().to_string(), "the probe did not see c");
    }
}
