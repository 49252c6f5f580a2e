//! `--carry`: where `myldctl run` cannot mount myld as the system's loader, each process starts its children through it.
//!
//! Nothing goes by the environment, which a program may clear or pass to another machine. libc calls its own `execve`
//! directly, from `system`, `popen`, `posix_spawn` and the exec family, so that function's code is detoured.

mod busy;
mod child;
mod detoured;
mod execute;

use alloc::vec::Vec;
use core::ffi::CStr;
use core::sync::atomic::AtomicBool;

pub use child::ChildProgram;

use super::detour::{self, Detour};
use super::links::{self, ExeLinks, PathCall};
use crate::arch::detours;
use crate::bind::Request;
use crate::error::Result;
use crate::graph::Graph;
use crate::object::Object;
use crate::plan::Carried;
use crate::runtime::state::process::Process;
use crate::sys::executable;
use crate::sys::file::FileSystem;
use crate::sys::process::{close, execute};
use crate::sys::shared::Once;
use crate::sys::stack::InitialStack;
use crate::text::{lasting, split_path};

/// Their runtimes read /proc/self/exe by system calls of their own, to name functions and to start again.
const SANITIZERS: [&[u8]; 6] = [b"libasan.", b"libhwasan.", b"liblsan.", b"libtsan.", b"libubsan.", b"libclang_rt."];
const LINKED_SANITIZER: &[u8] = b"__sanitizer_set_report_path";

static CARRIER: Once<Carrier> = Once::empty();

struct Carrier {
    links: ExeLinks,
    /// The last is that of `execve`.
    detours: Once<Vec<Detour<CarriedCall>>>,
    /// The address of libc's `__errno_location`.
    errno_location: Once<u64>,
    /// The process has asked for a debugger, which expects the program itself, or for a seccomp filter, which may not
    /// allow a look at it.
    has_stopped: AtomicBool,
}

#[derive(Clone, Copy)]
enum CarriedCall {
    Path(PathCall),
    /// Its code is overwritten, so `syscall` stands for the original.
    Execute,
    ExecuteAt,
    ExecuteDescriptor,
    Trace,
    Control,
    System,
}

const FUNCTIONS: [(CarriedCall, &str); 5] = [
    (CarriedCall::ExecuteAt, "execveat"),
    (CarriedCall::ExecuteDescriptor, "fexecve"),
    (CarriedCall::Trace, "ptrace"),
    (CarriedCall::Control, "prctl"),
    (CarriedCall::System, "syscall"),
];

/// Gives the process the program's name and command line. The program is mapped by now.
///
/// # Safety
/// The descriptor that the process was given must not be in use.
pub unsafe fn begin(carried: &Carried, stack: &InitialStack, program: &Object, loader: &Object) {
    // SAFETY: as the caller promises.
    unsafe { close(carried.descriptor) };
    // Where the kernel refuses, only `ps` shows the loader.
    let _ = rustix::thread::set_name(lasting(split_path(&carried.path).1));
    let _ = executable::publish_arguments(stack);
    let links = ExeLinks::new(lasting(program.path()), lasting(loader.path()));
    CARRIER.get_or_init(|| Carrier {
        links,
        detours: Once::empty(),
        errno_location: Once::empty(),
        has_stopped: AtomicBool::new(false),
    });
}

/// # Safety
/// As for [`detour::install`].
pub unsafe fn detour(libc: &Object) -> Result<()> {
    let Some(carrier) = CARRIER.get() else { return Ok(()) };
    let functions = links::FUNCTIONS.map(|(call, names)| (CarriedCall::Path(call), names)).into_iter().chain(FUNCTIONS);
    // SAFETY: as the caller promises.
    let mut list = unsafe { detour::install::<Carrier, _>(libc, functions) }?;
    let system = list.iter().find(|detour| matches!(detour.call, CarriedCall::System));
    list.extend(system.map(|system| Detour { call: CarriedCall::Execute, ..*system }));
    carrier.detours.get_or_init(|| list);
    if let Some((_, function)) = detour::versions(libc, "__errno_location").next() {
        carrier.errno_location.get_or_init(|| function);
    }
    Ok(())
}

/// Takes over `execve`. A program that would see through the detours is started again, by the kernel.
///
/// # Safety
/// The process must have one thread, and nothing may be borrowed from libc's code.
pub unsafe fn before_constructors(process: &Process, graph: &Graph, libc: Option<&Object>) {
    // SAFETY: as the caller promises.
    let is_detoured = libc.is_some_and(|libc| unsafe { detour_execve(libc) }.is_some());
    if !is_detoured || has_sanitizer(graph) {
        start_natively(process);
    }
}

unsafe fn detour_execve(libc: &Object) -> Option<()> {
    let number = CARRIER.get()?.detours.get()?.iter().position(|detour| matches!(detour.call, CarriedCall::Execute))?;
    let jump = detours::jump_to(detours::stub::<Carrier>(number)?);
    let function = Request::named(b"execve", None).within(libc)?.symbol;
    // SAFETY: the jump fits the function, and leads to one that does the same.
    (function.st_size >= jump.len() as u64).then(|| unsafe { libc.overwrite_code(function.st_value, &jump) })?
}

fn has_sanitizer(graph: &Graph) -> bool {
    let is_runtime = |path| SANITIZERS.iter().any(|name| split_path(path).1.starts_with(name));
    graph.nodes().any(|node| is_runtime(node.object.path()))
        || Request::named(LINKED_SANITIZER, None).within(graph.program()).is_some()
}

/// Returns if the launch is not a carried one, or if the kernel cannot start the program.
#[cold]
pub fn start_natively(process: &Process) {
    let (Some(carried), Some(program)) = (&process.plan.carried, &process.plan.program) else { return };
    let stamp = |path| FileSystem::OWN.status(path).ok().map(|status| status.stamp);
    // The path that was executed may be a script's, whose interpreter is among the arguments by now.
    let path: &CStr = lasting(if stamp(&carried.path) == stamp(program) { &carried.path } else { program });
    let [arguments, environment] = process.arguments.vectors();
    execute(path, arguments, environment);
}
