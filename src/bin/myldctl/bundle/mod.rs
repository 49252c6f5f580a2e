//! `myldctl bundle`: a folder that holds programs with all that they load, and runs wherever it is put.

mod aliases;
mod contents;
mod drivers;
mod glibc;
mod host;
mod libraries;
mod manifest;
mod output;
mod privacy;
mod programs;
mod report;
mod rewritten_libc;
mod shared_places;
mod stand_ins;
mod train;
mod verify;
mod write;

use std::ffi::OsString;
use std::mem;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::ValueHint;
use clap::builder::{OsStringValueParser, TypedValueParser};
use myld::release::Release;

use self::contents::Contents;
use self::libraries::Libraries;
use self::manifest::Manifest;
use self::output::Output;
use self::programs::Program;
use self::report::Report;
use crate::commands;
use crate::output::{Format, Name};
use crate::system::LoaderChoice;
use crate::target::parse_release;

const EXAMPLES: &str = "\
Examples:
  myldctl bundle --output video ffmpeg ffprobe
  myldctl bundle --output py --train '/usr/bin/python3 -c \"import numpy\"' \\
      --include /usr/lib/python3.11 --include /usr/lib/python3/dist-packages/numpy /usr/bin/python3";

/// Make a folder that runs programs on any Linux, with their libraries, their libc and myld
///
/// DIR/bin/NAME starts each program. The folder can be moved, and takes from its host only drivers, NSS modules and
/// what those need.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The folder to make. It must be empty, or not exist
    #[arg(long, short, value_name = "DIR", value_hint = ValueHint::DirPath)]
    output: PathBuf,
    /// Run this shell command, and add the libraries that the programs open meanwhile. May be repeated
    #[arg(long, value_name = "COMMAND", value_hint = ValueHint::CommandString)]
    train: Vec<OsString>,
    /// Add a file or a folder, which the programs then find at its usual path. What other users cannot read is
    /// left out. May be repeated
    #[arg(long, value_name = "PATH", value_hint = ValueHint::AnyPath)]
    include: Vec<PathBuf>,
    /// Like --include, but also take what other users cannot read, which stays private. Without a PATH, do so for every
    /// --include and --train
    #[arg(long, value_name = "PATH", value_hint = ValueHint::AnyPath, num_args = 0..=1)]
    #[arg(default_missing_value = "", value_parser = OsStringValueParser::new().map(PathBuf::from))]
    include_private: Vec<PathBuf>,
    /// Leave libraries of this name to the host, or of this path if it has a slash. `*` stands for any text. May be
    /// repeated
    #[arg(long, value_name = "PATTERN")]
    host: Vec<OsString>,
    /// Bundle this glibc, which `myldctl libc add` has stored [default: the one that the programs would run on]
    #[arg(long, value_name = "RELEASE", value_parser = parse_release)]
    libc: Option<Release>,
    #[command(flatten)]
    loader: LoaderChoice,
    #[command(flatten)]
    format: Format,
    /// A program or a script: its path, or a name to look for in PATH
    #[arg(required_unless_present = "include_private", value_name = "PROGRAM", value_hint = ValueHint::CommandName)]
    programs: Vec<PathBuf>,
}

pub fn run(mut args: Args) -> Result<ExitCode> {
    // The word after a last `--include-private` is the program if there is no other.
    if args.programs.is_empty() {
        let last = args.include_private.last_mut().filter(|last| last.is_file() || commands::find(last).is_ok());
        args.programs.push(mem::take(last.context("no PROGRAM is named")?));
    }
    let loader = args.loader.find()?;
    let output = Output::new(&args.output)?;
    let mut programs = programs::find_all(&args.programs, args.libc)?;
    // A bundle has one libc, so all programs move with the one that needs the newest.
    if let Some(release) = programs.iter().filter_map(Program::added_libc).map(|set| set.release).max() {
        programs = programs::find_all(&args.programs, Some(release))?;
    }
    let paths: Vec<_> = programs.iter().map(|program| program.path.as_path()).collect();
    let includes = args.include.iter().chain(&args.include_private).filter_map(|path| path.canonicalize().ok());
    let seen = train::run(&args.train, paths.iter().map(PathBuf::from).chain(includes).collect())?;

    let mut contents = Contents::new(Manifest::new(&paths, &args.host)?);
    if let Some(set) = programs.iter().find_map(Program::added_libc) {
        glibc::add_set(set, &mut contents)?;
    }
    let mut libraries = Libraries::default();
    programs.iter().try_for_each(|program| libraries.add_program(program, &mut contents))?;
    let (no_paths, private): (Vec<_>, _) = args.include_private.iter().partition(|path| path.as_os_str().is_empty());
    contents.privacy.takes_all = !no_paths.is_empty();
    // A folder comes before what lies in it, whose privacy it decides.
    args.include.sort_by_cached_key(|path| path.canonicalize().ok());
    let mut included = Vec::new();
    for path in private.iter().copied().chain(&args.include) {
        let files = contents.include(path, private.contains(&path));
        included.extend(files.with_context(|| format!("cannot include {}", Name::of_path(path)))?);
        contents.manifest.redirect(path)?;
    }
    included.iter().try_for_each(|file| libraries.add_included(file, &mut contents))?;
    libraries.add_opened(&seen.libraries(), &mut contents)?;
    glibc::add(&mut libraries, &loader, &mut contents)?;
    aliases::add(&libraries, &mut contents)?;
    drivers::note_if_unused(&args.host, &libraries, &mut contents)?;
    libraries.name_folders(&mut contents.manifest)?;
    contents.restore_folder_links()?;
    shared_places::separate(&mut contents)?;

    let size = write::write(&contents, &loader, &output, |top| verify::run(top, &contents, &libraries, &seen))?;
    let report = Report::new(&args.output, size, &programs, &libraries, &contents, &seen);
    args.format.print(&report, Report::write)?;
    Ok(ExitCode::SUCCESS)
}
