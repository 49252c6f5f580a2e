//! Plug-ins that need different copies of one library. If those have one name, a process loads only the first, so the
//! order matters. If they are runtimes with different names, it loads both.

use std::collections::{BTreeMap, HashSet};

use myld::explain::{Blame, Notes, import_name};
use myld::object::Role;
use myld::sys::file::Stamp;
use myld::text;
use myld::text::Text;

use super::context::{Entry, LoadContext, is_program};
use super::report::{Report, Rules};
use crate::clash;
use crate::finding::{Finding, Kind};
use crate::inspect::Inspection;

/// How many copies of one library are tried against each other, and with how many users of each.
const MOST_COPIES: usize = 4;
const MOST_USERS: usize = 8;
const MOST_RUNTIMES: usize = 8;

/// By the host's path and the name that the plug-ins ask for.
#[derive(Default)]
pub struct Copies<'a>(BTreeMap<(Option<Text>, Text), Vec<Copy<'a>>>);

struct Copy<'a> {
    path: Text,
    stamp: Stamp,
    build_id: Option<Text>,
    is_runtime: bool,
    users: Vec<User<'a>>,
}

#[derive(Clone, Copy)]
struct User<'a> {
    context: &'a LoadContext<'a>,
    entry: &'a Entry,
    /// The position of its report.
    report: usize,
}

impl<'a> Copies<'a> {
    pub fn note(&mut self, context: &'a LoadContext<'a>, entry: &'a Entry, report: usize, inspection: &Inspection) {
        if is_program(inspection.file()) {
            return;
        }
        let (graph, explainer) = (inspection.graph(), inspection.explainer());
        let host = context.host.as_ref().map(|host| host.file().path().to_vec());
        for node in inspection.survey.added.iter().filter(|&&id| id != inspection.file().id).map(|&id| &graph[id]) {
            let (Some(name), Some(stamp), Role::Library) =
                (node.names.first(), node.object.source.stamp, node.object.role)
            else {
                continue;
            };
            let (copies, user) =
                (self.0.entry((host.clone(), name.clone())).or_default(), User { context, entry, report });
            let copy = || Copy {
                path: explainer.path(&node.object),
                stamp,
                build_id: node.object.build_id().map(<[u8]>::to_vec),
                is_runtime: clash::is_runtime(&node.object),
                users: vec![user],
            };
            match copies.iter_mut().find(|known| known.stamp == stamp) {
                Some(known) => known.users.push(user),
                None => copies.push(copy()),
            }
        }
    }

    pub fn warn(&self, reports: &mut [Report]) {
        for ((_, name), all) in &self.0 {
            let mut copies: Vec<&Copy> = Vec::new();
            for copy in all {
                if copies.len() < MOST_COPIES && !copies.iter().any(|known| known.is_same_build(copy)) {
                    copies.push(copy);
                }
            }
            if copies.len() > 1 {
                let warning = describe(name, &copies, reports);
                for user in copies.iter().flat_map(|copy| &copy.users) {
                    let report = &mut reports[user.report];
                    report.warnings.insert(0, Finding { file: report.file.clone(), ..warning.clone() });
                }
            }
        }
        self.warn_of_runtimes(reports);
    }

    /// Without a host, nothing says that two libraries ever meet.
    fn warn_of_runtimes(&self, reports: &mut [Report]) {
        let firsts = self.0.iter().filter_map(|((host, _), copies)| Some((host.as_ref()?, copies.first()?)));
        // One file may be asked for by several names.
        let mut seen = HashSet::new();
        let distinct =
            firsts.filter(|(host, copy)| copy.is_runtime && seen.insert((*host, copy.stamp.device, copy.stamp.inode)));
        let runtimes: Vec<(&Text, &Copy)> = distinct.take(MOST_RUNTIMES).collect();
        for (at, (host, later)) in runtimes.iter().enumerate() {
            let of_host = runtimes[..at].iter().filter(|(other, _)| other == host);
            for (user, warning) in of_host.filter_map(|(_, earlier)| later.clash_with(earlier)) {
                reports[user.report].warnings.insert(0, warning);
            }
        }
    }
}

impl<'a> Copy<'a> {
    /// One of `self`'s users that brings a second runtime to a process which has a user of `earlier`.
    fn clash_with(&self, earlier: &Copy) -> Option<(User<'a>, Finding)> {
        let one = earlier.users.iter().find(|one| self.users.iter().all(|other| other.report != one.report))?;
        let first = one.context.inspect(one.entry).ok()?;
        self.users.iter().take(MOST_USERS).find_map(|&user| {
            let second = user.context.open_in(&first, user.entry).ok()?;
            let clashes = clash::find(second.graph(), &second.objects_to_bind(), &second.explainer());
            let is_of_both = |it: &Finding| (&it.subject.0, &it.file.0) == (&earlier.path, &self.path);
            let mut warning = clashes.into_iter().map(|clash| clash.finding).find(is_of_both)?;
            warning.message.0.extend(b", if it loads both plug-ins");
            Some((user, warning))
        })
    }

    /// Tools that bundle a library rewrite its RPATH, and leave its build id.
    fn is_same_build(&self, other: &Copy) -> bool {
        match (&self.build_id, &other.build_id) {
            (Some(one), Some(other)) => one == other,
            _ => self.stamp.size == other.stamp.size && self.has_same_bytes(other).unwrap_or(false),
        }
    }

    fn has_same_bytes(&self, other: &Copy) -> Option<bool> {
        const CHUNK: usize = 1 << 20;
        let open = |copy: &Copy| copy.users[0].context.settings.files.open(&copy.path).ok();
        let (files, mut chunks) = ([open(self)?, open(other)?], [vec![0; CHUNK], vec![0; CHUNK]]);
        for offset in (0..self.stamp.size).step_by(CHUNK) {
            for (file, chunk) in files.iter().zip(&mut chunks) {
                file.read_at(chunk, offset).ok()?;
            }
            if chunks[0] != chunks[1] {
                return Some(false);
            }
        }
        Some(true)
    }

    /// One of `self`'s users that loads by itself, and not after a user of `earlier`.
    fn broken_by(&self, earlier: &Copy, reports: &[Report]) -> Option<(&Entry, Finding)> {
        let first = earlier.users[0].context.inspect(earlier.users[0].entry).ok()?;
        self.users.iter().filter(|user| reports[user.report].ok).take(MOST_USERS).find_map(|user| {
            let mut second = user.context.open_in(&first, user.entry).ok()?;
            let report =
                Report::of(&mut second, Rules { assumes_python: user.context.host.is_none(), ..Rules::default() });
            let is_about_it = |fault: &Finding| fault.cause.subject == earlier.path;
            Some((user.entry, report.faults.into_iter().find(is_about_it)?))
        })
    }
}

fn describe(name: &[u8], copies: &[&Copy], reports: &[Report]) -> Finding {
    let (mut notes, short) = (Notes::default(), |entry: &Entry| import_name(&entry.path));
    for copy in copies {
        let more = (copy.users.len() > 1).then(|| text![" and ", copy.users.len() - 1, " more"]);
        notes.tell(text![copy.path, " for ", short(copy.users[0].entry), more]);
    }
    // The copies that will not do for the users of another.
    let mut harmful = Vec::new();
    for (at, earlier) in copies.iter().enumerate() {
        let mut others = copies.iter().filter(|later| later.stamp != earlier.stamp);
        if let Some((victim, fault)) = others.find_map(|later| later.broken_by(earlier, reports)) {
            let lacking = fault.symbols.first().map(|symbol| text![": that copy lacks ", symbol.as_in_source().0]);
            notes.tell(text![short(victim), " fails after ", short(earlier.users[0].entry), lacking]);
            harmful.push(at);
        }
    }
    notes.advise(match (0..copies.len()).find(|at| !harmful.contains(at)) {
        _ if harmful.is_empty() => text!["any order binds, but the code may differ: use builds with the same ", name],
        Some(at) => {
            text!["load or import ", short(copies[at].users[0].entry), " first, or use builds with the same ", name]
        }
        None => text!["no order works: use builds with the same ", name, ", or separate processes"],
    });
    notes.blame(Blame::Copies, name);
    let message = text!["plug-ins need different copies of ", name, ", and all get the first: import order matters"];
    Finding::new(Kind::SonameConflict, name, message).explained(notes)
}
