//! `--list`, `--verify` and what ldd asks for. The files are mapped read-only, and none of their code runs.

use alloc::vec::Vec;

use crate::elf::dynamic::DT_NEEDED;
use crate::elf::layout::Outline;
use crate::elf::versions::Version;
use crate::error::{Cause, Error, Result};
use crate::graph::{Graph, Missing, Node};
use crate::limits;
use crate::memory::Placer;
use crate::object::{NamespaceId, Object, ObjectId};
use crate::plan::Action;
use crate::runtime::load::Survey;
use crate::runtime::state::process::Process;
use crate::sys::process::{FAILURE, exit, print, print_error};
use crate::text;
use crate::text::Text;
use crate::trace::Topics;

#[cold]
pub fn list(process: &Process, graph: Graph, placer: Placer) -> ! {
    let outline = graph.program().layout().outline;
    if process.plan.action == Action::Verify {
        exit(verify_status(&outline));
    }
    if outline.dynamic.is_empty() {
        print_error(&text![graph.program().path(), ": not a dynamic executable\n"]);
        exit(FAILURE);
    }
    let take = |placer| Survey::take(graph.clone(), &process.settings, placer);
    let mut survey = take(placer);
    // A library does not choose the glibc of the process that loads it.
    if !outline.interpreter.is_empty() && process.move_to_added_libc(survey.graph(), &graph).is_some() {
        survey = take(Placer::default());
    }
    survey.refused_preloads.iter().for_each(|complaint| print_error(complaint));
    match check(process, &survey).and_then(|()| report(process, &mut survey).map_err(Into::into)) {
        Ok(status) => exit(status),
        Err(errors) => process.fail(errors, survey.graph()),
    }
}

/// The status of `--verify`: 0 for a dynamic program, 1 for a static one and 2 for a library.
fn verify_status(outline: &Outline) -> i32 {
    match (outline.dynamic.is_empty(), outline.interpreter.is_empty()) {
        (true, _) => 1,
        (false, true) => 2,
        (false, false) => 0,
    }
}

/// Prints the faults that a listing can go on after, and returns the others.
fn check(process: &Process, survey: &Survey) -> Result<(), Vec<Error>> {
    let mut unloadable = survey.unloadable();
    unloadable.retain(|error| process.plan.action != Action::Trace || !error.is_not_found());
    if !unloadable.is_empty() {
        unloadable.truncate(limits::REPORTED_LIBRARIES);
        return Err(unloadable);
    }
    let (faults, warnings) = survey.check(&process.settings);
    let (versions, broken): (Vec<_>, Vec<_>) =
        faults.into_iter().partition(|it| matches!(it.cause, Cause::MissingVersion { .. }));
    for complaint in warnings.into_iter().chain(versions.iter().map(Error::headline)) {
        print_error(&text![process.name, ": ", complaint, "\n"]);
    }
    if broken.iter().all(|error| error.cause == Cause::IsaLevel) { Ok(()) } else { Err(broken) }
}

fn report(process: &Process, survey: &mut Survey) -> Result<i32> {
    let asked = &process.plan.diagnostics;
    if asked.debug.contains(Topics::UNUSED) {
        let used = survey.bind(&[ObjectId::PROGRAM], process.plan.bind_options(false)).remove(0)?.providers;
        let unused = unused_dependencies(survey.graph(), &used);
        print(&text![(!unused.is_empty()).then_some("Unused direct dependencies:\n"), unused]);
        return Ok((!unused.is_empty()).into());
    }
    print(&libraries(survey.graph(), &survey.added, &survey.missing));
    if asked.warn {
        let objects = survey.linked().to_vec();
        for bindings in survey.bind(&objects, process.plan.bind_options(true)) {
            let bindings = bindings?;
            bindings.warnings.iter().for_each(|warning| print_error(&warning.line(&process.name)));
            for error in bindings.undefined {
                let Cause::UndefinedSymbol { .. } = error.cause else { return Err(error.into()) };
                print_error(&text![error.cause, "\t(", error.file, ")\n"]);
            }
        }
    }
    if asked.verbose {
        print(&version_information(survey.graph()));
    }
    Ok(0)
}

fn unused_dependencies(graph: &Graph, used: &[ObjectId]) -> Text {
    let line = |(_, name): (u64, &[u8])| match graph.find_name(NamespaceId::BASE, name) {
        Some(node) if used.contains(&node.object.id) => Text::new(),
        node => text!["\t", node.map_or(name, |node| node.object.path()), "\n"],
    };
    graph.program().strings(&[DT_NEEDED]).into_iter().flatten().flat_map(line).collect()
}

fn libraries(graph: &Graph, added: &[ObjectId], missing: &[Missing]) -> Text {
    if graph.program().dynamic().position(DT_NEEDED).is_none() {
        return text!["\tstatically linked\n"];
    }
    let found = |node: &Node| {
        let (name, path) = (node.names[0].as_slice(), node.object.path());
        text![
            "\t",
            name,
            (name != path).then(|| text![" => ", path]),
            format_args!(" ({:#018x})\n", node.object.range().start)
        ]
    };
    let mut missing = missing.iter().peekable();
    let mut not_found_before = |position: usize| {
        let lines = core::iter::from_fn(|| missing.next_if(|missing| missing.position <= position));
        lines.flat_map(|missing| text!["\t", missing.error.file, " => not found\n"]).collect::<Text>()
    };
    let mut lines = Text::new();
    let is_needed = |id| Some(id) != graph.loader || graph.members(ObjectId::PROGRAM).contains(&id);
    let mut positions = alloc::vec![None; graph.id_limit()];
    added.iter().enumerate().for_each(|(position, id)| positions[id.index()] = Some(position));
    for id in graph.list(NamespaceId::BASE).iter().skip(1).filter(|&id| is_needed(id)) {
        lines.extend(text![positions[id.index()].map(&mut not_found_before), found(&graph[id])]);
    }
    text![lines, not_found_before(usize::MAX)]
}

fn version_information(graph: &Graph) -> Text {
    let mut lines = Text::new();
    for user in graph.list(NamespaceId::BASE).iter().map(|id| graph.object(id)) {
        let needed = user.versions().map_or(&[][..], |versions| &versions.needed);
        if !needed.is_empty() {
            lines.extend(text!["\t", user.path(), ":\n"]);
            lines.extend(needed.iter().flat_map(|need| version_line(graph, user, need)));
        }
    }
    if lines.is_empty() { lines } else { text!["\n\tVersion information:\n", lines] }
}

fn version_line(graph: &Graph, user: &Object, need: &Version) -> Text {
    let [file, version] = [need.file, need.name].map(|offset| user.tables().string(offset.into()).unwrap_or_default());
    let defines = |provider: &&Object| {
        let is_it = |defined: &Version| provider.tables().string_is(defined.name, version);
        provider.versions().is_ok_and(|versions| versions.defined.iter().any(is_it))
    };
    let provider = graph.find_name(NamespaceId::BASE, file).map(|node| &*node.object).filter(defines);
    let provider = provider.map_or(&b"not found"[..], Object::path);
    text!["\t\t", file, " (", version, ") ", need.is_weak().then_some("[WEAK] "), "=> ", provider, "\n"]
}
