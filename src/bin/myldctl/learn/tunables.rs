//! The table of tunables, from the loader's file. Its listing has no aliases, and shows values, not defaults.

use std::fmt::Write;

use anyhow::{Context, Result, ensure};
use myld::glibc::profile::OwnLoader;
use myld::text::until_nul;

use super::draft::Draft;
use super::probe::Probe;
use super::report::{Dump, INT, WORD};
use crate::output::Name;

/// By glibc's type codes.
const TYPES: [&str; 4] = ["int32", "uint64", "size", "string"];

pub fn learn(probe: &Probe, loader: &OwnLoader, draft: &mut Draft) -> Result<()> {
    let records: Vec<(usize, &[u8])> = loader.tunables().collect();
    let listing = probe.ask_loader("--list-tunables", &[])?;
    let listed = listing.lines().filter_map(|line| Some(line.split_once(':')?.0.as_bytes()));
    ensure!(
        records.len() > 1 && listed.eq(records.iter().map(|record| record.1)),
        "cannot establish the tunables: the loader lists others than its file holds"
    );
    // Every record has room for the longest name.
    let name_room = records.iter().map(|(_, name)| name.len() + 1).max().unwrap_or(0).next_multiple_of(WORD);
    let stride = records[1].0 - records[0].0;

    // A strict loader ignores a malformed number, and any other takes its digits.
    let malformed = probe.ask_loader("--list-tunables", &[("GLIBC_TUNABLES", "glibc.malloc.perturb=1x")])?;
    writeln!(draft.tunables, "strict_tunables {}", u8::from(!malformed.contains("glibc.malloc.perturb: 1 ")))?;
    for (start, name) in records {
        let line = loader.data().get(start + name_room..start + stride).and_then(describe);
        let line = line.with_context(|| format!("cannot establish the type and range of {}", Name::of(name)))?;
        writeln!(draft.tunables, "tunable {} {line}", Name::of(name))?;
    }
    Ok(())
}

/// After its name, a record has a type, a minimum, a maximum and a default. The alias comes last.
fn describe(bytes: &[u8]) -> Option<String> {
    let record = Dump { address: 0, bytes };
    let kind = TYPES.get(record.value(0, INT)? as usize)?;
    let (min, max, default) = (record.word(WORD)?, record.word(2 * WORD)?, record.word(3 * WORD)?);
    let is_variable = |word: &&[u8]| {
        word.contains(&b'_') && word.len() > INT && word.iter().all(|&it| it.is_ascii_alphanumeric() || it == b'_')
    };
    let alias = (4 * WORD..bytes.len()).map(|start| until_nul(&bytes[start..])).find(is_variable);
    let alias = alias.map(|alias| format!(" {}", Name::of(alias))).unwrap_or_default();
    Some(format!("{kind} {min:#x} {max:#x} {default:#x}{alias}"))
}
