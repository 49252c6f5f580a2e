//! `myldctl check`: will these files load, here or in another root?

mod archive;
mod conda;
mod conflicts;
mod context;
mod excuses;
mod folder;
mod glibc;
mod input;
mod manylinux;
mod neighbours;
mod privilege;
mod report;
mod siblings;
mod text;
mod wheel;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::ValueHint;

use self::conflicts::Copies;
use self::input::Input;
use self::report::Report;
use self::text::View;
use crate::output::Format;
use crate::packages;
use crate::target::Target;

const EXAMPLES: &str = "\
Exits with 1 if a file has a fault. Warnings change the status only with --strict.

Examples:
  myldctl check build/bin/*
  myldctl check ./app --root /srv/debian11
  myldctl check .venv
  myldctl check --ignore '*cuda*' $CONDA_PREFIX
  myldctl check --host python3 dist/*.whl
  myldctl check --host ./editor plugins/";

/// Tell whether files will load, and list all that is missing
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Programs, libraries, commands in PATH, folders, virtual or conda environments, wheels or other zip files
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Check each library as a plug-in that this program opens. A virtual environment's default is its own Python
    #[arg(long, value_name = "PROGRAM", value_hint = ValueHint::FilePath)]
    host: Option<PathBuf>,
    /// Only warn of FILE's own undefined symbols, as for a plug-in whose host is not at hand
    #[arg(long)]
    allow_undefined: bool,
    /// Leave out the files that match a name, a folder or a path, in which `*` and `?` are wildcards
    #[arg(long, value_name = "PATTERN")]
    ignore: Vec<OsString>,
    /// Exit with 1 after a warning too
    #[arg(long)]
    strict: bool,
    /// Shorten no list: show every symbol, file and warning
    #[arg(long)]
    all: bool,
    /// Refuse a zip file whose binaries take more than this when unpacked
    #[arg(long, value_name = "MIB", default_value_t = 4096)]
    unpack_limit: u32,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    format: Format,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let inputs = input::open_all(&args.files, &args.target, args.host.as_deref(), u64::from(args.unpack_limit) << 20)?;
    let (mut reports, mut copies) = (Vec::<Report>::new(), Copies::default());
    reports.extend(inputs.iter().find_map(Input::faults_of_host));
    for input in &inputs {
        neighbours::check(input, args.allow_undefined, &args.ignore, &mut reports, &mut copies);
    }
    copies.warn(&mut reports);
    reports.retain(|report| !report.is_ignored);
    if let Some(input) = inputs.first() {
        packages::advise(&input.context.settings.files, reports.iter_mut().flat_map(|report| &mut report.faults));
    }
    inputs.iter().for_each(|input| input.rename(&mut reports));
    let view = View::new(&inputs, args.all, args.strict);
    args.format.print(&reports, |out, reports| view.write(out, reports))?;
    let passes = |report: &Report| report.ok && !(args.strict && report.warnings.iter().any(|it| view.counts(it)));
    Ok(if reports.iter().all(passes) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
