//! What the programs load, read and start in a real run.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fmt, io, mem};

use anyhow::{Context, Result, ensure};
use myld::glibc::file_calls::{self, FileCall, Use};
use myld::object::Role;
use myld::text::plain_path;
use serde::Serialize;

use super::contents::{Contents, Kind};
use super::host;
use crate::output::Name;
use crate::paths::path_of;
use crate::process::tracer::{Stop, Tracee};
use crate::{process, system};

/// What describes the running system, and the loader's own files.
const NO_DATA: [&str; 6] = ["/proc", "/sys", "/dev", "/etc/ld.so.cache", "/etc/ld.so.preload", "/etc/myld"];

#[derive(Default)]
pub struct Seen {
    /// The named programs, and all that is included.
    watched: Vec<PathBuf>,
    /// Each path as it was given, and without symbolic links, as are all those below.
    read: BTreeMap<PathBuf, PathBuf>,
    /// The same for files that were only asked about, as by `stat`.
    examined: BTreeMap<PathBuf, PathBuf>,
    /// Each of those paths with a program that used it.
    readers: BTreeSet<(PathBuf, PathBuf)>,
    written: HashSet<PathBuf>,
    executable: HashSet<PathBuf>,
    /// Like `read`.
    started: BTreeMap<PathBuf, PathBuf>,
    /// Each program with a file that it read from a folder in LD_LIBRARY_PATH, by the name that it was given.
    searched: BTreeSet<(PathBuf, PathBuf)>,
    calls: usize,
    /// The file that each `openat` which has not returned is to make.
    creating: HashMap<Tracee, PathBuf>,
    /// The processes that the command has made, and that have not ended.
    running: HashSet<Tracee>,
    pub unwatched: BTreeSet<Unwatched>,
}

/// A process of which training has missed all or a part.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Unwatched {
    pub name: Name,
    pub reason: Obstacle,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Obstacle {
    NotDumpable,
    StillRunning,
    /// As by `ld.so PROGRAM`.
    OtherLoader,
}

impl fmt::Display for Unwatched {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let cure = match self.reason {
            Obstacle::NotDumpable => "it hides from tracers; train as root",
            Obstacle::StillRunning => "it outlived the command; have the command wait for it",
            Obstacle::OtherLoader => "another program loaded it; have the command start it directly",
        };
        write!(f, "{}: {cure}", self.name)
    }
}

/// What the run used, and the bundle lacks.
#[derive(Serialize)]
pub struct Outside {
    pub programs: Vec<Name>,
    /// By the paths that the programs asked for.
    pub files: Vec<Name>,
    /// Those of `files` that each host has its own of.
    pub hosts_own: Vec<Name>,
    /// Those that only static programs read, whose calls are not redirected.
    pub read_statically: Vec<Name>,
}

pub fn run(commands: &[OsString], watched: Vec<PathBuf>) -> Result<Seen> {
    let mut seen = Seen { watched, ..Seen::default() };
    for command in commands {
        let (shown, before) = (Name::of_path(command), seen.calls);
        let (words, mut myldctl) = (["/bin/sh".into(), "-c".into(), command.clone()], process::myldctl()?);
        // A closure would hide the names by which libraries are found.
        let shell = Tracee::start(myldctl.env("MYLD_CACHE", "off").stdout(io::stderr()), &words);
        let status = shell.and_then(|shell| shell.follow(|thread, stop| seen.note(thread, stop)));
        let status = status.with_context(|| format!("cannot train with `{shown}`"))?;
        ensure!(status.success(), "the training command `{shown}` failed ({status})");
        for process in mem::take(&mut seen.running).into_iter().filter(|process| process.program().is_some()) {
            seen.miss(process.name(), Obstacle::StillRunning);
        }
        let missed: String = seen.unwatched.iter().map(|process| format!("\ncould not watch {process}")).collect();
        let where_watched = if missed.is_empty() { "" } else { " where it could be watched" };
        ensure!(
            seen.calls > before,
            "the training command `{shown}` ran none of the bundle's programs{where_watched}{missed}"
        );
    }
    Ok(seen)
}

impl Seen {
    fn note(&mut self, thread: Tracee, stop: Stop) {
        match stop {
            Stop::SystemCall { number, arguments } => _ = self.note_call(thread, number, arguments),
            Stop::Returned => self.written.extend(self.creating.remove(&thread).and_then(|path| real_file(&path))),
            Stop::Made { child, is_thread: false } => _ = self.running.insert(child),
            Stop::Exiting | Stop::Gone => _ = self.running.remove(&thread),
            _ => {}
        }
    }

    fn miss(&mut self, name: Option<Vec<u8>>, reason: Obstacle) {
        self.unwatched.extend(name.map(|name| Unwatched { name: Name(name), reason }));
    }

    fn note_call(&mut self, thread: Tracee, number: i64, arguments: [u64; 6]) -> Option<()> {
        let is_of_interest = [libc::SYS_openat, libc::SYS_mmap, libc::SYS_execve, libc::SYS_exit_group];
        let examined = examined_by(number, arguments);
        let Some(program) = (is_of_interest.contains(&number) || examined.is_some()).then(|| thread.program())? else {
            self.miss(thread.name().filter(|_| thread.is_hidden()), Obstacle::NotDumpable);
            return None;
        };
        let code = match (number, arguments) {
            (libc::SYS_mmap, [_, _, protection, _, file, _]) if protection as i32 & libc::PROT_EXEC != 0 => {
                thread.descriptor(file as i32)
            }
            _ => None,
        };
        if !self.watched.iter().any(|path| program.starts_with(path)) {
            let loaded = code.filter(|file| self.watched.contains(file) && is_program(file))?;
            self.miss(loaded.file_name().map(|name| name.as_bytes().to_vec()), Obstacle::OtherLoader);
            return None;
        }
        self.calls += 1;
        match (number, arguments) {
            (libc::SYS_openat, [folder, path, flags, ..]) => {
                let (path, flags) = (thread.path(folder as i32, path)?, flags as i32);
                let Some(real) = real_file(&path) else {
                    self.creating.extend((flags & libc::O_CREAT != 0).then_some((thread, path)));
                    return None;
                };
                // A database is opened for writing too, even for a query.
                if flags & libc::O_ACCMODE != libc::O_WRONLY && flags & libc::O_TRUNC == 0 {
                    let folder = path.parent()?.canonicalize().ok()?;
                    if thread.library_path().is_some_and(|folders| folders.contains(&folder)) {
                        self.searched.insert((program.clone(), path.clone()));
                    }
                    self.readers.insert((path.clone(), program));
                    self.read.insert(path, real);
                } else {
                    self.written.insert(real);
                }
            }
            (libc::SYS_mmap, _) => self.executable.extend(code),
            (libc::SYS_execve, [path, ..]) => {
                let path = thread.path(libc::AT_FDCWD, path)?;
                self.started.insert(path.clone(), real_file(&path)?);
            }
            _ => {
                let path = examined.and_then(|(folder, path)| thread.path(folder, path));
                // With an empty name, the call is about a descriptor.
                let path = path.filter(|path| !path.as_os_str().as_bytes().ends_with(b"/"))?;
                self.examined.insert(path.clone(), real_file(&path)?);
                self.readers.insert((path, program));
            }
        }
        Some(())
    }

    /// The files that were read, but for those that the run made itself.
    fn inputs(&self) -> impl Iterator<Item = (&PathBuf, &PathBuf)> {
        self.read.iter().filter(|(_, real)| self.is_input(real))
    }

    fn is_input(&self, real: &Path) -> bool {
        !self.written.contains(real) && real.exists()
    }

    pub fn libraries(&self) -> Vec<PathBuf> {
        self.inputs().filter(|(_, real)| self.executable.contains(*real)).map(|(path, _)| path.clone()).collect()
    }

    /// The libraries that LD_LIBRARY_PATH has led this program to.
    pub fn found_by_variable(&self, program: &Path) -> impl Iterator<Item = &PathBuf> {
        let files = self.searched.iter().filter(move |(reader, _)| reader == program).map(|(_, path)| path);
        files.filter(|path| self.executable.contains(&self.read[*path]) && path.exists())
    }

    pub fn outside(&self, contents: &Contents) -> Outside {
        let bundled: HashSet<&PathBuf> = contents.items.values().map(|item| &item.source).collect();
        let launched = contents.items.values().filter(|item| matches!(item.kind, Kind::Program));
        let launched: HashSet<&PathBuf> = launched.map(|item| &item.source).collect();
        let by_launched: HashSet<_> =
            self.readers.iter().filter(|it| launched.contains(&it.1)).map(|it| &it.0).collect();
        let [mut files, mut hosts_own, mut read_statically] = <[BTreeSet<PathBuf>; 3]>::default();
        // A search of PATH and a program's look at itself examine files that are no data.
        let programs: HashSet<&PathBuf> = self.started.values().chain(&self.watched).collect();
        let examined = self.examined.iter().filter(|(_, real)| self.is_input(real) && !programs.contains(real));
        for (given, real) in self.inputs().chain(examined).filter(|(_, real)| !self.executable.contains(*real)) {
            let path = as_asked(given, real);
            let is_reached = contents.manifest.redirects(&path) || !contents.manifest.redirects(real);
            if !by_launched.contains(given) {
                read_statically.insert(path.clone());
            } else if bundled.contains(real) && is_reached {
                continue;
            }
            if host::owns(&path) {
                hosts_own.insert(path.clone());
            }
            files.insert(path);
        }
        let started = self.started.iter().map(|(given, real)| (as_asked(given, real), real));
        let is_reached = |path: &Path| contents.manifest.names_program(path) || contents.manifest.redirects(path);
        let programs = started.filter(|(path, real)| !(bundled.contains(real) && is_reached(path)));
        let programs: BTreeSet<PathBuf> = programs.map(|(path, _)| path).collect();
        let read_statically = &read_statically - &hosts_own;
        let [programs, files, hosts_own, read_statically] =
            [programs, files, hosts_own, read_statically].map(|paths| paths.iter().map(Name::of_path).collect());
        Outside { programs, files, hosts_own, read_statically }
    }
}

/// The folder's descriptor and the path's address, for a call that only asks about a file.
fn examined_by(number: i64, arguments: [u64; 6]) -> Option<(i32, u64)> {
    let FileCall::One(name, Use::Reads(_) | Use::Tests(_)) = FileCall::of(number)? else { return None };
    let folder = if let file_calls::Name::At(at) = name { arguments[usize::from(at)] as i32 } else { libc::AT_FDCWD };
    Some((folder, arguments[name.next() - 1]))
}

/// The regular file that `path` leads to, if it could be bundled.
fn real_file(path: &Path) -> Option<PathBuf> {
    let is_data = |path: &Path| !NO_DATA.iter().any(|folder| path.starts_with(folder));
    is_data(path).then(|| path.canonicalize().ok()).flatten().filter(|real| is_data(real) && real.is_file())
}

/// The path that a bundle must be given for the file: it knows of no other link to it.
fn as_asked(given: &Path, real: &Path) -> PathBuf {
    let plain = PathBuf::from(path_of(&plain_path(given.as_os_str().as_bytes())));
    if plain.canonicalize().is_ok_and(|it| it == real) { plain } else { real.into() }
}

fn is_program(file: &Path) -> bool {
    system::map_file(file, Role::Program)
        .is_ok_and(|object| object.interpreter().is_some() && object.soname().is_none())
}
