//! Having the loader record a launch, and reading from its events how that went.

use std::io::{self, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::output::{FAULT, Name, paint};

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
    Recorded,
    #[serde(other)]
    Other,
}

/// How recording one program went.
#[derive(Default, Serialize)]
pub struct Recorded {
    program: Name,
    /// The mode in which the next launch is a hit.
    mode: Option<Name>,
    /// Why there is none.
    pub reason: Option<Name>,
    /// Another try may succeed in a moment.
    #[serde(skip)]
    pub is_transient: bool,
    /// Only the name of a prebuilt closure is told.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<Name>,
}

impl Recorded {
    pub fn of(program: &Path, outcome: Result<Recorded>) -> Recorded {
        let outcome = outcome.unwrap_or_else(|error| Recorded::refused(format!("{error:#}")));
        Recorded { program: Name::of_path(program), ..outcome }
    }

    fn refused(reason: impl AsRef<[u8]>) -> Recorded {
        Recorded { reason: Some(Name::of(reason)), ..Recorded::default() }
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

pub fn run(command: &mut Command) -> Result<Recorded> {
    let output = command.env_remove("LD_DEBUG").output();
    let output = output.with_context(|| format!("cannot run {}", Name::of_path(command.get_program())))?;
    log::debug!("{}: {}", Name::of_path(command.get_args().last().unwrap_or_default()), Name::of(&output.stderr));
    let mut outcome = Recorded::refused("the loader did not use its cache");
    // An IFUNC resolver may print too.
    let lines = output.stdout.split(|&byte| byte == b'\n');
    for event in lines.filter_map(|line| serde_json::from_slice(&line[line.iter().position(|&it| it == b'{')?..]).ok())
    {
        outcome = match event {
            Event::Failed { headline } => return Ok(Recorded::refused(headline)),
            Event::Cache { outcome: CacheOutcome::Other, reason, transient, .. } => {
                Recorded { is_transient: transient, ..Recorded::refused(reason) }
            }
            Event::Cache { outcome, mode, reason, .. } => {
                let file = (outcome == CacheOutcome::Recorded && !reason.is_empty()).then(|| Name::of(reason));
                Recorded { mode: Some(Name::of(mode)), file, ..Recorded::default() }
            }
        };
    }
    Ok(match (output.status.code(), output.stderr.trim_ascii_end()) {
        (Some(0), _) | (Some(1), []) => outcome,
        (_, []) => Recorded::refused(format!("the loader ended with {}", output.status)),
        (_, message) => Recorded::refused(message),
    })
}
