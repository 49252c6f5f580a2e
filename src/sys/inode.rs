//! What the kernel can tell of a file beyond its status. A seccomp filter may forbid these calls.

use rustix::fd::{AsFd, AsRawFd};

use super::Errno;
use super::file::File;
use super::process::check;
use crate::arch::syscall;

// From <asm-generic/fcntl.h> and <linux/fs.h>.
const F_SETSIG: i32 = 10;
const FS_IOC_FIEMAP: usize = 0xc020_660b;

/// Whether any process has the file open for writing, or mapped so that it can write to it. `file` must be open for
/// reading alone. Only its owner and root may ask, and not on every file system.
pub fn has_writer(file: File) -> Result<bool, Errno> {
    let control = |command: i32, value: i32| {
        let arguments = [file.as_fd().as_raw_fd() as usize, command as usize, value as usize, 0];
        // SAFETY: these commands take a number, and read no memory.
        check(unsafe { syscall(libc::SYS_fcntl, arguments) })
    };
    // The lease ends as `file` is closed. A writer that comes before then would have SIGIO kill us; SIGURG is ignored.
    control(F_SETSIG, libc::SIGURG)?;
    match control(libc::F_SETLEASE, libc::F_RDLCK) {
        Err(Errno::AGAIN) => Ok(true),
        granted => granted.map(|_| false),
    }
}

/// Whether the file lies in blocks of a device. An overlay passes the question on to the layer that has the file.
pub fn has_extents(file: &File) -> bool {
    // `struct fiemap`: from offset 0, one byte, with no flags and no room for the extents themselves.
    let mut request: [u64; 4] = [0, 1, 0, 0];
    let arguments = [file.as_fd().as_raw_fd() as usize, FS_IOC_FIEMAP, request.as_mut_ptr() as usize, 0];
    // SAFETY: with room for no extents, the kernel writes only to the structure itself.
    check(unsafe { syscall(libc::SYS_ioctl, arguments) }).is_ok()
}
