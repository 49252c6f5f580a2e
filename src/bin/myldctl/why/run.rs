//! `myldctl why --failures`: runs a command, and explains each load that failed in it.

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use serde::Serialize;

use crate::failures::{self, Failure};
use crate::output::{Format, count};
use crate::traced;

#[derive(Serialize)]
struct Report {
    /// The command's own.
    status: u8,
    failures: Vec<Failure>,
}

pub fn explain_failures(loader: &Path, command: &[OsString], format: Format) -> Result<ExitCode> {
    let (events, run) = traced::with_descendants(loader, command)?;
    ensure!(!events.is_empty(), "nothing to report: the program is static, or cannot be started");
    let report = Report { status: run.status, failures: failures::in_trace(&events) };
    format.print(&report, |out, Report { status, failures }| {
        failures::write(out, failures)?;
        let loads = if failures.is_empty() { "no load".to_owned() } else { count(failures.len(), "load") };
        writeln!(out, "{loads} failed; the command ended with status {status}")
    })?;
    Ok(run.status.into())
}
