//! Each clash in words: what happens, with examples, its likely effect, and a fix.

use myld::bind::Definition;
use myld::explain::{Blame, Explainer, Notes, enumerate, import_name, shell_word};
use myld::graph::Graph;
use myld::object::Object;
use myld::text;
use myld::text::{Text, plain_path, split_path};

use super::interface::Split;
use super::reference::Reference;
use super::runtime::RuntimePair;
use super::takeover::Takeover;
use crate::finding::{Finding, Kind, Symbol};
use crate::output::Name;

const EXAMPLES: usize = 3;
const HIDE: &str = "-Wl,--exclude-libs,ALL or -fvisibility=hidden";

#[derive(Clone)]
pub struct Clash {
    pub finding: Finding,
    /// The two files, and those whose references are at stake.
    involved: Vec<Text>,
    cure: Cure,
}

#[derive(Clone)]
struct Cure {
    /// Patterns for MYLD_ISOLATE, if that would help.
    isolated: Vec<Text>,
    /// What to change in the files.
    remedy: Text,
}

impl Cure {
    fn new(to_isolate: Option<Vec<&Object>>, remedy: Text) -> Cure {
        Cure { isolated: to_isolate.into_iter().flatten().map(|it| shell_word(file_name(it))).collect(), remedy }
    }

    fn advice(&self) -> Name {
        let isolation = text!["run it under myld with MYLD_ISOLATE=", self.isolated.join(&b':'), "; or "];
        Name(text![(!self.isolated.is_empty()).then_some(isolation), self.remedy])
    }
}

impl Clash {
    pub fn involves(&self, path: &[u8]) -> bool {
        self.involved.iter().any(|file| plain_path(file) == plain_path(path))
    }

    /// Takes in a later load's clash of the same two files, so that one fix cures both.
    pub(super) fn absorb(&mut self, other: &Clash) {
        for pattern in &other.cure.isolated {
            self.cure.isolated.extend((!self.cure.isolated.contains(pattern)).then(|| pattern.clone()));
        }
        self.involved.extend(other.involved.iter().cloned());
        self.finding.fix = Some(self.cure.advice());
    }

    fn with_users<'a>(mut self, references: impl Iterator<Item = Reference<'a>>) -> Clash {
        self.involved.extend(references.map(|reference| reference.user().path().to_vec()));
        self.involved.dedup();
        self
    }
}

pub struct Wording<'a> {
    pub graph: &'a Graph,
    pub explainer: &'a Explainer<'a>,
}

impl Wording<'_> {
    pub fn split_interface(&self, takeover: &Takeover, split: &Split, variables: &[Definition]) -> Clash {
        let (mut notes, loser) = (Notes::default(), short(takeover.loser));
        let taken = tell_of_taken(takeover, &mut notes);
        let what = if split.kept.is_empty() {
            notes.tell(text!["effect: code that was built for one copy calls the other, which may be another release"]);
            "the first takes the place of the second"
        } else {
            notes.tell(text!["but ", loser, " still serves ", examples(&symbols(split.kept.iter().copied()))]);
            notes.tell(text!["effect: each copy works on the other's data, which crashes if their layouts differ"]);
            "references are split between them"
        };
        if !variables.is_empty() {
            notes.tell(text!["both also construct ", examples(&symbols(variables.iter().copied()))]);
        }
        // An isolated plug-in would call a copy that the program has never set up.
        let cure = if split.is_programs_own {
            Cure::new(None, text!["link no plug-in to ", loser, ", since ", short(takeover.winner), " has it inside"])
        } else {
            let hiding = split.embedder.map(|file| text![", or hide the copy in ", file_name(file), " with ", HIDE]);
            Cure::new(takeover.to_isolate(self.graph), text!["use builds that link the same shared library", hiding])
        };
        let claim = text![" have copies of one library, and ", what];
        self.clash(Kind::SplitInterface, [takeover.winner, takeover.loser], &claim, taken, notes, cure)
            .with_users(takeover.taken.iter().map(|it| it.reference))
    }

    pub fn duplicate_variable(&self, takeover: &Takeover, variables: &[Definition]) -> Clash {
        let (mut notes, names) = (Notes::default(), symbols(variables.iter().copied()));
        notes.tell(text![
            "the constructors or destructors of both use ",
            examples(&names),
            " of ",
            short(takeover.winner)
        ]);
        notes.tell(text![
            "effect: it is set up and torn down twice, which loses its contents or frees them twice at exit"
        ]);
        let remedy = text!["define it in one shared library that both need, or hide it with ", HIDE];
        let cure = Cure::new(takeover.to_isolate(self.graph), remedy);
        let claim = b" both define a variable, which becomes one object";
        self.clash(Kind::DuplicateVariable, [takeover.winner, takeover.loser], claim, names, notes, cure)
    }

    /// `crossing` has what either runtime takes from the other.
    pub fn two_runtimes(&self, pair: &RuntimePair, crossing: &[Takeover]) -> Clash {
        let (mut notes, RuntimePair { kind, runtimes, unique }) = (Notes::default(), pair);
        for runtime in runtimes.iter().filter(|runtime| !runtime.uses.is_empty()) {
            let (names, users) = (runtime.uses.iter().map(|it| it.target), runtime.uses.iter().map(|it| it.user()));
            notes.tell(text![short(runtime.object), " serves ", files(users), " with ", examples(&symbols(names))]);
        }
        if !unique.is_empty() {
            notes.tell(text!["they share the unique symbols ", examples(&symbols(unique.iter().copied()))]);
        }
        notes.tell(text!["effect: ", kind.effect]);
        let objects = runtimes.each_ref().map(|runtime| runtime.object);
        // Isolation helps where the two get mixed up. It does not make them one.
        let to_isolate = match crossing {
            [] => (!unique.is_empty()).then(|| vec![objects[1]]),
            _ => crossing.iter().map(|it| it.to_isolate(self.graph)).collect::<Option<Vec<_>>>().map(|it| it.concat()),
        };
        let cure = Cure::new(to_isolate, text![kind.remedy]);
        let names = symbols(runtimes[1].uses.iter().map(|it| it.target).chain(unique.iter().copied()));
        let claim = text![" are two ", kind.name, " runtimes in one process"];
        self.clash(Kind::TwoRuntimes, objects, &claim, names, notes, cure)
            .with_users(runtimes.iter().flat_map(|it| it.uses.iter().copied()))
    }

    fn clash(
        &self,
        kind: Kind,
        pair: [&Object; 2],
        claim: &[u8],
        symbols: Vec<Symbol>,
        mut notes: Notes,
        cure: Cure,
    ) -> Clash {
        let [first, second] = pair.map(|object| self.explainer.path(object));
        let both = text![first, " and ", second];
        notes.blame(Blame::Clash, &both);
        let finding = Finding::new(kind, &first, text![both, claim]).explained(notes);
        let involved = pair.map(|object| object.path().to_vec()).to_vec();
        Clash { finding: Finding { file: Name(second), symbols, fix: Some(cure.advice()), ..finding }, involved, cure }
    }
}

/// Returns the names that are taken.
fn tell_of_taken(takeover: &Takeover, notes: &mut Notes) -> Vec<Symbol> {
    // The users outside the loser are the ones that a reader knows.
    let (own, others): (Vec<_>, Vec<_>) =
        takeover.taken.iter().map(|it| it.reference).partition(|it| it.user().id == takeover.loser.id);
    let users = files(others.iter().chain(&own).map(|reference| reference.user()));
    let shown = symbols(if others.is_empty() { &own } else { &others }.iter().map(|it| it.target));
    notes.tell(text![short(takeover.winner), " serves ", users, " with ", examples(&shown)]);
    symbols(takeover.taken.iter().map(|taken| taken.hidden))
}

fn file_name(object: &Object) -> &[u8] {
    split_path(object.path()).1
}

fn short(object: &Object) -> Text {
    import_name(object.path())
}

fn files<'a>(objects: impl Iterator<Item = &'a Object>) -> Text {
    let mut objects: Vec<&Object> = objects.collect();
    objects.dedup_by_key(|object| object.id);
    enumerate(&objects.into_iter().map(short).collect::<Vec<_>>(), 2)
}

fn symbols<'a>(definitions: impl Iterator<Item = Definition<'a>>) -> Vec<Symbol> {
    let mut names: Vec<&[u8]> = definitions.map(|definition| definition.name()).collect();
    names.sort_unstable();
    names.dedup();
    names.into_iter().map(|name| Symbol::new(name, None)).collect()
}

/// The shortest, since a C++ name can fill a screen.
fn examples(symbols: &[Symbol]) -> Text {
    let mut sorted: Vec<&Symbol> = symbols.iter().collect();
    sorted.sort_by_key(|symbol| symbol.demangled.0.len());
    let spelled =
        |(position, symbol): (usize, &Symbol)| if position < EXAMPLES { symbol.as_in_source().0 } else { Text::new() };
    enumerate(&sorted.into_iter().enumerate().map(spelled).collect::<Vec<_>>(), EXAMPLES)
}
