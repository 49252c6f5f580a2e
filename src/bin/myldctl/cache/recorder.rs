//! Having the loader record a launch, and reading from its LD_DEBUG lines how that went.

use std::io::{self, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use serde::Serialize;

use crate::output::{FAULT, Name, paint};

/// A launch that is in the cache.
pub struct Ready {
    pub mode: Name,
    /// Only the name of a prebuilt closure is told.
    pub file: Option<Name>,
}

/// Or why it is not.
pub type Outcome = Result<Ready, Name>;

#[derive(Serialize)]
pub struct Recorded {
    program: Name,
    /// The mode in which the next launch is a hit.
    mode: Option<Name>,
    /// Why there is none.
    reason: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<Name>,
}

impl Recorded {
    pub fn new(program: &Path, outcome: Result<Outcome>) -> Recorded {
        let outcome = outcome.unwrap_or_else(|error| Err(Name::of(format!("{error:#}"))));
        let (mode, file, reason) = match outcome {
            Ok(Ready { mode, file }) => (Some(mode), file, None),
            Err(reason) => (None, None, Some(reason)),
        };
        Recorded { program: Name::of_path(program), mode, reason, file }
    }

    pub fn is_ready(&self) -> bool {
        self.reason.is_none()
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let Recorded { program, mode, reason, .. } = self;
        match (reason, mode.clone().unwrap_or_default()) {
            (None, mode) if mode.0 == b"prebuilt" => writeln!(out, "{program}: prebuilt closure is ready"),
            (None, mode) => writeln!(out, "{program}: {mode} is ready"),
            (Some(reason), _) => writeln!(out, "{program}: {}: {reason}", paint(FAULT, "not recorded")),
        }
    }
}

/// `command` is the loader, with `--warm` or `--prebuild`.
pub fn run(command: &mut Command) -> Result<Outcome> {
    // Without MYLD_STRICT, an older loader would hand over a program on an unsupported libc, and so run it.
    command.env("MYLD_STRICT", "1").env_remove("LD_DEBUG").env_remove("LD_DEBUG_OUTPUT").stdin(Stdio::null());
    let output = command.output().with_context(|| format!("cannot run {}", Name::of_path(command.get_program())))?;
    log::debug!("{}: {}", Name::of_path(command.get_args().last().unwrap_or_default()), Name::of(&output.stderr));
    let lines = output.stderr.trim_ascii_end().split(|&byte| byte == b'\n');
    let event = last_cache_event(&lines.clone().filter_map(debug_text).collect::<Vec<_>>());
    Ok(match (output.status.code(), headline(lines)) {
        (Some(0), _) | (Some(1), None) => event,
        (_, headline) => Err(headline.unwrap_or_else(|| Name::of(format!("the loader ended with {}", output.status)))),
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
        [_, mode, b"recorded:", file] => Ok(Ready { mode: Name::of(mode), file: Some(Name::of(file)) }),
        [_, mode, b"hit" | b"hit:" | b"recorded", ..] => Ok(Ready { mode: Name::of(mode), file: None }),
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
