//! All that is wrong with one file and what it loads.

use std::collections::{HashMap, HashSet};

use myld::bind::Options;
use myld::elf::dynamic::DF_1_PIE;
use myld::elf::{Malformed, Part};
use myld::error::{Cause, Error};
use myld::explain::{self, Blame, Culprit, Explainer, Notes, versions};
use myld::memory::MapError;
use myld::object::{Object, ObjectId, Role};
use myld::runtime::Bindings;
use myld::sys::Errno;
use myld::text;
use myld::text::Text;
use serde::Serialize;

use super::glibc::Glibc;
use super::privilege::Privilege;
use super::siblings::Siblings;
use crate::clash;
use crate::finding::{Finding, Kind, Symbol};
use crate::inspect::{Dependency, Inspection};
use crate::output::{Name, count};

#[derive(Clone, Copy, Default)]
pub struct Rules<'a> {
    pub allow_undefined: bool,
    /// With no host to ask, Python's symbols are taken to be there.
    pub assumes_python: bool,
    /// How another root or a temporary folder is mounted says nothing about where the files will be.
    pub is_in_place: bool,
    /// The other files of the folder.
    pub siblings: Option<&'a Siblings<'a>>,
}

#[derive(Default, Serialize)]
pub struct Report {
    pub file: Name,
    pub ok: bool,
    pub libraries: usize,
    pub glibc: Glibc,
    pub faults: Vec<Finding>,
    pub warnings: Vec<Finding>,
    /// The program that it was checked as a plug-in of.
    pub host: Option<Name>,
    /// The neighbour that it was checked as a library of.
    pub loaded_by: Option<Name>,
    /// Why it was judged by the rules of secure mode.
    pub privilege: Option<Privilege>,
    #[serde(skip)]
    pub is_ignored: bool,
}

struct Checker<'a> {
    report: Report,
    inspection: &'a Inspection,
    explainer: Explainer<'a>,
    rules: Rules<'a>,
}

impl Report {
    pub fn of(inspection: &mut Inspection, rules: Rules) -> Report {
        let objects = inspection.objects_to_bind();
        let bindings = inspection.survey.bind(&objects, Options::default());
        let (file, mut explainer) = (inspection.file(), inspection.explainer());
        let report = Report {
            file: Name::of(file.path()),
            libraries: inspection.objects().count() - 1,
            glibc: Glibc::of(inspection.graph(), &inspection.objects().collect::<Vec<_>>()),
            faults: Finding::of_files(inspection, &mut explainer),
            host: (file.id != ObjectId::PROGRAM).then(|| Name::of(inspection.graph().program().path())),
            ..Report::default()
        };
        let mut checker = Checker { report, inspection, explainer, rules };
        checker.report.fold_missing_libraries();
        checker.check_clashes(&objects);
        checker.check_versions();
        for (&id, bindings) in objects.iter().zip(bindings) {
            let object = inspection.graph().object(id);
            checker.check_mapping(object);
            match bindings {
                Ok(bindings) => checker.check_bindings(object, &bindings),
                Err(error) => checker.add_fault(&error),
            }
        }
        let mut report = checker.report;
        for finding in &mut report.faults {
            finding.symbols.sort();
            finding.symbols.dedup();
        }
        Report { ok: report.faults.is_empty(), ..report }
    }

    /// Of the libraries that one file lacks and that have the same remedy, only the first few get a block each.
    fn fold_missing_libraries(&mut self) {
        const MOST_ALIKE: usize = 2;
        let mut causes = HashMap::<_, Vec<Culprit>>::new();
        for fault in self.faults.iter_mut().filter(|fault| fault.kind == Kind::MissingLibrary) {
            let alike = causes.entry((fault.file.clone(), fault.fix.clone())).or_default();
            match alike.get(MOST_ALIKE - 1) {
                Some(cause) => fault.cause = cause.clone(),
                None => alike.push(fault.cause.clone()),
            }
        }
    }

    pub fn of_fault(fault: Finding) -> Report {
        Report { file: fault.subject.clone(), faults: vec![fault], ..Report::default() }
    }

    /// The part of this report that is about one of the file's libraries and what that needs.
    pub fn of_library(&self, inspection: &Inspection, library: &Object, path: &[u8]) -> Report {
        let (graph, explainer) = (inspection.graph(), inspection.explainer());
        let needed = explainer.dependencies(library.id);
        let others = inspection.objects().filter(|other| other.id != library.id && needed.contains(other.id));
        let objects: Vec<&Object> = [library].into_iter().chain(others).collect();
        let paths: HashSet<Name> = objects.iter().map(|object| Name(explainer.path(object))).collect();
        let own = |all: &[Finding]| all.iter().filter(|it| paths.contains(&it.file)).cloned().collect::<Vec<_>>();
        let faults = own(&self.faults);
        Report {
            file: Name::of(path),
            ok: faults.is_empty(),
            libraries: objects.len() - 1,
            glibc: Glibc::of(graph, &objects),
            faults,
            warnings: own(&self.warnings),
            host: self.host.clone(),
            loaded_by: Some(self.file.clone()),
            ..Report::default()
        }
    }

    pub fn findings(&mut self) -> impl Iterator<Item = &mut Finding> {
        self.faults.iter_mut().chain(&mut self.warnings)
    }

    /// Every text that may hold a path, but for the fixes.
    pub fn names(&mut self) -> impl Iterator<Item = &mut Text> {
        let of_findings = self.faults.iter_mut().chain(&mut self.warnings).flat_map(|it| {
            let names = [&mut it.subject, &mut it.file, &mut it.message].into_iter().chain(&mut it.explanation);
            names.map(|name| &mut name.0).chain([&mut it.cause.subject])
        });
        let optional = [&mut self.host, &mut self.loaded_by, &mut self.glibc.needed_by].into_iter().flatten();
        [&mut self.file].into_iter().chain(optional).map(|name| &mut name.0).chain(of_findings)
    }
}

impl Checker<'_> {
    fn add_fault(&mut self, error: &Error) {
        self.report.faults.push(Finding::of(error, self.inspection, &mut self.explainer));
    }

    fn check_versions(&mut self) {
        let inspection = self.inspection;
        let (errors, warnings) = inspection.survey.check(&inspection.settings);
        for error in errors {
            let mut finding = Finding::of(&error, inspection, &mut self.explainer);
            if let (Cause::MissingVersion { version, .. }, Some(user)) = (&error.cause, error.requester) {
                let names = versions::symbols_needing(inspection.graph().object(user), version);
                finding.symbols = names.into_iter().map(|name| Symbol::new(name, Some(version))).collect();
            }
            self.report.faults.push(finding);
        }
        let preloads = inspection.survey.refused_preloads.iter().map(|line| (Kind::IgnoredPreload, line));
        for (kind, line) in preloads.chain(warnings.iter().map(|line| (Kind::UncheckedVersion, line))) {
            self.report.warnings.push(Finding::new(kind, &self.report.file.0, line.trim_ascii_end().to_vec()));
        }
    }

    fn check_clashes(&mut self, objects: &[ObjectId]) {
        // With a library missing, references go elsewhere than they will once it is there.
        if self.for_lack_of_a_library().is_none() {
            let clashes = clash::find(self.inspection.graph(), objects, &self.explainer);
            self.report.warnings.extend(clashes.into_iter().map(|clash| clash.finding));
        }
    }

    fn check_mapping(&mut self, object: &Object) {
        if self.rules.is_in_place && explain::is_mounted_noexec(&self.inspection.settings.files, object.path()) {
            self.add_fault(&Error::of(object, MapError::Segment(Errno::PERM)));
        }
        let is_program = object.layout().has_fixed_address() || object.dynamic().has_flag_1(DF_1_PIE);
        if is_program && !object.layout().has_entry_point() {
            self.add_fault(&Error::of(object, Malformed::Bad(Part::EntryPoint)));
        }
        if object.dynamic().has_text_relocations() {
            let path = self.explainer.path(object);
            let message = text![path, " has text relocations, so its code is patched and cannot be shared"];
            let notes = Notes::advising(text!["compile all of it with -fPIC"]);
            self.report.warnings.push(Finding::new(Kind::TextRelocations, &path, message).explained(notes));
        }
    }

    fn check_bindings(&mut self, user: &Object, bindings: &Bindings) {
        let refused = bindings.undefined.iter().filter(|error| matches!(error.cause, Cause::ProtectedSymbol { .. }));
        refused.for_each(|error| self.add_fault(error));
        let direct = bindings.warnings.iter().map(|it| Finding::new(Kind::DirectAccess, user.path(), text![it]));
        self.report.warnings.extend(direct);
        self.check_undefined(user, &bindings.undefined);
        if user.id == self.inspection.file().id {
            self.check_unused(&bindings.providers);
        }
    }

    /// One finding for the symbols that have the same cause. Those that a known fault accounts for join that.
    fn check_undefined(&mut self, user: &Object, errors: &[Error]) {
        let (mut unexplained, mut assumed, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
        for error in errors {
            let Cause::UndefinedSymbol { name, version } = &error.cause else { continue };
            if !seen.insert((name, version)) {
                continue;
            }
            let symbol = Symbol::new(name, version.as_deref());
            let library = version.as_ref().and_then(|version| versions::library_for(user, version));
            let accounts_for_it = |fault: &&mut Finding| match fault.kind {
                Kind::MissingVersion => fault.symbols.contains(&symbol),
                _ => Some(text::split_path(&fault.subject.0).1) == library && fault.kind != Kind::MissingSymbols,
            };
            match self.report.faults.iter_mut().find(accounts_for_it) {
                Some(fault) => fault.symbols.push(symbol),
                None if self.rules.assumes_python && is_pythons(name) => assumed.push(symbol),
                None => unexplained.push((symbol, error)),
            }
        }
        let mut loan =
            self.rules.siblings.map(|it| it.lend(user, self.inspection, &mut unexplained)).unwrap_or_default();
        // Python always brings libm, libdl and their like, and so do most other hosts.
        if let Some(of_host) = [&mut assumed, &mut loan.symbols].into_iter().find(|symbols| !symbols.is_empty()) {
            let of_glibc = unexplained.extract_if(.., |it| self.explainer.part_of_glibc(user, &it.0.name.0).is_some());
            of_host.extend(of_glibc.map(|(symbol, _)| symbol));
        }
        self.report.warnings.extend(loan.warning(|| self.explainer.path(user)));
        unexplained.sort_by(|one, other| one.0.cmp(&other.0));
        let names: Vec<&[u8]> = unexplained.iter().map(|(symbol, _)| symbol.name.0.as_slice()).collect();
        self.explainer.expect_undefined(user, &names);
        let mut groups: Vec<Group> = Vec::new();
        for (symbol, error) in unexplained {
            let is_near = self.explainer.near_miss_owner(user, &symbol.name.0).is_some();
            let notes =
                self.for_lack_of_a_library().filter(|_| !is_near).unwrap_or_else(|| self.explainer.explain(error));
            match groups.iter_mut().find(|group| (&group.notes.cause, group.is_near) == (&notes.cause, is_near)) {
                Some(group) => {
                    group.is_uniform &= group.notes == notes;
                    group.symbols.push(symbol);
                }
                None => groups.push(Group { notes, symbols: vec![symbol], is_near, is_uniform: true }),
            }
        }
        // A near miss says most about its cause, and only the first finding of a cause is shown.
        groups.sort_by_key(|group| !group.is_near);
        groups.into_iter().for_each(|group| self.add_group(user, group));
        if !assumed.is_empty() {
            let mut notes = Notes::advising(text!["name the interpreter that will import it: --host python3"]);
            notes.blame(Blame::NoHost, b"Python");
            let path = self.explainer.path(user);
            let message = text![path, " takes symbols from Python, which were not checked"];
            let finding = Finding::new(Kind::UncheckedSymbols, &path, message).explained(notes);
            self.report.warnings.push(Finding { symbols: assumed, ..finding });
        }
    }

    fn for_lack_of_a_library(&self) -> Option<Notes> {
        let fault = self.report.faults.iter().find(|it| matches!(it.kind, Kind::MissingLibrary | Kind::Unloadable))?;
        let notes = Notes::advising(text!["see to the libraries above first, which may have them"]);
        Some(Notes { cause: fault.cause.clone(), ..notes })
    }

    fn add_group(&mut self, user: &Object, Group { mut notes, symbols, is_near, is_uniform }: Group) {
        // No host makes up for a library that has the symbol under another name.
        let may_be_hosts = user.id == self.inspection.file().id && !is_near;
        let lacks_host = user.id == ObjectId::PROGRAM && user.interpreter().is_none();
        if may_be_hosts && lacks_host && self.for_lack_of_a_library().is_none() {
            notes.advice.extend(text!["; for a plug-in, name its host with --host, or use --allow-undefined"]);
        }
        if !is_uniform {
            notes.facts.insert(0, text!["for ", symbols[0].as_in_source().0, ":"]);
        }
        notes.blame(Blame::Undefined, &symbols[0].name.0);
        let path = self.explainer.path(user);
        let message = text![path, ": ", count(symbols.len(), "undefined symbol").as_str()];
        let finding = Finding::new(Kind::MissingSymbols, user.path(), message).explained(notes);
        let is_allowed = may_be_hosts && self.rules.allow_undefined;
        let list = if is_allowed { &mut self.report.warnings } else { &mut self.report.faults };
        list.push(Finding { symbols, file: Name(path), ..finding });
    }

    /// The libraries that the file names and takes no symbol from, unless a fault or a clash is the reason.
    fn check_unused(&mut self, used: &[ObjectId]) {
        let (inspection, file) = (self.inspection, self.inspection.file());
        let is_unused = |id| {
            let library = inspection.graph().object(id);
            let is_runtime = library.role == Role::Loader || library.soname() == Some(myld::glibc::library::SONAME);
            let is_wanted = used.contains(&id) || inspection.graph()[file.id].filtees.contains(&id);
            let is_blamed = || {
                let path = self.explainer.path(library);
                let names_it = |it: &Finding| it.cause.subject == path || it.kind.is_clash() && it.file.0 == path;
                self.report.faults.iter().chain(&self.report.warnings).any(names_it)
            };
            !is_runtime && !is_wanted && !inspection.is_preloaded(id) && !is_blamed()
        };
        let unused =
            inspection.needs(file).into_iter().filter(|it| matches!(it.1, Dependency::Loaded(id) if is_unused(id)));
        let warning = |(name, _): (&[u8], Dependency)| {
            let advice =
                text!["link with -Wl,--as-needed, unless it is there for its constructors or for others' sake"];
            let message = text![name, " is unused: ", file.path(), " takes no symbol from it"];
            let finding = Finding::new(Kind::UnusedDependency, name, message).explained(Notes::advising(advice));
            Finding { file: Name::of(file.path()), ..finding }
        };
        let mut warnings: Vec<Finding> = unused.map(warning).collect();
        // The advice is given once, after the last.
        warnings.iter_mut().rev().skip(1).for_each(|warning| warning.fix = None);
        self.report.warnings.append(&mut warnings);
    }
}

/// Undefined symbols with one cause. The notes are those of the first.
struct Group {
    notes: Notes,
    symbols: Vec<Symbol>,
    is_near: bool,
    /// The notes hold for all.
    is_uniform: bool,
}

fn is_pythons(symbol: &[u8]) -> bool {
    symbol.starts_with(b"Py") || symbol.starts_with(b"_Py")
}
