//! `myldctl why --failures`: runs a command, and explains its failed loads, its clashes and its crashes.

mod crash;
mod history;
mod interpreter;
mod rebuild;
mod watch;

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use serde::Serialize;

use self::crash::Crash;
use self::history::Histories;
use self::rebuild::ClashFinder;
use crate::clash;
use crate::failures::{self, Failure};
use crate::finding::Finding;
use crate::output::{Format, WARNING, count, paint};
use crate::traced::{self, TraceFile};

#[derive(Serialize)]
struct Report {
    /// The command's own.
    status: u8,
    failures: Vec<Failure>,
    missing_interpreters: Vec<Finding>,
    clashes: Vec<Finding>,
    crashes: Vec<Crash>,
}

pub fn explain_failures(loader: &Path, words: &[OsString], may_ptrace: bool, format: Format) -> Result<ExitCode> {
    let (program, trace) = (traced::locate(&words[0])?, TraceFile::new()?);
    let command = traced::with_descendants(loader, words)?;
    let (mut finder, may_ptrace) = (ClashFinder::new()?, may_ptrace && !watch::loses_privileges(&program));
    let (status, crashes) = watch::run(command, &trace, &mut finder, may_ptrace)?;
    let events = trace.read()?;
    let histories = Histories::read(&events);
    let executed = [program.as_os_str().as_bytes()].into_iter().chain(histories.executed.iter().map(Vec::as_slice));
    let missing_interpreters = interpreter::missing_among(executed);
    ensure!(
        !(events.is_empty() && missing_interpreters.is_empty() && crashes.is_empty()),
        "nothing to report: the program is static, or cannot be started"
    );
    let clashes = clash::merge(histories.all().iter().flat_map(|history| finder.clashes_in(history).to_vec()));
    let clashes = clashes.into_iter().map(|clash| clash.finding).collect();
    let report = Report { status, failures: failures::in_trace(&events), missing_interpreters, clashes, crashes };
    format.print(&report, |out, report| report.write(out))?;
    Ok(status.into())
}

impl Report {
    fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        failures::write(out, &self.failures)?;
        self.missing_interpreters.iter().try_for_each(|finding| finding.write_as_fault(out))?;
        for clash in &self.clashes {
            writeln!(out, "{} {}", paint(WARNING, "warning:"), clash.message)?;
            clash.write_details(out, false)?;
        }
        self.crashes.iter().try_for_each(|crash| crash.write(out))?;
        let counted = |number: usize, one: &str, several: &str| {
            (number > 0).then(|| format!("{number} {}", if number == 1 { one } else { several }))
        };
        let parts = [
            (!self.failures.is_empty()).then(|| format!("{} failed", count(self.failures.len(), "load"))),
            counted(self.missing_interpreters.len(), "missing interpreter", "missing interpreters"),
            counted(self.clashes.len(), "clash", "clashes"),
            counted(self.crashes.len(), "process died of a signal", "processes died of signals"),
        ];
        let parts: Vec<String> = parts.into_iter().flatten().collect();
        let summary = if parts.is_empty() { "no load failed".to_owned() } else { parts.join(", ") };
        writeln!(out, "{summary}; the command ended with status {}", self.status)
    }
}
