//! `myldctl info`: what the loader reads in one file, and what it would write there.

mod fixups;
mod inits;
mod segments;
mod summary;
mod symbols;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Result, anyhow};
use serde::Serialize;

use self::summary::Summary;
use self::symbols::Spelling;
use crate::output::{FAINT, Format, Name, STRONG, paint};
use crate::target::FileArguments;

const EXAMPLES: &str = "\
Without a choice of lists, this prints a summary. Addresses are the file's own, as readelf shows them.

Examples:
  myldctl info /usr/bin/curl --imports
  myldctl info libshape.so --exports --demangle
  myldctl info libshape.so --fixups --json";

/// List a file's fixups, exports, imports, segments and constructors
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    file: FileArguments,
    /// Each word that the loader writes, with its place and target
    #[arg(long)]
    fixups: bool,
    /// Each symbol that other objects can bind to
    #[arg(long)]
    exports: bool,
    /// Each symbol that the file takes from others, and who provides it
    #[arg(long)]
    imports: bool,
    /// What is mapped, and with which permissions
    #[arg(long)]
    segments: bool,
    /// Constructors and destructors, in the order in which they run
    #[arg(long)]
    inits: bool,
    /// Show C++ and Rust symbols as their source code names them
    #[arg(long, short = 'C')]
    demangle: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(Default, Serialize)]
struct Report {
    file: Name,
    #[serde(skip_serializing_if = "Option::is_none")]
    summary: Option<Summary>,
    #[serde(skip_serializing_if = "Option::is_none")]
    segments: Option<Vec<segments::Segment>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    imports: Option<Vec<symbols::Import>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    exports: Option<Vec<symbols::Export>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    inits: Option<Vec<inits::Init>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    fixups: Option<Vec<fixups::Fixup>>,
}

/// One line of a list.
trait Row {
    /// The names of the columns, spaced as the lines are.
    const HEADING: &str;

    fn write(&self, out: &mut dyn Write) -> io::Result<()>;
}

pub fn run(args: Args) -> Result<ExitCode> {
    let mut inspection = args.file.inspect()?;
    for missing in &inspection.survey.missing {
        log::warn!("{}", Name(missing.error.headline()));
    }
    let summarize = !(args.fixups || args.exports || args.imports || args.segments || args.inits);
    let spelling = if args.demangle { Spelling::Source } else { Spelling::Linker };
    let fixups = if summarize || args.fixups || args.inits {
        fixups::list(&mut inspection.survey, spelling).map_err(|error| anyhow!("{}", Name(error.headline())))?
    } else {
        Vec::new()
    };

    let (graph, object) = (inspection.graph(), inspection.graph().program());
    let imports = || symbols::imports(graph, spelling);
    let exports = || symbols::exports(object, spelling);
    let inits = || inits::list(object, &fixups, &inspection.settings.files, spelling);
    let report = Report {
        file: Name::of(object.path()),
        summary: summarize.then(|| Summary::new(object, &fixups, [imports().len(), exports().len(), inits().len()])),
        segments: args.segments.then(|| segments::list(object)),
        imports: args.imports.then(imports),
        exports: args.exports.then(exports),
        inits: args.inits.then(inits),
        fixups: args.fixups.then_some(fixups),
    };
    args.format.print(&report, write_report)?;
    Ok(ExitCode::SUCCESS)
}

fn write_report(out: &mut dyn Write, report: &Report) -> io::Result<()> {
    writeln!(out, "{}", paint(STRONG, &report.file))?;
    report.summary.iter().try_for_each(|summary| summary.write(out))?;
    write_list(out, "Segments", &report.segments)?;
    write_list(out, "Imports", &report.imports)?;
    write_list(out, "Exports", &report.exports)?;
    write_list(out, "Constructors and destructors", &report.inits)?;
    write_list(out, "Fixups", &report.fixups)
}

fn write_list<R: Row>(out: &mut dyn Write, title: &str, rows: &Option<Vec<R>>) -> io::Result<()> {
    let Some(rows) = rows else { return Ok(()) };
    writeln!(out, "\n{} ({})", paint(STRONG, title), rows.len())?;
    if !rows.is_empty() {
        writeln!(out, "{}", paint(FAINT, R::HEADING))?;
    }
    rows.iter().try_for_each(|row| row.write(out))
}
