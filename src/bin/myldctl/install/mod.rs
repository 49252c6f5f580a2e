//! `myldctl install` and `uninstall`: myld as the loader of the whole system.
//!
//! Each is a list of steps. Every step leaves a system that starts programs, and is left out once it is done, so
//! either command can be killed anywhere, and either can then be run.

mod dpkg;
mod files;
mod initramfs;
mod plan;
mod self_test;
mod state;
mod step;

use std::fs::File;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, ensure};

use self::step::Step;
use crate::cache;
use crate::output::{self, Name};
use crate::system::{Loader, LoaderChoice};

const OTHER_WAYS: &str = "Nothing was changed. `myldctl run -- COMMAND` gives myld to a command and its children, \
    `patchelf --set-interpreter` to one program, and `myldctl bundle` makes a folder that brings it along.";

/// Make myld the system's loader, or upgrade it. Shows the changes first, and tests the loader before and after
#[derive(clap::Args)]
#[command(after_help = "Example:\n  sudo myldctl install\n\n\
    If programs no longer start, run `/usr/lib/myld/myldctl uninstall` in a shell that is still open.")]
pub struct InstallArgs {
    #[command(flatten)]
    consent: Consent,
    /// Switch nothing on, and do not ask: only bring an installation and the prebuilt closures up to date
    #[arg(long)]
    refresh: bool,
    #[command(flatten)]
    loader: LoaderChoice,
}

/// Make glibc's loader the system's again, and remove all that `install` has added
#[derive(clap::Args)]
#[command(after_help = "Example:\n  sudo myldctl uninstall --yes")]
pub struct UninstallArgs {
    #[command(flatten)]
    consent: Consent,
}

#[derive(clap::Args)]
struct Consent {
    /// Do not ask before changing the system
    #[arg(long, short)]
    yes: bool,
}

pub fn install(args: InstallArgs) -> Result<ExitCode> {
    let loader = args.loader.find()?;
    let status = if args.refresh && !state::is_installed() { ExitCode::SUCCESS } else { switch_to(&loader, &args)? };
    if status == ExitCode::SUCCESS {
        cache::refresh::run(&loader).context("cannot rebuild the prebuilt closures")?;
    }
    Ok(status)
}

fn switch_to(loader: &Loader, args: &InstallArgs) -> Result<ExitCode> {
    let refused = |error| anyhow!("cannot make myld the system's loader: {error:#}\n{OTHER_WAYS}");
    let _lock = lock().map_err(refused)?;
    let (steps, was_myld) = (plan::install(loader).map_err(refused)?, state::has_myld());
    if steps.is_empty() {
        return if args.refresh {
            Ok(ExitCode::SUCCESS)
        } else {
            conclude("This myld is the system's loader already.")
        };
    }
    if !show(&steps, args.consent.yes || args.refresh)? {
        return Ok(ExitCode::FAILURE);
    }
    if let Err(error) = apply(&steps, Some(loader)) {
        let undo = if was_myld { Ok(vec![Step::RemoveDrafts]) } else { plan::uninstall() };
        return Err(match undo.and_then(|steps| apply(&steps, None)) {
            Ok(()) => anyhow!("{error:#}\nThe system has the loader that it had."),
            Err(second) => anyhow!("{error:#}\nUndoing the rest failed too: {second:#}\nRun `myldctl uninstall`."),
        });
    }
    conclude("myld is the system's loader. `myldctl uninstall` undoes that.")
}

pub fn uninstall(args: UninstallArgs) -> Result<ExitCode> {
    let _lock = lock()?;
    let steps = plan::uninstall().context("cannot uninstall")?;
    if steps.is_empty() {
        return conclude("myld is not installed as the system's loader.");
    }
    if !show(&steps, args.consent.yes)? {
        return Ok(ExitCode::FAILURE);
    }
    apply(&steps, None)?;
    conclude("glibc's loader is the system's.")
}

/// Keeps two commands from interleaving their steps.
fn lock() -> Result<File> {
    ensure!(rustix::process::geteuid().is_root(), "only root may change the system's loader");
    let folder = state::link_folder();
    let locked = File::open(folder).and_then(|folder| folder.lock().map(|()| folder));
    locked.with_context(|| format!("cannot lock {}", Name::of_path(folder)))
}

/// Returns whether the user agrees.
fn show(steps: &[Step], agrees: bool) -> Result<bool> {
    output::print(|out| {
        writeln!(out, "This will:")?;
        steps.iter().try_for_each(|step| writeln!(out, "  {step}"))
    })?;
    if agrees {
        return Ok(true);
    }
    output::print(|out| write!(out, "Go on? [y/N] "))?;
    let mut answer = String::new();
    let agrees = io::stdin().read_line(&mut answer).is_ok() && ["y", "yes"].contains(&&*answer.trim().to_lowercase());
    if !agrees {
        // There is nowhere left to report a failure to.
        let _ = writeln!(io::stderr(), "\nNothing was changed. With --yes there is no question.");
    }
    Ok(agrees)
}

fn apply(steps: &[Step], loader: Option<&Loader>) -> Result<()> {
    rustix::process::umask(0o022.into());
    steps.iter().try_for_each(|step| step.apply(loader).with_context(|| format!("cannot {step}")))
}

fn conclude(line: &str) -> Result<ExitCode> {
    output::print(|out| writeln!(out, "{line}")).map(|()| ExitCode::SUCCESS)
}
