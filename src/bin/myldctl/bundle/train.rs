//! What the programs load, read and start in a real run.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use super::contents::Contents;
use crate::output::Name;
use crate::process;
use crate::process::tracer::{Stop, Tracee};

/// What describes the running system, and the loader's own files.
const NO_DATA: [&str; 6] = ["/proc", "/sys", "/dev", "/etc/ld.so.cache", "/etc/ld.so.preload", "/etc/myld"];

#[derive(Default)]
pub struct Seen {
    /// Each path as it was given, and without symbolic links, as are all those below.
    read: BTreeMap<PathBuf, PathBuf>,
    written: HashSet<PathBuf>,
    executable: HashSet<PathBuf>,
    started: BTreeSet<PathBuf>,
    /// Each program with a file that it read from a folder in LD_LIBRARY_PATH, by the name that it was given.
    searched: BTreeSet<(PathBuf, PathBuf)>,
    calls: usize,
}

/// What the run used, and the bundle lacks.
#[derive(Serialize)]
pub struct Outside {
    pub programs: Vec<Name>,
    pub files: Vec<Name>,
}

pub fn run(commands: &[OsString], programs: &[&Path]) -> Result<Seen> {
    let mut seen = Seen::default();
    for command in commands {
        let (shown, before) = (Name::of_path(command), seen.calls);
        let (words, mut myldctl) = (["/bin/sh".into(), "-c".into(), command.clone()], process::myldctl()?);
        // A closure would hide the names by which libraries are found.
        let shell = Tracee::start(myldctl.env("MYLD_CACHE", "off").stdout(io::stderr()), &words);
        let status = shell.and_then(|shell| shell.follow(|thread, stop| _ = seen.note(thread, stop, programs)));
        let status = status.with_context(|| format!("cannot train with `{shown}`"))?;
        ensure!(status.success(), "the training command `{shown}` failed ({status})");
        ensure!(seen.calls > before, "the training command `{shown}` ran none of the bundle's programs");
    }
    Ok(seen)
}

impl Seen {
    fn note(&mut self, thread: Tracee, stop: Stop, programs: &[&Path]) -> Option<()> {
        let Stop::SystemCall { number, arguments } = stop else { return None };
        let is_of_interest = [libc::SYS_openat, libc::SYS_mmap, libc::SYS_execve, libc::SYS_exit_group];
        (is_of_interest.contains(&number) && programs.contains(&thread.program()?.as_path())).then_some(())?;
        self.calls += 1;
        let real = |path: &Path| {
            let is_data = |path: &Path| !NO_DATA.iter().any(|folder| path.starts_with(folder));
            is_data(path).then(|| path.canonicalize().ok()).flatten().filter(|real| is_data(real) && real.is_file())
        };
        match (number, arguments) {
            (libc::SYS_openat, [folder, path, flags, ..]) => {
                let path = thread.path(folder as i32, path)?;
                let real = real(&path)?;
                if flags as i32 & libc::O_ACCMODE == libc::O_RDONLY {
                    let folder = path.parent()?.canonicalize().ok()?;
                    if thread.library_path().is_some_and(|folders| folders.contains(&folder)) {
                        self.searched.insert((thread.program()?, path.clone()));
                    }
                    self.read.insert(path, real);
                } else {
                    self.written.insert(real);
                }
            }
            (libc::SYS_mmap, [_, _, protection, _, file, _]) if protection as i32 & libc::PROT_EXEC != 0 => {
                self.executable.insert(thread.descriptor(file as i32)?);
            }
            (libc::SYS_execve, [path, ..]) => _ = self.started.insert(real(&thread.path(libc::AT_FDCWD, path)?)?),
            _ => {}
        }
        Some(())
    }

    /// The files that were read, but for those that the run made itself.
    fn inputs(&self) -> impl Iterator<Item = (&PathBuf, &PathBuf)> {
        self.read.iter().filter(|(_, real)| !self.written.contains(*real) && real.exists())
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
        let names = |paths: BTreeSet<&PathBuf>| {
            paths.into_iter().filter(|it| !bundled.contains(it)).map(Name::of_path).collect()
        };
        let data = self.inputs().map(|(_, real)| real).filter(|real| !self.executable.contains(*real));
        Outside { programs: names(self.started.iter().collect()), files: names(data.collect()) }
    }
}
