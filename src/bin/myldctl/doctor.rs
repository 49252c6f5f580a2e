//! `myldctl doctor`: whether myld supports this system, and the state of its cache.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use myld::arch::LOADER_PATH;
use serde::Serialize;

use crate::cache;
use crate::libc_sets::{AddedSet, added_sets};
use crate::output::{FAULT, Format, GOOD, Name, STRONG, paint};
use crate::paths::path_of;
use crate::system::{Loader, LoaderChoice};

/// Show the libc, whether myld supports it, and the state of the cache. Exits with 1 for an unsupported libc
#[derive(clap::Args)]
#[command(after_help = "Example:\n  MYLD_PROFILE=mine.profile myldctl doctor")]
pub struct Args {
    #[command(flatten)]
    loader: LoaderChoice,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Report {
    myld: Name,
    /// Whether programs get a myld without asking for one.
    is_system_loader: bool,
    libc: Libc,
    /// What `myldctl libc add` has stored.
    added_libcs: Vec<AddedSet>,
    cache: cache::Summary,
}

#[derive(Serialize)]
struct Libc {
    path: Name,
    supported: bool,
    profile: Option<&'static str>,
    /// Its fingerprint, and for an unsupported one what is wrong.
    description: Name,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let loader = args.loader.find()?;
    let libc = loader.judge_libc()?;
    let profile = libc.support.as_ref().ok().map(|profile| profile.name());
    let description = libc.support.map_or_else(|why| why, |profile| Name::of(profile.fingerprint().to_string()));
    let report = Report {
        myld: Name::of_path(&loader.path),
        is_system_loader: Loader::open(path_of(LOADER_PATH)).is_ok(),
        libc: Libc { path: libc.path, supported: profile.is_some(), profile, description },
        added_libcs: added_sets(),
        cache: cache::Summary::take(),
    };
    args.format.print(&report, write)?;
    Ok(if report.libc.supported { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn write(out: &mut dyn Write, report: &Report) -> io::Result<()> {
    let mut line = |label: &str, text: std::fmt::Arguments| writeln!(out, "{:9} {text}", paint(STRONG, label));
    let role = if report.is_system_loader { "is myld" } else { "is not myld" };
    line("myld", format_args!("{}", report.myld))?;
    line("system", format_args!("{} {role}", Name::of(LOADER_PATH)))?;
    line("libc", format_args!("{}", report.libc.path))?;
    line("", format_args!("{}", report.libc.description))?;
    match report.libc.profile {
        Some(profile) => line("", format_args!("{}, by the profile {profile}", paint(GOOD, "supported")))?,
        None => {
            line("", format_args!("{}: myld hands its programs over to its own loader", paint(FAULT, "unsupported")))?;
            line("", format_args!("for glibc 2.34 or later, `myldctl learn` makes a profile"))?;
        }
    }
    report.added_libcs.iter().try_for_each(|set| line("added", format_args!("{set}")))?;
    line("cache", format_args!("{}", report.cache))
}
