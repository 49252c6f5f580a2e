//! Running a command under myld, with MYLD_TRACE set.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result};
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::mkstemp;

use crate::commands;
use crate::output::Name;

/// As much of a `#!` line as the kernel reads.
const LONGEST_SHEBANG: u64 = 256;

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
    let mut start = Vec::new();
    File::open(&file)
        .and_then(|opened| opened.take(LONGEST_SHEBANG).read_to_end(&mut start))
        .with_context(|| format!("cannot read {}", Name::of_path(&file)))?;
    let interpreter = interpreter_of(&start);
    if !interpreter.is_empty() {
        log::warn!(
            "{} is a script. To follow what it starts too: myldctl usage -- myldctl run -- COMMAND",
            Name::of_path(&file)
        );
    }
    let leading = match interpreter.as_slice() {
        [] => vec!["--argv0".into(), name.clone(), "--".into()],
        // What env starts would be the system loader's to load.
        [env, program] if Path::new(env).ends_with("env") && is_plain_name(program) => vec![locate(program)?.into()],
        line => line.iter().map(Into::into).collect(),
    };
    Ok([&leading, &[file.into()][..], arguments].concat())
}

fn is_plain_name(word: &OsStr) -> bool {
    !word.as_bytes().iter().any(|byte| b" \t=".contains(byte))
}

/// The interpreter of a script, and its one argument if it has one.
fn interpreter_of(start: &[u8]) -> Vec<&OsStr> {
    let line = start.strip_prefix(b"#!").and_then(|rest| rest.split(|&byte| byte == b'\n').next());
    let words = line.into_iter().flat_map(|line| line.trim_ascii().splitn(2, u8::is_ascii_whitespace));
    words.map(|word| OsStr::from_bytes(word.trim_ascii())).collect()
}

fn locate(name: &OsStr) -> Result<PathBuf> {
    commands::find(name.as_ref()).with_context(|| Name::of_path(name).to_string())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_shebang_has_at_most_one_argument() {
        assert_eq!(super::interpreter_of(b"#! /bin/sh  -e -u \necho"), ["/bin/sh", "-e -u"]);
        assert!(super::interpreter_of(b"\x7fELF").is_empty());
    }
}
