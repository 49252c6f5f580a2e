//! What follows glibc's words when a load fails. None of this runs in a load that succeeds: it walks the loader's own
//! search once more, and looks at what lies along the way.
//!
//! A seccomp filter may kill the process for any system call that glibc's loader does not make. So inside the loader
//! this only opens, reads and maps files: it lists no folder, and asks nothing of a file system.

#![forbid(unsafe_code)]

mod copies;
mod file;
mod missing;
mod mounts;
mod neighbours;
mod notes;
mod refused;
mod symbols;
pub mod versions;

use alloc::vec::Vec;

pub use file::{Verdict, examine};
pub use mounts::is_mounted_noexec;
pub use notes::{Notes, enumerate, printable};

use crate::error::{Cause, Error};
use crate::graph::{Graph, Node};
use crate::object::{Object, ObjectId};
use crate::search::{Rule, Search, Settings};
use crate::sys::Errno;
use crate::text;
use crate::text::Text;

/// Who is to read the notes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Occasion {
    /// The user, on standard error, as the process ends.
    Launch,
    /// The program, through dlerror.
    Dlopen,
    /// The user, in a report of myldctl.
    Report,
}

/// Adds notes to the errors of one load. `graph` still holds all that the load had mapped.
#[cold]
pub fn annotate(errors: &mut [Error], graph: &Graph, settings: &Settings, occasion: Occasion) {
    let mut explainer = Explainer::new(graph, settings, occasion);
    let explain = |error: &Error| {
        let mut notes = explainer.explain(error);
        if error.alias.is_some() && !notes.facts.is_empty() && !settings.secure {
            notes.facts.insert(0, text!["found at ", error.file]);
        }
        notes
    };
    let all: Vec<Notes> = errors.iter().map(explain).collect();
    for (index, error) in errors.iter_mut().enumerate().filter(|(_, error)| error.notes.is_empty()) {
        // Advice that serves several errors is given once, after the last of them.
        let is_repeated = all[index + 1..].iter().any(|later| later.advice == all[index].advice);
        error.notes = all[index].lines(!is_repeated);
    }
}

pub struct Explainer<'a> {
    graph: &'a Graph,
    settings: &'a Settings<'a>,
    search: Search<'a>,
    occasion: Occasion,
    hidden: Option<Vec<copies::Hidden>>,
    /// The places that the last missing library was not in.
    last_tried: Vec<Text>,
}

impl<'a> Explainer<'a> {
    pub fn new(graph: &'a Graph, settings: &'a Settings<'a>, occasion: Occasion) -> Self {
        let mut search = Search::new(settings);
        search.is_traced = false;
        Explainer { graph, settings, search, occasion, hidden: None, last_tried: Vec::new() }
    }

    #[cold]
    pub fn explain(&mut self, error: &Error) -> Notes {
        let mut notes = Notes::default();
        if matches!(error.cause, Cause::Leaving(_) | Cause::UnsupportedLibc(_) | Cause::ShadowStacks | Cause::NotLoaded)
        {
            return notes;
        }
        if self.settings.secure {
            return self.keep_secrets();
        }
        let Some(requester) = error.requester.and_then(|id| self.graph.get(id)) else {
            self.explain_file(error, &mut notes);
            return notes;
        };
        let needer = self.needer(error, requester);
        self.tell_chain(needer, &mut notes);

        match &error.cause {
            Cause::UndefinedSymbol { name, version } => {
                self.explain_symbol(&requester.object, name, version.as_deref(), &mut notes);
            }
            Cause::MissingVersion { version, provider, .. } => {
                self.explain_version(&requester.object, version, *provider, &mut notes);
            }
            Cause::CannotOpen(Errno::MFILE) => notes.advise(text!["raise the limit on open files (ulimit -n)"]),
            _ if error.is_not_found() => self.explain_missing(&error.file, requester, &mut notes),
            _ => {
                if let Some(needer) = needer {
                    self.tell_of_good_copy(&error.file, needer, &mut notes);
                }
                self.explain_file(error, &mut notes);
            }
        }
        if self.occasion == Occasion::Dlopen && notes.advice.is_empty() && self.is_probe(error, needer) {
            return Notes::default();
        }
        notes.advise(self.general_advice(error));
        notes
    }

    /// The object that needs the file at fault. Nothing needs the program, or the file that was passed to dlopen.
    fn needer(&self, error: &Error, requester: &Node) -> Option<ObjectId> {
        match error.cause {
            _ if requester.object.path() == error.file => requester.loader,
            Cause::MissingVersion { .. } => Some(requester.object.id),
            _ if self.is_dlopens_caller(requester) => None,
            _ => Some(requester.object.id),
        }
    }

    /// While files are being found, the caller is part of a scope and what the failed load has added is not.
    fn is_dlopens_caller(&self, requester: &Node) -> bool {
        self.occasion == Occasion::Dlopen && !requester.scopes.is_empty()
    }

    /// Programs try optional libraries by name, and some compare the whole of dlerror's text. So if no cause has
    /// turned up, the text stays glibc's for the file that was asked for, and for what one asked for by name needs.
    fn is_probe(&self, error: &Error, needer: Option<ObjectId>) -> bool {
        let was_searched_for = |node: &Node| node.loader.is_none() && node.rule != Rule::Given;
        needer.is_none_or(|id| error.is_not_found() && was_searched_for(&self.graph[id]))
    }

    /// With raised privileges we can read files that the user cannot, so we look at none.
    fn keep_secrets(&self) -> Notes {
        let mut notes = Notes::default();
        if self.occasion == Occasion::Launch {
            notes.tell(text![
                "the program has raised privileges: LD_LIBRARY_PATH and most uses of $ORIGIN do not count"
            ]);
            notes.advise(text!["run `myldctl check` on the program to see what your own account may see"]);
        }
        notes
    }

    /// `first`, the object that first needed it, and so on up.
    fn lineage(&self, first: Option<ObjectId>) -> impl Iterator<Item = &'a Node> + use<'a> {
        let graph = self.graph;
        core::iter::successors(first.and_then(|id| graph.get(id)), move |node| graph.get(node.loader?))
    }

    fn tell_chain(&self, first: Option<ObjectId>, notes: &mut Notes) {
        const LONGEST: usize = 20;
        for (depth, node) in self.lineage(first).enumerate().take(LONGEST) {
            let is_opened = node.loader.is_none() && node.object.id != ObjectId::PROGRAM;
            let opened = is_opened.then_some(", which was opened with dlopen");
            notes.tell(text![(depth > 0).then_some("  which is "), "needed by ", node.object.path(), opened]);
        }
    }

    /// The rule, with the object whose list it is.
    pub fn name_rule(&self, rule: Rule) -> Text {
        let owner = rule.owner().and_then(|id| self.graph.get(id));
        text![rule.name(), owner.map(|node| text![" of ", node.object.path()])]
    }

    /// The object's path, and how it was found.
    fn introduce(&self, object: &Object) -> Text {
        let rule = Some(self.graph[object.id].rule).filter(|&rule| rule != Rule::Given);
        text![object.path(), rule.map(|rule| text![" (from ", self.name_rule(rule), ")"])]
    }

    /// What to do when no cause has turned up.
    fn general_advice(&self, error: &Error) -> Text {
        let to_see_all = (self.occasion == Occasion::Launch).then_some("; `myldctl check` lists all that is missing");
        match error.cause {
            Cause::UndefinedSymbol { .. } => {
                text!["use the libraries that it was built against, or link it to the one with the symbol", to_see_all]
            }
            _ if error.is_not_found() => text!["install what is missing, or add its folder to LD_LIBRARY_PATH"],
            Cause::Malformed(_) | Cause::CannotRead(_) => text![file::REINSTALL],
            _ => Text::new(),
        }
    }
}
