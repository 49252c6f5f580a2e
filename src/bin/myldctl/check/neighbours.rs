//! Checks the files of one input. A library that its neighbours load is judged as they load it: it may rely on their
//! RPATH, and on the symbols of what else they load.

use std::collections::{HashMap, HashSet};

use myld::bind::Request;
use myld::explain::needed;
use myld::explain::{Blame, Culprit};
use myld::object::Object;
use myld::text;
use myld::text::{Text, items, split_path};

use super::conflicts::Copies;
use super::context::{Entry, is_program};
use super::input::Input;
use super::report::Report;
use crate::finding::Kind;
use crate::output::{Name, with_progress};
use crate::target::Unloadable;

/// What a file says of itself.
#[derive(Default)]
struct Outline {
    /// Device and inode.
    identity: Option<(u64, u64)>,
    /// What others may ask for it by. A program and a Python module are started for their own sake, and have none.
    names: Vec<Text>,
    needs: Vec<Text>,
}

pub fn check<'a>(input: &'a Input<'a>, allow_undefined: bool, reports: &mut Vec<Report>, copies: &mut Copies<'a>) {
    reports.extend(input.fault.clone().map(Report::of_fault));
    let (entries, first) = (&input.entries, reports.len());
    let outline = |entry| input.context.peek(entry).map(|file| Outline::of(&file)).unwrap_or_default();
    let outlines: Vec<Outline> = entries.iter().map(outline).collect();
    // Hard links share an identity.
    let mut positions = HashMap::<_, Vec<usize>>::new();
    outlines.iter().enumerate().for_each(|(at, outline)| positions.entry(outline.identity).or_default().push(at));
    let mut done: Vec<Option<Report>> = entries.iter().map(|_| None).collect();
    loop {
        let round = next_round(&outlines, &done);
        if round.is_empty() {
            break;
        }
        for &at in with_progress("checking", &round) {
            let mut inspection = match input.context.inspect(&entries[at]) {
                Ok(inspection) => inspection,
                Err(Unloadable(fault)) => {
                    done[at] = Some(Report::of_fault(*fault));
                    continue;
                }
            };
            let mut report = Report::of(&mut inspection, input.rules(allow_undefined));
            explain_stray_copies(&mut report, entries);
            copies.note(&input.context, &entries[at], first + at, &inspection);
            for library in inspection.objects().skip(1) {
                for &own in positions.get(&identity(library)).into_iter().flatten() {
                    if done[own].is_none() && !outlines[own].names.is_empty() {
                        done[own] = Some(report.of_library(&inspection, library, &entries[own].path));
                    }
                }
            }
            done[at] = Some(report);
        }
    }
    reports.extend(done.into_iter().flatten());
}

/// The files without a report that no other such file asks for; or of a circle, one.
fn next_round(outlines: &[Outline], done: &[Option<Report>]) -> Vec<usize> {
    let mut left = (0..outlines.len()).filter(|&at| done[at].is_none());
    let wanted: HashSet<&Text> = left.clone().flat_map(|at| &outlines[at].needs).collect();
    let round: Vec<usize> =
        left.clone().filter(|&at| !outlines[at].names.iter().any(|it| wanted.contains(it))).collect();
    if round.is_empty() { left.next().into_iter().collect() } else { round }
}

impl Outline {
    fn of(file: &Object) -> Outline {
        let name = split_path(file.path()).1;
        let is_module = Request::named(&text!["PyInit_", items(name, b".").next()], None).within(file).is_some();
        let names = [Some(name), file.soname()].into_iter().flatten().filter(|_| !is_module && !is_program(file));
        Outline {
            identity: identity(file),
            names: names.map(<[u8]>::to_vec).collect(),
            needs: needed(file).map(|name| split_path(name).1.to_vec()).collect(),
        }
    }
}

fn identity(file: &Object) -> Option<(u64, u64)> {
    file.source.stamp.map(|stamp| (stamp.device, stamp.inode))
}

/// A library that is missing may lie elsewhere among the files.
fn explain_stray_copies(report: &mut Report, entries: &[Entry]) {
    let mut new_causes = HashMap::new();
    for fault in report.faults.iter_mut().filter(|fault| fault.kind == Kind::MissingLibrary) {
        let copy = entries.iter().map(|entry| &entry.path).find(|path| split_path(path).1 == fault.subject.0);
        if let Some(path) = copy.filter(|path| !fault.copies.contains(path)) {
            fault.explanation.push(Name(text![path, " exists, but its folder is in no search path"]));
            let cause = Culprit { blame: Blame::Unsearched, subject: split_path(path).0.to_vec() };
            new_causes.insert(std::mem::replace(&mut fault.cause, cause.clone()), cause);
            let needer = split_path(&fault.file.0).1;
            fault.fix = Some(Name(text!["add that folder to the RPATH of ", needer, ", or load the library first"]));
        }
    }
    // The symbols that are undefined for want of such a library go with it.
    for fault in report.faults.iter_mut().filter(|fault| fault.kind == Kind::MissingSymbols) {
        fault.cause = new_causes.get(&fault.cause).unwrap_or(&fault.cause).clone();
    }
}
