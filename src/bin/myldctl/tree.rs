//! `myldctl tree`

use std::path::PathBuf;
use std::process::ExitCode;

use crate::inspect::Target;
use crate::output::{FAINT, FAULT, Format, GOOD, Name, STRONG, WARNING, paint};

/// Show what a file loads
#[derive(clap::Args)]
pub struct Args {
    /// A program or library
    file: PathBuf,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    format: Format,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let inspection = args.target.inspect(&args.file)?;
    let _ = (&inspection.settings, FAINT, FAULT, GOOD, WARNING);
    let paths: Vec<Name> = inspection.graph().nodes().map(|node| Name::of(node.object.path())).collect();
    args.format
        .print(&paths, |out, paths| paths.iter().try_for_each(|path| writeln!(out, "{}", paint(STRONG, path))))?;
    Ok(ExitCode::SUCCESS)
}
