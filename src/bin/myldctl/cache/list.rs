//! `cache list` and `cache verify`: each recorded launch, and whether it still holds.

use std::io::{self, Write};

use anyhow::{Result, anyhow};
use myld::cache::{Entry, Folder, Key, Listed, Unusable};
use myld::sys::Errno;
use myld::text;
use serde::Serialize;

use super::folder::{self, Contents, Summary, size};
use crate::output::{FAINT, FAULT, GOOD, Name, WARNING, count, paint, with_progress};

/// How much of a file is checked.
#[derive(Clone, Copy, PartialEq)]
pub enum Depth {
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
    reason: Option<Name>,
}

impl Recorded {
    /// `None` if the file has gone meanwhile.
    fn examine(folder: &Folder, listed: &Listed, depth: Depth) -> Option<Result<Recorded>> {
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
                Err(Unusable::System(errno @ (Errno::MFILE | Errno::NFILE | Errno::NOMEM))) => {
                    return Some(Err(anyhow!("cannot check {}: {}", recorded.file, Name(text![errno]))));
                }
                Err(_) => State::Damaged,
            };
            recorded.reason = verdict.err().map(|why| Name(text![why]));
        }
        Some(Ok(recorded))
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
pub struct Report {
    folder: Summary,
    launches: Vec<Recorded>,
}

impl Report {
    pub fn take(depth: Depth) -> Result<Report> {
        let (summary, contents) = folder::open()?;
        let mut launches = contents.map_or(Ok(Vec::new()), |Contents { folder, files }| {
            with_progress("checking", &files).filter_map(|file| Recorded::examine(&folder, file, depth)).collect()
        })?;
        launches.sort_by(|one, other| (&one.program, &one.file).cmp(&(&other.program, &other.file)));
        Ok(Report { folder: summary, launches })
    }

    pub fn is_sound(&self) -> bool {
        self.damaged().next().is_none()
    }

    fn damaged(&self) -> impl Iterator<Item = &Recorded> {
        self.launches.iter().filter(|launch| launch.state == State::Damaged)
    }

    pub fn write(out: &mut dyn Write, report: &Report) -> io::Result<()> {
        if !report.launches.is_empty() {
            writeln!(out, "{}", paint(FAINT, "STATE      MODE          SIZE LIBRARIES  PROGRAM"))?;
        }
        report.launches.iter().try_for_each(|launch| launch.write(out))?;
        writeln!(out, "{}", report.folder)
    }

    pub fn write_verdict(out: &mut dyn Write, report: &Report) -> io::Result<()> {
        report.damaged().try_for_each(|launch| launch.write(out))?;
        let checked = count(report.launches.iter().filter(|it| it.state != State::Unfinished).count(), "file");
        match report.damaged().count() {
            0 => writeln!(out, "checked {checked}: no damage"),
            damaged => writeln!(out, "checked {checked}: {damaged} damaged; run `myldctl cache clear`"),
        }
    }
}
