//! `cache list` and `cache verify`: each recorded launch, and whether it still holds.

use std::io::{self, Write};

use anyhow::{Result, anyhow};
use myld::cache::{Entry, FileKind, Folder, Listed, Mode, Store, Unusable, UsedFiles};
use myld::sys::Errno;
use myld::text;
use serde::Serialize;

use super::folder::{self, Contents, Summary, size};
use super::verdict;
use crate::output::{FAINT, FAULT, GOOD, Name, WARNING, count, paint, with_progress};
use crate::system::{Loader, LoaderChoice};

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
    /// A launch replaces it, or for a prebuilt closure `cache build` does.
    Stale,
    /// Its program is gone.
    Deleted,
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
    /// Whether it has a list of what to read ahead.
    trained: bool,
    state: State,
    reason: Option<Name>,
}

/// Their names begin with that of the closure's own list. Some are for their owner's eyes only.
fn verify_commands_lists(folder: &Folder, list_name: &[u8]) -> Result<(), Unusable> {
    let prefix = text![list_name, "-"];
    let lists = folder.list()?.into_iter().filter(|it| it.kind == FileKind::ReadAhead && it.name.starts_with(&prefix));
    lists.filter_map(|list| folder.open_file(&list.name).ok()).try_for_each(|file| UsedFiles::read(&file).map(drop))
}

impl Recorded {
    /// `None` if the file has gone meanwhile.
    fn examine(folder: &Folder, listed: &Listed, depth: Depth, build: Option<&[u8]>) -> Option<Result<Recorded>> {
        let mode = match listed.kind {
            FileKind::Recording(mode) => Some(mode),
            FileKind::Unfinished => None,
            _ => return None,
        };
        let mut recorded = Recorded {
            file: Name::of(&listed.name),
            bytes: listed.status.stamp.size,
            program: None,
            libraries: None,
            mode: mode.map(Mode::name),
            trained: false,
            state: State::Unfinished,
            reason: None,
        };
        if let Some(mode) = mode {
            let verdict = recorded.read(folder, mode, depth, build);
            recorded.state = match verdict {
                Ok(()) => State::Valid,
                Err(Unusable::Damaged) => State::Damaged,
                Err(_) if recorded.program.as_ref().is_some_and(|it| verdict::is_gone(&it.0)) => State::Deleted,
                Err(Unusable::Absent) => return None,
                Err(Unusable::Changed(_) | Unusable::Declined(_)) => State::Stale,
                Err(Unusable::Foreign | Unusable::OtherBuild | Unusable::OtherHwcaps) => State::Stale,
                Err(Unusable::System(errno @ (Errno::MFILE | Errno::NFILE | Errno::NOMEM))) => {
                    return Some(Err(anyhow!("cannot check {}: {}", recorded.file, Name(text![errno]))));
                }
                Err(_) => State::Damaged,
            };
            recorded.reason = verdict.err().filter(|_| recorded.state != State::Deleted).map(|why| Name(text![why]));
        }
        Some(Ok(recorded))
    }

    fn read(&mut self, folder: &Folder, mode: Mode, depth: Depth, build: Option<&[u8]>) -> Result<(), Unusable> {
        self.program = Some(Name(verdict::program_of(folder, &self.file.0)?.path));
        let entry = Entry::read(folder.open_file(&self.file.0)?)?;
        self.libraries = Some(entry.closure()?.libraries().len());
        self.mode = Some(if mode == Mode::Image && !entry.is_image() { Mode::Closure } else { mode }.name());
        let list_name = UsedFiles::name_beside(&self.file.0);
        let used = (mode == Mode::Prebuilt).then(|| folder.open_file(&list_name));
        let used = used.filter(|file| !matches!(file, Err(Unusable::Absent)));
        self.trained = matches!(used, Some(Ok(_)));
        if depth == Depth::Pages {
            entry.verify_pages()?;
            used.map(|file| UsedFiles::read(&file?)).transpose()?;
            if self.trained {
                verify_commands_lists(folder, &list_name)?;
            }
        }
        drop(entry);
        verdict::ask(folder, &self.file.0, mode, build)
    }

    fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let state = match self.state {
            State::Valid => paint(GOOD, "valid"),
            State::Stale => paint(WARNING, "stale"),
            State::Deleted => paint(WARNING, "deleted"),
            State::Damaged => paint(FAULT, "damaged"),
            State::Unfinished => paint(FAINT, "unfinished"),
        };
        let libraries = self.libraries.map(|count| count.to_string()).unwrap_or_default();
        let (mode, name) = (self.mode.unwrap_or_default(), self.program.as_ref().unwrap_or(&self.file));
        write!(out, "{state:10} {mode:8} {:>10} {libraries:>9}  {name}", size(self.bytes))?;
        write!(out, "{}", if self.trained { ", trained" } else { "" })?;
        self.reason.iter().try_for_each(|reason| write!(out, " ({reason})"))?;
        writeln!(out)
    }
}

#[derive(Serialize)]
pub struct Report {
    folder: Summary,
    /// Unless images share the folder of closures, or have none yet.
    image_folder: Option<Summary>,
    prebuilt_folders: Vec<Summary>,
    launches: Vec<Recorded>,
}

impl Report {
    pub fn take(depth: Depth, loader: &LoaderChoice) -> Result<Report> {
        let loader = loader.find().ok();
        let build = loader.as_ref().and_then(Loader::build_id);
        let (stores, mut summaries, mut launches) = (folder::all_stores(), Vec::new(), Vec::new());
        for store in &stores {
            // The other folders serve a user whose own cannot be used, too.
            let (summary, contents) = if stores.len() == 1 { folder::open(store)? } else { folder::summarize(store) };
            if let Some(Contents { folder, files }) = contents {
                for file in with_progress("checking", &files) {
                    launches.extend(Recorded::examine(&folder, file, depth, build).transpose()?);
                }
            }
            summaries.push(summary);
        }
        launches.sort_by(|one, other| (&one.program, &one.file).cmp(&(&other.program, &other.file)));
        let folder = summaries.remove(0);
        let image_folder = matches!(stores.get(1), Some(Store::User(..))).then(|| summaries.remove(0));
        Ok(Report { folder, image_folder, prebuilt_folders: summaries, launches })
    }

    pub fn is_sound(&self) -> bool {
        self.damaged().next().is_none()
    }

    fn folders(&self) -> impl Iterator<Item = &Summary> {
        [&self.folder].into_iter().chain(&self.image_folder).chain(&self.prebuilt_folders)
    }

    fn damaged(&self) -> impl Iterator<Item = &Recorded> {
        self.launches.iter().filter(|launch| launch.state == State::Damaged)
    }

    pub fn write(out: &mut dyn Write, report: &Report) -> io::Result<()> {
        if !report.launches.is_empty() {
            writeln!(out, "{}", paint(FAINT, "STATE      MODE           SIZE LIBRARIES  PROGRAM"))?;
        }
        report.launches.iter().try_for_each(|launch| launch.write(out))?;
        report.folders().try_for_each(|it| writeln!(out, "{it}"))
    }

    pub fn write_verdict(out: &mut dyn Write, report: &Report) -> io::Result<()> {
        report.damaged().try_for_each(|launch| launch.write(out))?;
        report.folders().filter(|it| !it.is_used()).try_for_each(|it| writeln!(out, "{it}"))?;
        let checked = count(report.launches.iter().filter(|it| it.state != State::Unfinished).count(), "file");
        match report.damaged().count() {
            0 => writeln!(out, "checked {checked}: no damage"),
            damaged => {
                writeln!(out, "checked {checked}: {damaged} damaged; run `myldctl cache clear`, or build them again")
            }
        }
    }
}
