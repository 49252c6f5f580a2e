//! A fault or a warning in a report, with the loader's own explanation of it.

use std::io::{self, Write};

use myld::error::{Cause, Error};
use myld::explain::{Explainer, Notes};
use myld::limits::REPORTED_LIBRARIES;
use myld::text;
use myld::text::Text;
use serde::Serialize;

use crate::inspect::Inspection;
use crate::output::{FAULT, Name, STRONG, WARNING, paint};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    MissingInterpreter,
    MissingLibrary,
    MissingVersion,
    MissingSymbols,
    /// A file that is there and cannot be loaded.
    Unloadable,
    IgnoredPreload,
    UncheckedVersion,
    UnusedDependency,
    TextRelocations,
    /// A COPY relocation or a canonical PLT entry that does not suit the library's symbol.
    DirectAccess,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub kind: Kind,
    /// The file or the library's name that it is about.
    pub subject: Name,
    pub message: Name,
    /// The symbols that cannot be bound because of it.
    pub symbols: Vec<Symbol>,
    pub explanation: Vec<Name>,
    pub fix: Option<Name>,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Symbol {
    pub name: Name,
    pub demangled: Name,
    pub version: Option<Name>,
}

impl Symbol {
    pub fn new(name: &[u8], version: Option<&[u8]>) -> Symbol {
        Symbol { name: Name::of(name), demangled: Name::demangled(name), version: version.map(Name::of) }
    }
}

impl Finding {
    pub fn new(kind: Kind, subject: &[u8], message: Text) -> Finding {
        let (subject, message) = (Name::of(subject), Name(message));
        Finding { kind, subject, message, symbols: Vec::new(), explanation: Vec::new(), fix: None }
    }

    pub fn of(error: &Error, explainer: &mut Explainer) -> Finding {
        Finding::unexplained(error).explained(explainer.explain(error))
    }

    fn unexplained(error: &Error) -> Finding {
        let (kind, message) = match error.cause {
            Cause::MissingVersion { .. } => (Kind::MissingVersion, error.headline()),
            _ if error.is_not_found() => (Kind::MissingLibrary, text![error.file, ": not found"]),
            _ => (Kind::Unloadable, error.headline()),
        };
        Finding::new(kind, &error.file, message)
    }

    /// One for the interpreter and for each library that cannot be loaded.
    pub fn of_files(inspection: &Inspection, explainer: &mut Explainer) -> Vec<Finding> {
        let interpreter = inspection.interpreter_fault.iter().map(|error| {
            let mut notes = explainer.explain(error);
            notes.tell(text!["the kernel refuses to start a program without its interpreter"]);
            notes.advise(text!["install the C library that it was built for, or use `patchelf --set-interpreter`"]);
            Finding::new(Kind::MissingInterpreter, &error.file, text!["interpreter ", error.headline()])
                .explained(notes)
        });
        let mut findings: Vec<Finding> = interpreter.collect();
        // Each explanation is a search of its own.
        let errors = inspection.survey.unloadable();
        findings.extend(errors.iter().take(REPORTED_LIBRARIES).map(|error| Finding::of(error, explainer)));
        findings.extend(errors.iter().skip(REPORTED_LIBRARIES).map(Finding::unexplained));
        findings
    }

    pub fn explained(self, Notes { facts, advice, .. }: Notes) -> Finding {
        let fix = (!advice.is_empty()).then_some(Name(advice));
        Finding { explanation: facts.into_iter().map(Name).collect(), fix, ..self }
    }

    pub fn write_as_fault(&self, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "{} {}", paint(FAULT, "error:"), self.message)?;
        self.write_details(out)
    }

    pub fn write_as_warning(&self, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "{} {}", paint(WARNING, "warning:"), self.message)?;
        self.write_details(out)
    }

    fn write_details(&self, out: &mut dyn Write) -> io::Result<()> {
        if self.kind == Kind::MissingSymbols {
            for Symbol { demangled, version, .. } in &self.symbols {
                writeln!(out, "    {demangled}{}", version.as_ref().map_or(String::new(), |it| format!("@{it}")))?;
            }
        } else if !self.symbols.is_empty() {
            let names: Vec<Text> = self.symbols.iter().map(|symbol| symbol.demangled.0.clone()).collect();
            writeln!(out, "  wanted for {}", Name(myld::explain::enumerate(&names, 4)))?;
        }
        self.explanation.iter().try_for_each(|line| writeln!(out, "  {line}"))?;
        self.fix.iter().try_for_each(|fix| writeln!(out, "  {} {fix}", paint(STRONG, "fix:")))
    }
}
