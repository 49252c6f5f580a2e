//! Who needs a library, and how it was found.

use std::io::{self, Write};

use myld::explain::{Verdict, examine};
use myld::object::{Object, ObjectId, Role};
use myld::text;
use myld::text::split_path;
use serde::Serialize;

use super::Use;
use crate::finding::Finding;
use crate::inspect::{Dependency, Inspection};
use crate::output::{FAINT, GOOD, Name, STRONG, count, paint};
use crate::packages;

#[derive(Default, Serialize)]
pub struct Answer {
    name: Name,
    path: Option<Name>,
    rule: Option<Name>,
    /// From the file down to the object that makes it load.
    chain: Vec<Name>,
    needed_by: Vec<Needer>,
    /// Every path that the search tries, and the copies beyond the one that it takes.
    search: Vec<Step>,
    fault: Option<Finding>,
}

#[derive(Serialize)]
struct Needer {
    path: Name,
    /// How many of the library's symbols it is bound to.
    symbols: usize,
}

#[derive(Serialize)]
struct Step {
    path: Name,
    rule: Name,
    outcome: Name,
}

const TAKEN: &str = "taken";

pub fn answers(inspection: &Inspection, wanted: &[u8], uses: &[Use]) -> Vec<Answer> {
    let matches = |name: &[u8]| {
        let rest = split_path(name).1.strip_prefix(wanted);
        name == wanted || matches!(rest, Some([] | [b'.', ..] | [b'-', b'0'..=b'9', ..]))
    };
    let is_meant = |object: &&Object| inspection.graph()[object.id].names.iter().any(|name| matches(name));
    let loaded = inspection.objects().skip(1).filter(is_meant).map(|library| loaded(inspection, library, uses));
    let missing = inspection.survey.unloadable();
    let missing = missing.iter().filter(|error| matches(&error.file)).map(|error| Answer {
        name: Name::of(split_path(&error.file).1),
        needed_by: needers(
            inspection,
            |dependency| matches!(dependency, Dependency::Failed(it) if it.file == error.file),
            |_| 0,
        ),
        fault: Some(Finding::of(error, inspection, &mut inspection.explainer())),
        ..Answer::default()
    });
    let mut answers: Vec<Answer> = loaded.chain(missing).collect();
    packages::advise(&inspection.settings.files, answers.iter_mut().flat_map(|answer| &mut answer.fault));
    answers
}

fn loaded(inspection: &Inspection, library: &Object, uses: &[Use]) -> Answer {
    let (graph, id) = (inspection.graph(), library.id);
    let above = std::iter::successors(graph[id].loader, |&above| graph[above].loader);
    let mut chain: Vec<Name> = above.map(|above| Name::of(graph.object(above).path())).collect();
    chain.reverse();
    let bound: Vec<&Use> = uses.iter().filter(|it| it.definition.is_some_and(|(provider, _)| provider == id)).collect();
    let symbols_used_by = |user| bound.iter().filter(|it| it.user == user).count();
    Answer {
        name: Name::of(split_path(&graph[id].names[0]).1),
        path: Some(Name::of(library.path())),
        rule: Some(inspection.rule(id)),
        chain,
        needed_by: needers(
            inspection,
            |dependency| matches!(dependency, Dependency::Loaded(it) if it == id),
            symbols_used_by,
        ),
        search: if library.role == Role::Library { search(inspection, library) } else { Vec::new() },
        fault: None,
    }
}

fn needers(
    inspection: &Inspection,
    is_it: impl Fn(Dependency) -> bool,
    uses: impl Fn(ObjectId) -> usize,
) -> Vec<Needer> {
    let needers = inspection.objects().filter(|&object| inspection.needs(object).iter().any(|need| is_it(need.1)));
    needers.map(|object| Needer { path: Name::of(object.path()), symbols: uses(object.id) }).collect()
}

fn search(inspection: &Inspection, library: &Object) -> Vec<Step> {
    let (node, mut explainer) = (&inspection.graph()[library.id], inspection.explainer());
    let (mut steps, mut copies) = (Vec::new(), Vec::new());
    for (path, rule) in explainer.candidates(&node.names[0], node.loader.unwrap_or(ObjectId::PROGRAM)) {
        let outcome = match examine(&inspection.settings.files, &path) {
            Verdict::Usable(stamp) if copies.contains(&stamp) => continue,
            Verdict::Usable(stamp) => {
                copies.push(stamp);
                text![if copies.len() == 1 { TAKEN } else { "another copy, hidden" }]
            }
            _ if !copies.is_empty() => continue,
            Verdict::Absent => text!["not there"],
            Verdict::Unreachable(errno) => text![errno],
            Verdict::Unusable { why, .. } => why,
        };
        steps.push(Step { path: Name(path), rule: Name(explainer.name_rule(rule)), outcome: Name(outcome) });
    }
    steps
}

impl Answer {
    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        if let Some(fault) = &self.fault {
            fault.write_as_fault(out)?;
            return self.needed_by.iter().skip(1).try_for_each(|it| writeln!(out, "  also needed by {}", it.path));
        }
        let [path, rule] = [&self.path, &self.rule].map(|name| name.clone().unwrap_or_default());
        writeln!(out, "{} => {path} [{rule}]", paint(STRONG, &self.name))?;
        let chain: String = self.chain.iter().map(|path| format!("{} → ", Name::of(split_path(&path.0).1))).collect();
        writeln!(out, "  loaded through {chain}{}", self.name)?;
        writeln!(out, "  needed by:")?;
        for Needer { path, symbols } in &self.needed_by {
            writeln!(out, "    {path} {}", paint(FAINT, format_args!("(uses {})", count(*symbols, "symbol"))))?;
        }
        if !self.search.is_empty() {
            writeln!(out, "  search:")?;
        }
        self.search.iter().try_for_each(|Step { path, rule, outcome }| {
            let style = if outcome.0 == TAKEN.as_bytes() { GOOD } else { FAINT };
            writeln!(out, "    {path} [{rule}]: {}", paint(style, outcome))
        })
    }
}
