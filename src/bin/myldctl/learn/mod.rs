//! `myldctl learn`: a profile from a stripped libc and its own loader.
//!
//! The C program in probe/ runs under that loader and dumps its structures. One module for each structure finds the
//! fields in those dumps, and `self_test` then compares myld with that loader. `processor` knows the rest.

#[cfg(target_arch = "aarch64")]
mod aarch64;
mod draft;
mod global;
mod link_map;
mod probe;
mod read_only;
mod report;
mod self_test;
pub mod store;
mod thread;
mod tunables;
mod unknown_libc;
#[cfg(target_arch = "x86_64")]
mod x86_64;

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::ValueHint;
use myld::glibc::profile::learned::ProfileFolder;

#[cfg(target_arch = "aarch64")]
use self::aarch64 as processor;
use self::unknown_libc::UnknownLibc;
#[cfg(target_arch = "x86_64")]
use self::x86_64 as processor;
use crate::output::{self, Name};
use crate::paths::path_of;
use crate::system::{self, Loader, LoaderChoice};

const NAME: &str = "learned";

/// Make a profile, so that myld can load a libc that it does not know. Runs the code of that libc and of its loader
///
/// The profile is kept only if a self-test then behaves under myld as it does under libc's own loader. It is stored
/// where myld finds it: in /etc/myld/profiles for root, and otherwise in $XDG_DATA_HOME/myld/profiles.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  myldctl learn\n  myldctl learn --libc lib/libc.so.6 --output app.profile")]
pub struct Args {
    /// A libc.so.6 that you trust, with its own loader beside it [default: the system's]
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    libc: Option<PathBuf>,
    /// Write the profile to this file, for MYLD_PROFILE, and store it nowhere else
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    output: Option<PathBuf>,
    #[command(flatten)]
    loader: LoaderChoice,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let myld = args.loader.find()?;
    let libc = args.libc.map_or_else(|| myld.judge_libc().map(|libc| path_of(&libc.path.0).into()), Ok)?;
    let unknown = UnknownLibc::open(&libc)?;
    let Some(path) = args.output else {
        let (folder, name) = (store::usual_folder(&system::reader())?, unknown.file_name()?);
        let path = store::save(&folder, &name, &unknown.learn(NAME, &myld)?)?;
        output::print(|out| writeln!(out, "learned {}; stored {}", Name::of_path(&libc), Name::of_path(&path)))?;
        return Ok(ExitCode::SUCCESS);
    };
    let is_one_word = |stem: &&str| !stem.is_empty() && stem.bytes().all(|byte| byte.is_ascii_graphic());
    let name = path.file_stem().and_then(OsStr::to_str).filter(is_one_word).unwrap_or(NAME);
    fs::write(&path, unknown.learn(name, &myld)?).with_context(|| format!("cannot write {}", Name::of_path(&path)))?;
    Ok(ExitCode::SUCCESS)
}

/// Learns `libc` for every user. `note` is told where the profile will be, before it is there.
pub fn store_for_system(libc: &Path, myld: &Loader, note: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let (unknown, folder) = (UnknownLibc::open(libc)?, system::reader().system_folder());
    let (name, text) = (unknown.file_name()?, unknown.learn(NAME, myld)?);
    note(&store::path_in(&folder, &name))?;
    store::save(&folder, &name, &text).map(drop)
}

/// Self-tests a libc, and stores a profile for it unless a built-in one fits.
pub fn make_usable(libc: &Path, myld: &Loader) -> Result<()> {
    let subject = UnknownLibc::open(libc)?;
    if let Some(profile) = myld.built_in_profile(subject.object()) {
        return subject.test(profile, myld);
    }
    let (folder, name) = (store::usual_folder(&system::reader())?, subject.file_name()?);
    store::save(&folder, &name, &subject.learn(NAME, myld)?).map(drop)
}

/// A learned profile that a command is about to need.
pub struct Provided {
    pub path: PathBuf,
    /// Whether the loader finds it whatever a process does to its environment.
    pub is_always_found: bool,
}

/// The stored profile of a libc that no built-in one fits. It is learned if there is none yet.
pub fn provide(libc: &Path, myld: &Loader) -> Result<Provided> {
    let (unknown, reader) = (UnknownLibc::open(libc)?, system::reader());
    let (name, temporary) = (unknown.file_name()?, store::temporary_folder(&reader)?);
    let fits = |profile: &'static _| myld.check_that_it_picks(profile, unknown.object()).is_ok();
    let provided = |folder: ProfileFolder| Provided {
        path: store::path_in(&folder, &name),
        is_always_found: folder == reader.system_folder() || Some(&folder) == reader.account_folder().as_ref(),
    };
    if let Ok(found) = reader.find(&name, fits) {
        return Ok(provided(found.folder));
    }
    if temporary.read(&name).ok().flatten().is_some_and(fits) {
        return Ok(provided(temporary));
    }
    let text = unknown.learn(NAME, myld)?;
    let save = |folder: ProfileFolder| store::save(&folder, &name, &text).map(|_| provided(folder));
    let saved = store::usual_folder(&reader).and_then(save).or_else(|error| {
        log::warn!("{error:#}; using a temporary folder");
        save(temporary)
    });
    saved.inspect(|it| log::info!("learned {}; stored {}", Name::of_path(libc), Name::of_path(&it.path)))
}
