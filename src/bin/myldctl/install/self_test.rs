//! Whether the system's own programs run under a loader.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, bail, ensure};
use myld::arch::LOADER_PATH;

use super::files;
use super::state::{CANDIDATE, FOLDER, SHELL, link};
use crate::output::Name;
use crate::process::{self, Finished};
use crate::system::Loader;

const GREETING: [&str; 2] = ["-c", "echo $((6 * 7))"];

/// Between them they use NSS, gconv, dlopen and several libraries. Those that the system lacks are left out.
const COMMANDS: [&[&str]; 6] = [
    &[SHELL, GREETING[0], GREETING[1]],
    &["/bin/ls", "-ld", SHELL],
    &["/usr/bin/getent", "passwd", "0"],
    &["/usr/bin/iconv", "-f", "ISO-8859-2", "-t", "UTF-16", "/dev/null"],
    &["/usr/bin/dpkg", "--version"],
    &["/usr/lib/systemd/systemd", "--version"],
];

/// Compares the candidate with glibc's loader, and then has the kernel start it as an interpreter.
pub fn before_switch(reference: &Path) -> Result<()> {
    for words in COMMANDS.into_iter().filter(|words| Path::new(words[0]).exists()) {
        let expected = run(Command::new(reference).args(words))?;
        let seen = run(Command::new(CANDIDATE).args(words))?;
        ensure!(seen == expected, "`{}` runs otherwise under myld: {}", words.join(" "), describe(&seen));
    }
    let (mut shell, copy) = (fs::read(SHELL)?, Path::new(FOLDER).join("sh"));
    let interpreter = [LOADER_PATH, b"\0"].concat();
    let Some(start) = shell.windows(interpreter.len()).position(|window| window == interpreter) else {
        bail!("{SHELL} does not use {}", Name::of(LOADER_PATH));
    };
    shell[start..][..interpreter.len()].fill(0);
    shell[start..][..CANDIDATE.len()].copy_from_slice(CANDIDATE.as_bytes());
    files::write(&copy, &shell, 0o700)?;
    let result = greets(&mut Command::new(&copy));
    files::remove(copy)?;
    result
}

pub fn after_switch() -> Result<()> {
    greets(&mut Command::new(SHELL))?;
    ensure!(Loader::is_at(link()), "the system's loader is still not myld");
    let version = run(Command::new(link()).arg("--version"))?;
    ensure!(version.status.success(), "the system's loader does not run: {}", describe(&version));
    Ok(())
}

pub fn before_restoring(loader: &Path) -> Result<()> {
    greets(Command::new(loader).arg(SHELL))
}

fn greets(shell: &mut Command) -> Result<()> {
    let seen = run(shell.args(GREETING))?;
    ensure!(seen.status.success() && seen.output.ends_with(b"42\n"), "the shell does not run: {}", describe(&seen));
    Ok(())
}

fn run(command: &mut Command) -> Result<Finished> {
    process::finish(command.env_clear().env("MYLD_STRICT", "1").env("MYLD_CACHE", "off"))
}

fn describe(Finished { status, output }: &Finished) -> String {
    format!("{status}, after printing `{}`", Name::of(output.trim_ascii()))
}
