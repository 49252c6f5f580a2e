//! Running a plan: from the kernel's hand-over to the program's entry point.

mod auditors;
mod cached;
mod handover;
mod planning;
mod program;
mod recording;
mod startup;

use alloc::boxed::Box;

use cached::LaunchCache;
use handover::Failed;
use program::ProgramSource;
use recording::Miss;
use startup::Libraries;

use super::cli::{self, CommandLine, listing, shell_command};
use super::load::{Load, init, placement};
use super::state::process::Process;
use super::{abi, audit};
use crate::arch::{self, cpu::Cpu};
use crate::error::Error;
use crate::glibc::variables::Exports;
use crate::graph::Graph;
use crate::memory::{Mapping, Placer};
use crate::object::ObjectId;
use crate::plan::Action;
use crate::release::Behaviour;
use crate::sys::heap::HEAP;
use crate::sys::process::exit;
use crate::sys::stack::InitialStack;

/// What a launch without a recording allocates if the program needs only libc.
const HEAP_OF_A_SEARCH: usize = 22 << 10;

/// What the entry stub does last: it jumps to `entry`, with the stack as the kernel made it.
#[repr(C)]
pub struct Start {
    pub entry: u64,
    /// For libc to register with atexit.
    pub finalizer: Option<extern "C" fn()>,
}

/// `loader` is myld's own mapping. Everything that needs no program to run ends the process here.
pub fn launch(mut stack: InitialStack, loader: Mapping, exports: Exports) -> Start {
    let began = arch::cycles();
    let (plan, line) = planning::make_plan(&mut stack, &loader);
    planning::put_in_force(plan, &stack);
    let cache = LaunchCache::open(plan, &stack, &loader);
    let cpu = cache.as_ref().and_then(LaunchCache::recorded_cpu).unwrap_or_else(Cpu::read);
    let process = Process::establish(plan, &stack, exports, abi::hooks(), loader.bias(), cpu);
    cli::describe_if_asked(process, &stack, &line);
    let linked = Launch { process, stack: &mut stack, line: &line }.link(loader, cache);
    let load = linked.unwrap_or_else(|failed| handover::or_fail(process, &mut stack, &line, *failed));
    if process.follows(Behaviour::RenewsRandomBytes) {
        stack.renew_random_bytes();
    }
    Start { entry: startup::run(process, load, began), finalizer: Some(init::finalize_all) }
}

struct Launch<'a> {
    process: &'static Process,
    stack: &'a mut InitialStack,
    line: &'a CommandLine,
}

impl Launch<'_> {
    /// Takes the first recording that holds, or else searches. The cache's files are closed by the end.
    fn link(&mut self, loader: Mapping, cache: Option<LaunchCache>) -> Result<Load, Box<Failed>> {
        let (process, mut placer) = (self.process, placement::for_launch(self.process, self.stack));
        if let Some(mut hit) = cache.as_ref().and_then(|cache| cache.first_hit(process, self.stack, &mut placer)) {
            hit.libc_set.inspect(|set| process.use_libc(set));
            hit.libc.inspect(|libc| process.follow(libc.profile));
            let source = match hit.placed.program.take() {
                Some(program) => ProgramSource::Replayed(program),
                None => ProgramSource::Kernel(Some(hit.replay.closure.program().header)),
            };
            let graph = self.first_objects(loader, source, &mut placer)?;
            return self.load(graph, Libraries::Recorded(hit));
        }
        let mut miss = cache.map(|cache| Miss::new(cache.into_selector(), self.stack));
        HEAP.reserve(HEAP_OF_A_SEARCH);
        let source = match &process.plan.program {
            Some(path) => ProgramSource::Path(path, miss.as_mut().and_then(Miss::take_program_file)),
            None => ProgramSource::Kernel(None),
        };
        let graph = self.first_objects(loader, source, &mut placer)?;
        if !process.plan.action.links() {
            listing::list(process, graph, placer);
        }
        self.load(graph, Libraries::ToFind(placer, &mut miss)).or_else(|failed| self.load_on_added_libc(failed, miss))
    }

    /// Searches once more, if that can make up for a version which the system's libraries lack.
    #[cold]
    fn load_on_added_libc(&self, mut failed: Box<Failed>, mut miss: Option<Miss>) -> Result<Load, Box<Failed>> {
        // Auditors are running on the system's libc by now, and a process has one.
        if failed.has_written || failed.graph.get(ObjectId::PROGRAM).is_none() || audit::is_active() {
            return Err(failed);
        }
        let first = program::without_libraries(&failed.graph);
        let Some(set) = self.process.move_to_added_libc(&failed.graph, &first) else { return Err(failed) };
        let attempts = core::mem::take(&mut failed.attempts);
        drop(failed);
        if let Some(miss) = &mut miss {
            miss.note_move(set, attempts);
        }
        let placer = placement::for_launch(self.process, self.stack);
        startup::load(self.process, first, Libraries::ToFind(placer, &mut miss))
    }

    fn first_objects(&self, loader: Mapping, source: ProgramSource, placer: &mut Placer) -> Result<Graph, Box<Failed>> {
        let graph = program::first_graph(self.process, self.stack, (loader, self.line.own_name), source, placer);
        graph.map_err(|error| self.without_program(error))
    }

    /// What is no program may yet be a command or a script.
    #[cold]
    fn without_program(&self, error: Box<Error>) -> Box<Failed> {
        if self.process.plan.action == Action::Verify {
            exit(1);
        }
        let errors = shell_command::start(self.process.plan, self.stack, self.line, error).into();
        Box::new(Failed { errors, ..Failed::default() })
    }

    fn load(&mut self, graph: Graph, libraries: Libraries) -> Result<Load, Box<Failed>> {
        self.line.argv0.inspect(|argv0| self.stack.set_first_argument(argv0));
        if let Some(path) = self.line.program {
            program::take_over_stack(self.process, self.stack, path, &graph);
        }
        startup::begin_redirect(self.process, self.stack, &graph);
        startup::load(self.process, graph, libraries)
    }
}
