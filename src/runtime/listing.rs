//! `--list`, `--verify` and what ldd asks for. The files are mapped read-only, and none of their code runs.

use alloc::vec::Vec;

use super::config::Mode;
use super::link::Load;
use super::process::Process;
use super::program;
use super::world::World;
use crate::bind::{Binder, Check};
use crate::elf::dynamic::DT_NEEDED;
use crate::error::{Cause, Error, Result};
use crate::graph::{Finder, Graph, Missing, Node, Unwatched};
use crate::memory::{Placer, Purpose};
use crate::object::{NamespaceId, Object, ObjectId};
use crate::search::Search;
use crate::sys::process::{exit, print, print_error};
use crate::text;
use crate::text::Text;
use crate::trace::Topics;

pub fn list(process: &Process, graph: Graph, placer: Placer) -> ! {
    let outline = graph.program().layout().outline;
    if process.config.mode == Mode::Verify {
        exit(if outline.dynamic.is_empty() {
            1
        } else if outline.interpreter.is_empty() {
            2
        } else {
            0
        });
    }
    if outline.dynamic.is_empty() {
        print_error(&text![graph.program().path(), ": not a dynamic executable\n"]);
        exit(crate::sys::process::FAILURE);
    }
    let mut world = World::default();
    world.graph = graph;
    match report(process, &mut world, placer) {
        Ok(status) => exit(status),
        Err(errors) => process.fail(errors, &world.graph),
    }
}

fn report(process: &Process, world: &mut World, placer: Placer) -> Result<i32, Vec<Error>> {
    let (config, watcher) = (&process.config, &mut Unwatched);
    let one = |error: alloc::boxed::Box<Error>| alloc::vec![*error];
    let mut finder = Finder::new(&mut world.graph, Search::new(&process.settings), placer, watcher, Purpose::Inspect);
    finder.add_preloads(config.preload).iter().for_each(|complaint| print_error(complaint));
    match config.mode {
        Mode::Trace => finder.add_dependencies(Some(ObjectId::PROGRAM)).map_err(one)?,
        _ => finder.complete(Some(ObjectId::PROGRAM))?,
    }
    let Finder { added, missing, .. } = finder;
    world.graph.make_root(ObjectId::PROGRAM, false);
    let unused_only = config.debug.contains(Topics::UNUSED);
    let options = process.bind_options(!unused_only);
    let mut load = Load::new(world, ObjectId::PROGRAM, &[&[ObjectId::PROGRAM], added.as_slice()].concat(), options);
    let faults = load.check(process, &world.graph).err().unwrap_or_default();
    let (versions, broken): (Vec<_>, Vec<_>) =
        faults.into_iter().partition(|it| matches!(it.cause, Cause::MissingVersion { .. }));
    for complaint in load.warnings.iter().cloned().chain(versions.iter().map(Error::headline)) {
        print_error(&text![process.name, ": ", complaint, "\n"]);
    }
    if broken.iter().any(|error| error.cause != Cause::IsaLevel) {
        return Err(broken);
    }

    if unused_only {
        let used = bind(world, &load, &[ObjectId::PROGRAM], |_| ()).map_err(one)?;
        let unused = unused_dependencies(&world.graph, &used);
        print(&text![(!unused.is_empty()).then_some("Unused direct dependencies:\n"), unused]);
        return Ok((!unused.is_empty()).into());
    }
    print(&libraries(&world.graph, &added, &missing));
    if config.warn {
        bind(world, &load, &load.objects, |error| print_error(&text![error.cause, "\t(", error.file, ")\n"]))
            .map_err(one)?;
    }
    if config.verbose {
        print(&version_information(&world.graph));
    }
    Ok(0)
}

/// Finds every fixup of these objects and applies none. Returns the objects whose symbols they use.
fn bind(world: &mut World, load: &Load, objects: &[ObjectId], undefined: impl Fn(&Error)) -> Result<Vec<ObjectId>> {
    let mut binder = Binder::new(&world.graph, objects, &mut world.tls, &mut world.unique, load.options);
    let mut providers = Vec::new();
    for object in objects.iter().map(|&id| world.graph.object(id)) {
        object.relocating(|writer| {
            let mut sink = Check { writer, undefined: Vec::new(), providers: Vec::new() };
            let bound = binder.bind(object, &mut sink);
            sink.undefined.iter().for_each(&undefined);
            providers.append(&mut sink.providers);
            bound
        })?;
    }
    Ok(providers)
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
    let is_needed = |id| id != program::LOADER || graph.members(ObjectId::PROGRAM).contains(&id);
    let mut positions = alloc::vec![None; graph.id_limit()];
    added.iter().enumerate().for_each(|(position, id)| positions[id.index()] = Some(position));
    for &id in graph.namespace(NamespaceId::BASE).objects.iter().skip(1).filter(|&&id| is_needed(id)) {
        lines.extend(text![positions[id.index()].map(&mut not_found_before), found(&graph[id])]);
    }
    text![lines, not_found_before(usize::MAX)]
}

fn version_information(graph: &Graph) -> Text {
    let needs = |user: &Object| {
        let line = |need: &crate::elf::versions::Version| {
            let [file, version] =
                [need.file, need.name].map(|offset| user.tables().string(offset.into()).unwrap_or_default());
            let defines = |provider: &&Object| {
                provider
                    .versions()
                    .is_ok_and(|all| all.defined.iter().any(|it| provider.tables().string_is(it.name, version)))
            };
            let provider = graph.find_name(NamespaceId::BASE, file).map(|node| &*node.object).filter(defines);
            let provider = provider.map_or(&b"not found"[..], Object::path);
            text!["\t\t", file, " (", version, ") ", need.is_weak().then_some("[WEAK] "), "=> ", provider, "\n"]
        };
        let lines: Text = user.versions().iter().flat_map(|versions| &versions.needed).flat_map(line).collect();
        if lines.is_empty() { lines } else { text!["\t", user.path(), ":\n", lines] }
    };
    let lines: Text =
        graph.namespace(NamespaceId::BASE).objects.iter().flat_map(|&id| needs(graph.object(id))).collect();
    if lines.is_empty() { lines } else { text!["\n\tVersion information:\n", lines] }
}
