//! `cache train`: prebuilds a closure for each program that a command starts, and notes what each one uses.

mod accesses;
mod lists;
mod mappings;
mod pages;
mod script;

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
use myld::plan::{Plan, decides_load, split_variable};
use myld::runtime::CommandLine;
use myld::text;
use myld::text::Text;

use self::lists::{Command, List};
use self::mappings::Observer;
use self::pages::Mapped;
use super::build::{Builder, system_folder};
use super::folder::{size, user_stores};
use super::recorder::{self, Recorded};
use crate::commands;
use crate::output::{Name, count};
use crate::paths::path_of;
use crate::process::tracer::Tracee;
use crate::process::{self, raw};
use crate::system::Loader;

/// A build starts its compiler in thousands of ways, none of which comes again.
const MOST_COMMANDS_OF_A_PROGRAM: usize = 100;
/// Besides its caches, these are what the loader itself reads.
const LOADERS_FILES: [&str; 3] = ["/etc/ld.so.cache", "/etc/ld.so.preload", "/etc/myld"];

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
    /// Of the closure's own files.
    used: UsedFiles,
    commands: Vec<Command>,
}

/// Where what a process uses is noted.
#[derive(Clone, Copy)]
struct Run {
    program: usize,
    command: Option<usize>,
}

struct Trainer<'a> {
    builder: &'a Builder<'a>,
    folder: Folder,
    /// Each with its place among the programs, if it has a closure.
    launches: HashMap<Launch, Option<usize>>,
    programs: Vec<Program>,
    runs: Vec<Run>,
    failures: Vec<Recorded>,
}

/// Its link leads into the command's mount namespace, where paths cannot be resolved from here.
fn working_directory(process: i32) -> PathBuf {
    fs::read_link(format!("/proc/{process}/cwd")).ok().filter(|it| it.is_dir()).unwrap_or("/".into())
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

    /// The arguments that the program will see, without its name.
    fn program_arguments(&self, process: i32) -> Option<Vec<Text>> {
        let line = fs::read(format!("/proc/{process}/cmdline")).ok()?;
        let words = line.split_inclusive(|&byte| byte == 0).map(text::until_nul);
        let loaders = match self.arguments.is_empty() {
            true => 0,
            false => CommandLine::parse(words.clone().map(text::lasting), &mut Plan::default()).ok()?.consumed,
        };
        Some(words.skip(loaders + 1).map(<[u8]>::to_vec).collect())
    }
}

impl Program {
    fn has_file(&self, path: &[u8]) -> bool {
        self.used.files.iter().any(|file| file.path == path)
    }

    /// The place among the commands of the one with these arguments.
    fn command(&mut self, arguments: &[Text], directory: PathBuf) -> Option<usize> {
        let arguments: Vec<_> = arguments.iter().map(Text::as_slice).collect();
        let (command, closure) = (Command::new(&arguments, directory, &self.used.anchor), &self.file.0);
        let identity = command.identity(closure);
        self.commands.iter().position(|known| known.identity(closure) == identity).or_else(|| {
            (self.commands.len() < MOST_COMMANDS_OF_A_PROGRAM).then(|| self.commands.push(command))?;
            Some(self.commands.len() - 1)
        })
    }
}

impl Trainer<'_> {
    /// Returns the place of its closure among the programs.
    fn build(&mut self, launch: &Launch, process: i32) -> Result<Result<usize, Recorded>> {
        let (mut command, directory) = (self.builder.command(), working_directory(process));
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
        for known in always.files {
            // As /proc/PID/maps names it.
            let resolved = directory.join(path_of(&known.path)).canonicalize().unwrap_or_default();
            if fs::metadata(&resolved).is_ok_and(|now| now.len() == known.size) {
                let path = resolved.as_os_str().as_bytes();
                let noted = earlier.files.iter().filter(|noted| noted.path == path && noted.size == known.size);
                used.add(path, known.size, noted.flat_map(|noted| &noted.parts).copied().chain(known.parts).collect());
            }
        }
        Ok(Program { path: path_of(closure.program().path).into(), file, used, commands: Vec::new() })
    }

    /// The place of the launch's closure among the programs.
    fn program(&mut self, launch: &Launch, process: i32) -> Option<usize> {
        if let Some(&known) = self.launches.get(launch) {
            return known;
        }
        let built = self.build(launch, process);
        let program = built.as_ref().ok().and_then(|outcome| outcome.as_ref().ok().copied());
        if let Some(failure) = built.map(Result::err).transpose() {
            self.failures.push(Recorded::of(&launch.executable, failure));
        }
        self.launches.insert(launch.clone(), program);
        program
    }

    fn write(&self, name: &[u8], used: &UsedFiles, is_private: bool) -> Result<()> {
        let begin = if is_private { Folder::begin_private_file } else { Folder::begin_file };
        let begun = begin(self.builder.open()?, name.to_vec());
        let written = begun.and_then(|file| file.write_at(&used.encode(), 0).and_then(|()| file.finish()));
        written
            .map_err(|errno| anyhow!("cannot write to {}: {}", Name::of_path(&self.builder.path), Name(text![errno])))
    }

    fn write_list(&self, list: &List) -> Result<()> {
        let ([public, private], shown) = (&list.names, list.public_part());
        if shown == list.used {
            let _ = self.folder.remove(private);
        } else {
            self.write(private, &list.used, true)?;
        }
        self.write(public, &shown, false)
    }

    fn loaders_files(&self) -> Vec<PathBuf> {
        let own = user_stores().into_iter().map(|store| path_of(&store.path()).into());
        let prebuilt = [self.builder.path.clone(), system_folder().into()];
        own.chain(prebuilt).chain(LOADERS_FILES.map(PathBuf::from)).filter_map(|it| it.canonicalize().ok()).collect()
    }

    fn finish(self) -> Result<()> {
        // A build runs programs that it then deletes.
        let (kept, gone): (Vec<_>, Vec<_>) = self.programs.iter().partition(|program| program.path.exists());
        gone.iter().for_each(|program| _ = self.folder.remove(&program.file.0));
        let (mut report, loaders_files) = (Vec::new(), self.loaders_files());
        let amount = |used: &UsedFiles| format!("{} of {}", size(used.bytes()), count(used.files.len(), "file"));
        for program @ Program { file, path, used, commands } in &kept {
            self.write(&UsedFiles::name_beside(&file.0), used, false)?;
            writeln!(report, "{}: uses {}", Name::of_path(path), amount(used))?;
            let is_data = |path: &Path| {
                !program.has_file(path.as_os_str().as_bytes()) && !loaders_files.iter().any(|it| path.starts_with(it))
            };
            for command in commands {
                let Some(list) = command.list(&self.folder, &file.0, &used.anchor, is_data) else { continue };
                self.write_list(&list)?;
                writeln!(report, "  with `{}`: also {}", command.shown, amount(&list.used))?;
            }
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
        let program = self.program(&launch, process)?;
        let arguments = launch.program_arguments(process);
        let command = arguments.and_then(|it| self.programs[program].command(&it, working_directory(process)));
        self.runs.push(Run { program, command });
        Some(self.runs.len() - 1)
    }

    fn leaving(&mut self, run: usize, process: i32, addresses: Range<u64>) {
        let Run { program, command } = self.runs[run];
        let program = &mut self.programs[program];
        let noted = pages::each(process, addresses, |Mapped { path, size, parts, has_code }| {
            if program.has_file(path) {
                program.used.add(path, size, parts);
            } else if let Some(command) = command {
                program.commands[command].accesses.note_parts(path_of(path), size, parts, has_code);
            }
        });
        if let Err(error) = noted {
            log::debug!("process {process}: {error}");
        }
    }

    fn calling(&mut self, run: usize, thread: Tracee, number: i64, arguments: [u64; 6]) {
        if let Run { program, command: Some(command) } = self.runs[run] {
            self.programs[program].commands[command].accesses.note_call(thread, number, arguments);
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
        runs: Vec::new(),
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
