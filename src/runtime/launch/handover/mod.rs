//! Handing a launch to libc's own loader, in this process and before any of the program has run: for a libc that myld
//! does not support, and for a file that only myld refuses.

mod enter;

use alloc::vec::Vec;

use enter::{Family, enter, map_loader};

use crate::elf::Malformed;
use crate::elf::dynamic::DT_NEEDED;
use crate::error::{Cause, Error, Result};
use crate::explain::printable;
use crate::glibc::library;
use crate::glibc::loader::{beside, or_diverted};
use crate::glibc::sets::lacks_version;
use crate::graph::Graph;
use crate::object::{NamespaceId, Object, ObjectId};
use crate::runtime::cli::CommandLine;
use crate::runtime::state::process::Process;
use crate::search::Attempt;
use crate::sys::file::FileSystem;
use crate::sys::process::print_error;
use crate::sys::stack::InitialStack;
use crate::text::{Text, items, join_path, lasting, split_path};
use crate::{arch, text};

const NEWER_LIBC: &str =
    "the program needs newer libraries, which `myldctl libc add PATH` takes from .deb files or a root";

/// A launch that could not be linked. None of its code has run.
#[derive(Default)]
pub struct Failed {
    /// Empty if the program itself was refused.
    pub graph: Graph,
    pub errors: Vec<Error>,
    /// Relocation had begun.
    pub has_written: bool,
    /// The paths that the search tried, if it kept a log.
    pub attempts: Vec<Attempt>,
    /// Warnings that are yet to be printed. A second search would give them again.
    pub complaints: Vec<Text>,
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
    failed.complaints.iter().for_each(|line| print_error(line));
    let Some(ForeignLibc { family, mut refusal, loaders }) = ForeignLibc::find(process, &failed.graph) else {
        let Failed { graph, errors, .. } = try_glibcs_loader(process, stack, line, failed);
        process.fail(errors, &graph)
    };
    let Failed { graph, errors, .. } = failed;
    if process.plan.action.only_records() {
        // The other loader would run the program.
        process.fail(alloc::vec![refusal], &graph);
    }
    if family == Family::Glibc && process.settings.added_libc().is_some() {
        // Its own loader would take the system's libraries.
        process.fail(alloc::vec![refusal], &graph);
    }
    let cure = (family == Family::Glibc && lacks_version(&graph)).then_some(NEWER_LIBC);
    match loaders.iter().find_map(|path| map_loader(path, family)) {
        Some(loader) if !process.plan.libc.strict => {
            if let (Family::Glibc, Cause::UnsupportedLibc(why)) = (family, &refusal.cause) {
                announce(&text![refusal.file, ": ", why, cure.map(|cure| text!["; ", cure])], &loader);
            }
            enter(process, stack, line, graph, &loader, family)
        }
        loader => {
            refusal.notes =
                text![advice(family, &refusal.cause, loader.as_ref()), cure.map(|cure| text!["  ", cure, "\n"])];
            let others =
                errors.into_iter().filter(|error| !matches!(error.cause, Cause::UnsupportedLibc(_) | Cause::Hardening));
            process.fail([refusal].into_iter().chain(others).collect(), &graph)
        }
    }
}

/// myld checks more of a file than glibc's loader does, which may well run it. Returns if that is not to be tried.
fn try_glibcs_loader(process: &Process, stack: &mut InitialStack, line: &CommandLine, failed: Failed) -> Failed {
    // glibc's loader dies of SIGBUS on a truncated file.
    let is_truncated = |error: &Error| matches!(error.cause, Cause::Malformed(Malformed::Truncated { .. }));
    let may_run = process.plan.may_hand_over() && process.settings.added_libc().is_none();
    let refusal = failed.errors.iter().find(|error| error.cause.is_layout_or_limit());
    let Some(refusal) = refusal.filter(|_| may_run && !failed.errors.iter().any(is_truncated)) else { return failed };
    let mut afresh = None;
    if failed.has_written && line.program.is_none() {
        // The kernel's copy of the program is half relocated. With raised privileges, a path cannot stand for it.
        let Some(path) = FileSystem::OWN.resolve(b"/proc/self/exe").filter(|_| !process.plan.is_secure()) else {
            return failed;
        };
        let (program, argv0) = (Some(lasting(&path)), stack.arguments().next());
        afresh = Some(CommandLine { program, argv0, ..CommandLine::default() });
    }
    let mut loaders = glibc_loaders(&failed.graph).into_iter().chain(system_loaders(process));
    let Some(loader) = loaders.find_map(|path| map_loader(&path, Family::Glibc)) else { return failed };
    announce(&printable(&refusal.headline()), &loader);
    enter(process, stack, afresh.as_ref().unwrap_or(line), failed.graph, &loader, Family::Glibc)
}

fn announce(why: &[u8], loader: &Object) {
    print_error(&text!["myld: ", why, "; handing over to ", loader.path(), "\n"]);
}

impl ForeignLibc {
    fn find(process: &Process, graph: &Graph) -> Option<ForeignLibc> {
        let program = &graph.get(ObjectId::PROGRAM)?.object;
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
        Some(ForeignLibc { family: Family::Glibc, refusal, loaders: glibc_loaders(graph) })
    }
}

/// Where glibc's loader may be for the libc and the program that have been mapped, best first.
fn glibc_loaders(graph: &Graph) -> Vec<Text> {
    let libc = graph.find_name(NamespaceId::BASE, library::SONAME).map(|libc| libc.object.path());
    let interpreter = graph.get(ObjectId::PROGRAM).and_then(|program| program.object.interpreter());
    let named = interpreter.into_iter().chain([arch::LOADER_PATH]).map(<[u8]>::to_vec);
    libc.into_iter().flat_map(|libc| beside(libc).rev()).chain(named).flat_map(or_diverted).collect()
}

/// A launch may fail before its libc is found, with myld at the interpreter's path.
fn system_loaders(process: &Process) -> impl Iterator<Item = Text> {
    let folders = items(process.settings.system_folders(), b":");
    folders.map(|folder| join_path(folder, arch::LOADER_SONAME)).flat_map(or_diverted)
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
