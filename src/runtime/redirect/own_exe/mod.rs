//! `--own-exe`: the program finds itself at /proc/self/exe, although the kernel started the loader.
//!
//! With the capability, the kernel is told. Without it, libc's functions that take a path are detoured. Those that
//! start a program are detoured either way, since a program that needs this option cannot start without its loader.

mod detoured;

use alloc::vec::Vec;
use core::ffi::CStr;

use super::detour::{self, Detour};
use super::links::{self, ExeLinks, PathCall};
use crate::error::Result;
use crate::object::Object;
use crate::sys::file::{FileSystem, read_link};
use crate::sys::shared::Once;
use crate::sys::stack::InitialStack;
use crate::sys::{Errno, executable};
use crate::text::lasting;

static OWN_EXE: Once<OwnExe> = Once::empty();

struct OwnExe {
    links: ExeLinks,
    /// The loader's path, then its options.
    command: Vec<&'static CStr>,
    kernel_knows: bool,
    detours: Once<Detours>,
}

struct Detours {
    list: Vec<Detour<ExeCall>>,
    /// libc's own execv and execve.
    execute: [u64; 2],
}

#[derive(Clone, Copy)]
enum ExeCall {
    Path(PathCall),
    /// The positions of the new program's path and of its arguments.
    Execute {
        path: usize,
        argv: usize,
    },
    /// The new program's arguments follow the path one by one, and then perhaps its environment.
    ExecuteList {
        with_environment: bool,
    },
}

const FUNCTIONS: [(ExeCall, &str); 5] = [
    (ExeCall::Execute { path: 0, argv: 1 }, "execv execve execvp execvpe"),
    (ExeCall::Execute { path: 1, argv: 2 }, "execveat"),
    (ExeCall::Execute { path: 1, argv: 4 }, "posix_spawn posix_spawnp"),
    (ExeCall::ExecuteList { with_environment: false }, "execl execlp"),
    (ExeCall::ExecuteList { with_environment: true }, "execle"),
];

/// # Safety
/// The process must have one thread and no signal handler, and the loader's RELRO must not be protected yet.
pub unsafe fn begin(stack: &InitialStack, program: &Object, loader: &Object, options: &[&'static CStr]) {
    let files = &FileSystem::OWN;
    let full = |path: &[u8]| lasting(&files.resolve(path).or_else(|| files.absolute(path)).unwrap_or(path.to_vec()));
    let loader_path = read_link(b"/proc/self/exe").map_or_else(|| full(loader.path()), |path| lasting(&path));
    let command = [&[loader_path, c"--own-exe"], options].concat();
    let told = files.open(program.path()).and_then(|file| match executable::replace(&file, stack) {
        // We may, but not while the old executable is mapped.
        // SAFETY: as the caller promises.
        Err(Errno::BUSY) => unsafe { loader.detach_from_file() }.and_then(|()| executable::replace(&file, stack)),
        result => result,
    });
    let kernel_knows = told.is_ok();
    let links = ExeLinks::new(full(program.path()), loader_path);
    OWN_EXE.get_or_init(|| OwnExe { links, command, kernel_knows, detours: Once::empty() });
}

/// All functions are detoured even with the capability, so that one recording serves either way.
///
/// # Safety
/// As for [`detour::install`].
pub unsafe fn detour(libc: &Object) -> Result<()> {
    let Some(own) = OWN_EXE.get() else { return Ok(()) };
    let execute = ["execv", "execve"].map(|name| detour::versions(libc, name).next().map_or(0, |(_, address)| address));
    let functions = links::FUNCTIONS.map(|(call, names)| (ExeCall::Path(call), names)).into_iter().chain(FUNCTIONS);
    // SAFETY: as the caller promises.
    let list = unsafe { detour::install::<OwnExe, _>(libc, functions) }?;
    own.detours.get_or_init(|| Detours { list, execute });
    Ok(())
}

impl OwnExe {
    /// Whether executing `path` would start the program again.
    fn is_program(&self, path: &[u8]) -> bool {
        path == self.links.program.to_bytes() || self.links.target(libc::AT_FDCWD, path) == Some(self.links.program)
    }

    /// libc's function that takes as a vector what an `ExecuteList` call has one by one.
    fn vector_form(&self, with_environment: bool) -> Option<u64> {
        Some(self.detours.get()?.execute[usize::from(with_environment)]).filter(|&address| address != 0)
    }

    /// The null-terminated arguments with which the loader starts the program again, given the program's own.
    fn restart_arguments(&self, mut arguments: impl Iterator<Item = u64>) -> Vec<u64> {
        let address = |string: &CStr| string.as_ptr() as u64;
        let name = arguments.next().unwrap_or(address(c""));
        let command = self.command.iter().map(|word| address(word));
        command.chain([address(c"--argv0"), name, address(self.links.program)]).chain(arguments).chain([0]).collect()
    }
}
