//! From the kernel's hand-over to the program's entry point.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ffi::CStr;

use super::command_line::CommandLine;
use super::commit::{commit, protect};
use super::config::{Config, Mode};
use super::link::Load;
use super::process::Process;
use super::world::{self, World};
use super::{init, listing, program, usage};
use crate::arch::{self, cpu::Cpu};
use crate::elf::{Malformed, Part};
use crate::error::{Cause, Error, Result};
use crate::glibc::variables::Exports;
use crate::graph::{Finder, Graph, Unwatched};
use crate::memory::{Mapping, Placer, Purpose};
use crate::object::{Object, ObjectId};
use crate::search::Search;
use crate::sys::process::{execute, exit, print, print_error};
use crate::sys::stack::InitialStack;
use crate::text;
use crate::trace::{self, Event, Stage, Statistics, Topics};

/// glibc's status for a listing that is asked of a program in secure mode.
const REFUSED_IN_SECURE_MODE: i32 = 5;

/// What the entry stub does last: it jumps to `entry`, with the stack as the kernel made it.
#[repr(C)]
pub struct Start {
    pub entry: u64,
    /// For libc to register with atexit.
    pub finalizer: Option<extern "C" fn()>,
}

/// `own` is the loader's mapping. Everything that needs no program to run ends the process here.
pub fn launch(mut stack: InitialStack, own: Mapping, exports: Exports) -> Start {
    let began = arch::cycles();
    let mut config = Config::read(&mut stack);
    let own_name = stack.arguments().next().map_or(&b"myld"[..], CStr::to_bytes);
    let is_explicit = stack.auxiliary(libc::AT_ENTRY) == Some(own.address(own.layout().outline.entry));
    let line = if is_explicit { read_command_line(own_name, &mut stack, &mut config) } else { CommandLine::default() };
    begin(&config, &stack);
    let process = Process::establish(config, &stack, exports, own.bias(), Cpu::read());
    match process.config.mode {
        Mode::Help => succeed(&usage::help(own_name, process)),
        Mode::ListTunables => succeed(&usage::tunables(process)),
        Mode::ListDiagnostics => succeed(&usage::diagnostics(process, &stack)),
        _ => {}
    }

    let mut placer = process.placers.next();
    let graph = first_objects(process, &stack, own, own_name, line.program, &mut placer);
    let graph = graph.unwrap_or_else(|error| match process.config.mode {
        Mode::Verify => exit(1),
        _ => process.fail(alloc::vec![*error], &Graph::default()),
    });
    if process.config.mode != Mode::Run {
        listing::list(process, graph, placer);
    }
    line.argv0.inspect(|argv0| stack.set_first_argument(argv0));
    if let Some(path) = line.program {
        become_program(process, &mut stack, path, &graph);
    }
    let entry = run(process, graph, placer, began);
    Start { entry, finalizer: Some(init::finalize_all) }
}

fn succeed(output: &[u8]) -> ! {
    print(output);
    exit(0)
}

/// Leaves the stack with the program's own arguments.
fn read_command_line(own_name: &[u8], stack: &mut InitialStack, config: &mut Config) -> CommandLine {
    let line = CommandLine::parse(stack.arguments(), config).and_then(|line| match (line.program, config.mode) {
        _ if line.wants_version => succeed(&usage::version()),
        (None, Mode::Run | Mode::List | Mode::Trace | Mode::Verify) if !config.debug.contains(Topics::HELP) => {
            Err(text!["missing program name"])
        }
        _ => Ok(line),
    });
    let line = line.unwrap_or_else(|problem| {
        print_error(&usage::misuse(own_name, &problem));
        exit(1)
    });
    stack.skip_arguments(line.consumed);
    line
}

fn begin(config: &Config, stack: &InitialStack) {
    if config.debug.contains(Topics::HELP) {
        succeed(&Topics::help());
    }
    if config.secure {
        program::occupy_standard_streams();
        if config.mode != Mode::Run {
            exit(REFUSED_IN_SECURE_MODE);
        }
    }
    if config.show_auxv {
        print(&usage::auxiliary_vector(stack));
    }
    trace::start(config.debug, config.debug_output, config.trace_file);
    trace::emit(Event::Begin { stage: Stage::Launch, file: stack.arguments().next().map(CStr::to_bytes) });
}

fn first_objects(
    process: &Process,
    stack: &InitialStack,
    own: Mapping,
    own_name: &[u8],
    path: Option<&CStr>,
    placer: &mut Placer,
) -> Result<Graph> {
    let (program, loader) = match path {
        None => {
            let program = program::from_kernel(stack, &process.name)?;
            program.check().map_err(|fault| Error::of(&program, fault))?;
            let loader = program::loader(own, program.interpreter().unwrap_or(arch::LOADER_PATH))?;
            (program, loader)
        }
        Some(path) => {
            let loader = program::loader(own, own_name)?;
            let purpose = if process.config.mode == Mode::Run { Purpose::Run } else { Purpose::Inspect };
            let program = program::map(program::find(process, path, &loader)?, purpose, placer)?;
            trace::emit(Event::Mapped { name: path.to_bytes(), object: &program });
            (program, loader)
        }
    };
    let mut graph = program::first_graph(program, loader, stack);
    program::add_first_names(&mut graph);
    Ok(graph)
}

/// Makes the auxiliary vector say what it would if the kernel had started the program.
fn become_program(process: &Process, stack: &mut InitialStack, path: &'static CStr, graph: &Graph) {
    let (program, outline) = (graph.program(), graph.program().layout().outline);
    let fail = |cause: Cause| -> ! { process.fail(alloc::vec![*Error::of(program, cause)], graph) };
    if program.soname() == Some(arch::LOADER_SONAME) {
        print_error(&text![path.to_bytes(), ": loader cannot load itself\n"]);
        exit(crate::sys::process::FAILURE);
    }
    if !program.layout().is_code(outline.entry) || outline.entry == 0 {
        fail(Malformed::Bad(Part::EntryPoint).into());
    }
    if program::is_static(program) {
        let errno =
            execute(&program.source.path, stack.arguments_address() as usize, stack.environment_address() as usize);
        print_error(&text![path.to_bytes(), ": cannot execute ", path.to_bytes(), ": ", errno, "\n"]);
        exit(crate::sys::process::FAILURE);
    }
    stack.set_auxiliary(libc::AT_PHDR, program.headers_address());
    stack.set_auxiliary(libc::AT_PHNUM, outline.header_count.into());
    stack.set_auxiliary(libc::AT_ENTRY, program.address(outline.entry));
    stack.set_executable_name(path);
}

/// Loads all that the program needs, runs the libraries' constructors, and returns the entry point.
fn run(process: &Process, graph: Graph, placer: Placer, began: u64) -> u64 {
    let lock = world::lock();
    let mut world = World::default();
    world.graph = graph;
    // The program's block must be the nearest to the thread pointer, where its code expects it.
    world.tls.add(ObjectId::PROGRAM, world.graph.program().layout().outline.tls);
    World::default().publish(&lock);

    let (load, mut statistics) =
        link(process, &mut world, placer).unwrap_or_else(|errors| process.fail(errors, &world.graph));
    let first = load.first_to_initialize(&world.graph);
    let [program, loader]: [Arc<Object>; 2] =
        [ObjectId::PROGRAM, program::LOADER].map(|id| world.graph[id].object.clone());
    let committed =
        trace::stage(Stage::Commit, None, || commit(&lock, world, &load).and_then(|()| protect(&loader, true)));
    committed.unwrap_or_else(|error| process.fail(alloc::vec![*error], &world::current().graph));
    drop(lock);
    statistics.total_cycles = arch::cycles().wrapping_sub(began);
    trace::emit(Event::Statistics(&statistics));

    let world = world::current();
    let (first, order) = (first.map(|id| Arc::clone(world.resident(id))), init::order(&world, ObjectId::PROGRAM));
    drop(world);
    first.inspect(|first| init::initialize(first, process.arguments));
    if !program.dynamic().preinit_array.is_empty() {
        trace::emit(Event::CallingPreinit(&program));
        program.run_preinitializers(process.arguments);
    }
    order.iter().for_each(|resident| init::initialize(resident, process.arguments));
    trace::emit(Event::TransferringControl(&program));
    trace::emit(Event::End { stage: Stage::Launch, file: Some(program.path()) });
    program.address(program.layout().outline.entry)
}

fn link(process: &Process, world: &mut World, placer: Placer) -> Result<(Load, Statistics), Vec<Error>> {
    let one = |error: Box<Error>| alloc::vec![*error];
    let (began, watcher) = (arch::cycles(), &mut Unwatched);
    let mut finder = Finder::new(&mut world.graph, Search::new(&process.settings), placer, watcher, Purpose::Run);
    finder.add_preloads(process.config.preload).iter().for_each(|complaint| print_error(complaint));
    trace::stage(Stage::Find, None, || finder.complete(Some(ObjectId::PROGRAM)))?;
    let added = [&[ObjectId::PROGRAM], finder.added.as_slice()].concat();
    drop(finder);
    world.graph.make_root(ObjectId::PROGRAM, false);
    let found = arch::cycles();

    let mut load = Load::new(world, ObjectId::PROGRAM, &added, process.bind_options(true));
    load.identify_libc(process, &world.graph).map_err(one)?;
    let checked = load.check(process, &world.graph);
    load.warnings.iter().for_each(|warning| print_error(&text![process.name, ": ", warning, "\n"]));
    checked?;
    let statistics = load.bind(world).map_err(one)?;
    let (loading_cycles, relocation_cycles) = (found.wrapping_sub(began), arch::cycles().wrapping_sub(found));
    Ok((load, Statistics { loading_cycles, relocation_cycles, ..statistics }))
}
