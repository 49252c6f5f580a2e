//! Running other programs. myldctl asks std for what that has and rustix for the rest, as the loader does.

mod inherited;
mod parallel;
pub mod raw;
pub mod tracer;

use std::io::{self, ErrorKind, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Command, ExitCode, ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use myld::sys::Errno;

pub use self::parallel::in_parallel;
use crate::output::{self, Name};

/// A child that says nothing for this long has hung.
const PATIENCE: Duration = Duration::from_secs(30);

// As env(1) and shells have them, to keep them apart from the command's own.
const CANNOT_EXECUTE: u8 = 126;
const NOT_FOUND: u8 = 127;

#[derive(PartialEq)]
pub struct Finished {
    pub status: ExitStatus,
    /// Of both streams.
    pub output: Vec<u8>,
}

/// Runs a command that needs no input and may hang.
pub fn finish(command: &mut Command) -> Result<Finished> {
    let shown = Name::of_path(command.get_program());
    let (mut reader, writer) = UnixStream::pair()?;
    reader.set_read_timeout(Some(PATIENCE))?;
    let child =
        command.stdin(Stdio::null()).stdout(OwnedFd::from(writer.try_clone()?)).stderr(OwnedFd::from(writer)).spawn();
    // The command holds our ends for writing, which would keep the stream open.
    command.stdout(Stdio::null()).stderr(Stdio::null());
    let (mut child, mut output) = (child.with_context(|| format!("cannot run {shown}"))?, Vec::new());
    if reader.read_to_end(&mut output).is_err() {
        child.kill().and_then(|()| child.wait())?;
        bail!("{shown} hangs");
    }
    Ok(Finished { status: child.wait()?, output })
}

/// Returns only if that fails.
pub fn become_command(command: &mut Command) -> ExitCode {
    let error = inherited::pass_on(command).exec();
    output::complain(&anyhow!("{}: {error}", Name::of_path(command.get_program())));
    ExitCode::from(if error.kind() == ErrorKind::NotFound { NOT_FOUND } else { CANNOT_EXECUTE })
}

pub fn myldctl() -> Result<Command> {
    std::env::current_exe().map(Command::new).context("cannot find myldctl itself")
}

/// `myldctl run OPTION --`, if that works here.
pub fn under_loader(loader: &Path, option: &str) -> Result<Option<Command>> {
    let (mut tried, mut fresh) = (myldctl()?, myldctl()?);
    for command in [&mut tried, &mut fresh] {
        command.args(["run", option, "--loader"]).arg(loader).arg("--");
    }
    let works = tried.arg(fresh.get_program()).arg("--version").output().is_ok_and(|it| it.status.success());
    Ok(works.then_some(fresh))
}

/// As a shell would report it.
pub fn status_code(status: ExitStatus) -> u8 {
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or_default() as u8
}

/// The loader links rustix too, so it is built without std's traits.
pub fn os_error(errno: Errno) -> io::Error {
    io::Error::from_raw_os_error(errno.raw_os_error())
}
