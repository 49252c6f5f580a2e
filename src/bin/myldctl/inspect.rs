//! Loads a file and all that it needs as a launch would, but read-only: none of their code runs.

use std::ffi::OsString;
use std::fmt;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use clap::ValueHint;
use myld::arch::{self, cpu::Cpu};
use myld::elf::dynamic::{DT_AUXILIARY, DT_FILTER, DT_NEEDED};
use myld::error::{Cause, Error};
use myld::explain::{self, Explainer, Notes, Occasion, Verdict};
use myld::graph::{Graph, map_object};
use myld::memory::{Placer, Purpose};
use myld::object::{NamespaceId, Object, ObjectId, Role};
use myld::runtime::{self, Survey};
use myld::search::{Candidate, Rule, Settings};
use myld::sys::file::FileSystem;
use myld::text;
use myld::text::split_path;

use crate::finding::{Finding, Kind};
use crate::output::Name;

/// The system on which a file is to load.
#[derive(clap::Args, Default)]
pub struct Target {
    /// Look for libraries in this root folder, and ignore LD_LIBRARY_PATH and LD_PRELOAD. An absolute FILE is taken
    /// from there too, if it is there
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub root: Option<PathBuf>,
    /// Search these folders in place of LD_LIBRARY_PATH
    #[arg(long, value_name = "DIR:...")]
    pub library_path: Option<OsString>,
}

pub struct Inspection {
    pub settings: Settings<'static>,
    /// The file is its graph's program, even if it is a library.
    pub survey: Survey,
    /// Why the program's interpreter cannot be loaded.
    pub interpreter_fault: Option<Box<Error>>,
}

impl Target {
    pub fn inspect(&self, file: &Path) -> Result<Inspection> {
        let settings = self.settings()?;
        let (files, path) = self.locate(file, &settings.files);
        let mut graph = Graph::default();
        let program = map(files, &path, &graph, Role::Program).map_err(|error| unloadable(&error, files))?;
        graph.insert(program, Rule::Given, None);
        if let Some(soname) = graph.program().soname().map(<[u8]>::to_vec) {
            graph.add_name(ObjectId::PROGRAM, &soname);
        }
        let interpreter_fault = add_interpreter(&mut graph, &settings.files).err();
        let survey = Survey::take(graph, &settings, Placer::default(), [self.variable("LD_PRELOAD"), None]);
        log::debug!("{}: {} libraries, {} missing", file.display(), survey.added.len(), survey.missing.len());
        Ok(Inspection { settings, survey, interpreter_fault })
    }

    fn settings(&self) -> Result<Settings<'static>> {
        let files = self.root.as_deref().map_or(Ok(FileSystem::OWN), |root| {
            FileSystem::inside(root.as_os_str().as_bytes())
                .map_err(|errno| anyhow!("--root {}: {}", root.display(), Name(text![errno])))
        })?;
        let assignment = |name| Some(&*text![name, "=", self.variable(name)?].leak());
        let tunables: Vec<_> = ["GLIBC_TUNABLES", "LD_HWCAP_MASK"].into_iter().filter_map(assignment).collect();
        let mut hwcaps = runtime::hwcaps(&Cpu::read(), &tunables, false);
        hwcaps.platform.get_or_insert(std::env::consts::ARCH.as_bytes());
        let mut settings = Settings::new(files, hwcaps);
        let given = self.library_path.clone().map(|list| &*list.into_vec().leak());
        settings.library_path = given.or_else(|| self.variable("LD_LIBRARY_PATH")).unwrap_or_default();
        Ok(settings)
    }

    /// Our own environment says nothing about another root.
    fn variable(&self, name: &str) -> Option<&'static [u8]> {
        Some(std::env::var_os(name).filter(|_| self.root.is_none())?.into_vec().leak())
    }

    /// The file system that has `file`, and its path there. A name that is no file may be a command.
    fn locate<'a>(&self, file: &Path, inside: &'a FileSystem) -> (&'a FileSystem, Vec<u8>) {
        static OUTSIDE: FileSystem = FileSystem::OWN;
        let below_root = || {
            let folder = std::path::absolute(file).ok()?.parent()?.canonicalize().ok()?;
            let below = folder.strip_prefix(self.root.as_ref()?.canonicalize().ok()?).ok()?;
            Some(Path::new("/").join(below).join(file.file_name()?).into_os_string().into_vec())
        };
        let given = file.as_os_str().as_bytes().to_vec();
        let in_path = || {
            let is_command = self.root.is_none() && !given.contains(&b'/') && file.symlink_metadata().is_err();
            let folders = std::env::var_os("PATH").filter(|_| is_command)?;
            let path = std::env::split_paths(&folders).map(|folder| folder.join(file)).find(|path| path.is_file())?;
            Some(path.into_os_string().into_vec())
        };
        match below_root().or_else(in_path) {
            Some(path) => (inside, path),
            None if file.is_absolute() && inside.status(&given).is_ok() => (inside, given),
            None => (&OUTSIDE, given),
        }
    }
}

/// What became of one of an object's dependencies.
#[derive(Clone, Copy)]
pub enum Fate<'a> {
    Loaded(ObjectId),
    Failed(&'a Error),
}

impl Inspection {
    pub fn graph(&self) -> &Graph {
        self.survey.graph()
    }

    pub fn explainer(&self) -> Explainer<'_> {
        Explainer::new(self.graph(), &self.settings, Occasion::Report)
    }

    /// The file and all that it loads, in the order in which symbols are looked up.
    pub fn objects(&self) -> impl Iterator<Item = &Object> {
        self.graph().members(ObjectId::PROGRAM).iter().map(|&id| self.graph().object(id))
    }

    /// The names that an object asks for, in its order. The program's preloads come first.
    pub fn needs<'a>(&'a self, object: &'a Object) -> Vec<(&'a [u8], Fate<'a>)> {
        let graph = self.graph();
        let fate = |name: &[u8]| {
            let name = self.settings.expand(name, object).unwrap_or_else(|| name.to_vec());
            let errors = self.survey.missing.iter().map(|missing| &*missing.error);
            let mut own = errors.filter(|error| error.requester == Some(object.id));
            let failed = own.find(|error| error.file == name || split_path(&error.file).1 == name);
            failed.map(Fate::Failed).or_else(|| Some(Fate::Loaded(graph.find_name(object.namespace, &name)?.object.id)))
        };
        let names = object.strings(&[DT_NEEDED, DT_FILTER, DT_AUXILIARY]).unwrap_or_default();
        let named: Vec<_> = names.into_iter().filter_map(|(_, name)| Some((name, fate(name)?))).collect();
        let is_named = |id| named.iter().any(|need| matches!(need.1, Fate::Loaded(other) if other == id));
        let preloads = graph[object.id].needs.iter().filter(|&&id| !is_named(id));
        let preloads: Vec<_> = preloads.map(|&id| (graph[id].names[0].as_slice(), Fate::Loaded(id))).collect();
        [preloads, named].concat()
    }

    pub fn is_preloaded(&self, id: ObjectId) -> bool {
        self.survey.preloads.contains(&id)
    }

    /// How an object was found.
    pub fn rule(&self, id: ObjectId) -> Name {
        let node = &self.graph()[id];
        let rule = self.explainer().name_rule(node.rule);
        Name(match node.loader {
            _ if node.object.role == Role::Loader => text!["interpreter"],
            _ if self.is_preloaded(id) => text!["preloaded; ", rule],
            Some(needer) if node.rule.owner() == Some(needer) => text![node.rule.name()],
            _ => rule,
        })
    }
}

fn map(files: &FileSystem, path: &[u8], graph: &Graph, role: Role) -> myld::error::Result<Object> {
    let identity = (graph.next_id(), NamespaceId::BASE, role);
    map_object(Candidate::open(files, path)?, identity, files, Purpose::Inspect, &mut Placer::default())
}

/// The interpreter stands for the loader's soname wherever it lies. A library names none, and gets the usual one.
fn add_interpreter(graph: &mut Graph, files: &FileSystem) -> myld::error::Result<()> {
    let named = graph.program().interpreter().map(<[u8]>::to_vec);
    let path = named.as_deref().unwrap_or(arch::LOADER_PATH);
    let loader = match map(files, path, graph, Role::Loader) {
        Err(_) if named.is_none() => return Ok(()),
        loader => loader?,
    };
    let soname = loader.soname().unwrap_or(path).to_vec();
    let id = graph.insert(loader, Rule::Given, Some(ObjectId::PROGRAM));
    [path, &soname].into_iter().for_each(|name| graph.add_name(id, name));
    Ok(())
}

/// The file itself is at fault, so there is nothing to report on.
#[derive(Debug)]
pub struct Unloadable(pub Finding);

impl std::error::Error for Unloadable {}

impl fmt::Display for Unloadable {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}", self.0.message)?;
        self.0.explanation.iter().try_for_each(|line| write!(out, "\n  {line}"))
    }
}

fn unloadable(error: &Error, files: &FileSystem) -> Unloadable {
    let mut notes = Notes::default();
    if let Verdict::Unusable { why, advice } = explain::examine(files, &error.file) {
        notes = Notes { facts: vec![text!["it is ", why]], advice };
    }
    let message = match error.cause {
        Cause::CannotOpen(errno) => text![error.file, ": ", errno],
        _ => error.headline(),
    };
    Unloadable(Finding::new(Kind::Unloadable, &error.file, message).explained(notes))
}
