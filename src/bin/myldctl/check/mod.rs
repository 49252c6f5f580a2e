//! `myldctl check`: will a file load, here or in another root?

mod glibc;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use myld::bind::Options;
use myld::elf::dynamic::DF_1_PIE;
use myld::elf::{Malformed, Part};
use myld::error::{Cause, Error};
use myld::explain::{self, Explainer, Notes, versions};
use myld::memory::MapError;
use myld::object::{Object, ObjectId, Role};
use myld::runtime::Bindings;
use myld::sys::Errno;
use myld::text;
use serde::Serialize;

use self::glibc::Glibc;
use crate::finding::{Finding, Kind, Symbol};
use crate::inspect::{Fate, Inspection};
use crate::output::{FAULT, Format, GOOD, Name, STRONG, count, paint};
use crate::target::{Target, Unloadable};

const EXAMPLES: &str = "\
Exits with 1 if a file has a fault. Warnings do not change the status.

Examples:
  myldctl check build/bin/*
  myldctl check ./app --root /srv/debian11
  myldctl check --allow-undefined plugin.so";

/// Tell whether files will load, and list all that is missing
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Programs or libraries, or commands in PATH
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Only warn of FILE's own undefined symbols, as for a plug-in that gets them from its host
    #[arg(long)]
    allow_undefined: bool,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    format: Format,
}

#[derive(Default, Serialize)]
struct Report {
    file: Name,
    ok: bool,
    libraries: usize,
    glibc: Glibc,
    faults: Vec<Finding>,
    warnings: Vec<Finding>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let reports = args.files.iter().map(|file| check(file, &args)).collect::<Result<Vec<_>>>()?;
    args.format.print(&reports, |out, reports| reports.iter().try_for_each(|report| report.write(out)))?;
    Ok(if reports.iter().all(|report| report.ok) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn check(path: &Path, args: &Args) -> Result<Report> {
    let mut inspection = match args.target.inspect(path) {
        Ok(inspection) => inspection,
        Err(error) => {
            let Unloadable(fault) = error.downcast()?;
            return Ok(Report { file: fault.subject.clone(), faults: vec![fault], ..Report::default() });
        }
    };
    let objects = inspection.objects_to_bind();
    let bindings = inspection.survey.bind(&objects, Options::default());

    let file = Name::of(inspection.graph().program().path());
    let (inspection, explainer) = (&inspection, &mut inspection.explainer());
    let libraries = inspection.objects().count() - 1;
    let mut report = Report { file, libraries, glibc: Glibc::of(inspection), ..Report::default() };
    report.faults = Finding::of_files(inspection, explainer);
    report.check_versions(inspection, explainer);
    for (&id, bindings) in objects.iter().zip(bindings) {
        let object = inspection.graph().object(id);
        report.check_mapping(object, inspection, args.target.root.is_none(), explainer);
        match bindings {
            Ok(bindings) => {
                let is_file = id == ObjectId::PROGRAM;
                report.check_direct_access(object, &bindings, explainer);
                let undefined = report.group_undefined(object, &bindings.undefined, explainer);
                let list = if is_file && args.allow_undefined { &mut report.warnings } else { &mut report.faults };
                list.extend(undefined);
                if is_file {
                    report.warnings.extend(unused_dependencies(inspection, &bindings.providers));
                }
            }
            Err(error) => report.faults.push(Finding::of(&error, explainer)),
        }
    }
    for finding in &mut report.faults {
        finding.symbols.sort();
        finding.symbols.dedup();
    }
    Ok(Report { ok: report.faults.is_empty(), ..report })
}

impl Report {
    fn check_versions(&mut self, inspection: &Inspection, explainer: &mut Explainer) {
        let (errors, warnings) = inspection.survey.check(&inspection.settings);
        for error in errors {
            let mut finding = Finding::of(&error, explainer);
            if let (Cause::MissingVersion { version, .. }, Some(user)) = (&error.cause, error.requester) {
                let names = versions::symbols_needing(inspection.graph().object(user), version);
                finding.symbols = names.into_iter().map(|name| Symbol::new(name, Some(version))).collect();
            }
            self.faults.push(finding);
        }
        let preloads = inspection.survey.refused_preloads.iter().map(|line| (Kind::IgnoredPreload, line));
        for (kind, line) in preloads.chain(warnings.iter().map(|line| (Kind::UncheckedVersion, line))) {
            self.warnings.push(Finding::new(kind, &self.file.0, line.trim_ascii_end().to_vec()));
        }
    }

    /// How another root is mounted here says nothing about how it will be.
    fn check_mapping(&mut self, object: &Object, inspection: &Inspection, is_here: bool, explainer: &mut Explainer) {
        if is_here && explain::is_mounted_noexec(&inspection.settings.files, object.path()) {
            self.faults.push(Finding::of(&Error::of(object, MapError::Segment(Errno::PERM)), explainer));
        }
        let is_program = object.layout().has_fixed_address() || object.dynamic().has_flag_1(DF_1_PIE);
        if is_program && !object.layout().has_entry_point() {
            self.faults.push(Finding::of(&Error::of(object, Malformed::Bad(Part::EntryPoint)), explainer));
        }
        if object.dynamic().has_text_relocations() {
            let message = text![object.path(), " has text relocations, so its code is patched and cannot be shared"];
            let notes = Notes { facts: Vec::new(), advice: text!["compile all of it with -fPIC"], ..Notes::default() };
            self.warnings.push(Finding::new(Kind::TextRelocations, object.path(), message).explained(notes));
        }
    }

    fn check_direct_access(&mut self, user: &Object, bindings: &Bindings, explainer: &mut Explainer) {
        let refused = bindings.undefined.iter().filter(|error| matches!(error.cause, Cause::ProtectedSymbol { .. }));
        self.faults.extend(refused.map(|error| Finding::of(error, explainer)));
        self.warnings
            .extend(bindings.warnings.iter().map(|it| Finding::new(Kind::DirectAccess, user.path(), text![it])));
    }

    /// One finding for the symbols that have the same explanation. Those that a known fault accounts for join that.
    fn group_undefined(&mut self, user: &Object, errors: &[Error], explainer: &mut Explainer) -> Vec<Finding> {
        let mut groups: Vec<(Notes, Vec<Symbol>)> = Vec::new();
        for error in errors {
            let Cause::UndefinedSymbol { name, version } = &error.cause else { continue };
            let symbol = Symbol::new(name, version.as_deref());
            let library = version.as_ref().and_then(|version| versions::library_for(user, version));
            let accounts_for_it = |fault: &&mut Finding| match fault.kind {
                Kind::MissingVersion => fault.symbols.contains(&symbol),
                _ => Some(text::split_path(&fault.subject.0).1) == library && fault.kind != Kind::MissingSymbols,
            };
            if let Some(fault) = self.faults.iter_mut().find(accounts_for_it) {
                fault.symbols.push(symbol);
                continue;
            }
            let notes = explainer.explain(error);
            match groups.iter_mut().find(|group| group.0 == notes) {
                Some(group) => group.1.push(symbol),
                None => groups.push((notes, vec![symbol])),
            }
        }
        let lacks_libraries = self.faults.iter().any(|it| matches!(it.kind, Kind::MissingLibrary | Kind::Unloadable));
        let finding = |(mut notes, mut symbols): (Notes, Vec<Symbol>)| {
            symbols.sort();
            symbols.dedup();
            if lacks_libraries {
                notes.advice = text!["see to the libraries above first, which may have them"];
            } else if user.id == ObjectId::PROGRAM && user.interpreter().is_none() {
                notes.advice.extend(text!["; if it is a plug-in that gets them from its host, use --allow-undefined"]);
            }
            let message = text![user.path(), ": ", count(symbols.len(), "undefined symbol").as_str()];
            Finding { symbols, ..Finding::new(Kind::MissingSymbols, user.path(), message).explained(notes) }
        };
        groups.into_iter().map(finding).collect()
    }

    fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        self.faults.iter().try_for_each(|fault| fault.write_as_fault(out))?;
        self.warnings.iter().try_for_each(|warning| warning.write_as_warning(out))?;
        let verdict = match self.faults.len() {
            0 => paint(GOOD, format!("ok, {}", count(self.libraries, "library"))),
            faults => paint(FAULT, count(faults, "fault")),
        };
        let glibc = self.glibc.summary().map_or(String::new(), |summary| format!("; {summary}"));
        writeln!(out, "{}: {verdict}{glibc}", paint(STRONG, &self.file))
    }
}

/// The libraries that the file names and takes no symbol from.
fn unused_dependencies(inspection: &Inspection, used: &[ObjectId]) -> Vec<Finding> {
    let graph = inspection.graph();
    let (file, filtees) = (graph.program(), &graph[ObjectId::PROGRAM].filtees);
    let is_unused = |id| {
        let library = graph.object(id);
        let is_runtime = library.role == Role::Loader || library.soname() == Some(myld::glibc::library::SONAME);
        !is_runtime && !used.contains(&id) && !filtees.contains(&id) && !inspection.is_preloaded(id)
    };
    let needs = inspection.needs(file).into_iter();
    let unused = needs.filter(|need| matches!(need.1, Fate::Loaded(id) if is_unused(id)));
    let warning = |(name, _): (&[u8], Fate)| {
        let advice = text!["link with -Wl,--as-needed, unless it is there for its constructors or for others' sake"];
        Finding::new(Kind::UnusedDependency, name, text![name, " is unused: ", file.path(), " takes no symbol from it"])
            .explained(Notes { facts: Vec::new(), advice, ..Notes::default() })
    };
    let mut warnings: Vec<Finding> = unused.map(warning).collect();
    // The advice is given once, after the last.
    warnings.iter_mut().rev().skip(1).for_each(|warning| warning.fix = None);
    warnings
}
