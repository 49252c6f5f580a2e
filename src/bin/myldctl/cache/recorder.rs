//! Having the loader record a launch, and reading from its events how that went.

use std::io::{self, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::output::{FAULT, Name, paint};

/// A launch that is in the cache.
pub struct Ready {
    pub mode: Name,
    /// Only the name of a prebuilt closure is told.
    pub file: Option<Name>,
}

/// Why a launch is not in the cache.
pub struct Refusal {
    pub reason: Name,
    /// Another try may succeed in a moment.
    pub is_transient: bool,
}

impl From<Name> for Refusal {
    fn from(reason: Name) -> Refusal {
        Refusal { reason, is_transient: false }
    }
}

pub type Outcome = Result<Ready, Refusal>;

/// What the loader prints with `--json`.
#[derive(Deserialize)]
#[serde(tag = "event", rename_all = "lowercase")]
enum Event {
    Cache {
        outcome: CacheOutcome,
        mode: String,
        reason: String,
        #[serde(default)]
        transient: bool,
    },
    Failed {
        headline: String,
    },
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum CacheOutcome {
    Hit,
    Miss,
    Recorded,
    Rejected,
    Skipped,
}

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
        let outcome = outcome.unwrap_or_else(|error| Err(Name::of(format!("{error:#}")).into()));
        let (mode, file, reason) = match outcome {
            Ok(Ready { mode, file }) => (Some(mode), file, None),
            Err(Refusal { reason, .. }) => (None, None, Some(reason)),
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

/// The loader's command, short of `--warm` or `--prebuild` and the program.
pub fn command(loader: &Path) -> Command {
    let mut command = Command::new(loader);
    command.arg("--json").stdin(Stdio::null());
    command
}

pub fn run(command: &mut Command) -> Result<Outcome> {
    let output = command.env_remove("LD_DEBUG").output();
    let output = output.with_context(|| format!("cannot run {}", Name::of_path(command.get_program())))?;
    log::debug!("{}: {}", Name::of_path(command.get_args().last().unwrap_or_default()), Name::of(&output.stderr));
    let message = Some(output.stderr.trim_ascii_end()).filter(|it| !it.is_empty() && !output.status.success());
    let mut outcome = Err(Name::of("the loader did not use its cache").into());
    // An IFUNC resolver may print too.
    for event in output.stdout.split(|&byte| byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok()) {
        outcome = match event {
            Event::Failed { headline } => return Ok(Err(Name::of(headline).into())),
            Event::Cache { outcome: kind @ (CacheOutcome::Hit | CacheOutcome::Recorded), mode, reason, .. } => {
                let is_name = kind == CacheOutcome::Recorded && !reason.is_empty();
                Ok(Ready { mode: Name::of(mode), file: is_name.then(|| Name::of(reason)) })
            }
            Event::Cache { reason, transient, .. } => {
                Err(Refusal { reason: Name::of(reason), is_transient: transient })
            }
        };
    }
    Ok(match (output.status.code(), message) {
        (_, Some(message)) => Err(Name::of(message).into()),
        (None, _) => Err(Name::of(format!("the loader ended with {}", output.status)).into()),
        _ => outcome,
    })
}
