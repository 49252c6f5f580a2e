//! Handing a launch to the loader of a libc that myld does not support, in this process and before any of it has run.

use alloc::vec::Vec;
use core::ffi::CStr;

use super::command_line::CommandLine;
use super::relaunch::{self, LoaderOption, lasting};
use crate::bind::Request;
use crate::elf::Contents;
use crate::elf::dynamic::DT_NEEDED;
use crate::error::{Cause, Error, Result};
use crate::glibc::library;
use crate::glibc::profile::DIVERTED;
use crate::graph::{Graph, map_object};
use crate::memory::{Placer, Purpose};
use crate::object::{Identity, NamespaceId, Object, ObjectId, Role};
use crate::runtime::state::process::Process;
use crate::search::Candidate;
use crate::sys::file::FileSystem;
use crate::sys::process::{die, print_error};
use crate::sys::stack::InitialStack;
use crate::text::{Text, join_path, split_path};
use crate::{arch, text};

const MUSL_OPTIONS: [&CStr; 3] = [c"--library-path", c"--preload", c"--argv0"];

/// A launch that could not be linked. None of its code has run.
pub struct Failed {
    pub graph: Graph,
    pub errors: Vec<Error>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Family {
    Glibc,
    Musl,
}

/// A libc that is not myld's to load.
struct ForeignLibc {
    family: Family,
    refusal: Error,
    /// Where its own loader may be, best first.
    loaders: Vec<Text>,
}

/// musl's loader is its libc, so a search for that must not even begin.
pub fn refuse_musl(program: &Object) -> Result<()> {
    let is_musl = |name: &[u8]| name == b"libc.so" || name.starts_with(b"libc.musl-");
    let mut needed = program.dynamic_entries().filter(|entry| entry.d_tag == DT_NEEDED);
    if musl_interpreter(program).is_some() || needed.any(|it| program.tables().string(it.d_val).is_ok_and(is_musl)) {
        return Err(Error::of(program, Cause::UnsupportedLibc(text!["the program is linked with musl"])));
    }
    Ok(())
}

fn musl_interpreter(program: &Object) -> Option<&[u8]> {
    program.interpreter().filter(|path| split_path(path).1.starts_with(b"ld-musl-"))
}

/// With an unsupported libc, nothing has been bound, and whatever failed is for that libc's own loader to judge:
/// it may search other folders and define other versions.
#[cold]
pub fn or_fail(process: &Process, stack: &mut InitialStack, line: &CommandLine, failed: Failed) -> ! {
    let Failed { graph, errors } = failed;
    let Some(ForeignLibc { family, mut refusal, loaders }) = ForeignLibc::find(process, &graph) else {
        process.fail(errors, &graph)
    };
    if process.config.warm {
        // The other loader would run the program.
        process.fail(alloc::vec![refusal], &graph);
    }
    match loaders.iter().find_map(|path| map_loader(path, family)) {
        Some(loader) if !process.config.strict => {
            if let (Family::Glibc, Cause::UnsupportedLibc(why)) = (family, &refusal.cause) {
                print_error(&text!["myld: ", refusal.file, ": ", why, "; handing over to ", loader.path(), "\n"]);
            }
            enter(process, stack, line, graph, &loader, family)
        }
        loader => {
            refusal.notes = advice(family, &refusal.cause, loader.as_ref());
            let others =
                errors.into_iter().filter(|error| !matches!(error.cause, Cause::UnsupportedLibc(_) | Cause::Hardening));
            process.fail([refusal].into_iter().chain(others).collect(), &graph)
        }
    }
}

impl ForeignLibc {
    fn find(process: &Process, graph: &Graph) -> Option<ForeignLibc> {
        let program = graph.program();
        if let Err(refusal) = refuse_musl(program) {
            let loader = musl_interpreter(program).unwrap_or(arch::MUSL_LOADER_PATH);
            return Some(ForeignLibc {
                family: Family::Musl,
                refusal: *refusal,
                loaders: alloc::vec![loader.to_vec()],
            });
        }
        let libc = &graph.find_name(NamespaceId::BASE, library::SONAME)?.object;
        let refusal = *process.accept_libc(libc, graph).err()?;
        let interpreter = program.interpreter().map(<[u8]>::to_vec);
        let loaders = beside(libc.path()).chain(interpreter).chain([arch::LOADER_PATH.to_vec()]);
        let loaders = loaders.flat_map(|path| [path.clone(), text![path, DIVERTED]]).collect();
        Some(ForeignLibc { family: Family::Glibc, refusal, loaders })
    }
}

/// glibc installs its loader in the folder of its libc.
fn beside(libc: &[u8]) -> impl Iterator<Item = Text> + use<> {
    let paths = FileSystem::OWN.resolve(libc).into_iter().chain([libc.to_vec()]);
    paths.map(|path| join_path(split_path(&path).0, arch::LOADER_SONAME))
}

/// Accepts only what loads a program by itself. Another myld, or a shim that picks a loader, could hand back.
fn map_loader(path: &[u8], family: Family) -> Option<Object> {
    let (files, identity) = (&FileSystem::OWN, Identity::apart(Role::Library));
    let candidate = Candidate::open(files, path).ok()?;
    let loader = map_object(candidate, identity, files, Purpose::Run, &mut Placer::default()).ok()?;
    let defines = |name: &[u8]| Request::named(name, None).within(&loader).is_some();
    let mark: &[u8] = if family == Family::Musl { b"__libc_start_main" } else { b"_rtld_global" };
    let outline = loader.layout().outline;
    let stands_alone = outline.interpreter.is_empty() && outline.entry != 0 && loader.layout().is_code(outline.entry);
    (stands_alone && defines(mark) && !is_myld(&loader)).then_some(loader)
}

/// Of any release: no other loader has our API.
pub fn is_myld(loader: &Object) -> bool {
    Request::named(b"myld_open", None).within(loader).is_some()
}

fn advice(family: Family, cause: &Cause, loader: Option<&Object>) -> Text {
    let profile =
        "  `myldctl learn` makes a profile for glibc 2.34 or later; MYLD_PROFILE can name one from elsewhere\n";
    let hand_over = match loader {
        Some(loader) => text!["  without MYLD_STRICT=1, myld hands the launch over to ", loader.path(), "\n"],
        None => text!["  there is no other loader to hand the launch over to: install this libc's own\n"],
    };
    text![hand_over, (family == Family::Glibc && *cause != Cause::Hardening).then_some(profile)]
}

fn enter(
    process: &Process,
    stack: &mut InitialStack,
    line: &CommandLine,
    graph: Graph,
    loader: &Object,
    family: Family,
) -> ! {
    let knows = |option: &CStr| match family {
        Family::Glibc => mentions(loader, option.to_bytes()),
        Family::Musl => MUSL_OPTIONS.contains(&option),
    };
    let mut options = line.program.map_or_else(Vec::new, |_| relaunch::options(&process.config, stack));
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
            core::mem::forget(graph[ObjectId::PROGRAM].object.clone());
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
    let config = &process.config;
    let preloads = config.preload.variable.map(|list| text!["LD_PRELOAD=", list]);
    let restricted = preloads.into_iter().chain(config.audit.iter().map(|list| text!["LD_AUDIT=", list]));
    let restored = restricted.filter(|_| config.secure && family == Family::Glibc);
    restored.chain(options.iter().filter_map(|option| option.variable.clone())).map(|it| lasting(&it)).collect()
}

/// glibc's loader has each of its options in its help text.
fn mentions(loader: &Object, option: &[u8]) -> bool {
    let mut contents = loader.layout().segments.iter().filter_map(|segment| loader.bytes(segment.stored()));
    contents.any(|bytes| bytes.windows(option.len()).any(|window| window == option))
}
