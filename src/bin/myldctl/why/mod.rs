//! `myldctl why`: who needs a library or uses a symbol, and why they get the one they get.

mod library;
mod run;
mod symbol;

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::process::ExitCode;

use anyhow::bail;
use clap::ValueHint;
use myld::bind::{Definition, Late, Options, Sink, Word};
use myld::elf::relocations::{Kind, symbol_of, type_of};
use myld::elf::{Malformed, Rela};
use myld::error::Error;
use myld::object::ObjectId;
use serde::Serialize;

use crate::inspect::Inspection;
use crate::output::{Format, Name};
use crate::system::LoaderChoice;
use crate::target::Target;

const USAGE: &str = "myldctl why [OPTIONS] <FILE> <NAME>\n       myldctl why --failures [OPTIONS] -- <COMMAND>...";

const EXAMPLES: &str = "\
Exits with 1 if there is no such library or symbol. With --failures, the command's output goes to standard error, and its
exit status is passed on.

Examples:
  myldctl why /usr/bin/curl libz.so.1
  myldctl why /usr/bin/curl malloc
  myldctl why /usr/bin/gdb 'operator new'
  myldctl why --failures -- python3 -c 'import cv2'";

/// Tell who needs a library or uses a symbol, and which one they get; or why a command fails to load, or crashes
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, override_usage = USAGE)]
pub struct Args {
    /// FILE is a program or library, or a command in PATH. NAME is a library's, with or without its version, or a
    /// symbol: as it is stored, or as C++ or Rust source has it. With --failures: the command and its arguments
    #[arg(required = true, value_name = "FILE NAME", value_hint = ValueHint::FilePath)]
    words: Vec<OsString>,
    /// Run a command, and explain every load that fails in it, also those that the program passes over; and its symbol
    /// clashes and crashes
    #[arg(long, conflicts_with_all = ["root", "library_path", "all"])]
    failures: bool,
    /// With --failures: do not follow the command with ptrace. Its children's crashes, and their addresses, are not seen
    #[arg(long, requires = "failures")]
    no_ptrace: bool,
    #[command(flatten)]
    loader: LoaderChoice,
    #[command(flatten)]
    target: Target,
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
    if args.failures {
        return run::explain_failures(&args.loader.find()?.path, &args.words, !args.no_ptrace, args.format);
    }
    let [file, name] = args.words.as_slice() else { bail!("why takes a FILE and a NAME, or --failures and a command") };
    let mut inspection = args.target.inspect(file.as_ref())?;
    let (name, uses) = (name.as_bytes(), all_uses(&mut inspection));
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
            definition: definition.map(|found| (found.object.id, found.index())),
            is_copy: myld::arch::relocation_kind(type_of(relocation)) == Some(Kind::Copy),
        });
    }

    fn undefined(&mut self, _: Box<Error>) -> myld::error::Result<()> {
        Ok(())
    }
}
