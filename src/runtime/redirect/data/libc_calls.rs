//! The functions of libc that the detours call for themselves.

use crate::object::Object;
use crate::runtime::redirect::detour::{call, versions};
use crate::sys::Errno;
use crate::text;

pub struct LibcCalls {
    errno_location: u64,
    fileno: u64,
    dirfd: u64,
    opendir: u64,
    closedir: u64,
    strdup: u64,
}

/// # Safety
/// `function` must take this argument, or none.
pub unsafe fn call_with(function: u64, argument: u64) -> u64 {
    // SAFETY: as the caller promises.
    unsafe { call(function, [argument, 0, 0, 0, 0, 0]) }
}

impl LibcCalls {
    /// This must come before the detours are installed.
    pub fn of(libc: &Object) -> Option<LibcCalls> {
        let find = |name| Some(versions(libc, name).next()?.1);
        Some(LibcCalls {
            errno_location: find("__errno_location")?,
            fileno: find("fileno_unlocked")?,
            dirfd: find("dirfd")?,
            opendir: find("opendir")?,
            closedir: find("closedir")?,
            strdup: find("strdup")?,
        })
    }

    pub fn set_errno(&self, errno: Errno) {
        // SAFETY: the function returns the address of this thread's errno.
        unsafe { *(call_with(self.errno_location, 0) as *mut i32) = errno.raw_os_error() };
    }

    /// A C string that the program can `free`.
    pub fn duplicate(&self, string: &[u8]) -> u64 {
        // SAFETY: it takes a C string.
        unsafe { call_with(self.strdup, text![string, "\0"].as_ptr() as u64) }
    }

    pub fn open_folder(&self, path: &[u8]) -> Option<u64> {
        // SAFETY: it takes a C string.
        Some(unsafe { call_with(self.opendir, text![path, "\0"].as_ptr() as u64) }).filter(|&stream| stream != 0)
    }

    /// # Safety
    /// `stream` must be an open `DIR`, which is not used again.
    pub unsafe fn close_folder(&self, stream: u64) {
        // SAFETY: as the caller promises.
        unsafe { call_with(self.closedir, stream) };
    }

    /// # Safety
    /// `stream` must be an open `DIR`.
    pub unsafe fn descriptor_of_folder(&self, stream: u64) -> i32 {
        // SAFETY: as the caller promises.
        unsafe { call_with(self.dirfd, stream) as i32 }
    }

    /// # Safety
    /// `stream` must be an open `FILE`.
    pub unsafe fn descriptor_of_file(&self, stream: u64) -> i32 {
        // SAFETY: as the caller promises.
        unsafe { call_with(self.fileno, stream) as i32 }
    }
}
