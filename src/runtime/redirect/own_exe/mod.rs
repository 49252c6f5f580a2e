//! `--own-exe`: the program finds itself at /proc/self/exe, although the kernel started the loader.
//!
//! With the capability, the kernel is told. Without it, libc's functions that take a path are detoured. Those that
//! start a program are detoured either way, since a program that needs this option cannot start without its loader.

mod detoured;

use alloc::vec::Vec;
use core::ffi::CStr;

use super::detour::{self, Detour};
use crate::error::Result;
use crate::object::Object;
use crate::sys::file::{FileSystem, read_link};
use crate::sys::process::process_id;
use crate::sys::shared::Once;
use crate::sys::stack::InitialStack;
use crate::sys::{Errno, executable};
use crate::text;
use crate::text::lasting;

static OWN_EXE: Once<OwnExe> = Once::empty();

struct OwnExe {
    /// The program's resolved path.
    path: &'static CStr,
    /// The loader's path, then its options.
    command: Vec<&'static CStr>,
    kernel_knows: bool,
    detours: Once<Detours>,
}

struct Detours {
    list: Vec<Detour<Signature>>,
    /// libc's own execv and execve.
    execute: [u64; 2],
}

/// A kind of call, and the position of its path among the arguments.
type Signature = (ExeCall, usize);

#[derive(Clone, Copy, PartialEq, Eq)]
enum ExeCall {
    /// Follows the link, so it only needs the program's path instead.
    Follow,
    /// A buffer and its size follow the path, and then, if `fortified`, the size that the compiler knows.
    ReadLink { fortified: bool },
    /// `argv` is the position of the new program's arguments.
    Execute { argv: usize },
    /// The new program's arguments follow the path one by one, and then perhaps its environment.
    ExecuteList { with_environment: bool },
}

/// Each signature, and its names in libc.
const FUNCTIONS: [(Signature, &str); 12] = [
    (
        (ExeCall::Follow, 0),
        "open open64 __open __open64 __open_2 __open64_2 fopen fopen64 freopen freopen64 stat stat64",
    ),
    ((ExeCall::Follow, 0), "realpath __realpath_chk canonicalize_file_name"),
    ((ExeCall::Follow, 1), "openat openat64 __openat_2 __openat64_2"),
    ((ExeCall::ReadLink { fortified: false }, 0), "readlink"),
    ((ExeCall::ReadLink { fortified: false }, 1), "readlinkat"),
    ((ExeCall::ReadLink { fortified: true }, 0), "__readlink_chk"),
    ((ExeCall::ReadLink { fortified: true }, 1), "__readlinkat_chk"),
    ((ExeCall::Execute { argv: 1 }, 0), "execv execve execvp execvpe"),
    ((ExeCall::Execute { argv: 2 }, 1), "execveat"),
    ((ExeCall::Execute { argv: 4 }, 1), "posix_spawn posix_spawnp"),
    ((ExeCall::ExecuteList { with_environment: false }, 0), "execl execlp"),
    ((ExeCall::ExecuteList { with_environment: true }, 0), "execle"),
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
    OWN_EXE.get_or_init(|| OwnExe { path: full(program.path()), command, kernel_knows, detours: Once::empty() });
}

/// All functions are detoured even with the capability, so that one recording serves either way.
///
/// # Safety
/// As for [`detour::install`].
pub unsafe fn detour(libc: &Object) -> Result<()> {
    let Some(own) = OWN_EXE.get() else { return Ok(()) };
    let execute = ["execv", "execve"].map(|name| detour::versions(libc, name).next().map_or(0, |(_, address)| address));
    // SAFETY: as the caller promises.
    let list = unsafe { detour::install::<OwnExe, _>(libc, FUNCTIONS) }?;
    own.detours.get_or_init(|| Detours { list, execute });
    Ok(())
}

impl OwnExe {
    /// Whether `path` is one of the kernel's links to this process's executable.
    fn is_link(&self, path: &[u8]) -> bool {
        let Some(task) = path.strip_prefix(b"/proc/").and_then(|rest| rest.strip_suffix(b"/exe")) else { return false };
        task == b"self" || task == b"thread-self" || task == text![u64::from(process_id())]
    }

    /// libc's function that takes as a vector what an `ExecuteList` call has one by one.
    fn vector_form(&self, with_environment: bool) -> Option<u64> {
        Some(self.detours.get()?.execute[usize::from(with_environment)]).filter(|&address| address != 0)
    }

    fn loader_path(&self) -> &'static CStr {
        self.command[0]
    }

    /// The null-terminated arguments with which the loader starts the program again, given the program's own.
    fn restart_arguments(&self, mut arguments: impl Iterator<Item = u64>) -> Vec<u64> {
        let address = |string: &CStr| string.as_ptr() as u64;
        let name = arguments.next().unwrap_or(address(c""));
        let command = self.command.iter().map(|word| address(word));
        command.chain([address(c"--argv0"), name, address(self.path)]).chain(arguments).chain([0]).collect()
    }
}
