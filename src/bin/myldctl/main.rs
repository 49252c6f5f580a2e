//! Everything about loading that a launch does not need. One module for each subcommand.

mod bundle;
mod cache;
mod check;
mod clash;
mod commands;
mod compression;
mod doctor;
mod failures;
mod finding;
mod info;
mod inspect;
mod install;
mod learn;
mod libc_sets;
mod manual;
mod output;
mod packages;
mod paths;
mod permissions;
mod process;
mod run;
mod system;
mod target;
mod temporary;
mod traced;
mod tree;
mod usage;
mod why;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// The status when a command could not do its work; 1 is for what a command finds to be wrong.
const TROUBLE: u8 = 2;

const EXAMPLES: &str = "\
Examples:
  myldctl tree /usr/bin/curl            what it loads, and the rule that finds each library
  myldctl why /usr/bin/curl libz.so.1   who needs a library
  myldctl why /usr/bin/curl malloc      who uses a symbol, and who provides it
  myldctl why --failures -- ./app       every load that fails in a command, and why
  myldctl check .venv                   whether every extension module will import
  myldctl check ./app --root /srv/old   whether it will load in another root
  myldctl info libshape.so --exports    what it offers to others
  myldctl usage -- curl --version       where the time of a launch goes
  myldctl run -- make -j8               a whole build with myld as the loader
  myldctl install                       myld as the loader of the whole system
  myldctl libc add libc6_*.deb          a newer glibc, for the programs that need one
  myldctl bundle --output video ffmpeg  a folder that runs on any Linux";

/// Explain how programs load, and manage the myld dynamic loader
#[derive(Parser)]
#[command(name = "myldctl", version, after_help = EXAMPLES)]
struct CommandLine {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Tree(tree::Args),
    Why(why::Args),
    Check(check::Args),
    Info(info::Args),
    Usage(usage::Args),
    Run(run::Args),
    Install(install::InstallArgs),
    Uninstall(install::UninstallArgs),
    Bundle(bundle::Args),
    Libc(libc_sets::Args),
    Cache(cache::Args),
    Doctor(doctor::Args),
    Learn(learn::Args),
    Completions(manual::CompletionsArgs),
    Man(manual::ManArgs),
    #[command(hide = true)]
    Tracee {
        #[arg(required = true, trailing_var_arg = true)]
        command: Vec<OsString>,
    },
}

fn main() -> ExitCode {
    output::start_log();
    let result = match CommandLine::parse().command {
        Command::Tree(args) => tree::run(args),
        Command::Why(args) => why::run(args),
        Command::Check(args) => check::run(args),
        Command::Info(args) => info::run(args),
        Command::Usage(args) => usage::run(args),
        Command::Run(args) => run::run(args),
        Command::Install(args) => install::install(args),
        Command::Uninstall(args) => install::uninstall(args),
        Command::Bundle(args) => bundle::run(args),
        Command::Libc(args) => libc_sets::run(args),
        Command::Cache(args) => cache::run(args),
        Command::Doctor(args) => doctor::run(args),
        Command::Learn(args) => learn::run(args),
        Command::Completions(args) => manual::completions(args),
        Command::Man(args) => manual::man(args),
        Command::Tracee { command } => process::tracer::be_traced(&command),
    };
    result.unwrap_or_else(|error| {
        output::complain(&error);
        ExitCode::from(TROUBLE)
    })
}
