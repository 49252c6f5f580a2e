//! What follows glibc's words when a load fails. None of this runs in a load that succeeds: it walks the loader's own
//! search once more, and looks at what lies along the way.
//!
//! A seccomp filter may kill the process for any system call that glibc's loader does not make. So inside the loader
//! this only opens, reads and maps files: it lists no folder, and asks nothing of a file system.

#![forbid(unsafe_code)]

mod bundle;
mod copies;
mod cxx;
mod exports;
mod file;
mod late;
mod merge;
mod missing;
mod mounts;
mod near;
mod neighbours;
mod notes;
mod owner;
mod paths;
mod platform;
mod refused;
mod symbols;
pub mod versions;

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

pub use cxx::source_name;
pub use exports::{needed, referenced};
pub use file::{Verdict, examine};
pub use mounts::is_mounted_noexec;
pub use notes::{Blame, Culprit, Notes, enumerate, printable, shell_word};
pub use paths::import_name;
pub use refused::explain_alone;

use crate::error::{Cause, Error};
use crate::graph::{Graph, IdSet, Node};
use crate::object::{Object, ObjectId};
use crate::search::{Rule, Search, Settings};
use crate::sys::Errno;
use crate::text;
use crate::text::{Text, split_path};

/// Who is to read the notes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Occasion {
    /// The user, on standard error, as the process ends.
    Launch,
    /// The user who has asked for it, through dlerror or a trace.
    Dlopen,
    /// The user, in a report of myldctl.
    Report,
}

/// Leaves one error for each cause, with notes. `graph` still holds all that the load had mapped.
#[cold]
pub fn annotate(errors: &mut Vec<Error>, graph: &Graph, settings: &Settings, occasion: Occasion) {
    let mut explainer = Explainer::new(graph, settings, occasion);
    let mut blocks = explainer.blocks(core::mem::take(errors)).into_iter();
    while let Some(merge::Paragraph { mut error, mut notes, .. }) = blocks.next() {
        if error.alias.is_some() && !notes.facts.is_empty() && !settings.secure {
            notes.facts.insert(0, text!["found at ", explainer.tidy(&error.file)]);
        }
        // Advice that serves several errors is given once, after the last of them.
        let is_repeated = blocks.as_slice().iter().any(|it| it.notes.advice == notes.advice);
        if error.notes.is_empty() {
            error.notes = notes.lines(!is_repeated);
        }
        error.culprit = text![notes.cause];
        errors.push(error);
    }
}

pub struct Explainer<'a> {
    graph: &'a Graph,
    settings: &'a Settings<'a>,
    search: Search<'a>,
    occasion: Occasion,
    hidden: Vec<copies::Hidden>,
    /// The objects whose searches `hidden` covers.
    searched: IdSet,
    /// By user and symbol.
    near_misses: BTreeMap<(ObjectId, Text), Option<near::NearMiss>>,
    /// By user and the first word of a symbol: the object with the most similar names.
    likely_providers: BTreeMap<(ObjectId, Text), Option<ObjectId>>,
    /// The other platform that an object was built for, and the name that shows it.
    platforms: BTreeMap<ObjectId, Option<(&'static str, &'a [u8])>>,
    /// libm and its like, as far as they have been asked for.
    glibc_parts: Vec<Option<Object>>,
    /// The places that the last missing library was not in.
    last_tried: Vec<Text>,
}

impl<'a> Explainer<'a> {
    pub fn new(graph: &'a Graph, settings: &'a Settings<'a>, occasion: Occasion) -> Self {
        let mut search = Search::new(settings);
        search.is_traced = false;
        Explainer {
            graph,
            settings,
            search,
            occasion,
            hidden: Vec::new(),
            searched: IdSet::default(),
            near_misses: BTreeMap::new(),
            likely_providers: BTreeMap::new(),
            platforms: BTreeMap::new(),
            glibc_parts: Vec::new(),
            last_tried: Vec::new(),
        }
    }

    #[cold]
    pub fn explain(&mut self, error: &Error) -> Notes {
        let mut notes = Notes::default();
        if matches!(error.cause, Cause::UnsupportedLibc(_) | Cause::Hardening | Cause::NotLoaded) {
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
        self.explain_chain(needer, &mut notes);

        match &error.cause {
            Cause::UndefinedSymbol { name, version } => {
                self.explain_symbol(&requester.object, name, version.as_deref(), &mut notes);
            }
            Cause::MissingVersion { version, provider, .. } => {
                self.explain_version(&requester.object, version, *provider, &mut notes);
            }
            Cause::CannotOpen(Errno::MFILE) => notes.advise(text!["raise the limit on open files (ulimit -n)"]),
            _ if error.is_not_found() && self.explain_bundle(&error.file, &requester.object, &mut notes) => {
                return notes;
            }
            _ if needer == Some(requester.object.id) && self.explain_platform(&requester.object, &mut notes) => {}
            _ if error.is_not_found() => self.explain_missing(&error.file, requester, &mut notes),
            Cause::StaticTlsFull
                if self
                    .explain_late_preload(&|it| exports::short_name(it) == split_path(&error.file).1, &mut notes) => {}
            _ => {
                if let Some(needer) = needer {
                    self.explain_good_copy(&error.file, needer, &mut notes);
                }
                self.explain_file(error, &mut notes);
            }
        }
        if needer == Some(requester.object.id) && notes.cause.blame != Blame::Platform {
            platform::hint(&error.file, &mut notes);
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

    /// The objects that `user` can bind to, in that order and each once.
    fn others_in_scope(&self, user: &Object) -> Vec<&'a Object> {
        let mut seen = IdSet::of(&[user.id]);
        self.graph.visible_to(user.id).filter(|other| seen.insert(other.id)).collect()
    }

    /// `user`, what it needs, and so on down.
    pub fn dependencies(&self, user: ObjectId) -> IdSet {
        let (mut all, mut pending) = (IdSet::of(&[user]), alloc::vec![user]);
        while let Some(id) = pending.pop() {
            pending.extend(self.graph[id].needs.iter().filter(|&&needed| all.insert(needed)));
        }
        all
    }

    /// Of a long chain, only the ends.
    fn explain_chain(&self, first: Option<ObjectId>, notes: &mut Notes) {
        const LONGEST: usize = 4;
        let length = self.lineage(first).count();
        for (depth, node) in self.lineage(first).enumerate() {
            let is_opened = node.loader.is_none() && node.object.id != ObjectId::PROGRAM;
            let opened = (is_opened && self.occasion != Occasion::Report).then_some(", which was opened with dlopen");
            if depth < LONGEST - 1 || depth == length - 1 {
                let skipped = (depth >= LONGEST).then(|| text![", through ", length - LONGEST, " more,"]);
                let which = (depth > 0).then(|| text!["  which is", skipped, " "]);
                notes.tell(text![which, "needed by ", self.path(&node.object), opened]);
            }
        }
    }

    /// The rule, with the object whose list it is.
    pub fn name_rule(&self, rule: Rule) -> Text {
        let owner = rule.owner().and_then(|id| self.graph.get(id));
        let name = if rule == Rule::LibraryPath { self.library_path_name() } else { rule.name() };
        text![name, owner.map(|node| text![" of ", self.path(&node.object)])]
    }

    fn library_path_name(&self) -> &'static str {
        if self.settings.options.library_path_is_option { "--library-path" } else { Rule::LibraryPath.name() }
    }

    /// The object's path, and how it was found.
    fn introduce(&self, object: &Object) -> Text {
        let rule = Some(self.graph[object.id].rule).filter(|&rule| rule != Rule::Given);
        text![self.path(object), rule.map(|rule| text![" (from ", self.name_brief_rule(rule), ")"])]
    }

    /// As [`Explainer::name_rule`], but a long path is cut down to the file's name.
    fn name_brief_rule(&self, rule: Rule) -> Text {
        const LONGEST: usize = 40;
        match rule.owner().and_then(|id| self.graph.get(id)) {
            Some(owner) if owner.object.path().len() > LONGEST => {
                text![rule.name(), " of ", exports::short_name(&owner.object)]
            }
            _ => self.name_rule(rule),
        }
    }

    /// What to do when no cause has turned up.
    fn general_advice(&self, error: &Error) -> Text {
        let to_see_all = (self.occasion == Occasion::Launch).then_some("; `myldctl check` lists all that is missing");
        match error.cause {
            Cause::UndefinedSymbol { .. } => text![owner::NOT_LINKED, to_see_all],
            _ if error.is_not_found() => {
                let when = (self.occasion == Occasion::Dlopen).then_some(" before the program starts");
                text!["install what is missing, or add its folder to ", self.library_path_name(), when]
            }
            Cause::Malformed(_) | Cause::CannotRead(_) => text![file::REINSTALL],
            _ => Text::new(),
        }
    }
}
