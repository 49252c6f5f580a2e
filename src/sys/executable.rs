//! What /proc shows of a process whose program the loader has mapped.

use alloc::vec::Vec;

use rustix::fd::{AsFd, AsRawFd};

use super::Errno;
use super::file::{File, FileSystem};
use super::maps::path_in_maps;
use super::process::check;
use super::stack::InitialStack;
use crate::arch::syscall;
use crate::text;
use crate::text::{Text, items};

/// `struct prctl_mm_map`.
#[repr(C)]
struct MemoryMap {
    code: [u64; 2],
    data: [u64; 2],
    heap: [u64; 2],
    stack: u64,
    arguments: [u64; 2],
    environment: [u64; 2],
    auxiliary: u64,
    auxiliary_size: u32,
    executable: u32,
}

/// Also publishes the stack's auxiliary vector, which debuggers read together with the executable.
///
/// Fails with EPERM without CAP_CHECKPOINT_RESTORE or CAP_SYS_ADMIN, and then with EBUSY while the present
/// executable is mapped. PR_SET_MM_EXE_FILE would be simpler, but takes CAP_SYS_RESOURCE of the whole machine.
pub fn replace(program: &File, stack: &InitialStack) -> Result<(), Errno> {
    describe(Some(program), stack, None)
}

/// Makes /proc/self/cmdline begin at the stack's first argument, and publishes the auxiliary vector. Anyone may.
pub fn publish_arguments(stack: &InitialStack) -> Result<(), Errno> {
    describe(None, stack, stack.arguments().next().map(|first| first.as_ptr() as u64))
}

/// The file that has a process's entry point, going by its published auxiliary vector. `folder` is its own in /proc,
/// with a closing slash.
pub fn program_of(folder: &[u8]) -> Option<Text> {
    let mut entries = alloc::vec![[0u64; 2]; 64];
    FileSystem::OWN.open(&text![folder, "auxv"]).ok()?.read_at(bytemuck::cast_slice_mut(&mut entries), 0).ok()?;
    let [_, entry] = entries.into_iter().find(|&[kind, _]| kind == libc::AT_ENTRY)?;
    path_in_maps(&text![folder, "maps"], entry)
}

fn describe(program: Option<&File>, stack: &InitialStack, first_argument: Option<u64>) -> Result<(), Errno> {
    let mut line = [0; 2048];
    let length = FileSystem::OWN.open(b"/proc/self/stat")?.read_at(&mut line, 0)?;
    // proc_pid_stat(5) numbers the fields from 1. The second is a name in brackets, and may hold anything.
    let after_name = line[..length].rsplit(|&byte| byte == b')').next().unwrap_or_default();
    let fields: Vec<&[u8]> = items(after_name, b" \n").collect();
    let field = |number: usize| {
        fields.get(number - 3).and_then(|digits| str::from_utf8(digits).ok()?.parse().ok()).ok_or(Errno::INVAL)
    };
    // SAFETY: a break of zero is refused, and the present one returned.
    let heap_end = unsafe { syscall(libc::SYS_brk, [0; 4]) } as u64;
    let map = MemoryMap {
        code: [field(26)?, field(27)?],
        data: [field(45)?, field(46)?],
        heap: [field(47)?, heap_end],
        stack: field(28)?,
        arguments: [first_argument.unwrap_or(field(48)?), field(49)?],
        environment: [field(50)?, field(51)?],
        auxiliary: stack.auxiliary_address(),
        auxiliary_size: 16 * (stack.auxiliary_entries().count() as u32 + 1),
        executable: program.map_or(u32::MAX, |file| file.as_fd().as_raw_fd() as u32),
    };
    let arguments =
        [libc::PR_SET_MM as usize, libc::PR_SET_MM_MAP as usize, &raw const map as usize, size_of_val(&map)];
    // SAFETY: the kernel only reads `map`, and every bound of memory that it manages is as it was.
    check(unsafe { syscall(libc::SYS_prctl, arguments) }).map(drop)
}
