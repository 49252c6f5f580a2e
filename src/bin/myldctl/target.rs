//! Loads a file and all that it needs as a launch would, but read-only: none of their code runs.

use std::ffi::OsString;
use std::fmt;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::{Arc, LazyLock};

use anyhow::{Result, anyhow};
use clap::ValueHint;
use myld::arch::machine::{self, Machine};
use myld::arch::{self, cpu::Cpu};
use myld::elf::Malformed;
use myld::error::{Cause, Error};
use myld::explain;
use myld::glibc::sets::{lacks_version, oldest_sufficient};
use myld::graph::{Graph, inspect_file};
use myld::memory::Placer;
use myld::object::{Identity, Object, ObjectId, Role};
use myld::plan::{Plan, System, launcher_at};
use myld::release::Release;
use myld::runtime::Survey;
use myld::search::libc_set::LibcSet;
use myld::search::{Candidate, Extensions, Hwcaps, Rule, Settings};
use myld::sys::file::FileSystem;
use myld::text;
use rustix::process::geteuid;

use crate::commands;
use crate::finding::{Finding, Kind};
use crate::inspect::Inspection;
use crate::output::Name;

/// The plan of a launch from here, as far as it is the same for every program.
pub static OWN_PLAN: LazyLock<Plan> = LazyLock::new(|| Target::default().plan(&FileSystem::OWN, None));

/// The one file that a report is about.
#[derive(clap::Args)]
pub struct FileArguments {
    /// A program or library, or a command in PATH
    #[arg(value_hint = ValueHint::FilePath)]
    file: PathBuf,
    #[command(flatten)]
    target: Target,
}

impl FileArguments {
    pub fn inspect(&self) -> Result<Inspection> {
        self.target.inspect(&self.file)
    }
}

/// The system on which a file is to load.
#[derive(clap::Args, Default)]
pub struct Target {
    /// Look for libraries in this root folder, and ignore LD_LIBRARY_PATH and LD_PRELOAD. An absolute FILE is taken
    /// from there too, if it is there. The root may be for x86-64 or for AArch64
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub root: Option<PathBuf>,
    /// Search these folders in place of LD_LIBRARY_PATH
    #[arg(long, value_name = "DIR:...")]
    pub library_path: Option<OsString>,
    /// Take this glibc, which `myldctl libc add` has stored, as `myld --libc` does
    #[arg(long, value_name = "RELEASE", value_parser = parse_release, conflicts_with = "root")]
    pub libc: Option<Release>,
}

pub fn parse_release(text: &str) -> Result<Release> {
    Release::named(text.as_bytes()).ok_or_else(|| anyhow!("a release of glibc looks like 2.41"))
}

impl Target {
    /// This system, with the added glibc of this release.
    pub fn on_libc(libc: Option<Release>) -> Target {
        Target { libc, ..Target::default() }
    }

    pub fn inspect(&self, file: &Path) -> Result<Inspection> {
        let settings = Rc::new(self.settings_for(Some(file), None)?);
        let (files, path) = self.locate(file, &settings.files);
        Ok(self.launch(Rc::clone(&settings), files, &path)?)
    }

    /// `path` is in `files`, and its libraries are where `settings` has them.
    pub fn launch(
        &self,
        settings: Rc<Settings<'static>>,
        files: &FileSystem,
        path: &[u8],
    ) -> Result<Inspection, Unloadable> {
        let Some(launcher) = launcher_at(files, path) else { return self.survey(settings, files, path, None) };
        let refuse = |why| Unloadable(Box::new(Finding::new(Kind::Unloadable, path, text![path, ": ", why])));
        let plan = Box::leak(Box::new(self.plan(&settings.files, Some(&launcher))));
        plan.enter_bundle(files, &launcher).and_then(|()| plan.read_profile(files)).map_err(refuse)?;
        // A bundle that lies outside the root brings its libraries along.
        let outside = plan.bundle.filter(|_| !std::ptr::eq(files, &settings.files));
        let view = outside.into_iter().fold(settings.files.clone(), |view, bundle| view.binding(bundle.root));
        plan.take_newer_libraries(&view);
        let settings = Rc::new(plan.search_settings(view, settings.hwcaps));
        self.survey(settings, files, plan.program.as_deref().unwrap_or(path), Some(&launcher))
    }

    /// A `launcher` is the program's loader, whatever the program names.
    fn survey(
        &self,
        mut settings: Rc<Settings<'static>>,
        files: &FileSystem,
        path: &[u8],
        launcher: Option<&[u8]>,
    ) -> Result<Inspection, Unloadable> {
        let mut graph = Graph::default();
        let program = map(files, path, &graph, Role::Program).map_err(|error| Unloadable::new(&error, files))?;
        graph.insert(Arc::new(program), Rule::Given, None);
        if let Some(soname) = graph.program().soname().map(<[u8]>::to_vec) {
            graph.add_name(ObjectId::PROGRAM, &soname);
        }
        let take = |settings: &Settings| {
            // myld runs such a program, and offers its libc what that libc's own loader does.
            let added = settings.added_libc().map(|set| set.path(arch::LOADER_SONAME));
            let mut first = graph.clone();
            let interpreter_fault = add_interpreter(&mut first, &settings.files, launcher.or(added.as_deref())).err();
            (Survey::take(first.clone(), settings, Placer::default()), first, interpreter_fault)
        };
        let (mut survey, first, mut interpreter_fault) = take(&settings);
        if let Some(set) = self.set_to_move_to(&survey, &first, &settings) {
            settings = Rc::new(settings.with_libc(set));
            (survey, _, interpreter_fault) = take(&settings);
        }
        log::debug!("{}: {} libraries, {} missing", Name::of(path), survey.added.len(), survey.missing.len());
        Ok(Inspection::new(settings, survey, interpreter_fault))
    }

    /// The added glibc that a launch would choose. A library does not choose that of the process which loads it.
    fn set_to_move_to(&self, survey: &Survey, first: &Graph, settings: &Settings) -> Option<&'static LibcSet> {
        let is_open =
            self.root.is_none() && self.libc.is_none() && settings.bundle.is_none() && OWN_PLAN.may_choose_libc();
        let moves =
            is_open && !settings.secure && first.program().interpreter().is_some() && lacks_version(survey.graph());
        moves.then(|| oldest_sufficient(&OWN_PLAN.profiles().read_sets(), first, settings))?
    }

    /// `shown` is a folder of ours that is to be seen in the root too.
    pub fn settings(&self, shown: Option<&[u8]>) -> Result<Settings<'static>> {
        self.settings_for(None, shown)
    }

    fn settings_for(&self, file: Option<&Path>, shown: Option<&[u8]>) -> Result<Settings<'static>> {
        let files = self.root.as_deref().map_or(Ok(FileSystem::OWN), |root| {
            FileSystem::inside(root.as_os_str().as_bytes()).and_then(|files| files.status(b"/").map(|_| files)).map_err(
                |errno| match errno {
                    myld::sys::Errno::NOSYS => anyhow!("--root needs openat2, which Linux has from 5.6"),
                    _ => anyhow!("--root {}: {}", Name::of_path(root), Name(text![errno])),
                },
            )
        })?;
        let files = if let Some(folder) = shown { files.binding(folder) } else { files };
        let plan = Box::leak(Box::new(self.plan(&files, file.map(|file| file.as_os_str().as_bytes()))));
        plan.find_libc(&files).map_err(|why| {
            let lines: Vec<_> = text::items(&why, b"\n").map(|line| Name::of(line).to_string()).collect();
            anyhow!(lines.join("\n"))
        })?;
        let mut hwcaps = plan.hwcaps(&Cpu::read());
        if self.root.is_some() && self.is_for_other_processor(file, &files) {
            machine::read_other();
            // Nothing is known of the processor that will run them: it has no optional folder, and refuses no file.
            let platform = Some(machine::OTHER.platform);
            hwcaps = Hwcaps { level: 1, isa_levels: u32::MAX, platform, ..Hwcaps::default() };
        }
        Ok(plan.search_settings(files, hwcaps))
    }

    /// As the loader would make it there. Our own environment says nothing about another root.
    pub fn plan(&self, files: &FileSystem, program: Option<&[u8]>) -> Plan {
        self.plan_for(System::default(), files, program)
    }

    /// `usual` as it becomes for a program that starts with raised privileges.
    pub fn secure_settings(&self, usual: &Settings<'static>, program: &[u8]) -> Settings<'static> {
        let system = System { is_privileged: true, ..System::default() };
        let target = Target { root: self.root.clone(), ..Target::default() };
        let plan = Box::leak(Box::new(target.plan_for(system, &usual.files, Some(program))));
        plan.search_settings(usual.files.clone(), usual.hwcaps)
    }

    fn plan_for(&self, system: System, files: &FileSystem, program: Option<&[u8]>) -> Plan {
        let system = System {
            user: geteuid().as_raw(),
            extensions: Extensions::read(files),
            platform: Some(machine::OWN.platform.to_vec()),
            has_vdso: true,
            allows_images: true,
            ..system
        };
        let environment = std::env::vars_os().filter(|_| self.root.is_none());
        let variables: Vec<_> =
            environment.map(|(name, value)| text![name.as_bytes(), "=", value.as_bytes()]).collect();
        let mut plan = Plan::new(files, system, variables.iter().map(Vec::as_slice), || program.map(<[u8]>::to_vec));
        if let Some(list) = &self.library_path {
            (plan.search.library_path, plan.search.library_path_is_option) = (Some(list.as_bytes().to_vec()), true);
        }
        plan.libc.release = self.libc.map(|release| text![release]).or(plan.libc.release.take());
        plan
    }

    /// The root's loader tells. A root may have both, and then the file does.
    fn is_for_other_processor(&self, file: Option<&Path>, root: &FileSystem) -> bool {
        let has_loader = |machine: &Machine| root.status(machine.loader_path).is_ok();
        let is_others = |file| {
            let (files, path) = self.locate(file, root);
            let other = Cause::from(Malformed::OtherMachine(machine::OTHER.number));
            Candidate::open(files, &path).is_err_and(|error| error.cause == other)
        };
        has_loader(machine::OTHER) && (!has_loader(machine::OWN) || file.is_some_and(is_others))
    }

    /// The file system that has `file`, and its path there. A name that is no file may be a command.
    pub fn locate<'a>(&self, file: &Path, inside: &'a FileSystem) -> (&'a FileSystem, Vec<u8>) {
        static OUTSIDE: FileSystem = FileSystem::OWN;
        let given = file.as_os_str().as_bytes().to_vec();
        match self.path_in_root(file).or_else(|| self.as_command(file)) {
            Some(path) => (inside, path.into_os_string().into_vec()),
            None if file.is_absolute() && inside.status(&given).is_ok() => (inside, given),
            None => (&OUTSIDE, given),
        }
    }

    /// What the root calls a file that lies below it. The last component may be a link that only works inside.
    fn path_in_root(&self, file: &Path) -> Option<PathBuf> {
        let root = self.root.as_ref()?.canonicalize().ok()?;
        let folder = std::path::absolute(file).ok()?.parent()?.canonicalize().ok()?;
        Some(Path::new("/").join(folder.strip_prefix(root).ok()?).join(file.file_name()?))
    }

    fn as_command(&self, name: &Path) -> Option<PathBuf> {
        if self.root.is_some() || name.symlink_metadata().is_ok() { None } else { commands::find(name).ok() }
    }
}

fn map(files: &FileSystem, path: &[u8], graph: &Graph, role: Role) -> myld::error::Result<Object> {
    inspect_file(files, path, Identity::base(graph.next_id(), role))
}

/// The interpreter stands for the loader's soname wherever it lies. A library names none, and gets the usual one.
fn add_interpreter(graph: &mut Graph, files: &FileSystem, launcher: Option<&[u8]>) -> myld::error::Result<()> {
    let named = launcher.or(graph.program().interpreter()).map(<[u8]>::to_vec);
    let path = named.as_deref().unwrap_or(arch::machine().loader_path);
    let loader = match map(files, path, graph, Role::Loader) {
        Err(_) if named.is_none() => return Ok(()),
        loader => loader?,
    };
    let soname = loader.soname().unwrap_or(path).to_vec();
    let id = graph.insert(Arc::new(loader), Rule::Given, Some(ObjectId::PROGRAM));
    [path, &soname].into_iter().for_each(|name| graph.add_name(id, name));
    Ok(())
}

/// The file itself is at fault, so there is nothing to report on.
#[derive(Debug)]
pub struct Unloadable(pub Box<Finding>);

impl std::error::Error for Unloadable {}

impl fmt::Display for Unloadable {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}", self.0.message)?;
        self.0.explanation.iter().try_for_each(|line| write!(out, "\n  {line}"))
    }
}

impl Unloadable {
    pub fn new(error: &Error, files: &FileSystem) -> Unloadable {
        let message = match error.cause {
            Cause::CannotOpen(errno) => text![error.file, ": ", errno],
            _ => error.headline(),
        };
        let notes = explain::explain_alone(error, files);
        Unloadable(Box::new(Finding::new(Kind::Unloadable, &error.file, message).explained(notes)))
    }
}
