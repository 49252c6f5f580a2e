//! Running a command under myld, with MYLD_TRACE set.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;
use std::{env, io};

use anyhow::{Context, Result, anyhow};
use myld::runtime;
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::mkstemp;

use crate::commands;
use crate::output::Name;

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

/// The same through `myldctl run`, which covers all that the command starts. Without namespaces, it covers only itself.
pub fn with_descendants(loader: &Path, words: &[OsString]) -> Result<(Vec<u8>, Run)> {
    locate(words.first().context("no command")?)?;
    let myldctl = std::env::current_exe().context("cannot find myldctl itself")?;
    let run = || {
        let mut command = Command::new(&myldctl);
        command.args(["run", "--loader"]).arg(loader).arg("--");
        command
    };
    if run().arg(&myldctl).arg("--version").output().is_ok_and(|tried| tried.status.success()) {
        return record(run().args(words));
    }
    log::warn!("`myldctl run` does not work here, so the programs that the command starts are not covered");
    trace(loader, words)
}

fn record(command: &mut Command) -> Result<(Vec<u8>, Run)> {
    command.stdout(io::stderr());
    let (file, path) =
        mkstemp(&std::env::temp_dir().join("myld-trace-XXXXXX")).context("cannot make a temporary file")?;
    drop(file);
    let traced = wait_for(command.env("MYLD_TRACE", &path)).and_then(|run| Ok((fs::read(&path)?, run)));
    let _ = fs::remove_file(&path);
    traced.context("cannot run the command")
}

fn wait_for(command: &mut Command) -> io::Result<Run> {
    let began = Instant::now();
    let mut child = command.spawn()?;
    // Ctrl-C ends a server or a shell, and the report still follows.
    SigSet::from(Signal::SIGINT).thread_block()?;
    let status = child.wait()?;
    let status = status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or_default();
    Ok(Run { ns: began.elapsed().as_nanos() as u64, status: status as u8 })
}

/// The loader would find a command or an interpreter too, but only after a first launch that is not to be measured.
fn loader_arguments(words: &[OsString]) -> Result<Vec<OsString>> {
    let (name, arguments) = words.split_first().context("no command")?;
    let file = locate(name)?;
    File::open(&file).with_context(|| format!("cannot read {}", Name::of_path(&file)))?;
    let given = runtime::Command { path: file.as_os_str().as_bytes().into(), words: vec![name.as_bytes().into()] };
    let search_path = env::var_os("PATH");
    let command = given.without_scripts(search_path.as_deref().map(OsStr::as_bytes));
    let runtime::Command { path, mut words } = command.map_err(|error| anyhow!("{}", Name(error.headline())))?;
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
