//! Following what programs and libraries need, by the loader's own search.

use std::collections::{BTreeSet, HashSet};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Result, bail, ensure};
use myld::object::{NamespaceId, Object, ObjectId, Role};
use myld::runtime::Survey;
use myld::search::bundle::key;
use myld::search::libc_set::LibcSet;
use myld::search::{Candidate, Search, Settings};
use myld::sys::file::FileSystem;

use super::contents::{Contents, Kind};
use super::manifest::Manifest;
use super::programs::Program;
use crate::inspect::Inspection;
use crate::output::Name;
pub use crate::paths::path_of;
use crate::system;
use crate::target::Target;

const HWCAPS: &str = "glibc-hwcaps";

#[derive(Default)]
pub struct Libraries {
    /// The named dynamic programs. Libraries that nothing needs are looked at as if each opened them.
    openers: Vec<Rc<Inspection>>,
    /// Those libraries.
    pub opened: BTreeSet<PathBuf>,
    pub bundled: BTreeSet<PathBuf>,
    /// Those of them that the named programs start with.
    at_launch: BTreeSet<PathBuf>,
    /// The names of those that are left to the host.
    pub hosts: BTreeSet<Name>,
    /// Each with whether only an RPATH or a RUNPATH led there.
    folders: Vec<(bool, PathBuf)>,
}

/// What becomes of a needed library that other users cannot read.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Private {
    /// Whoever names a program asks for what it starts with. The copy stays private.
    Taken,
    LeftOut,
}

impl Libraries {
    pub fn libc(&self) -> Option<&Object> {
        self.openers.first()?.libc()
    }

    pub fn added_libc(&self) -> Option<&'static LibcSet> {
        self.openers.first()?.settings.added_libc()
    }

    /// This system, with the programs' libc.
    pub fn target(&self) -> Target {
        Target::on_libc(self.added_libc().map(|set| set.release))
    }

    pub fn is_opener(&self, program: &Path) -> bool {
        self.openers.iter().any(|opener| path_of(opener.file().path()) == program)
    }

    pub fn add_program(&mut self, program: &Program, contents: &mut Contents) -> Result<()> {
        program.add_to(contents)?;
        let Some(inspection) = program.inspection() else { return Ok(()) };
        self.openers.push(Rc::clone(inspection));
        let shown = Name::of_path(&program.path);
        ensure!(self.has_same_libc(inspection), "{shown} has another libc than the first program; a bundle has one");
        let missing = self.add_needs(&inspection.survey, Private::Taken, contents)?;
        self.at_launch.clone_from(&self.bundled);
        match missing.first() {
            Some(missing) => bail!("cannot bundle {shown}: {missing}\n`myldctl check` explains it"),
            None => Ok(()),
        }
    }

    fn has_same_libc(&self, inspection: &Inspection) -> bool {
        let stamp = |libc: Option<&Object>| libc?.source.stamp;
        stamp(self.libc()).is_some_and(|own| stamp(inspection.libc()) == Some(own))
    }

    /// A program among the included files gets a launcher too. Most files are neither programs nor libraries.
    pub fn add_included(&mut self, file: &Path, contents: &mut Contents) -> Result<()> {
        let Ok(object) = system::map_file(file, Role::Program) else { return Ok(()) };
        let is_executable = file.metadata()?.permissions().mode() & 0o111 != 0;
        if !is_executable || object.interpreter().is_none() || object.soname().is_some() {
            return self.add_library(file, contents);
        }
        let inspection = self.target().inspect(&file.canonicalize()?)?;
        if self.has_same_libc(&inspection) {
            contents.add(file, Kind::Program)?;
            // What it lacks here, the bundle may have. If not, the bundle is refused once it is complete.
            self.add_needs(&inspection.survey, Private::LeftOut, contents)?;
        }
        Ok(())
    }

    /// What a training run has loaded. What only the host's libraries need stays the host's, or it would hide theirs.
    pub fn add_opened(&mut self, files: &[PathBuf], contents: &mut Contents) -> Result<()> {
        let (hosts, others): (Vec<_>, Vec<_>) =
            files.iter().partition(|file| contents.manifest.is_hosts(file.as_os_str().as_bytes()));
        self.hosts.extend(hosts.iter().filter_map(|file| file.file_name()).map(Name::of_path));
        let mut for_hosts = HashSet::new();
        for survey in hosts.into_iter().flat_map(|file| self.open(file)) {
            for_hosts.extend(survey.added.iter().map(|&id| path_of(survey.graph().object(id).path()).to_owned()));
        }
        for file in others.into_iter().filter(|file| !for_hosts.contains(*file)) {
            if !contents.admits(file)? {
                continue;
            }
            // A program may look at a plugin, or list its folder, before it opens it.
            if !self.at_launch.contains(&file.canonicalize()?)
                && !file.parent().is_some_and(|it| self.is_libcs_folder(it))
            {
                contents.manifest.redirect(file)?;
            }
            self.add_library(file, contents)?;
        }
        Ok(())
    }

    fn is_libcs_folder(&self, folder: &Path) -> bool {
        let own = self.libc().and_then(|libc| path_of(libc.path()).parent()?.canonicalize().ok());
        own.is_some() && own == folder.canonicalize().ok()
    }

    pub fn add_library(&mut self, file: &Path, contents: &mut Contents) -> Result<()> {
        // A training run has the system's libraries and converters where the bundle is to have the added ones.
        let added = self.added_libc().and_then(|set| {
            let converter = set.converter(file.as_os_str().as_bytes());
            converter.or_else(|| set.replacement(&system::map_file(file, Role::Library).ok()?))
        });
        let file = added.as_deref().map_or(file, path_of);
        let surveys: Vec<Survey> = self.open(file).collect();
        if surveys.is_empty() || !contents.admits(file)? {
            return Ok(());
        }
        self.opened.insert(std::path::absolute(file)?);
        // It may have been opened by its name alone, as few but lib* are.
        let name = file.file_name().unwrap_or_default().as_bytes();
        let may_be_searched = name.starts_with(b"lib") || self.search(name).next().is_some();
        self.add_file(file, may_be_searched.then_some(true), contents)?;
        let missing = surveys.iter().map(|survey| self.add_needs(survey, Private::LeftOut, contents));
        // It need only load in one of the programs.
        for line in missing.collect::<Result<Vec<_>>>()?.iter().min_by_key(|lines| lines.len()).into_iter().flatten() {
            log::warn!("{} may not load: {line}", Name::of_path(file));
        }
        Ok(())
    }

    /// Adds the library that dlopen would find, if there is one.
    pub fn add_by_name(&mut self, name: &[u8], contents: &mut Contents) -> Result<()> {
        let found: Vec<Candidate> = self.search(name).collect();
        found.iter().try_for_each(|found| self.add_library(path_of(&found.path), contents))
    }

    fn search(&self, name: &[u8]) -> impl Iterator<Item = Candidate> {
        let find =
            |it: &Rc<Inspection>| find_by_name(name, &it.survey, ObjectId::PROGRAM, &mut Search::new(&it.settings));
        self.openers.iter().filter_map(find)
    }

    fn open(&self, file: &Path) -> impl Iterator<Item = Survey> {
        self.openers.iter().filter_map(|opener| open_in(&opener.survey, file, &opener.settings))
    }

    /// Adds all that the survey's root needs, and returns a line on each library that is missing.
    fn add_needs(&mut self, survey: &Survey, private: Private, contents: &mut Contents) -> Result<Vec<Name>> {
        let graph = survey.graph();
        let (mut pending, mut reached) = (vec![survey.root()], HashSet::from([survey.root()]));
        while let Some(needer) = pending.pop() {
            for &id in graph[needer].needs.iter().filter(|id| survey.added.contains(id)) {
                let (node, path) = (&graph[id], graph.object(id).path());
                if node.object.role != Role::Library || survey.preloads.contains(&id) {
                    continue;
                }
                if contents.manifest.is_hosts(path) {
                    self.hosts.insert(Name::of(myld::text::split_path(path).1));
                } else if (private == Private::Taken || contents.admits(path_of(path))?) && reached.insert(id) {
                    self.add_file(path_of(path), Some(node.rule.owner().is_some()), contents)?;
                    pending.push(id);
                }
            }
        }
        let errors = survey.missing.iter().map(|missing| &missing.error);
        let ours = errors.filter(|error| error.requester.is_none_or(|needer| reached.contains(&needer)));
        let (hosts, missing): (Vec<_>, Vec<_>) = ours.partition(|error| contents.manifest.is_hosts(&error.file));
        self.hosts.extend(hosts.iter().map(|error| Name::of(&error.file)));
        Ok(missing.iter().map(|error| Name(error.headline())).collect())
    }

    /// `is_by_rpath` is `None` if its folder need not be searched.
    fn add_file(&mut self, path: &Path, is_by_rpath: Option<bool>, contents: &mut Contents) -> Result<()> {
        let path = std::path::absolute(path)?;
        // A build for this processor is no use on an older one, so the plain build comes too.
        let hwcaps = path.ancestors().nth(2).filter(|folder| folder.ends_with(HWCAPS));
        let plain = hwcaps.and_then(|folder| Some(folder.with_file_name(path.file_name()?)));
        let folder = plain.as_ref().unwrap_or(&path).parent().map(|folder| contents.manifest.place(folder));
        self.folders.extend(is_by_rpath.zip(folder));
        for file in plain.filter(|file| file.exists()).into_iter().chain([path]) {
            contents.add(&file, Kind::File)?;
            // As an NSS module that lies beside libc.
            self.hosts.remove(&Name::of_path(file.file_name().unwrap_or_default()));
            self.bundled.insert(file.canonicalize()?);
        }
        Ok(())
    }

    /// The folders that every library could reach come first, as they did on this system.
    pub fn name_folders(&mut self, manifest: &mut Manifest) -> Result<()> {
        self.folders.sort_by_key(|&(is_by_rpath, _)| is_by_rpath);
        self.folders.iter().try_for_each(|(_, folder)| manifest.add(key::SEARCH, folder.as_os_str().as_bytes()))
    }
}

/// What would come of it if the survey's program opened `file`.
pub fn open_in(survey: &Survey, file: &Path, settings: &Settings) -> Option<Survey> {
    survey.open(Candidate::open(&FileSystem::OWN, file.as_os_str().as_bytes()).ok()?, settings).ok()
}

/// The file that dlopen would search out for one of the survey's objects.
pub fn find_by_name(name: &[u8], survey: &Survey, caller: ObjectId, search: &mut Search) -> Option<Candidate> {
    search.find(name, &survey.graph().requester(caller, NamespaceId::BASE), &mut |path, _| Some(path)).ok()
}
