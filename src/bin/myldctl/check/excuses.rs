//! Why a library of a folder may work although it would not load by itself.

use std::cell::LazyCell;
use std::collections::{HashMap, HashSet};

use myld::explain::versions::library_stem;
use myld::explain::{Blame, Culprit};
use myld::text;
use myld::text::Text;

use super::conda::CondaEnvironment;
use super::context::Entry;
use super::report::Report;
use crate::finding::{Finding, Kind};
use crate::inspect::Inspection;
use crate::output::Name;

pub struct Excuses<'a> {
    conda: Option<&'a CondaEnvironment>,
    /// What the folder's libraries may be asked for by.
    names: &'a HashSet<&'a [u8]>,
    /// By a library's name, a program that loads it.
    programs: HashMap<Text, Text>,
}

impl<'a> Excuses<'a> {
    pub fn new(conda: Option<&'a CondaEnvironment>, names: &'a HashSet<&'a [u8]>) -> Self {
        Excuses { conda, names, programs: HashMap::new() }
    }

    pub fn note_program(&mut self, program: &Inspection) {
        for name in program.objects().skip(1).flat_map(|library| &program.graph()[library.id].names) {
            self.programs.entry(name.clone()).or_insert_with(|| program.file().path().to_vec());
        }
    }

    /// Turns into warnings the faults of a library that whatever opens it may make up for.
    pub fn apply(&self, report: &mut Report, library: &Entry, is_python_module: bool) {
        let conda = self.conda;
        let package = LazyCell::new(|| conda?.complete_package_of(&library.path));
        // Python opens a module by itself. Any other library may be a part that most installations never use.
        let optional_part = || {
            let package = package.filter(|_| !is_python_module)?;
            Some(text!["the package ", package, " has all that it depends on, so this part of it may be optional"])
        };
        let has_host = report.host.is_some();
        let excuse = |fault: &Finding, excused: &HashSet<Culprit>| match fault.kind {
            Kind::MissingLibrary if self.names.contains(fault.subject.0.as_slice()) => {
                let program = self.programs.get(&fault.subject.0).filter(|_| !has_host);
                let by_program = program.map(|path| text![path, " loads it, so its plug-ins find it loaded"]);
                by_program.or_else(|| Some(text!["the package ", (*package)?, " may load it first"]))
            }
            Kind::MissingLibrary => optional_part().filter(|_| {
                let stem = library_stem(&fault.subject.0);
                let has_other_version = stem.is_some() && self.names.iter().any(|name| library_stem(name) == stem);
                !has_other_version && !conda.is_some_and(|conda| conda.lists(&fault.subject.0))
            }),
            Kind::MissingSymbols if excused.contains(&fault.cause) => Some(Text::new()),
            Kind::MissingSymbols if matches!(fault.cause.blame, Blame::Undefined | Blame::NotLinked) => optional_part(),
            _ => None,
        };
        let mut excused = HashSet::new();
        for mut fault in std::mem::take(&mut report.faults) {
            let Some(reason) = excuse(&fault, &excused) else {
                report.faults.push(fault);
                continue;
            };
            fault.explanation.extend((!reason.is_empty()).then_some(Name(reason)));
            excused.insert(fault.cause.clone());
            report.warnings.push(fault);
        }
        report.ok = report.faults.is_empty();
    }
}
