//! `cache train`: prebuilds a closure for each program that a command starts, and notes what each one uses.

mod mappings;
mod pages;

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, ensure};
use myld::cache::{Anchor, Entry, Folder, Unusable, UsedFiles};
use myld::plan::{decides_load, split_variable};
use myld::text;

use self::mappings::Observer;
use super::build::Builder;
use super::folder::size;
use super::recorder::{self, Recorded};
use crate::commands;
use crate::output::{Name, count};
use crate::process::tracer::Tracee;
use crate::process::{self, raw};
use crate::system::Loader;

/// One launch, as the kernel has it at the exec.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Launch {
    executable: PathBuf,
    /// For `myld PROGRAM`, the loader's arguments.
    arguments: Vec<OsString>,
    /// Those that decide what is loaded.
    variables: Vec<(OsString, OsString)>,
}

/// A closure that has been built.
struct Program {
    file: Name,
    path: PathBuf,
    used: UsedFiles,
}

struct Trainer<'a> {
    builder: &'a Builder<'a>,
    folder: Folder,
    /// Each with its place among the programs, if it has a closure.
    launches: HashMap<Launch, Option<usize>>,
    programs: Vec<Program>,
    failures: Vec<Recorded>,
}

fn path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

impl Launch {
    fn of(process: i32) -> Result<Launch> {
        let words = |file| fs::read(format!("/proc/{process}/{file}"));
        let link = format!("/proc/{process}/exe");
        let executable = fs::read_link(&link)?;
        let identity = |path: &Path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
        // In the place of the system's loader, myld has a path that is glibc's loader to us.
        let is_loader = Loader::is_at(link.as_ref());
        ensure!(is_loader || identity(&executable) == identity(link.as_ref()), "it is deleted, or in another root");
        let owned = |word: &[u8]| OsStr::from_bytes(word).to_owned();
        let (line, environment) = (if is_loader { words("cmdline")? } else { Vec::new() }, words("environ")?);
        let deciding = text::items(&environment, b"\0").filter(|variable| decides_load(variable)).map(split_variable);
        let variables = deciding.map(|(name, value)| (owned(name), owned(value.unwrap_or_default())));
        let arguments = line.split_inclusive(|&byte| byte == 0).skip(1).map(|word| owned(text::until_nul(word)));
        Ok(Launch { executable, arguments: arguments.collect(), variables: variables.collect() })
    }
}

impl Trainer<'_> {
    /// Returns the place of its closure among the programs.
    fn build(&mut self, launch: &Launch, process: i32) -> Result<Result<usize, Recorded>> {
        let (mut command, directory) = (self.builder.command(), PathBuf::from(format!("/proc/{process}/cwd")));
        // Its link leads into the command's mount namespace, where paths cannot be resolved from here.
        let directory = fs::read_link(directory).ok().filter(|it| it.is_dir()).unwrap_or("/".into());
        command.env_clear().envs(launch.variables.iter().cloned()).current_dir(&directory);
        command.args(launch.arguments.is_empty().then_some(&launch.executable)).args(&launch.arguments);
        let outcome = recorder::run(&mut command)?;
        let Some(file) = outcome.file else { return Ok(Err(outcome)) };
        if let Some(known) = self.programs.iter().position(|program| program.file == file) {
            return Ok(Ok(known));
        }
        let program = self.read(file, &directory).map_err(|why| anyhow!("{}", Name(text![why])))?;
        self.programs.push(program);
        Ok(Ok(self.programs.len() - 1))
    }

    /// Starts from what every launch reads, and from what earlier training has noted.
    fn read(&self, file: Name, directory: &Path) -> Result<Program, Unusable> {
        let entry = Entry::read(self.folder.open_file(&file.0)?)?;
        let (closure, earlier) = (entry.closure()?, self.folder.open_file(&UsedFiles::name_beside(&file.0)));
        let (always, mut earlier) =
            (closure.used_files(), earlier.and_then(|it| UsedFiles::read(&it)).unwrap_or_default());
        Anchor::new(&always.anchor).inspect(|&anchor| earlier.relocate(anchor));
        let mut used = UsedFiles { anchor: always.anchor, files: Vec::new() };
        for known in always.files.into_iter().chain(earlier.files) {
            // As /proc/PID/maps names it.
            let resolved = directory.join(path(&known.path)).canonicalize().unwrap_or_default();
            if fs::metadata(&resolved).is_ok_and(|now| now.len() == known.size) {
                used.add(resolved.as_os_str().as_bytes(), known.size, known.parts);
            }
        }
        Ok(Program { path: path(closure.program().path).into(), file, used })
    }

    fn finish(self) -> Result<()> {
        // A build runs programs that it then deletes.
        let (kept, gone): (Vec<_>, Vec<_>) = self.programs.iter().partition(|program| program.path.exists());
        gone.iter().for_each(|program| _ = self.folder.remove(&program.file.0));
        let mut report = Vec::new();
        for Program { file, path, used } in &kept {
            let begun = self.builder.open()?.begin_file(UsedFiles::name_beside(&file.0));
            let written = begun.and_then(|file| file.write_at(&used.encode(), 0).and_then(|()| file.finish()));
            written.map_err(|errno| {
                anyhow!("cannot write to {}: {}", Name::of_path(&self.builder.path), Name(text![errno]))
            })?;
            let bytes = used.files.iter().flat_map(|file| &file.parts).map(|part| part.size).sum();
            writeln!(report, "{}: uses {} of {}", Name::of_path(path), size(bytes), count(used.files.len(), "file"))?;
        }
        self.failures.iter().try_for_each(|failure| failure.write(&mut report))?;
        writeln!(report, "trained {} in {}", count(kept.len(), "closure"), Name::of_path(&self.builder.path))?;
        // Standard output is the command's. The work is done even if nobody reads of it.
        let _ = io::stderr().write_all(&report);
        Ok(())
    }
}

impl Observer for Trainer<'_> {
    fn started(&mut self, process: i32) -> Option<usize> {
        let launch = Launch::of(process).inspect_err(|error| log::debug!("process {process}: {error:#}")).ok()?;
        if let Some(&known) = self.launches.get(&launch) {
            return known;
        }
        let built = self.build(&launch, process);
        let program = built.as_ref().ok().and_then(|outcome| outcome.as_ref().ok().copied());
        if let Some(failure) = built.map(Result::err).transpose() {
            self.failures.push(Recorded::of(&launch.executable, failure));
        }
        self.launches.insert(launch, program);
        program
    }

    fn leaving(&mut self, program: usize, process: i32, addresses: Range<u64>) {
        if let Err(error) = pages::note(process, addresses, &mut self.programs[program].used) {
            log::debug!("process {process}: {error}");
        }
    }
}

/// Returns the command's status.
pub fn run(builder: &Builder, words: &[OsString]) -> Result<ExitCode> {
    commands::find(words[0].as_ref()).with_context(|| Name::of_path(&words[0]).to_string())?;
    let mut trainer = Trainer {
        builder,
        folder: builder.open()?,
        launches: HashMap::new(),
        programs: Vec::new(),
        failures: Vec::new(),
    };
    let mut myldctl = process::myldctl()?;
    match process::under_loader(builder.loader, "--namespace")? {
        Some(mut covered) => {
            covered.arg(myldctl.get_program()).env("MYLD_HUGE_CODE", "0");
            myldctl = covered;
        }
        None => {
            log::warn!("`myldctl run --namespace` does not work here, so what glibc's loader reads counts as used too")
        }
    }
    let command = Tracee::start(myldctl.env("MYLD_PREBUILT", &builder.path), words)?;
    raw::ignore_interrupts();
    let status = mappings::follow(command, &mut trainer)?;
    trainer.finish().map(|()| process::status_code(status).into())
}
