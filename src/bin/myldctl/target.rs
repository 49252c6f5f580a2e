//! Loads a file and all that it needs as a launch would, but read-only: none of their code runs.

use std::ffi::OsString;
use std::fmt;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use clap::ValueHint;
use myld::arch::machine::{self, Machine};
use myld::arch::{self, cpu::Cpu};
use myld::elf::Malformed;
use myld::error::{Cause, Error};
use myld::explain;
use myld::glibc::tunables::TunableSources;
use myld::graph::{Graph, Preloads, inspect_file};
use myld::memory::Placer;
use myld::object::{Identity, Object, ObjectId, Role};
use myld::runtime::{self, Survey};
use myld::search::{Candidate, Extensions, Hwcaps, Rule, Settings};
use myld::sys::file::FileSystem;
use myld::text;

use crate::commands;
use crate::finding::{Finding, Kind};
use crate::inspect::Inspection;
use crate::output::Name;

/// The one file that a report is about.
#[derive(clap::Args)]
pub struct Subject {
    /// A program or library, or a command in PATH
    #[arg(value_hint = ValueHint::FilePath)]
    file: PathBuf,
    #[command(flatten)]
    target: Target,
}

impl Subject {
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
    library_path: Option<OsString>,
}

impl Target {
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
        let mut graph = Graph::default();
        let program = map(files, path, &graph, Role::Program).map_err(|error| Unloadable::new(&error, files))?;
        graph.insert(Arc::new(program), Rule::Given, None);
        if let Some(soname) = graph.program().soname().map(<[u8]>::to_vec) {
            graph.add_name(ObjectId::PROGRAM, &soname);
        }
        let interpreter_fault = add_interpreter(&mut graph, &settings.files).err();
        let preloads = Preloads { variable: self.variable("LD_PRELOAD"), option: None };
        let survey = Survey::take(graph, &settings, Placer::default(), preloads);
        log::debug!("{}: {} libraries, {} missing", Name::of(path), survey.added.len(), survey.missing.len());
        Ok(Inspection::new(settings, survey, interpreter_fault))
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
        let assignment = |name| Some(&*text![name, "=", self.variable(name)?].leak());
        let extensions = Extensions::read(&files);
        let tunables = TunableSources {
            system: extensions.tunables(&files, false, || Some(file?.as_os_str().as_bytes().to_vec())),
            variables: ["GLIBC_TUNABLES", "LD_HWCAP_MASK"].into_iter().filter_map(assignment).collect(),
        };
        let mut hwcaps = runtime::hwcaps(&Cpu::read(), &tunables);
        if self.root.is_some() && self.is_for_other_processor(file, &files) {
            machine::read_other();
            // Nothing is known of the processor that will run them: it has no optional folder, and refuses no file.
            hwcaps = Hwcaps { level: 1, isa_levels: u32::MAX, ..Hwcaps::default() };
        }
        hwcaps.platform.get_or_insert(arch::machine().platform);
        let mut settings = Settings::new(files, hwcaps);
        let given = self.library_path.clone().map(|list| &*list.into_vec().leak());
        settings.library_path_is_option = given.is_some();
        settings.library_path = given.or_else(|| self.variable("LD_LIBRARY_PATH")).unwrap_or_default();
        Ok(settings)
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

    /// Our own environment says nothing about another root.
    fn variable(&self, name: &str) -> Option<&'static [u8]> {
        Some(std::env::var_os(name).filter(|_| self.root.is_none())?.into_vec().leak())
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
fn add_interpreter(graph: &mut Graph, files: &FileSystem) -> myld::error::Result<()> {
    let named = graph.program().interpreter().map(<[u8]>::to_vec);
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
