//! `cache warm`: has the loader record launches in the user's own folder.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use myld::cache::{Mode, Unusable};
use myld::text;

use super::folder::{Place, locate, wanted_mode};
use super::recorder::{self, Outcome, Recorded};
use crate::commands;
use crate::output::{Format, with_progress};

/// By then even a file with timestamps in whole seconds is old enough to be recorded.
const PAUSES_FOR_NEW_FILES: [Duration; 2] = [Duration::from_millis(50), Duration::from_secs(1)];

/// Returns whether every launch is now in the cache.
pub fn run(loader: &Path, programs: &[PathBuf], mode: Option<&str>, format: Format) -> Result<bool> {
    let mode = mode.and_then(|name| Mode::named(name.as_bytes())).unwrap_or_else(wanted_mode);
    Place::Own(locate(mode)).open()?;
    let report: Vec<_> = with_progress("recording", programs)
        .map(|program| Recorded::new(program, warm(loader, program, mode.name())))
        .collect();
    format.print(&report, |out, report| report.iter().try_for_each(|recorded| recorded.write(out)))?;
    Ok(report.iter().all(Recorded::is_ready))
}

fn warm(loader: &Path, program: &Path, mode: &str) -> Result<Outcome> {
    // The path by which the kernel will know the program, since `$ORIGIN` comes from that.
    let program = commands::find(program)?.canonicalize()?;
    let record = || recorder::run(Command::new(loader).arg("--warm").arg(&program).env("MYLD_CACHE", mode));
    // A program is often warmed just after it is built or installed, when its files are too new to be recorded.
    let too_recent = text![Unusable::TooRecent(Vec::new())];
    for pause in PAUSES_FOR_NEW_FILES {
        match record()? {
            Err(reason) if reason.0.ends_with(&too_recent) => thread::sleep(pause),
            outcome => return Ok(outcome),
        }
    }
    record()
}
