//! Running a command under myld, with MYLD_TRACE set.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::ExitStatusExt;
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
    pub process: u32,
    /// The one that it died of.
    pub signal: Option<i32>,
}

/// Returns the trace.
pub fn trace(loader: &Path, words: &[OsString]) -> Result<(Vec<u8>, Run)> {
    let (trace, mut command) = (TraceFile::new()?, alone(loader, words)?);
    let run = wait_for(trace.attach(&mut command))?;
    Ok((trace.read()?, run))
}

fn alone(loader: &Path, words: &[OsString]) -> Result<Command> {
    let mut command = Command::new(loader);
    command.args(loader_arguments(words)?);
    Ok(command)
}

/// The command through `myldctl run`, which covers all that it starts. A carried child starts even if its interpreter
/// is absent, which the kernel would report to nobody but its parent.
pub fn with_descendants(loader: &Path, words: &[OsString]) -> Result<Command> {
    if let Some(mut command) = process::under_loader(loader, "--carry")? {
        command.args(words);
        return Ok(command);
    }
    log::warn!("`myldctl run` does not work here, so the programs that the command starts are not covered");
    alone(loader, words)
}

pub struct TraceFile(Temporary);

impl TraceFile {
    pub fn new() -> Result<TraceFile> {
        Temporary::file(&std::env::temp_dir(), b"").map(TraceFile).context("cannot make a temporary file")
    }

    /// The command's output goes to standard error, to keep it out of a report.
    pub fn attach<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command.stdout(io::stderr()).env("MYLD_TRACE", self.0.path())
    }

    pub fn read(&self) -> io::Result<Vec<u8>> {
        fs::read(self.0.path())
    }
}

pub fn wait_for(command: &mut Command) -> Result<Run> {
    let (began, child) = (Instant::now(), command.spawn());
    raw::ignore_interrupts();
    let mut child = child.context("cannot run the command")?;
    let ended = child.wait()?;
    let (process, signal) = (child.id(), ended.signal());
    Ok(Run { ns: began.elapsed().as_nanos() as u64, status: process::status_code(ended), process, signal })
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

pub fn locate(name: &OsStr) -> Result<PathBuf> {
    commands::find(name.as_ref()).with_context(|| Name::of_path(name).to_string())
}
