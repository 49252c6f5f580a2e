//! Damaged files, limits, races and faults. With `MYLD_TEST_LONG` set, as `scripts/stress` does, each test takes its
//! long form and prints its figures beside glibc's.

mod contention;
mod damage;
mod edited;
mod faults;
mod graphs;
mod hardening;
mod limits;
mod synthetic;

use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, Stdio};

use loader_tests::{Lab, Outcome, host};

fn is_long() -> bool {
    std::env::var_os("MYLD_TEST_LONG").is_some()
}

fn short_or_long<T>(short: T, long: T) -> T {
    if is_long() { long } else { short }
}

fn myld() -> &'static str {
    host::loader().to_str().unwrap()
}

/// Writes past the test runner's capture.
fn report(figures: &str) {
    if is_long() {
        std::io::stderr().write_all(format!("figure: {figures}\n").as_bytes()).unwrap();
    }
}

const HUNG: i32 = 124;

/// For the thousands of launches of one test: it logs nothing, and a hang is an outcome like any other.
fn execute(folder: &Path, seconds: u32, line: &str) -> Outcome {
    let mut command = Command::new("timeout");
    command.args(["--kill-after=5", &seconds.to_string(), "env"]).args(shlex::split(line).unwrap());
    command.env_clear().envs([("PATH", "/usr/bin:/bin"), ("MYLD_STRICT", "1"), ("MYLD_CACHE", "off")]);
    let output = command.current_dir(folder).stdin(Stdio::null()).output().unwrap();
    let status = output.status.code().or(output.status.signal().map(|signal| 128 + signal)).unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    Outcome { status, stdout, stderr }
}

/// Whether the loader hung, was killed, or tripped over an assertion of its own.
fn broke_down(outcome: &Outcome) -> bool {
    let gave_up = ["internal error", "panicked", "Inconsistency detected"].map(|words| outcome.stderr.contains(words));
    outcome.status == HUNG || outcome.status > 128 || gave_up.contains(&true)
}

/// Quicker than `Lab::write`, for a file that is never executed.
fn store(lab: &Lab, name: &str, contents: &[u8]) {
    let path = lab.dir().join(name);
    let _ = std::fs::remove_file(&path);
    std::fs::write(path, contents).unwrap();
}
