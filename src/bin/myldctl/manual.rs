//! `myldctl completions` and `myldctl man`, which are made from the command line's own definition.

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{CommandFactory, ValueHint};

use crate::CommandLine;
use crate::output::{self, Name};

/// Print a shell's completions for myldctl
#[derive(clap::Args)]
#[command(after_help = "Example:\n  myldctl completions bash > ~/.local/share/bash-completion/completions/myldctl")]
pub struct CompletionsArgs {
    shell: clap_complete::Shell,
}

/// Write the manual pages of myld and myldctl
#[derive(clap::Args)]
#[command(after_help = "Example:\n  myldctl man ~/.local/share/man/man1")]
pub struct ManArgs {
    /// The folder for the pages; it is created if need be
    #[arg(value_name = "DIR", value_hint = ValueHint::DirPath)]
    folder: PathBuf,
}

pub fn completions(args: CompletionsArgs) -> Result<ExitCode> {
    // clap_complete panics if a write fails.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut CommandLine::command(), "myldctl", &mut script);
    output::print(|out| out.write_all(&script))?;
    Ok(ExitCode::SUCCESS)
}

pub fn man(args: ManArgs) -> Result<ExitCode> {
    fs::create_dir_all(&args.folder)
        .and_then(|()| clap_mangen::generate_to(CommandLine::command(), &args.folder))
        .and_then(|()| fs::write(args.folder.join("myld.1"), include_str!("myld.1")))
        .with_context(|| format!("cannot write the manual pages to {}", Name::of_path(&args.folder)))?;
    Ok(ExitCode::SUCCESS)
}
