//! A bundle's programs find its data files at the paths that those had. Variables that told each library where to look
//! would reach the host's programs, so libc's functions that take a path are detoured.

use alloc::vec::Vec;

use crate::arch::detours::{Arguments, Handler, Next};
use crate::error::Result;
use crate::object::Object;
use crate::runtime::abi::bytes;
use crate::runtime::launch::detour::{self, Detour};
use crate::search::bundle::{Bundle, DataPaths};
use crate::sys::file::FileSystem;
use crate::sys::process::die;
use crate::sys::shared::Once;

static DATA: Once<Data> = Once::empty();

struct Data {
    paths: DataPaths<'static>,
    detours: Vec<Detour<()>>,
}

/// By the position of the path. What makes, renames or removes a file is left alone.
const FUNCTIONS: [((), usize, &str); 7] = [
    ((), 0, "open open64 __open_2 __open64_2 fopen fopen64 freopen freopen64 opendir scandir scandir64"),
    ((), 0, "stat stat64 lstat lstat64 access eaccess euidaccess getxattr lgetxattr listxattr llistxattr"),
    ((), 0, "readlink __readlink_chk realpath __realpath_chk canonicalize_file_name"),
    ((), 0, "execv execve execvp execvpe"),
    ((), 1, "openat openat64 __openat_2 __openat64_2 readlinkat posix_spawn posix_spawnp"),
    ((), 1, "fstatat fstatat64 statx faccessat __xstat __xstat64 __lxstat __lxstat64"),
    ((), 2, "__fxstatat __fxstatat64"),
];

#[cold]
#[inline(never)]
pub fn detour(bundle: &'static Bundle, libc: &Object) -> Result<()> {
    let Some(paths) = DataPaths::of(bundle) else { return Ok(()) };
    let detours = detour::install::<Data, _>(libc, &FUNCTIONS)?;
    DATA.get_or_init(|| Data { paths, detours });
    Ok(())
}

impl Handler for Data {
    unsafe extern "C" fn divert(number: usize, arguments: &mut Arguments) -> Next {
        let found = DATA.get().and_then(|data| Some((data, *data.detours.get(number)?)));
        let (data, Detour { path, original, .. }) = found.unwrap_or_else(|| die("an unknown detour was called"));
        // SAFETY: the argument is a path, or null.
        let given = unsafe { bytes(arguments.registers[path] as *const _) };
        let Some(mut bundled) = given.and_then(|given| data.paths.find(&FileSystem::OWN, given)) else {
            return Next::jump_to(original);
        };
        bundled.push(0);
        let mut registers = arguments.registers;
        registers[path] = bundled.as_ptr() as u64;
        // SAFETY: none of the functions has more arguments, and only the path differs from the program's own call.
        Next::return_with(unsafe { detour::call(original, registers) })
    }
}
