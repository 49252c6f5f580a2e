//! Mapping another loader, and giving it the process as the kernel would have.

use alloc::vec::Vec;
use core::ffi::CStr;

use crate::bind::Request;
use crate::elf::Contents;
use crate::glibc::loader::is_myld;
use crate::graph::{Graph, map_object};
use crate::memory::{Placer, Purpose};
use crate::object::{Identity, Object, ObjectId, Role};
use crate::runtime::cli::CommandLine;
use crate::runtime::cli::relaunch::{self, LoaderOption};
use crate::runtime::redirect::Redirection;
use crate::runtime::state::process::Process;
use crate::search::Candidate;
use crate::sys::file::FileSystem;
use crate::sys::process::die;
use crate::sys::stack::InitialStack;
use crate::text;
use crate::text::lasting;

const MUSL_OPTIONS: [&CStr; 3] = [c"--library-path", c"--preload", c"--argv0"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Family {
    Glibc,
    Musl,
}

/// Accepts only what loads a program by itself. Another myld, or a shim that picks a loader, could hand back.
pub fn map_loader(path: &[u8], family: Family) -> Option<Object> {
    let (files, identity) = (&FileSystem::OWN, Identity::apart(Role::Library));
    let candidate = Candidate::open(files, path).ok()?;
    let loader = map_object(candidate, identity, files, Purpose::Run, &mut Placer::default()).ok()?;
    let defines = |name: &[u8]| Request::named(name, None).within(&loader).is_some();
    let mark: &[u8] = if family == Family::Musl { b"__libc_start_main" } else { b"_rtld_global" };
    let outline = loader.layout().outline;
    let stands_alone = outline.interpreter.is_empty() && outline.entry != 0 && loader.layout().is_code(outline.entry);
    (stands_alone && defines(mark) && !is_myld(&loader)).then_some(loader)
}

pub fn enter(
    process: &Process,
    stack: &mut InitialStack,
    line: &CommandLine,
    graph: Graph,
    loader: &Object,
    family: Family,
) -> ! {
    Redirection::of(process.plan).inspect(|redirection| redirection.before_hand_over(process));
    let knows = |option: &CStr| match family {
        Family::Glibc => mentions(loader, option.to_bytes()),
        Family::Musl => MUSL_OPTIONS.contains(&option),
    };
    let mut options = line.program.map_or_else(Vec::new, |_| relaunch::options(process.plan, stack));
    let mut arguments: Vec<&CStr> = stack.arguments().collect();
    match line.program {
        // Before 2.33, glibc lets the name differ from the path only for a program that is mapped already.
        Some(program) if line.argv0.is_none() || knows(c"--argv0") => {
            drop(graph);
            let argv0 = line.argv0.into_iter().flat_map(|name| [c"--argv0", name]);
            let known = options.extract_if(.., |option| knows(option.name)).flat_map(|option| option.words());
            let end = program.to_bytes().starts_with(b"--").then_some(c"--");
            let command = [lasting(loader.path())].into_iter().chain(known).chain(argv0).chain(end).chain([program]);
            arguments.splice(..1, command);
            describe_as_program(stack, loader);
        }
        _ => {
            // The program stays mapped; the libraries go.
            core::mem::forget(graph.get(ObjectId::PROGRAM).map(|program| program.object.clone()));
            drop(graph);
            stack.set_auxiliary(libc::AT_BASE, loader.bias());
        }
    }
    loader.enter(stack, &arguments, &variables(process, &options, family));
    die("the other loader has no entry point")
}

/// A loader takes options when it finds that it is the program which the kernel started.
fn describe_as_program(stack: &mut InitialStack, loader: &Object) {
    let outline = loader.layout().outline;
    stack.set_auxiliary(libc::AT_PHDR, loader.headers_address());
    stack.set_auxiliary(libc::AT_PHNUM, outline.header_count.into());
    stack.set_auxiliary(libc::AT_ENTRY, loader.address(outline.entry));
}

/// What the environment gains: stand-ins for `options`, and in secure mode the two variables that glibc obeys within
/// limits and then removes by itself. The others that myld removed stay removed.
fn variables(process: &Process, options: &[LoaderOption], family: Family) -> Vec<&'static CStr> {
    let plan = process.plan;
    let preloads = plan.search.preload_variable.as_ref().map(|list| text!["LD_PRELOAD=", list]);
    let restricted = preloads.into_iter().chain(plan.diagnostics.auditors.iter().map(|list| text!["LD_AUDIT=", list]));
    let restored = restricted.filter(|_| plan.is_secure() && family == Family::Glibc);
    restored.chain(options.iter().filter_map(|option| option.variable.clone())).map(|it| lasting(&it)).collect()
}

/// glibc's loader has each of its options in its help text.
fn mentions(loader: &Object, option: &[u8]) -> bool {
    let mut contents = loader.layout().segments.iter().filter_map(|segment| loader.bytes(segment.stored()));
    contents.any(|bytes| bytes.windows(option.len()).any(|window| window == option))
}
