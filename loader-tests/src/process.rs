//! The one place where the harness starts a process, be it a compiler, a tool or a fixture.

use std::ffi::OsStr;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus, Stdio};

const TIME_LIMIT: &str = "60s";

/// How `timeout` reports that the limit was reached.
pub(crate) const TIMED_OUT: i32 = 124;

/// A command with a time limit and an environment that does not depend on the user's.
pub(crate) fn command(words: &[impl AsRef<OsStr>]) -> Command {
    let mut command = Command::new("timeout");
    command.args(["--kill-after=5s", TIME_LIMIT]).args(words).stdin(Stdio::null());
    command.env_clear().env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin").env("MYLD_STRICT", "1");
    command
}

/// The status as a shell gives it: a signal counts as 128 plus its number.
pub(crate) fn shell_status(status: ExitStatus) -> i32 {
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap()
}
