//! The objects that a launch starts from: the program, the loader and the vDSO.

use alloc::sync::Arc;
use core::ffi::CStr;

use rustix::fs::{FileType, OFlags};

use crate::arch;
use crate::cache::MemberHeader;
use crate::elf::Malformed;
use crate::elf::dynamic::DT_NEEDED;
use crate::error::{Error, Result};
use crate::graph::{Graph, map_object};
use crate::memory::{MapError, Mapped, Mapping, Placer, Pool, Purpose};
use crate::object::{Identity, NamespaceId, Object, ObjectId, Role, Source};
use crate::release::Behaviour;
use crate::runtime::state::config::Config;
use crate::runtime::state::process::Process;
use crate::search::{Candidate, Requester, Rule, Search, system_release};
use crate::sys::file::FileSystem;
use crate::sys::stack::InitialStack;
use crate::text::{Text, split_path};

pub const LOADER: ObjectId = ObjectId(1);
const VDSO: ObjectId = ObjectId(2);

fn adopt(id: ObjectId, role: Role, name: &[u8], mapped: Result<Mapped, Malformed>) -> Result<Arc<Object>> {
    let mapped = mapped.map_err(|fault| Error::new(name, fault))?;
    Ok(Arc::new(Object::new(Identity::base(id, role), Source::kernel(name), mapped)))
}

pub fn loader(mapping: Mapping, path: &[u8]) -> Result<Arc<Object>> {
    adopt(LOADER, Role::Loader, path, Mapped::parse(mapping))
}

/// The program that the kernel mapped. With a recording of it, none of its tables is read.
pub fn from_kernel(
    stack: &InitialStack,
    name: &[u8],
    recorded: Option<&MemberHeader>,
    pool: &mut Pool,
) -> Result<Arc<Object>> {
    let malformed = |fault| Error::new(name, fault);
    let mapping = Mapping::adopt_program(stack).map_err(malformed)?;
    mapping.check_landing_pads();
    // Before the dynamic section is read, which would map its neighbours only for each to be replaced.
    let dense = recorded.map_or(mapping.layout().densely_relocated, |it| it.densely_relocated);
    let mapping = mapping.populated(dense, pool).map_err(|errno| Error::new(name, MapError::Segment(errno)))?;
    let mapped = match recorded {
        Some(recorded) => Mapped::new(mapping, recorded.dynamic),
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
pub fn inspect_own(stack: &InitialStack, name: &[u8], placer: &mut Placer) -> Result<Arc<Object>> {
    let Ok(file) = FileSystem::OWN.open(b"/proc/self/exe") else {
        return from_kernel(stack, name, None, &mut placer.pool);
    };
    let mut program = map_file(Candidate::given(name, Ok(file))?, Purpose::Inspect, placer)?;
    program.source = Source::kernel(name);
    Ok(Arc::new(program))
}

/// The program that the command line names. As with glibc, a name without a slash is searched for like a library's.
pub fn find(process: &Process, path: &CStr, loader: &Object) -> Result<Candidate> {
    let lineage = &Graph::default();
    let requester =
        Requester { object: loader, program: loader, lineage, namespace: NamespaceId::BASE, setuid_only: false };
    let path = path.to_bytes();
    if path.contains(&b'/') {
        return Candidate::open(&process.settings.files, path);
    }
    Search::new(&process.settings).find(path, &requester, &mut |path, _| Some(path)).map_err(|mut error| {
        error.notes = crate::text![
            "  it is not in PATH either\n  fix: give its path, such as ./",
            crate::explain::printable(path),
            "\n"
        ];
        error
    })
}

/// `$ORIGIN`, for a program that is named by a symbolic link to a loader that stands in for an older glibc's.
pub fn folder_of_link(own_name: &[u8], path: &[u8], config: &Config) -> Option<Text> {
    let files = &FileSystem::OWN;
    let keeps_link = [arch::LOADER_SONAME, b"ld.so"].contains(&split_path(own_name).1)
        && config.bundle.is_none()
        && path.contains(&b'/')
        && files.link_status(path).is_ok_and(|status| status.kind == FileType::Symlink)
        && !config.release.unwrap_or_else(|| system_release(files)).has(Behaviour::ResolvesNamedProgram);
    keeps_link.then(|| Some(split_path(&files.absolute(path)?).0.to_vec())).flatten()
}

pub fn map(candidate: Candidate, purpose: Purpose, placer: &mut Placer) -> Result<Arc<Object>> {
    map_file(candidate, purpose, placer).map(Arc::new)
}

fn map_file(candidate: Candidate, purpose: Purpose, placer: &mut Placer) -> Result<Object> {
    map_object(candidate, Identity::base(ObjectId::PROGRAM, Role::Program), &FileSystem::OWN, purpose, placer)
}

/// Such a program needs no loader, and relocates itself if it must.
pub fn is_static(program: &Object) -> bool {
    program.layout().outline.interpreter.is_empty() && program.dynamic().position(DT_NEEDED).is_none()
}

/// The id that follows those of the first graph.
pub fn first_library(stack: &InitialStack) -> ObjectId {
    ObjectId(VDSO.0 + u32::from(stack.auxiliary(libc::AT_SYSINFO_EHDR).is_some_and(|address| address != 0)))
}

/// The graph that a launch begins with.
pub fn first_graph(program: Arc<Object>, loader: Arc<Object>, stack: &InitialStack) -> Graph {
    let mut graph = Graph::default();
    graph.insert(program, Rule::Given, None);
    graph.insert(loader, Rule::Given, Some(ObjectId::PROGRAM));

    if let Some(Ok(vdso)) = Mapping::adopt_vdso(stack)
        .map(|mapping| adopt(VDSO, Role::Vdso, arch::VDSO_SONAME, mapping.and_then(Mapped::parse)))
    {
        graph.insert(vdso, Rule::Given, None);
        graph.add_name(VDSO, arch::VDSO_SONAME);
    }
    graph
}

/// Registers the names of the program and the loader, which takes reading the program.
pub fn add_first_names(graph: &mut Graph) {
    let [program, loader] = [ObjectId::PROGRAM, LOADER].map(|id| graph[id].object.clone());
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
