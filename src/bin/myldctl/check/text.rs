//! The reports as text: one block for each cause, and a summary.

use std::collections::HashMap;
use std::io::{self, Write};

use myld::explain::enumerate;
use myld::text;
use myld::text::{Text, split_path};

use super::glibc::Glibc;
use super::input::Input;
use super::report::Report;
use crate::finding::{Finding, Kind, Symbol};
use crate::output::{FAULT, GOOD, Name, STRONG, WARNING, count, paint};

/// Up to this many named files each get a verdict and all their warnings.
const FEW_FILES: usize = 10;
/// For any more, the warnings take at most this many lines.
const WARNING_LINES: usize = 18;

/// The findings that have one cause, each with the file whose report it is in.
type Block<'a> = Vec<(&'a Finding, &'a Report)>;

/// How much of the reports is shown.
pub struct View<'a> {
    inputs: &'a [Input<'a>],
    all: bool,
    is_strict: bool,
    are_named: bool,
    is_detailed: bool,
}

impl<'a> View<'a> {
    pub fn new(inputs: &'a [Input<'a>], all: bool, is_strict: bool) -> Self {
        let are_named = inputs.iter().all(|input| input.folder.is_none());
        View { inputs, all, is_strict, are_named, is_detailed: all || (are_named && inputs.len() <= FEW_FILES) }
    }

    /// Whoever checks a folder has seldom linked its files.
    pub fn counts(&self, warning: &Finding) -> bool {
        self.is_detailed || warning.kind != Kind::UnusedDependency
    }

    pub fn write(&self, out: &mut dyn Write, reports: &[Report]) -> io::Result<()> {
        let (faults, mut warnings) = (blocks(reports, |it| &it.faults), blocks(reports, |it| &it.warnings));
        for block in &faults {
            writeln!(out, "{} {}", paint(FAULT, "error:"), block[0].0.message)?;
            details(block, self.all).write_details(out, self.all)?;
        }
        warnings.retain(|block| self.counts(block[0].0));
        warnings.sort_by_key(|block| (block[0].0.kind != Kind::SonameConflict, !block[0].0.kind.is_clash()));
        self.write_warnings(out, &warnings)?;
        if self.is_detailed {
            reports.iter().try_for_each(|report| write_verdict(out, report))?;
        }
        if !self.are_named || reports.len() != 1 {
            write_summary(out, reports, self.inputs, faults.len())?;
        }
        if self.is_strict && !warnings.is_empty() {
            writeln!(out, "{} {}, with --strict", paint(FAULT, "failed:"), count(warnings.len(), "warning"))?;
        }
        Ok(())
    }

    fn write_warnings(&self, out: &mut dyn Write, warnings: &[Block]) -> io::Result<()> {
        let mut room = if self.is_detailed || self.is_strict { usize::MAX } else { WARNING_LINES };
        for (shown, block) in warnings.iter().enumerate() {
            let mut lines = format!("{} {}\n", paint(WARNING, "warning:"), block[0].0.message).into_bytes();
            details(block, self.all).write_details(&mut lines, self.all)?;
            let Some(left) = room.checked_sub(lines.iter().filter(|&&byte| byte == b'\n').count()) else {
                return writeln!(out, "and {}, which --all shows", count(warnings.len() - shown, "more warning"));
            };
            room = left;
            out.write_all(&lines)?;
        }
        Ok(())
    }
}

/// A file that was checked for its own sake comes first, as the one that the user knows.
fn blocks<'a>(reports: &'a [Report], list: fn(&Report) -> &Vec<Finding>) -> Vec<Block<'a>> {
    let (mut blocks, mut positions) = (Vec::<Block>::new(), HashMap::new());
    let (own, loaded): (Vec<&Report>, Vec<&Report>) = reports.iter().partition(|report| report.loaded_by.is_none());
    for report in own.into_iter().chain(loaded) {
        for finding in list(report) {
            let at = *positions.entry(&finding.cause).or_insert(blocks.len());
            blocks.resize_with(blocks.len().max(at + 1), Block::new);
            blocks[at].push((finding, report));
        }
    }
    blocks
}

/// The first finding, with what the others add to it.
fn details(block: &Block, all: bool) -> Finding {
    let (first, first_report) = block[0];
    let mut shown = first.clone();
    let mut tell = |words: &str, mut items: Vec<Text>, most: usize| {
        items.sort();
        items.dedup();
        if !items.is_empty() {
            shown.explanation.push(Name(text![words, enumerate(&items, if all { usize::MAX } else { most })]));
        }
    };
    let of_kind = |kind| block[1..].iter().filter(move |it| it.0.kind == kind).map(|it| it.0);
    let version = |symbol: &Symbol| Some(symbol.version.clone()?.0);
    let is_new = |it: &Text| first.symbols.first().and_then(version).as_ref() != Some(it);
    let versions = of_kind(Kind::MissingVersion).flat_map(|it| &it.symbols).filter_map(version).filter(is_new);
    let libraries = of_kind(Kind::MissingLibrary).filter(|it| it.subject != first.subject);
    tell("also missing: ", versions.collect(), 4);
    tell("also not found: ", libraries.map(|it| it.subject.0.clone()).collect(), usize::MAX);
    let symbols = of_kind(Kind::MissingSymbols).flat_map(|it| &it.symbols).filter(|it| !first.symbols.contains(it));
    let mut symbols: Vec<&Symbol> = symbols.collect();
    symbols.sort();
    symbols.dedup();
    tell("also undefined: ", symbols.into_iter().map(|symbol| symbol.as_in_source().0).collect(), 3);

    let mut files: Vec<&Name> = block.iter().map(|it| &it.1.file).filter(|&it| *it != first_report.file).collect();
    files.dedup();
    if !files.is_empty() && first.kind != Kind::SonameConflict {
        let name = |file: &&Name| if all { file.0.clone() } else { split_path(&file.0).1.to_vec() };
        let list = enumerate(&files.iter().map(name).collect::<Vec<_>>(), if all { usize::MAX } else { 3 });
        shown.explanation.push(Name(text!["also affects ", list]));
    }
    if first.kind == Kind::UncheckedSymbols && !all {
        shown.symbols.clear();
    }
    shown
}

fn write_verdict(out: &mut dyn Write, report: &Report) -> io::Result<()> {
    let verdict = match blocks(std::slice::from_ref(report), |it| &it.faults).len() {
        0 => paint(GOOD, format!("ok, {}", count(report.libraries, "library"))),
        faults => paint(FAULT, count(faults, "fault")),
    };
    let glibc = report.glibc.summary().map_or(String::new(), |summary| format!("; {summary}"));
    let privilege = report.privilege.map_or(String::new(), |it| format!(" ({}, so in secure mode)", it.name()));
    writeln!(out, "{}: {verdict}{privilege}{glibc}", paint(STRONG, &report.file))
}

fn write_summary(out: &mut dyn Write, reports: &[Report], inputs: &[Input], faults: usize) -> io::Result<()> {
    let (files, failed) = (count(reports.len(), "file"), reports.iter().filter(|report| !report.ok).count());
    let verdict = match faults {
        0 if reports.is_empty() => paint(GOOD, "ok, no program or library".to_owned()),
        0 => paint(GOOD, format!("ok, {files}")),
        _ => paint(FAULT, format!("{} in {failed} of {files}", count(faults, "fault"))),
    };
    let glibc = Glibc::summary_of_all(reports.iter().map(|report| &report.glibc));
    let name = if let [only] = inputs { only.name.to_string() } else { "in all".to_owned() };
    writeln!(out, "{}: {verdict}{}", paint(STRONG, name), glibc.map_or(String::new(), |it| format!("; {it}")))
}
