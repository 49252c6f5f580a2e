//! `cache warm`: has the loader record launches in the user's own folder.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use myld::cache::Mode;
use myld::plan::CacheChoice;

use super::folder;
use super::recorder::{self, Recorded};
use super::verdict::build_of_launcher;
use crate::commands;
use crate::output::{Format, with_progress};
use crate::system::Loader;
use crate::target::OWN_PLAN;

/// By then even a file with timestamps in whole seconds is old enough to be recorded.
const PAUSES_FOR_NEW_FILES: [Duration; 2] = [Duration::from_millis(50), Duration::from_secs(1)];

/// Returns whether every launch is now in the cache.
pub fn run(loader: &Loader, programs: &[PathBuf], mode: Option<&str>, format: Format) -> Result<bool> {
    let chosen = if let CacheChoice::Chosen(mode) = OWN_PLAN.cache { mode } else { Mode::Closure };
    let mode = mode.and_then(|name| Mode::named(name.as_bytes())).unwrap_or(chosen);
    folder::open(&OWN_PLAN.user_store(mode))?;
    let report: Vec<_> = with_progress("recording", programs)
        .map(|program| Recorded::of(program, warm(loader, program, mode.name())))
        .collect();
    format.print(&report, |out, report| report.iter().try_for_each(|recorded| recorded.write(out)))?;
    Ok(report.iter().all(Recorded::is_ready))
}

fn warm(loader: &Loader, program: &Path, mode: &str) -> Result<Recorded> {
    // The path by which the kernel will know the program, since `$ORIGIN` comes from that.
    let program = commands::find(program)?.canonicalize()?;
    let other_build = build_of_launcher(program.as_os_str().as_bytes()).filter(|it| Some(&it[..]) != loader.build_id());
    ensure!(other_build.is_none(), "it is the launcher of a bundle that another build of myld made");
    let record = || recorder::run(recorder::command(&loader.path).arg("--warm").arg(&program).env("MYLD_CACHE", mode));
    // A program is often warmed just after it is built or installed, when its files are too new to be recorded.
    for pause in PAUSES_FOR_NEW_FILES {
        match record()? {
            outcome if outcome.is_transient => thread::sleep(pause),
            outcome => return Ok(outcome),
        }
    }
    record()
}
