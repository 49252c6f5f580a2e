//! `myldctl cache`: the folder is found, trusted and read by the loader's own code.

mod folder;
mod list;
mod warm;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Subcommand, ValueHint};

pub use self::folder::Summary;
use self::list::{Depth, Report};
use crate::output::Format;
use crate::system::LoaderChoice;

const EXAMPLES: &str = "\
Examples:
  myldctl cache list                     what is recorded, and whether it still holds
  myldctl cache warm clang gdb           make the next launches hits
  myldctl cache warm --mode image clang  the same, for MYLD_CACHE=image
  myldctl cache verify                   check every byte, the pages of images too
  myldctl cache clear

The folder is $MYLD_CACHE_DIR, else $XDG_CACHE_HOME/myld, else $HOME/.cache/myld.";

/// Show, fill, check or empty the launch cache
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// List the recorded launches, and whether each still holds
    List(Format),
    /// Record launches without running the programs. Exits with 1 if one cannot be recorded
    #[command(after_help = "Variables such as LD_LIBRARY_PATH must be as they will be for the launch. No constructor \
        runs, but IFUNC resolvers do: warm only programs that you would run.")]
    Warm {
        /// A path, or a name to look for in PATH
        #[arg(required = true, value_name = "PROGRAM", value_hint = ValueHint::CommandName)]
        programs: Vec<PathBuf>,
        /// What to record, in place of what MYLD_CACHE says
        #[arg(long, value_parser = ["closure", "image"])]
        mode: Option<String>,
        #[command(flatten)]
        loader: LoaderChoice,
        #[command(flatten)]
        format: Format,
    },
    /// Check every file against its checksums. Exits with 1 if one is damaged
    Verify(Format),
    /// Remove the cache's files. Running programs are not disturbed
    Clear,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let is_well = match args.action {
        Action::List(format) => {
            format.print(&Report::take(Depth::Launch)?, Report::write)?;
            true
        }
        Action::Verify(format) => {
            let report = Report::take(Depth::Pages)?;
            format.print(&report, Report::write_verdict)?;
            report.is_sound()
        }
        Action::Warm { programs, mode, loader, format } => {
            warm::run(&loader.find()?.path, &programs, mode.as_deref(), format)?
        }
        Action::Clear => {
            folder::clear()?;
            true
        }
    };
    Ok(if is_well { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
