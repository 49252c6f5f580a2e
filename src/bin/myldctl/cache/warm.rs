//! `cache warm`: has the loader record launches, and reads from its LD_DEBUG lines how that went.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result};
use myld::cache::Unusable;
use myld::text;
use serde::Serialize;

use super::folder;
use crate::commands;
use crate::output::{FAULT, Format, Name, paint, with_progress};

/// By then even a file with timestamps in whole seconds is old enough to be recorded.
const PAUSES_FOR_NEW_FILES: [Duration; 2] = [Duration::from_millis(50), Duration::from_secs(1)];

#[derive(Serialize)]
struct Warmed {
    program: Name,
    /// The mode in which the next launch is a hit.
    mode: Option<Name>,
    /// Why there is none.
    reason: Option<Name>,
}

/// The mode that the cache now has for a program, or why it has none.
type Outcome = Result<Name, Name>;

/// Returns whether every launch is now in the cache.
pub fn run(loader: &Path, programs: &[PathBuf], mode: Option<&str>, format: Format) -> Result<bool> {
    folder::open()?;
    let wants_images = env::var_os("MYLD_CACHE").is_some_and(|mode| mode == "image");
    let mode = mode.unwrap_or(if wants_images { "image" } else { "closure" });
    let mut report = Vec::new();
    for program in with_progress("recording", programs) {
        let outcome = warm(loader, program, mode).unwrap_or_else(|error| Err(Name::of(format!("{error:#}"))));
        report.push(Warmed { program: Name::of_path(program), mode: outcome.clone().ok(), reason: outcome.err() });
    }
    format.print(&report, |out, report| {
        report.iter().try_for_each(|Warmed { program, mode, reason }| match reason {
            None => writeln!(out, "{program}: {} is ready", mode.clone().unwrap_or_default()),
            Some(reason) => writeln!(out, "{program}: {}: {reason}", paint(FAULT, "not recorded")),
        })
    })?;
    Ok(report.iter().all(|warmed| warmed.reason.is_none()))
}

fn warm(loader: &Path, program: &Path, mode: &str) -> Result<Outcome> {
    // The path by which the kernel will know the program, since `$ORIGIN` comes from that.
    let program = commands::find(program)?.canonicalize()?;
    // A program is often warmed just after it is built or installed, when its files are too new to be recorded.
    let too_recent = text![Unusable::TooRecent(Vec::new())];
    for pause in PAUSES_FOR_NEW_FILES {
        match record(loader, &program, mode)? {
            Err(reason) if reason.0.ends_with(&too_recent) => thread::sleep(pause),
            outcome => return Ok(outcome),
        }
    }
    record(loader, &program, mode)
}

fn record(loader: &Path, program: &Path, mode: &str) -> Result<Outcome> {
    let mut command = Command::new(loader);
    // Without MYLD_STRICT, a program on an unsupported libc would be handed over and run.
    command.arg("--warm").arg(program).env("MYLD_CACHE", mode).env("MYLD_STRICT", "1");
    command.env_remove("LD_DEBUG").env_remove("LD_DEBUG_OUTPUT").stdin(Stdio::null());
    let output = command.output().with_context(|| format!("cannot run {}", Name::of_path(loader)))?;
    log::debug!("{}: {}", Name::of_path(program), Name::of(&output.stderr));
    let lines = output.stderr.trim_ascii_end().split(|&byte| byte == b'\n');
    Ok(if output.status.success() {
        last_cache_event(&lines.filter_map(debug_text).collect::<Vec<_>>())
    } else {
        Err(headline(lines).unwrap_or_else(|| Name::of(format!("the loader ended with {}", output.status))))
    })
}

/// What follows the process id, if this is a line of LD_DEBUG.
fn debug_text(line: &[u8]) -> Option<&[u8]> {
    let line = line.trim_ascii_start();
    line[line.iter().take_while(|byte| byte.is_ascii_digit()).count()..].strip_prefix(b":\t")
}

/// An event is `cache: MODE OUTCOME[: REASON]`. A path in the reason can make it several lines.
fn last_cache_event(lines: &[&[u8]]) -> Outcome {
    let start = lines.iter().rposition(|line| line.starts_with(b"cache: "));
    let event = start.map(|start| lines[start..].join(&b'\n')).unwrap_or_default();
    match event.splitn(4, |&byte| byte == b' ').collect::<Vec<_>>()[..] {
        [_, mode, b"hit" | b"hit:" | b"recorded" | b"recorded:", ..] => Ok(Name::of(mode)),
        [_, _, _, reason] => Err(Name::of(reason)),
        _ => Err(Name::of("the loader did not use its cache")),
    }
}

/// The loader's message, without the indented lines that explain it.
fn headline<'a>(lines: impl Iterator<Item = &'a [u8]>) -> Option<Name> {
    let message = lines.filter(|line| debug_text(line).is_none()).take_while(|line| !line.starts_with(b"  "));
    let message = message.collect::<Vec<_>>().join(&b'\n');
    (!message.is_empty()).then_some(Name(message))
}
