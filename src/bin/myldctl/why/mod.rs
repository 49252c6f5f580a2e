//! `myldctl why`: who needs a library or uses a symbol, and why they get the one they get.

mod library;
mod symbol;

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::process::ExitCode;

use myld::bind::{Definition, Late, Options, Sink, Word};
use myld::elf::relocations::{Kind, symbol_of, type_of};
use myld::elf::{Malformed, Rela};
use myld::error::Error;
use myld::object::ObjectId;
use serde::Serialize;

use crate::inspect::Inspection;
use crate::output::{Format, Name};
use crate::target::Subject;

const EXAMPLES: &str = "\
Exits with 1 if there is no such library or symbol.

Examples:
  myldctl why /usr/bin/curl libz.so.1
  myldctl why /usr/bin/curl malloc
  myldctl why /usr/bin/gdb 'operator new'";

/// Tell who needs a library or uses a symbol, and which one they get
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    subject: Subject,
    /// A library's name, with or without its version, or a symbol: as it is stored, or as C++ or Rust source has it
    name: OsString,
    /// List every user of a symbol, not just the first ten
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Report {
    libraries: Vec<library::Answer>,
    symbols: Vec<symbol::Answer>,
}

/// A symbol that an object's relocations name, and what it is bound to.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Use {
    user: ObjectId,
    /// Indices are into each object's own symbol table.
    index: u32,
    definition: Option<(ObjectId, u32)>,
    is_copy: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut inspection = args.subject.inspect()?;
    let (name, uses) = (args.name.as_bytes(), all_uses(&mut inspection));
    let libraries = library::answers(&inspection, name, &uses);
    let report = Report { libraries, symbols: symbol::answers(&inspection, name, &uses) };
    let is_empty = report.libraries.is_empty() && report.symbols.is_empty();
    args.format.print(&report, |out, report| {
        report.libraries.iter().try_for_each(|answer| answer.write(out))?;
        report.symbols.iter().try_for_each(|answer| answer.write(out, if args.all { usize::MAX } else { 10 }))?;
        if is_empty { write_nothing_found(out, &inspection, name) } else { Ok(()) }
    })?;
    Ok(if is_empty { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn write_nothing_found(out: &mut dyn Write, inspection: &Inspection, name: &[u8]) -> io::Result<()> {
    let (file, name) = (Name::of(inspection.graph().program().path()), Name::of(name).to_string());
    writeln!(out, "{file} loads no library and has no dynamic symbol named {name}; what it opens later is not seen")?;
    let names = inspection.objects().filter_map(|object| object.soname()).map(|soname| Name::of(soname).to_string());
    let alike: Vec<String> = names.filter(|soname| soname.contains(&name)).take(10).collect();
    if alike.is_empty() { Ok(()) } else { writeln!(out, "  similar libraries: {}", alike.join(", ")) }
}

/// In the order in which the users are searched.
fn all_uses(inspection: &mut Inspection) -> Vec<Use> {
    let users = inspection.objects_to_bind();
    let (mut binder, graph) = inspection.survey.binder(Options::default());
    let mut all = Vec::new();
    for user in users {
        let mut recorder = Recorder { user, uses: Vec::new() };
        if let Err(error) = binder.bind(graph.object(user), &mut recorder) {
            log::warn!("{}", Name(error.headline()));
        }
        recorder.uses.sort();
        recorder.uses.dedup();
        all.append(&mut recorder.uses);
    }
    all
}

struct Recorder {
    user: ObjectId,
    uses: Vec<Use>,
}

impl<'a> Sink<'a> for Recorder {
    fn word(&mut self, _: u64, _: Word<'a>) -> Result<(), Malformed> {
        Ok(())
    }

    fn late(&mut self, _: u64, _: Late) -> Result<(), Malformed> {
        Ok(())
    }

    fn bound(&mut self, relocation: &Rela, definition: Option<Definition<'a>>) {
        self.uses.push(Use {
            user: self.user,
            index: symbol_of(relocation),
            definition: definition.map(|found| (found.object.id, found.index)),
            is_copy: myld::arch::relocation_kind(type_of(relocation)) == Some(Kind::Copy),
        });
    }

    fn undefined(&mut self, _: Box<Error>) -> myld::error::Result<()> {
        Ok(())
    }
}
