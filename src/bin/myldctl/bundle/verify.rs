//! Whether each program loads in the bundle that has been written, with the libraries that it has on this system.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use myld::bind::{Options, PltPolicy};
use myld::error::{Cause, Error};
use myld::object::{NamespaceId, ObjectId, Role};
use myld::runtime::Survey;
use myld::search::bundle::Bundle;
use myld::search::{Candidate, Search, Settings};

use super::contents::{Contents, Kind};
use super::libraries::{Libraries, find_by_name, open_in, path_of};
use super::train::Seen;
use crate::inspect::Inspection;
use crate::output::Name;
use crate::target::Target;

struct Verifier<'a> {
    native: Rc<Settings<'static>>,
    bundled: Rc<Settings<'static>>,
    top: &'a Path,
    contents: &'a Contents,
}

pub fn run(top: &Path, contents: &Contents, libraries: &Libraries, seen: &Seen) -> Result<()> {
    // A library must not be found only by a variable that is set here.
    let target = Target { library_path: Some("".into()), ..Target::default() };
    for (place, item) in contents.items.iter().filter(|(_, item)| matches!(item.kind, Kind::Program)) {
        let verified = libraries.target().inspect(&item.source).and_then(|native| {
            let bundled = target.inspect(&top.join(place))?;
            let verifier =
                Verifier { top, contents, native: native.settings.clone(), bundled: bundled.settings.clone() };
            verifier.verify((native, bundled), &item.source, libraries, seen)
        });
        verified.with_context(|| format!("cannot bundle {}", Name::of_path(&item.source)))?;
    }
    Ok(())
}

impl Verifier<'_> {
    fn verify(
        &self,
        (native, mut bundled): (Inspection, Inspection),
        source: &Path,
        libraries: &Libraries,
        seen: &Seen,
    ) -> Result<()> {
        self.compare_needs(&native.survey, &bundled.survey)?;
        if let Some(fault) = self.first_fault(&mut bundled) {
            bail!("it cannot load: {}", self.describe(&fault));
        }
        for library in seen.found_by_variable(source) {
            let name = library.file_name().unwrap_or_default().as_bytes();
            let found = find_by_name(name, &bundled.survey, ObjectId::PROGRAM, &mut Search::new(&self.bundled));
            found.map_or(Ok(()), |found| self.compare(library, path_of(&found.path)))?;
        }
        if libraries.is_opener(source) {
            self.compare_plugins(&native.survey, &bundled.survey, libraries.opened.iter())?;
        }
        Ok(())
    }

    /// The libraries that are left to the host may be absent here, and with them any symbol.
    fn first_fault(&self, program: &mut Inspection) -> Option<Error> {
        let survey = &mut program.survey;
        let is_ours = |error: &Error| {
            let needer = error.requester.map(|id| path_of(survey.graph().object(id).path()));
            !self.contents.manifest.is_hosts(&error.file) && needer.is_none_or(|path| path.starts_with(self.top))
        };
        // The bundle may be meant for a better processor.
        let versions = survey.check(&self.bundled).0.into_iter().filter(|error| error.cause != Cause::IsaLevel);
        let fault = survey.unloadable().into_iter().chain(versions).find(is_ours);
        if fault.is_some() || !survey.missing.is_empty() {
            return fault;
        }
        let objects = survey.linked().to_vec();
        let bindings = survey.bind(&objects, Options { plt: PltPolicy::Lazy, ..Options::default() });
        bindings.into_iter().find_map(|it| it.map_or_else(|error| Some(*error), |it| it.undefined.into_iter().next()))
    }

    /// With the paths that the user knows.
    fn describe(&self, fault: &Error) -> String {
        let headline = Name(fault.headline()).to_string();
        let copies = self.contents.items.iter().rev().map(|(place, item)| {
            let path = self.top.join(place).into_os_string().into_encoded_bytes();
            let copy = if let Kind::Program = item.kind { Bundle::program_of(&path) } else { path };
            (Name(copy).to_string(), Name::of_path(&item.source).to_string())
        });
        copies.fold(headline, |headline, (copy, source)| headline.replace(&copy, &source))
    }

    /// The program may open each plugin by its path or by its name, and a plugin may open another.
    fn compare_plugins<'p>(
        &self,
        native: &Survey,
        bundled: &Survey,
        plugins: impl Iterator<Item = &'p PathBuf> + Clone,
    ) -> Result<()> {
        let mut counts = HashMap::<&OsStr, usize>::new();
        plugins.clone().filter_map(|plugin| plugin.file_name()).for_each(|name| *counts.entry(name).or_default() += 1);
        let names = |least| counts.iter().filter(|it| *it.1 >= least).map(|it| it.0.as_bytes()).collect::<Vec<_>>();
        self.compare_searches(native, bundled, &names(1))?;
        let shared_names = names(2);
        for plugin in plugins {
            let copy = self.top.join(self.contents.manifest.place(plugin));
            let surveys = open_in(native, plugin, &self.native).zip(open_in(bundled, &copy, &self.bundled));
            let Some((native, bundled)) = surveys else { continue };
            let compared = self.compare_needs(&native, &bundled);
            let compared = compared.and_then(|()| self.compare_searches(&native, &bundled, &shared_names));
            compared.with_context(|| format!("with {}", Name::of_path(plugin)))?;
        }
        Ok(())
    }

    fn compare_needs(&self, native: &Survey, bundled: &Survey) -> Result<()> {
        let path = |survey: &Survey, id| path_of(survey.graph().object(id).path()).to_owned();
        counterparts(native, bundled).try_for_each(|(own, copy)| self.compare(&path(native, own), &path(bundled, copy)))
    }

    /// What dlopen would find by each name, for the root and for each library that has folders of its own.
    fn compare_searches(&self, native: &Survey, bundled: &Survey, names: &[&[u8]]) -> Result<()> {
        let (mut search, mut bundled_search) = (Search::new(&self.native), Search::new(&self.bundled));
        let has_folders = |&(own, _): &(ObjectId, ObjectId)| {
            let requester = native.graph().requester(own, NamespaceId::BASE);
            requester.places(&self.native).any(|place| place.rule.owner() == Some(own))
        };
        let libraries = counterparts(native, bundled).filter(has_folders);
        for (own, copy) in libraries.chain([(native.root(), bundled.root())]) {
            for name in names {
                let Some(wanted) = find_by_name(name, native, own, &mut search).filter(|it| self.is_meant(it)) else {
                    continue;
                };
                let found = find_by_name(name, bundled, copy, &mut bundled_search);
                found.map_or(Ok(()), |found| self.compare(path_of(&wanted.path), path_of(&found.path)))?;
            }
        }
        Ok(())
    }

    /// A library that the system merely has, and that nothing was seen to open, is not the program's own.
    fn is_meant(&self, library: &Candidate) -> bool {
        let place = self.contents.manifest.place(path_of(&library.path));
        library.rule.owner().is_some() || self.contents.items.contains_key(&place)
    }

    fn compare(&self, wanted: &Path, found: &Path) -> Result<()> {
        let place = found.canonicalize()?.strip_prefix(self.top).map(Path::to_owned);
        // What lies outside is the host's.
        let Some(item) = place.ok().and_then(|place| self.contents.items.get(&place)) else { return Ok(()) };
        ensure!(
            item.source == wanted.canonicalize()? || fs::read(wanted)? == fs::read(found)?,
            "it would get {} in place of {}\nA bundle searches one list of folders, so bundle the users of each apart.",
            Name::of_path(&item.source),
            Name::of_path(wanted.canonicalize()?),
        );
        Ok(())
    }
}

/// Each library that a load adds, and the one that the same name has led to in the bundle.
fn counterparts<'a>(native: &'a Survey, bundled: &'a Survey) -> impl Iterator<Item = (ObjectId, ObjectId)> {
    let nodes = native.added.iter().filter(|id| !native.preloads.contains(id)).map(|&id| &native.graph()[id]);
    nodes.filter(|node| node.object.role == Role::Library && node.object.id != native.root()).filter_map(|node| {
        let copy = node.names.iter().find_map(|name| bundled.graph().find_name(NamespaceId::BASE, name))?;
        Some((node.object.id, copy.object.id))
    })
}
