//! From the kernel's hand-over to a mapped program: what is asked for, and which file it is.

mod auditors;
mod bundle;
mod cache_key;
mod cached;
mod command_line;
mod handover;
mod list_diagnostics;
mod listing;
mod prebuilt;
mod program;
mod recording;
mod relaunch;
mod shell_command;
mod startup;
mod usage;

use alloc::sync::Arc;
use core::ffi::CStr;

use cached::Cache;
use command_line::CommandLine;
use handover::Failed;
use startup::Libraries;

use super::abi;
use super::load::{direct_plt, init};
use super::state::config::{Config, Mode};
use super::state::process::Process;
use super::state::profiles::read_profile;
use crate::arch::{self, cpu::Cpu};
use crate::cache::MemberHeader;
use crate::elf::{Malformed, Part};
use crate::error::{Cause, Error, Result};
use crate::glibc::variables::Exports;
use crate::graph::Graph;
use crate::memory::{self, Mapping, Placer, Purpose};
use crate::object::Object;
use crate::release::Behaviour;
use crate::search::Candidate;
use crate::sys::file::File;
use crate::sys::heap::HEAP;
use crate::sys::process::{execute, exit, print, print_error};
use crate::sys::sandbox;
use crate::sys::stack::InitialStack;
use crate::text;
use crate::trace::{self, Event, Stage, Topics};

/// glibc's status for a listing that is asked of a program in secure mode.
const REFUSED_IN_SECURE_MODE: i32 = 5;

/// What a launch without a recording allocates if the program needs only libc.
const HEAP_OF_A_SEARCH: usize = 22 << 10;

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
    let (own_name, line) = match is_explicit {
        true if bundle::is_launcher(&own) => bundle::enter(&stack, &mut config),
        true => (own_name, read_command_line(own_name, &mut stack, &mut config)),
        false => (own_name, CommandLine::default()),
    };
    begin(&config, &stack);
    let profile_text = read_profile(&config);
    let link_folder = line.program.and_then(|path| program::folder_of_link(own_name, path.to_bytes(), &config));
    // A recording is of the program's own folder.
    let mode = config.cache_mode().filter(|_| link_folder.is_none());
    let mut cache = mode.and_then(|mode| Cache::new(mode, &config, &stack, line.program, &own, profile_text));
    let entry = cache.as_mut().and_then(Cache::read_entry);
    let replay = cache.as_mut().zip(entry.as_ref()).and_then(|(cache, entry)| cache.replay(entry));
    let cpu = replay.as_ref().map_or_else(Cpu::read, |replay| replay.facts().cpu);
    let process = Process::establish(config, &stack, exports, abi::hooks(), own.bias(), cpu, profile_text);
    if matches!(process.config.mode, Mode::Help | Mode::ListTunables | Mode::ListDiagnostics) {
        describe(process, &stack, own_name);
    }

    let mut placer = direct_plt::placer_for_launch(process, &stack, is_explicit);
    let mut shelf = prebuilt::Shelf::default();
    let mut hit = cache.as_mut().and_then(|cache| {
        let own = replay.and_then(|replay| cache.map_own(replay, process, &stack, &mut placer));
        own.or_else(|| prebuilt::map(cache, &mut shelf, process, &stack, &mut placer))
    });
    // A hit drops the cache here, and with it the program's descriptor.
    let missed = cache.filter(|_| hit.is_none());
    let (file, plan) = missed.map_or((None, None), |cache| recording::Plan::new(cache, &process.config, &stack));
    match &hit {
        Some(hit) => hit.libc.iter().for_each(|libc| process.follow(libc.profile)),
        None => HEAP.reserve(HEAP_OF_A_SEARCH),
    }
    let origin = match (line.program, hit.as_mut().and_then(|hit| hit.placed.program.take())) {
        (None, _) => Origin::Kernel(hit.as_ref().map(|hit| hit.replay.program())),
        (_, Some(program)) => Origin::Cache(program),
        (Some(path), None) => Origin::Path(path, file),
    };
    let graph = first_objects(process, &stack, own, own_name, origin, &mut placer);
    let graph = graph.unwrap_or_else(|error| match process.config.mode {
        Mode::Verify => exit(1),
        _ => {
            let errors = shell_command::start(&process.config, &stack, &line, error).into();
            handover::or_fail(process, &mut stack, &line, Failed { errors, ..Failed::default() })
        }
    });
    link_folder.inspect(|folder| graph.program().set_origin(folder));
    if process.config.mode != Mode::Run {
        listing::list(process, graph, placer);
    }
    line.argv0.inspect(|argv0| stack.set_first_argument(argv0));
    if let Some(path) = line.program {
        become_program(process, &mut stack, path, &graph);
    }
    startup::begin_redirect(process, &stack, &graph);
    let loaded =
        startup::load(process, graph, hit.map_or_else(|| Libraries::ToFind(placer, plan), Libraries::Recorded));
    drop((entry, shelf));
    let load = loaded.unwrap_or_else(|failed| handover::or_fail(process, &mut stack, &line, *failed));
    if process.follows(Behaviour::RenewsRandomBytes) {
        stack.renew_random_bytes();
    }
    Start { entry: startup::run(process, load, began), finalizer: Some(init::finalize_all) }
}

#[cold]
fn describe(process: &Process, stack: &InitialStack, own_name: &[u8]) -> ! {
    succeed(&match process.config.mode {
        Mode::ListTunables => usage::tunables(process),
        Mode::ListDiagnostics => list_diagnostics::list(process, stack),
        _ => usage::help(own_name, process),
    })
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
    if config.relocatable {
        bundle::adopt_for_prebuilding(config);
    }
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
    if config.chooses_cache() {
        sandbox::consent();
    }
    if config.huge_code {
        memory::read_large_code_as_huge_pages();
    }
    if config.show_auxv {
        print(&usage::auxiliary_vector(stack));
    }
    trace::start(config.debug, config.debug_output, config.trace_file);
    trace::emit(Event::Begin { stage: Stage::Launch, file: stack.arguments().next().map(CStr::to_bytes) });
}

/// Where the program comes from.
enum Origin<'a> {
    /// With what the cache has recorded of it.
    Kernel(Option<&'a MemberHeader>),
    Cache(Arc<Object>),
    /// The cache may have opened the file already.
    Path(&'static CStr, Option<File>),
}

fn first_objects(
    process: &Process,
    stack: &InitialStack,
    own: Mapping,
    own_name: &[u8],
    origin: Origin,
    placer: &mut Placer,
) -> Result<Graph> {
    let (program, loader) = match origin {
        Origin::Kernel(recorded) => {
            let program = match process.config.mode {
                Mode::Run => program::from_kernel(stack, &process.name, recorded, &mut placer.pool)?,
                _ => program::inspect_own(stack, &process.name, placer)?,
            };
            let loader = program::loader(own, program.interpreter().unwrap_or(arch::LOADER_PATH))?;
            (program, loader)
        }
        Origin::Cache(program) => (program, program::loader(own, own_name)?),
        Origin::Path(path, file) => {
            let loader = program::loader(own, own_name)?;
            let candidate = match file {
                Some(file) => Candidate::given(path.to_bytes(), Ok(file))?,
                None => program::find(process, path, &loader)?,
            };
            let purpose = if process.config.mode == Mode::Run { Purpose::Run } else { Purpose::Inspect };
            (program::map(candidate, purpose, placer)?, loader)
        }
    };
    if !program.is_mapped_by_kernel() {
        trace::emit(Event::Mapped { name: program.path(), object: &program });
    }
    let mut graph = program::first_graph(program, loader, stack);
    program::add_first_names(&mut graph);
    Ok(graph)
}

/// Makes the auxiliary vector say what it would if the kernel had started the program.
fn become_program(process: &Process, stack: &mut InitialStack, path: &'static CStr, graph: &Graph) {
    let (program, outline) = (graph.program(), graph.program().layout().outline);
    let fail = |cause: Cause| -> ! { process.fail(Error::of(program, cause).into(), graph) };
    if program.soname() == Some(arch::LOADER_SONAME) && !bundle::is_launcher(program) {
        print_error(&text![path.to_bytes(), ": loader cannot load itself\n"]);
        exit(crate::sys::process::FAILURE);
    }
    if !program.layout().has_entry_point() {
        fail(Malformed::Bad(Part::EntryPoint).into());
    }
    if program::is_static(program) && process.config.warm {
        print_error(&text![path.to_bytes(), ": a static program has nothing to record\n"]);
        exit(1);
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
    if process.config.bundle.is_none() {
        stack.set_executable_name(path);
    }
}
