//! Running a command under myld, with MYLD_TRACE set.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, anyhow};
use myld::runtime::command;

use crate::commands;
use crate::output::Name;
use crate::process::{self, raw};
use crate::temporary::Temporary;

pub struct Run {
    /// From before the fork to after the exit.
    pub ns: u64,
    /// As a shell would report it.
    pub status: u8,
}

/// Returns the trace.
pub fn trace(loader: &Path, words: &[OsString]) -> Result<(Vec<u8>, Run)> {
    let mut command = Command::new(loader);
    command.args(loader_arguments(words)?);
    record(&mut command)
}

/// The same through `myldctl run`, which covers all that the command starts. A carried child starts even if its
/// interpreter is absent, which the kernel would report to nobody but its parent.
pub fn with_descendants(loader: &Path, words: &[OsString]) -> Result<(Vec<u8>, Run)> {
    locate(words.first().context("no command")?)?;
    if let Some(mut command) = process::under_loader(loader, "--carry")? {
        return record(command.args(words));
    }
    log::warn!("`myldctl run` does not work here, so the programs that the command starts are not covered");
    trace(loader, words)
}

fn record(command: &mut Command) -> Result<(Vec<u8>, Run)> {
    let trace = Temporary::file(&std::env::temp_dir(), b"").context("cannot make a temporary file")?;
    let began = Instant::now();
    let child = command.stdout(io::stderr()).env("MYLD_TRACE", trace.path()).spawn();
    raw::ignore_interrupts();
    let status = process::status_code(child.context("cannot run the command")?.wait()?);
    let run = Run { ns: began.elapsed().as_nanos() as u64, status };
    Ok((fs::read(trace.path())?, run))
}

/// The loader would find a command or an interpreter too, but only after a first launch that is not to be measured.
fn loader_arguments(words: &[OsString]) -> Result<Vec<OsString>> {
    let (name, arguments) = words.split_first().context("no command")?;
    let file = locate(name)?;
    File::open(&file).with_context(|| format!("cannot read {}", Name::of_path(&file)))?;
    let given = command::Command { path: file.as_os_str().as_bytes().into(), words: vec![name.as_bytes().into()] };
    let command = given.without_scripts(commands::search_path().as_deref());
    let command::Command { path, mut words } = command.map_err(|error| anyhow!("{}", Name(error.headline())))?;
    if path != file.as_os_str().as_bytes() {
        log::warn!(
            "{} is a script. To follow what it starts too: myldctl usage -- myldctl run -- COMMAND",
            Name::of_path(&file)
        );
    }
    let leading = [b"--argv0".to_vec(), words.remove(0), b"--".to_vec(), path];
    Ok(leading.into_iter().chain(words).map(OsString::from_vec).chain(arguments.iter().cloned()).collect())
}

fn locate(name: &OsStr) -> Result<PathBuf> {
    commands::find(name.as_ref()).with_context(|| Name::of_path(name).to_string())
}
