//! Checks the files of one input. A library that its neighbours load is judged as they load it: it may rely on their
//! RPATH, and on the symbols of what else they load.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;

use myld::bind::Request;
use myld::explain::needed;
use myld::explain::{Blame, Culprit};
use myld::object::Object;
use myld::text;
use myld::text::{Text, items, split_path};

use super::conflicts::Copies;
use super::context::{Entry, LoadContext, is_program};
use super::excuses::Excuses;
use super::input::Input;
use super::privilege::Privilege;
use super::report::{Report, Rules};
use super::siblings::Siblings;
use crate::finding::Kind;
use crate::inspect::Inspection;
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
    is_program: bool,
    is_module: bool,
    is_ignored: bool,
}

pub fn check<'a>(
    input: &'a Input<'a>,
    allow_undefined: bool,
    ignored: &[OsString],
    reports: &mut Vec<Report>,
    copies: &mut Copies<'a>,
) {
    reports.extend(input.fault.clone().map(Report::of_fault));
    let (entries, first) = (&input.entries, reports.len());
    let outline = |entry| Outline {
        is_ignored: input.is_matched(entry, ignored),
        ..input.context.peek(entry).map(|file| Outline::of(&file)).unwrap_or_default()
    };
    let outlines: Vec<Outline> = entries.iter().map(outline).collect();
    // Hard links share an identity.
    let mut positions = HashMap::<_, Vec<usize>>::new();
    outlines.iter().enumerate().for_each(|(at, outline)| positions.entry(outline.identity).or_default().push(at));
    let names: HashSet<&[u8]> = outlines.iter().flat_map(|outline| &outline.names).map(Vec::as_slice).collect();
    let mut siblings = input.folder.as_ref().map(|_| Siblings::new(&input.context, entries));
    let mut excuses = Excuses::new(input.conda.as_ref(), &names);
    // A file that is left out may still be the one that loads a library.
    let is_idle = |it: &Outline| it.is_ignored && !it.needs.iter().any(|name| names.contains(name.as_slice()));
    let mut done: Vec<Option<Report>> = outlines.iter().map(|it| is_idle(it).then(Report::default)).collect();
    loop {
        let round = next_round(&outlines, &done);
        if round.is_empty() {
            break;
        }
        for &at in with_progress("checking", &round) {
            let (entry, outline) = (&entries[at], &outlines[at]);
            let rules = Rules { siblings: siblings.as_ref(), ..input.rules(allow_undefined) };
            let (mut report, inspection) = match judge(&input.context, entry, outline.is_program, rules) {
                Ok(judged) => judged,
                Err(Unloadable(fault)) => {
                    done[at] = Some(Report::of_fault(*fault));
                    continue;
                }
            };
            explain_stray_copies(&mut report, entries);
            match &mut siblings {
                Some(siblings) if outline.is_program => {
                    siblings.note_program(&inspection);
                    excuses.note_program(&inspection);
                }
                Some(_) => excuses.apply(&mut report, entry, outline.is_module),
                None => {}
            }
            if !outline.is_ignored {
                copies.note(&input.context, entry, first + at, &inspection);
            }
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
    for ((mut report, entry), outline) in done.into_iter().flatten().zip(entries).zip(&outlines) {
        if let Some((tag, file)) = input.manylinux().and_then(|tag| Some((tag, input.context.peek(entry)?))) {
            report.warnings.extend(tag.warnings(&file, |name| names.contains(split_path(name).1)));
        }
        report.is_ignored = outline.is_ignored;
        reports.push(report);
    }
}

/// A program with raised privileges is judged by the rules of secure mode.
fn judge(
    context: &LoadContext,
    entry: &Entry,
    is_program: bool,
    rules: Rules,
) -> Result<(Report, Inspection), Unloadable> {
    let mut plain = context.inspect(entry)?;
    let Some(privilege) = is_program.then(|| Privilege::of(context.files_of(entry), &entry.path)).flatten() else {
        return Ok((Report::of(&mut plain, rules), plain));
    };
    let mut secure = context.inspect_securely(entry)?;
    let mut report = Report::of(&mut secure, rules);
    report.faults.iter_mut().for_each(|fault| privilege.explain(fault, &secure, &plain));
    report.privilege = Some(privilege);
    Ok((report, secure))
}

/// The files without a report that no other such file asks for; or of a circle, one. Programs come first.
fn next_round(outlines: &[Outline], done: &[Option<Report>]) -> Vec<usize> {
    let mut left = (0..outlines.len()).filter(|&at| done[at].is_none());
    let wanted: HashSet<&Text> = left.clone().flat_map(|at| &outlines[at].needs).collect();
    let mut round: Vec<usize> =
        left.clone().filter(|&at| !outlines[at].names.iter().any(|it| wanted.contains(it))).collect();
    round.sort_by_key(|&at| !outlines[at].is_program);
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
            is_program: is_program(file),
            is_module,
            is_ignored: false,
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
