//! A fault or a warning in a report, with the loader's own explanation of it.

use std::io::{self, Write};

use myld::error::{Cause, Error};
use myld::explain::{Blame, Culprit, Explainer, Notes, enumerate, source_name};
use myld::limits::REPORTED_LIBRARIES;
use myld::text;
use myld::text::Text;
use serde::{Serialize, Serializer};

use crate::inspect::Inspection;
use crate::output::{FAULT, Name, STRONG, paint};

const MOST_SYMBOLS: usize = 6;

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
    /// Plug-ins need different copies of one library.
    SonameConflict,
    /// They are a host's, and none was named.
    UncheckedSymbols,
    /// A COPY relocation or a canonical PLT entry that does not suit the library's symbol.
    DirectAccess,
    /// Another file of the folder has them, and the user is not linked to it.
    SiblingSymbols,
    /// A wheel takes more from the system than its manylinux tag allows.
    WheelTag,
    /// References to one interface go to another copy of its library than they were linked against.
    SplitInterface,
    /// Two files construct what has become one variable.
    DuplicateVariable,
    TwoRuntimes,
}

impl Kind {
    pub fn is_clash(self) -> bool {
        matches!(self, Kind::SplitInterface | Kind::DuplicateVariable | Kind::TwoRuntimes)
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub kind: Kind,
    /// The file or the library's name that it is about.
    pub subject: Name,
    pub message: Name,
    /// The symbols that cannot be bound because of it.
    pub symbols: Vec<Symbol>,
    pub explanation: Vec<Name>,
    pub fix: Option<Name>,
    /// The file that cannot be loaded as it is.
    pub file: Name,
    #[serde(serialize_with = "as_text")]
    pub cause: Culprit,
    #[serde(skip)]
    pub copies: Vec<Text>,
}

fn as_text<S: Serializer>(cause: &Culprit, serializer: S) -> Result<S::Ok, S::Error> {
    Name(text![cause]).serialize(serializer)
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Symbol {
    pub name: Name,
    pub demangled: Name,
    pub version: Option<Name>,
}

impl Symbol {
    pub fn new(name: &[u8], version: Option<&[u8]>) -> Symbol {
        Symbol { name: Name::of(name), demangled: Name::demangled(name), version: version.map(Name::of) }
    }

    /// As `demangled`, but with `std::string` and its like.
    pub fn as_in_source(&self) -> Name {
        let short = self.demangled.0.windows(5).any(|it| it == b"std::").then(|| source_name(&self.name.0));
        short.filter(|it| *it != self.name.0).map_or_else(|| self.demangled.clone(), Name)
    }
}

impl Finding {
    pub fn new(kind: Kind, subject: &[u8], message: Text) -> Finding {
        let (subject, message) = (Name::of(subject), Name(message));
        let (file, cause) = (subject.clone(), Culprit { blame: Blame::Unknown, subject: message.0.clone() });
        let (symbols, explanation, copies) = Default::default();
        Finding { kind, subject, message, symbols, explanation, fix: None, file, cause, copies }
    }

    pub fn of(error: &Error, inspection: &Inspection, explainer: &mut Explainer) -> Finding {
        Finding::unexplained(error, inspection, explainer).explained(explainer.explain(error))
    }

    fn unexplained(error: &Error, inspection: &Inspection, explainer: &Explainer) -> Finding {
        let requester = error.requester.and_then(|id| inspection.graph().get(id));
        let file = requester.map_or_else(|| error.file.clone(), |node| explainer.path(&node.object));
        let path = explainer.tidy(&error.file);
        let (kind, message) = match &error.cause {
            Cause::MissingVersion { version, provider, .. } => {
                let cause =
                    Cause::MissingVersion { version: version.clone(), provider: *provider, required_by: file.clone() };
                (Kind::MissingVersion, text![path, ": ", cause])
            }
            _ if error.is_not_found() => (Kind::MissingLibrary, text![path, ": not found"]),
            _ => (Kind::Unloadable, Error::new(&path, error.cause.clone()).headline()),
        };
        Finding { file: Name(file), ..Finding::new(kind, &error.file, message) }
    }

    /// One for the interpreter and for each library that cannot be loaded.
    pub fn of_files(inspection: &Inspection, explainer: &mut Explainer) -> Vec<Finding> {
        let interpreter = inspection.interpreter_fault.iter().map(|error| {
            let mut notes = explainer.explain(error);
            explainer.explain_platform(inspection.file(), &mut notes);
            notes.tell(text!["the kernel refuses to start a program without its interpreter"]);
            notes.advise(text!["install the C library that it was built for, or use `patchelf --set-interpreter`"]);
            Finding::new(Kind::MissingInterpreter, &error.file, text!["interpreter ", error.headline()])
                .explained(notes)
        });
        let mut findings: Vec<Finding> = interpreter.collect();
        // Each explanation is a search of its own.
        let errors = inspection.survey.unloadable();
        findings.extend(errors.iter().take(REPORTED_LIBRARIES).map(|error| Finding::of(error, inspection, explainer)));
        findings
            .extend(errors.iter().skip(REPORTED_LIBRARIES).map(|it| Finding::unexplained(it, inspection, explainer)));
        findings
    }

    pub fn explained(self, Notes { facts, advice, cause, copies }: Notes) -> Finding {
        let fix = (!advice.is_empty()).then_some(Name(advice));
        let cause = if cause.blame == Blame::Unknown { self.cause } else { cause };
        Finding { explanation: facts.into_iter().map(Name).collect(), fix, cause, copies, ..self }
    }

    pub fn write_as_fault(&self, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "{} {}", paint(FAULT, "error:"), self.message)?;
        self.write_details(out, false)
    }

    pub fn write_details(&self, out: &mut dyn Write, all: bool) -> io::Result<()> {
        if matches!(self.kind, Kind::MissingSymbols | Kind::UncheckedSymbols) {
            let shown = if all || self.symbols.len() <= MOST_SYMBOLS { self.symbols.len() } else { MOST_SYMBOLS - 1 };
            for symbol in &self.symbols[..shown] {
                let version = symbol.version.as_ref().map_or(String::new(), |it| format!("@{it}"));
                writeln!(out, "    {}{version}", symbol.as_in_source())?;
            }
            if shown < self.symbols.len() {
                writeln!(out, "    and {} more, which --all lists", self.symbols.len() - shown)?;
            }
        } else if !self.symbols.is_empty() && !self.kind.is_clash() {
            let names: Vec<Text> = self.symbols.iter().map(|symbol| symbol.as_in_source().0).collect();
            writeln!(out, "  wanted for {}", Name(enumerate(&names, if all { usize::MAX } else { 3 })))?;
        }
        self.explanation.iter().try_for_each(|line| writeln!(out, "  {line}"))?;
        self.fix.iter().try_for_each(|fix| writeln!(out, "  {} {fix}", paint(STRONG, "fix:")))
    }
}
