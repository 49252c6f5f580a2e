//! `myldctl cache`: the folder is found, trusted and read by the loader's own code.

mod build;
mod folder;
mod list;
pub mod recorder;
pub mod refresh;
mod train;
mod verdict;
mod warm;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Subcommand, ValueHint};
use myld::cache::Store;

use self::build::{Builder, Destination};
pub use self::folder::Summary;
use self::list::{Depth, Report};
use crate::output::Format;
use crate::system::LoaderChoice;

const EXAMPLES: &str = "\
Examples:
  myldctl cache list                     what is recorded, and whether it still holds
  myldctl cache warm clang gdb           make the next launches hits
  myldctl cache warm --mode image clang  the same, for MYLD_CACHE=image
  myldctl cache build --all              prebuild closures, which outlast a reboot
  myldctl cache train -- ffmpeg -version the same for one command, and note what to read ahead
  myldctl cache verify                   check every byte, the pages of images too
  myldctl cache prune                    forget programs that are gone
  myldctl cache clear

Closures are kept in $XDG_RUNTIME_DIR/myld, else in /dev/shm/myld-UID.
Images are kept in $XDG_CACHE_HOME/myld, else in $HOME/.cache/myld.
$MYLD_CACHE_DIR takes the place of both.
Prebuilt closures are read from $MYLD_PREBUILT and /var/cache/myld.";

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
    List(Inspection),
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
    /// Make prebuilt closures, which outlast a reboot and a copy. Runs no code. Exits with 1 if one cannot be made
    #[command(after_help = "Variables such as LD_LIBRARY_PATH must be as they will be for the launch.")]
    Build {
        /// A path, or a name to look for in PATH
        #[arg(required_unless_present = "all", value_name = "PROGRAM", value_hint = ValueHint::CommandName)]
        programs: Vec<PathBuf>,
        /// Take the programs in PATH and in the system's folders that have libraries enough to gain
        #[arg(long, conflicts_with = "programs")]
        all: bool,
        #[command(flatten)]
        destination: Destination,
        #[command(flatten)]
        loader: LoaderChoice,
        #[command(flatten)]
        format: Format,
    },
    /// Run a command once, prebuild a closure for each program that it starts, and note what to read ahead
    ///
    /// That includes the data files and folders that a script or module uses.
    /// Exits with the command's status. The command runs under ptrace, as it would under strace.
    Train {
        #[command(flatten)]
        destination: Destination,
        #[command(flatten)]
        loader: LoaderChoice,
        /// The command and its arguments
        #[arg(required = true, trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
        command: Vec<OsString>,
    },
    /// Check every file against its checksums. Exits with 1 if one is damaged
    Verify(Inspection),
    /// Remove the files of programs that have been deleted or replaced, and those of another release
    Prune(Choice),
    /// Remove the cache's files. Running programs are not disturbed
    Clear(Choice),
}

#[derive(clap::Args)]
struct Inspection {
    #[command(flatten)]
    loader: LoaderChoice,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
struct Choice {
    /// Work on a folder of prebuilt closures, in place of your own cache [default: /var/cache/myld]
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    prebuilt: Option<Option<PathBuf>>,
}

impl Choice {
    fn stores(&self) -> Vec<Store<'_>> {
        let Some(path) = &self.prebuilt else { return folder::user_stores() };
        vec![folder::prebuilt_store(path.as_deref().unwrap_or(build::system_folder()))]
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    let is_well = match args.action {
        Action::List(Inspection { loader, format }) => {
            format.print(&Report::take(Depth::Launch, &loader)?, Report::write)?;
            true
        }
        Action::Verify(Inspection { loader, format }) => {
            let report = Report::take(Depth::Pages, &loader)?;
            format.print(&report, Report::write_verdict)?;
            report.is_sound()
        }
        Action::Warm { programs, mode, loader, format } => {
            warm::run(&loader.find()?, &programs, mode.as_deref(), format)?
        }
        Action::Build { programs, all, destination, loader, format } => {
            let loader = loader.find()?;
            let builder = Builder::new(&loader.path, &destination)?;
            if all { builder.build_all(format).map(|()| true)? } else { builder.build_named(&programs, format)? }
        }
        Action::Train { destination, loader, command } => {
            return train::run(&Builder::new(&loader.find()?.path, &destination)?, &command);
        }
        Action::Prune(choice) => folder::remove(&choice.stores(), folder::is_useless).map(|()| true)?,
        Action::Clear(choice) => folder::remove(&choice.stores(), |_, _, _| true).map(|()| true)?,
    };
    Ok(if is_well { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
