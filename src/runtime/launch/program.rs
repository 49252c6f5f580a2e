//! The objects that a launch starts from: the program, the loader and the vDSO.

use alloc::sync::Arc;
use core::ffi::CStr;

use rustix::fs::OFlags;

use crate::arch;
use crate::cache::MemberHeader;
use crate::elf::dynamic::DT_NEEDED;
use crate::elf::layout::Header;
use crate::elf::{Contents, Malformed, Part, Span};
use crate::error::{Error, Result};
use crate::graph::{Graph, map_object};
use crate::memory::{MapError, Mapped, Mapping, Placer, Purpose};
use crate::object::{Identity, NamespaceId, Object, ObjectId, Role, Source};
use crate::plan::is_launcher;
use crate::runtime::state::process::Process;
use crate::search::{Candidate, Requester, Rule, Search};
use crate::sys::file::{File, FileSystem};
use crate::sys::process::{FAILURE, execute, exit, print_error};
use crate::sys::stack::InitialStack;
use crate::text;
use crate::text::Piece;
use crate::trace::{self, Event};

pub const LOADER: ObjectId = ObjectId(1);
const VDSO: ObjectId = ObjectId(2);

fn adopt(id: ObjectId, role: Role, name: &[u8], mapped: Result<Mapped, Malformed>) -> Result<Arc<Object>> {
    let mapped = mapped.map_err(|fault| Error::new(name, fault))?;
    Ok(Arc::new(Object::new(Identity::base(id, role), Source::kernel(name), mapped)))
}

fn loader(mapping: Mapping, path: &[u8]) -> Result<Arc<Object>> {
    adopt(LOADER, Role::Loader, path, Mapped::parse(mapping))
}

/// The program that the kernel mapped. With a recording of it, none of its tables is read.
fn from_kernel(
    stack: &InitialStack,
    name: &[u8],
    recorded: Option<&MemberHeader>,
    placer: &mut Placer,
) -> Result<Arc<Object>> {
    let malformed = |fault| Error::new(name, fault);
    let mapping = Mapping::adopt_program(stack).map_err(malformed)?;
    mapping.check_landing_pads();
    // Before the dynamic section is read, which would map its neighbours only for each to be replaced.
    let dense = recorded.map_or(mapping.layout().densely_relocated, |it| it.densely_relocated);
    let mapping =
        mapping.populated(dense, &mut placer.pool).map_err(|errno| Error::new(name, MapError::Segment(errno)))?;
    let mapped = match recorded {
        Some(recorded) => Mapped::new(mapping, &recorded.dynamic),
        None => Mapped::parse(mapping),
    };
    let program = adopt(ObjectId::PROGRAM, Role::Program, name, mapped)?;
    if recorded.is_none() {
        program.check().map_err(malformed)?;
    }
    Ok(program)
}

/// The same for a listing. The kernel checks less than we do, so its mapping of a damaged file is not safe to read.
#[cold]
fn inspect_own(stack: &InitialStack, name: &[u8], placer: &mut Placer) -> Result<Arc<Object>> {
    let Ok(file) = FileSystem::OWN.open(b"/proc/self/exe") else {
        return from_kernel(stack, name, None, placer);
    };
    let mut program = map_file(Candidate::given(name, Ok(file))?, Purpose::Inspect, placer)?;
    program.source = Source::kernel(name);
    Ok(Arc::new(program))
}

/// The program that the command line names. As with glibc, a name without a slash is searched for like a library's.
fn find(process: &Process, path: &[u8], loader: &Object) -> Result<Candidate> {
    let lineage = &Graph::default();
    let requester =
        Requester { object: loader, program: loader, lineage, namespace: NamespaceId::BASE, setuid_only: false };
    if path.contains(&b'/') {
        return Candidate::given(path, process.plan.open_program(path));
    }
    Search::new(&process.settings).find(path, &requester, &mut |path, _| Some(path)).map_err(|mut error| {
        error.notes = text![
            "  it is not in PATH either\n  fix: give its path, such as ./",
            crate::explain::printable(path),
            "\n"
        ];
        error
    })
}

fn map_file(candidate: Candidate, purpose: Purpose, placer: &mut Placer) -> Result<Object> {
    map_object(candidate, Identity::base(ObjectId::PROGRAM, Role::Program), &FileSystem::OWN, purpose, placer)
}

/// Such a program needs no loader, and relocates itself if it must.
fn is_static(program: &Object) -> bool {
    program.layout().outline.interpreter.is_empty() && program.dynamic().position(DT_NEEDED).is_none()
}

/// The id that follows those of the first graph.
pub fn first_library(stack: &InitialStack) -> ObjectId {
    ObjectId(VDSO.0 + u32::from(stack.auxiliary(libc::AT_SYSINFO_EHDR).is_some_and(|address| address != 0)))
}

/// Where the program comes from.
pub enum ProgramSource<'a> {
    /// With what the cache has recorded of it.
    Kernel(Option<&'a MemberHeader>),
    Replayed(Arc<Object>),
    /// The cache may have opened the file already.
    Path(&'a [u8], Option<File>),
}

/// The graph that a launch begins with.
pub fn first_graph(
    process: &Process,
    stack: &InitialStack,
    (own, own_name): (Mapping, &[u8]),
    source: ProgramSource,
    placer: &mut Placer,
) -> Result<Graph> {
    let links = process.plan.action.links();
    let (program, loader) = match source {
        ProgramSource::Kernel(recorded) => {
            let program = match links {
                true => from_kernel(stack, &process.name, recorded, placer)?,
                false => inspect_own(stack, &process.name, placer)?,
            };
            let loader = loader(own, program.interpreter().unwrap_or(arch::LOADER_PATH))?;
            (program, loader)
        }
        ProgramSource::Replayed(program) => (program, loader(own, own_name)?),
        ProgramSource::Path(path, file) => {
            let loader = loader(own, own_name)?;
            let candidate =
                file.map_or_else(|| find(process, path, &loader), |file| Candidate::given(path, Ok(file)))?;
            (Arc::new(map_file(candidate, if links { Purpose::Run } else { Purpose::Inspect }, placer)?), loader)
        }
    };
    if !program.is_mapped_by_kernel() {
        trace::emit(Event::Mapped { name: program.path(), object: &program });
    }
    process.plan.program_folder.as_ref().inspect(|folder| program.set_origin(folder));
    let mut graph = Graph::default();
    graph.insert(program, Rule::Given, None);
    graph.insert(loader, Rule::Given, Some(ObjectId::PROGRAM));

    if let Some(Ok(vdso)) = Mapping::adopt_vdso(stack)
        .map(|mapping| adopt(VDSO, Role::Vdso, arch::VDSO_SONAME, mapping.and_then(Mapped::parse)))
    {
        graph.insert(vdso, Rule::Given, None);
    }
    add_first_names(&mut graph);
    Ok(graph)
}

/// The first graph again, from one that a search has added to.
#[cold]
pub fn without_libraries(found: &Graph) -> Graph {
    let mut graph = Graph::default();
    for node in found.nodes().filter(|node| node.object.role != Role::Library) {
        graph.insert(Arc::clone(&node.object), Rule::Given, node.loader);
    }
    add_first_names(&mut graph);
    graph
}

/// Makes the auxiliary vector say what it would if the kernel had started the program.
pub fn take_over_stack(process: &Process, stack: &mut InitialStack, path: &'static CStr, graph: &Graph) {
    let (program, outline) = (graph.program(), graph.program().layout().outline);
    let refuse = |why: &dyn Piece, status| -> ! {
        print_error(&text![path.to_bytes(), ": ", why, "\n"]);
        exit(status)
    };
    if program.soname() == Some(arch::LOADER_SONAME) && !has_launcher_mark(program) {
        refuse(&"loader cannot load itself", FAILURE);
    }
    if !program.layout().has_entry_point() {
        process.fail(Error::of(program, Malformed::Bad(Part::EntryPoint)).into(), graph);
    }
    if is_static(program) && process.plan.action.only_records() {
        refuse(&"a static program has nothing to record", 1);
    }
    if is_static(program) {
        let errno =
            execute(&program.source.path, stack.arguments_address() as usize, stack.environment_address() as usize);
        refuse(&text!["cannot execute ", path.to_bytes(), ": ", errno], FAILURE);
    }
    stack.set_auxiliary(libc::AT_PHDR, program.headers_address());
    stack.set_auxiliary(libc::AT_PHNUM, outline.header_count.into());
    stack.set_auxiliary(libc::AT_ENTRY, program.address(outline.entry));
    if let Some(carried) = &process.plan.carried {
        stack.set_auxiliary(libc::AT_BASE, graph.object(LOADER).bias());
        stack.set_executable_name(text::lasting(&carried.path));
    } else if !process.plan.keeps_executable_name() {
        stack.set_executable_name(path);
    }
}

pub fn has_launcher_mark(file: &Mapping) -> bool {
    file.bytes(Span { start: 0, size: size_of::<Header>() as u64 }).is_some_and(is_launcher)
}

/// Registers the names of the program and the loader, which takes reading the program.
fn add_first_names(graph: &mut Graph) {
    let [program, loader] = [ObjectId::PROGRAM, LOADER].map(|id| graph[id].object.clone());
    if graph.get(VDSO).is_some() {
        graph.add_name(VDSO, arch::VDSO_SONAME);
    }
    program.soname().inspect(|soname| graph.add_name(ObjectId::PROGRAM, soname));
    // Only a listing shows the name that the program asks for, and reading it is a page fault.
    let interpreter = (program.purpose() == Purpose::Inspect).then(|| program.interpreter()).flatten();
    for name in [interpreter.unwrap_or(loader.path()), loader.path(), arch::LOADER_SONAME] {
        graph.add_name(LOADER, name);
    }
}

/// A privileged program that finds a standard stream closed would write its output into the next file that it opens.
pub fn occupy_standard_streams() {
    loop {
        let file = FileSystem::OWN.open_with(b"/dev/null", OFlags::RDONLY);
        match file.as_ref().map(rustix::fd::AsRawFd::as_raw_fd) {
            Ok(0..=2) => core::mem::forget(file),
            Ok(_) => return,
            Err(_) if (0..=2).all(|stream| crate::sys::process::duplicate(stream).is_ok()) => return,
            Err(_) => crate::sys::process::die("a standard stream is closed, and /dev/null cannot be opened"),
        }
    }
}
