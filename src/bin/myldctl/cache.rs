//! `myldctl cache`: the folder is found, trusted and read by the loader's own code.

use std::ffi::OsString;
use std::io::{self, IsTerminal, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};
use std::time::Duration;
use std::{env, fmt, thread};

use anyhow::{Context, Result, anyhow, bail};
use clap::{Subcommand, ValueHint};
use myld::cache::{Entry, Folder, Key, LIMIT, Listed, Unusable};
use myld::sys::Errno;
use myld::text;
use nix::unistd::{AccessFlags, access, geteuid};
use serde::Serialize;

use crate::output::{FAINT, FAULT, Format, GOOD, Name, WARNING, paint};
use crate::system::LoaderChoice;

const EXAMPLES: &str = "\
Examples:
  myldctl cache list                     what is recorded, and whether it still holds
  myldctl cache warm clang gdb           make the next launches hits
  myldctl cache warm --mode image clang  the same, for MYLD_CACHE=image
  myldctl cache verify                   check every byte, the pages of images too
  myldctl cache clear

The folder is $MYLD_CACHE_DIR, else $XDG_CACHE_HOME/myld, else $HOME/.cache/myld.";

/// By then even a file with timestamps in whole seconds is old enough to be recorded.
const PAUSES_FOR_NEW_FILES: [Duration; 2] = [Duration::from_millis(50), Duration::from_secs(1)];

/// Show, fill, check or empty the launch cache
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// List the recorded launches, and whether each still holds
    List(Format),
    /// Record launches without running the programs. Exits with 1 if one cannot be recorded
    #[command(after_help = "Variables such as LD_LIBRARY_PATH must be as they will be for the launch. No constructor \
        runs, but IFUNC resolvers do: warm only programs that you would run.")]
    Warm {
        /// A path, or a name to look for in PATH
        #[arg(required = true, value_name = "PROGRAM", value_hint = ValueHint::CommandName)]
        programs: Vec<PathBuf>,
        /// What to record, in place of what MYLD_CACHE says
        #[arg(long, value_parser = ["closure", "image"])]
        mode: Option<String>,
        #[command(flatten)]
        loader: LoaderChoice,
        #[command(flatten)]
        format: Format,
    },
    /// Check every file against its checksums. Exits with 1 if one is damaged
    Verify(Format),
    /// Remove the cache's files. Running programs are not disturbed
    Clear,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let is_well = match args.action {
        Action::List(format) => format.print(&Report::take(Depth::Launch)?, Report::write).map(|()| true)?,
        Action::Verify(format) => {
            let report = Report::take(Depth::Pages)?;
            format.print(&report, Report::write_verdict)?;
            report.damaged().next().is_none()
        }
        Action::Warm { programs, mode, loader, format } => {
            warm(&loader.find()?.path, &programs, mode.as_deref(), format)?
        }
        Action::Clear => clear().map(|()| true)?,
    };
    Ok(if is_well { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// The state of the cache's folder.
#[derive(Serialize, Default)]
pub struct Summary {
    /// `None` if no variable names a folder.
    pub path: Option<Name>,
    /// Why launches do not use the folder. That it has yet to be created is no fault.
    pub fault: Option<String>,
    pub files: usize,
    pub bytes: u64,
}

pub fn summary() -> Summary {
    survey().0
}

impl fmt::Display for Summary {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.path.iter().try_for_each(|path| write!(out, "{path}: "))?;
        match &self.fault {
            Some(fault) => write!(out, "not used: {fault}"),
            None => write!(out, "{}, {} of at most {}", count_files(self.files), size(self.bytes), size(LIMIT)),
        }
    }
}

type Files = Option<(Folder, Vec<Listed>)>;

fn survey() -> (Summary, Files) {
    let values = ["MYLD_CACHE_DIR", "XDG_CACHE_HOME", "HOME"].map(|name| env::var_os(name).map(OsString::into_vec));
    let Some((path, _)) = Folder::locate(values.each_ref().map(Option::as_deref)) else {
        let fault = "none of MYLD_CACHE_DIR, XDG_CACHE_HOME and HOME is an absolute path";
        return (Summary { fault: Some(fault.into()), ..Summary::default() }, None);
    };
    let opened = Folder::open(&path, geteuid().as_raw()).and_then(|folder| {
        folder.check_trust()?;
        folder.list().map(|files| (folder, files)).map_err(Unusable::from)
    });
    let fault = match &opened {
        Ok(_) | Err(Unusable::Absent) => None,
        Err(Unusable::System(Errno::NOTDIR)) => Some("it is a file or a symbolic link, not a folder".into()),
        Err(why) => Some(describe(why)),
    };
    let files = opened.as_ref().map_or(&[][..], |(_, files)| files);
    let bytes = files.iter().map(|file| file.status.stamp.size).fold(0, u64::saturating_add);
    (Summary { path: Some(Name(path)), fault, files: files.len(), bytes }, opened.ok())
}

fn usable_folder() -> Result<(Summary, Files)> {
    match survey() {
        (summary @ Summary { fault: Some(_), .. }, _) => Err(anyhow!("cache: {summary}")),
        usable => Ok(usable),
    }
}

fn clear() -> Result<()> {
    let (summary, files) = usable_folder()?;
    if let Some((folder, files)) = files {
        for file in with_progress("removing", &files) {
            match folder.remove(&file.name) {
                Ok(()) | Err(Errno::NOENT) => {}
                Err(errno) => bail!("cannot remove {}: {}", Name::of(&file.name), Name(text![errno])),
            }
        }
    }
    crate::output::print(|out| writeln!(out, "removed {}, {}", count_files(summary.files), size(summary.bytes)))
}

/// How much of a file is checked.
#[derive(Clone, Copy, PartialEq)]
enum Depth {
    Launch,
    Pages,
}

#[derive(Serialize, Clone, Copy, PartialEq)]
#[serde(rename_all = "lowercase")]
enum State {
    Valid,
    /// The next launch of the program replaces it.
    Stale,
    Damaged,
    Unfinished,
}

#[derive(Serialize)]
struct Recorded {
    file: Name,
    bytes: u64,
    program: Option<Name>,
    libraries: Option<usize>,
    /// What the file holds: one that was to be an image may have a closure alone.
    mode: Option<&'static str>,
    state: State,
    reason: Option<String>,
}

impl Recorded {
    /// `None` if the file has gone meanwhile.
    fn examine(folder: &Folder, listed: &Listed, depth: Depth) -> Option<Recorded> {
        let mut recorded = Recorded {
            file: Name::of(&listed.name),
            bytes: listed.status.stamp.size,
            program: None,
            libraries: None,
            mode: listed.mode.map(|mode| mode.name()),
            state: State::Unfinished,
            reason: None,
        };
        if listed.mode.is_some() {
            let verdict = recorded.read(folder, depth);
            recorded.state = match verdict {
                Ok(()) => State::Valid,
                Err(Unusable::Absent) => return None,
                Err(Unusable::Changed(_) | Unusable::Foreign) => State::Stale,
                Err(_) => State::Damaged,
            };
            recorded.reason = verdict.err().as_ref().map(describe);
        }
        Some(recorded)
    }

    fn read(&mut self, folder: &Folder, depth: Depth) -> Result<(), Unusable> {
        let entry = Entry::read(folder.open_file(&self.file.0)?)?;
        let closure = entry.closure()?;
        self.program = Some(Name::of(closure.members[0].path));
        self.libraries = Some(closure.members.len() - 1);
        self.mode = Some(if entry.is_image() { "image" } else { "closure" });
        if depth == Depth::Pages {
            entry.verify_pages()?;
        }
        if closure.key.starts_with(&Key::this_boot()?) { closure.check_files() } else { Err(Unusable::Foreign) }
    }

    fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let state = match self.state {
            State::Valid => paint(GOOD, "valid"),
            State::Stale => paint(WARNING, "stale"),
            State::Damaged => paint(FAULT, "damaged"),
            State::Unfinished => paint(FAINT, "unfinished"),
        };
        let libraries = self.libraries.map(|count| count.to_string()).unwrap_or_default();
        let (mode, name) = (self.mode.unwrap_or_default(), self.program.as_ref().unwrap_or(&self.file));
        write!(out, "{state:10} {mode:7} {:>10} {libraries:>9}  {name}", size(self.bytes))?;
        self.reason.iter().try_for_each(|reason| write!(out, " ({reason})"))?;
        writeln!(out)
    }
}

#[derive(Serialize)]
struct Report {
    folder: Summary,
    launches: Vec<Recorded>,
}

impl Report {
    fn take(depth: Depth) -> Result<Report> {
        let (summary, files) = usable_folder()?;
        let mut launches = files.map_or_else(Vec::new, |(folder, files)| {
            with_progress("checking", &files).filter_map(|file| Recorded::examine(&folder, file, depth)).collect()
        });
        launches.sort_by(|one, other| (&one.program, &one.file).cmp(&(&other.program, &other.file)));
        Ok(Report { folder: summary, launches })
    }

    fn damaged(&self) -> impl Iterator<Item = &Recorded> {
        self.launches.iter().filter(|launch| launch.state == State::Damaged)
    }

    fn write(out: &mut dyn Write, report: &Report) -> io::Result<()> {
        if !report.launches.is_empty() {
            writeln!(out, "{}", paint(FAINT, "STATE      MODE          SIZE LIBRARIES  PROGRAM"))?;
        }
        report.launches.iter().try_for_each(|launch| launch.write(out))?;
        writeln!(out, "{}", report.folder)
    }

    fn write_verdict(out: &mut dyn Write, report: &Report) -> io::Result<()> {
        report.damaged().try_for_each(|launch| launch.write(out))?;
        let checked = count_files(report.launches.iter().filter(|it| it.state != State::Unfinished).count());
        match report.damaged().count() {
            0 => writeln!(out, "checked {checked}: no damage"),
            damaged => writeln!(out, "checked {checked}: {damaged} damaged; run `myldctl cache clear`"),
        }
    }
}

#[derive(Serialize)]
struct Warmed {
    program: Name,
    /// The mode in which the next launch is a hit.
    mode: Option<String>,
    /// Why there is none.
    reason: Option<Name>,
}

/// Returns whether every launch is now in the cache.
fn warm(loader: &Path, programs: &[PathBuf], mode: Option<&str>, format: Format) -> Result<bool> {
    usable_folder()?;
    let chosen = env::var("MYLD_CACHE").ok().filter(|mode| mode == "image");
    let mode = mode.or(chosen.as_deref()).unwrap_or("closure");
    let warm_one = |program: &PathBuf| {
        let result = find_program(program).and_then(|path| record_patiently(loader, &path, mode));
        let reason = result.as_ref().err().map(|error| Name::of(format!("{error:#}")));
        Warmed { program: Name::of(program.as_os_str().as_bytes()), mode: result.ok(), reason }
    };
    let report: Vec<Warmed> = with_progress("recording", programs).map(warm_one).collect();
    format.print(&report, |out, report| {
        report.iter().try_for_each(|Warmed { program, mode, reason }| match reason {
            None => writeln!(out, "{program}: {} is ready", mode.as_deref().unwrap_or_default()),
            Some(reason) => writeln!(out, "{program}: {}: {reason}", paint(FAULT, "not recorded")),
        })
    })?;
    Ok(report.iter().all(|warmed| warmed.reason.is_none()))
}

/// The path by which the kernel will know the program, since `$ORIGIN` comes from that.
fn find_program(name: &Path) -> Result<PathBuf> {
    if name.as_os_str().as_bytes().contains(&b'/') {
        return Ok(name.canonicalize()?);
    }
    let folders = env::var_os("PATH").unwrap_or_default();
    let mut candidates = env::split_paths(&folders).map(|folder| folder.join(name));
    let found = candidates.find(|path| path.is_file() && access(path, AccessFlags::X_OK).is_ok());
    Ok(found.context("there is no such program in PATH")?.canonicalize()?)
}

/// A program is often warmed just after it is built or installed, when its files are too new to be recorded.
fn record_patiently(loader: &Path, program: &Path, mode: &str) -> Result<String> {
    let too_recent = describe(&Unusable::TooRecent(Vec::new()));
    for pause in PAUSES_FOR_NEW_FILES {
        match record(loader, program, mode) {
            Err(error) if error.to_string().ends_with(&too_recent) => thread::sleep(pause),
            result => return result,
        }
    }
    record(loader, program, mode)
}

/// Returns the mode that the cache now has for `program`.
fn record(loader: &Path, program: &Path, mode: &str) -> Result<String> {
    let mut command = Command::new(loader);
    // Without MYLD_STRICT, a program on an unsupported libc would be handed over and run.
    command.arg("--warm").arg(program).env("MYLD_CACHE", mode).env("MYLD_STRICT", "1");
    command.env_remove("LD_DEBUG").env_remove("LD_DEBUG_OUTPUT").stdin(Stdio::null());
    let output = command.output().with_context(|| format!("cannot run {}", loader.display()))?;
    let log = String::from_utf8_lossy(&output.stderr);
    log::debug!("{}: {log}", program.display());
    if !output.status.success() {
        let complaint = log.lines().find(|line| cache_event(line).is_none());
        bail!(complaint.map_or_else(|| format!("the loader ended with {}", output.status), str::to_owned));
    }
    match log.lines().filter_map(cache_event).next_back() {
        Some((mode, "hit" | "recorded", _)) => Ok(mode.to_owned()),
        Some((_, _, reason)) => bail!("{reason}"),
        None => bail!("the loader did not use its cache"),
    }
}

/// The mode, outcome and reason in a line of LD_DEBUG=cache.
fn cache_event(line: &str) -> Option<(&str, &str, &str)> {
    let (mode, rest) = line.split_once(":\tcache: ")?.1.split_once(' ')?;
    let (outcome, reason) = rest.split_once(": ").unwrap_or((rest, ""));
    Some((mode, outcome, reason))
}

/// Counts the items on standard error as they are taken, if that is a terminal.
fn with_progress<'a, T>(doing: &'a str, items: &'a [T]) -> impl Iterator<Item = &'a T> {
    let is_shown = io::stderr().is_terminal() && env::var_os("TERM").is_none_or(|terminal| terminal != "dumb");
    (0..=items.len()).map_while(move |index| {
        if is_shown {
            let line = items.get(index).map(|_| format!("{doing} {} of {}", index + 1, items.len()));
            // The work goes on without its progress line.
            let _ = write!(io::stderr(), "\r\x1b[K{}", line.unwrap_or_default());
        }
        items.get(index)
    })
}

fn describe(why: &Unusable) -> String {
    Name(text![why]).to_string()
}

fn count_files(count: usize) -> String {
    format!("{count} file{}", if count == 1 { "" } else { "s" })
}

fn size(bytes: u64) -> String {
    match bytes.div_ceil(1024) {
        kibibytes @ ..10_000 => format!("{kibibytes} KiB"),
        kibibytes => format!("{} MiB", kibibytes.div_ceil(1024)),
    }
}
