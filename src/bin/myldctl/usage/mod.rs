//! `myldctl usage`: where a command's loading time and dirty pages went.

mod advice;
mod chrome;
mod report;
mod stage;
mod svg;
mod timeline;

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::ValueHint;
use myld::trace::Stage;

use self::report::Report;
use self::timeline::Timeline;
use crate::output::{Format, Name};
use crate::system::LoaderChoice;
use crate::{failures, traced};

const EXAMPLES: &str = "\
The command runs once, under myld. Its output goes to standard error, and its exit status is passed on.

Examples:
  myldctl usage -- ffmpeg -version
  myldctl usage --svg launch.svg -- python3 -c 'import ssl'
  myldctl usage -- myldctl run -- make       every process of a build";

/// Run a command, and show where its loading time and dirty pages went
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Write Chrome trace JSON, which Perfetto opens
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    trace: Option<PathBuf>,
    /// Draw a timeline
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    svg: Option<PathBuf>,
    /// How many libraries and dlopen calls to show as text; JSON has all
    #[arg(long, value_name = "N", default_value_t = 10)]
    top: usize,
    /// Run nothing, and report on a file that MYLD_TRACE wrote
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, conflicts_with = "command")]
    from: Option<PathBuf>,
    #[command(flatten)]
    loader: LoaderChoice,
    #[command(flatten)]
    format: Format,
    /// The command and its arguments
    #[arg(required_unless_present = "from", trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let (events, run) = match &args.from {
        Some(file) => (fs::read(file).with_context(|| format!("cannot read {}", Name::of_path(file)))?, None),
        None => traced::trace(&args.loader.find()?.path, &args.command).map(|(events, run)| (events, Some(run)))?,
    };
    let timeline = Timeline::parse(&events);
    let why = if run.is_some() { "the program is static, or cannot be started" } else { "the trace has no load in it" };
    ensure!(timeline.spans.iter().any(|span| span.stage != Stage::Launch), "nothing to report: {why}");
    let mut report = Report::new(&timeline, run.as_ref());
    report.failures = failures::in_trace(&events);
    report.advice = advice::for_launch(&timeline, &report);
    args.format.print(&report, |out, report| report.write(out, args.top))?;
    save(args.trace.as_deref(), || chrome::trace(&timeline).to_string())?;
    save(args.svg.as_deref(), || svg::draw(&timeline, &report))?;
    Ok(run.map_or(ExitCode::SUCCESS, |run| run.status.into()))
}

fn save(path: Option<&Path>, contents: impl FnOnce() -> String) -> Result<()> {
    path.map_or(Ok(()), |path| {
        fs::write(path, contents()).with_context(|| format!("cannot write {}", Name::of_path(path)))
    })
}

/// Nanoseconds as milliseconds.
fn ms(ns: u64) -> f64 {
    ns as f64 / 1e6
}

/// The last component of a path, safe to print.
fn short_name(path: &str) -> String {
    Name::of(myld::text::split_path(path.as_bytes()).1).to_string()
}
