//! Loads a library that arrives on standard input and never touches a disk: `from_memory FUNCTION < LIBRARY`.
//! The function takes no argument, and its `int` result is printed.
//!
//! ```sh
//! rustc --edition 2024 examples/from_memory.rs \
//!     -L "$(dirname "$MYLD")" -l dylib:+verbatim=myld -C link-arg=-Wl,--dynamic-linker="$MYLD"
//! ```

use std::error::Error;
use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};
use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::ffi::OsStringExt;
use std::process::ExitCode;
use std::{env, io};

const MYLD_NOW: c_int = 2;
const MFD_CLOEXEC: c_uint = 1;

unsafe extern "C" {
    fn myld_open_fd(descriptor: c_int, mode: c_int) -> *mut c_void;
    fn myld_sym(handle: *mut c_void, name: *const c_char) -> Option<extern "C" fn() -> c_int>;
    fn myld_close(handle: *mut c_void) -> c_int;
    safe fn myld_error() -> *const c_char;

    fn memfd_create(name: *const c_char, flags: c_uint) -> c_int;
}

fn last_error() -> Box<dyn Error> {
    let message = myld_error();
    if message.is_null() {
        return "the symbol's value is null".into();
    }
    // SAFETY: the string lasts until this thread's next call into myld.
    unsafe { CStr::from_ptr(message) }.to_string_lossy().into()
}

fn memory_file() -> io::Result<File> {
    // SAFETY: the name is a C string.
    match unsafe { memfd_create(c"plugin".as_ptr(), MFD_CLOEXEC) } {
        -1 => Err(io::Error::last_os_error()),
        // SAFETY: the descriptor is new, so nothing else owns it.
        descriptor => Ok(unsafe { File::from_raw_fd(descriptor) }),
    }
}

fn run() -> Result<(), Box<dyn Error>> {
    let name = CString::new(env::args_os().nth(1).ok_or("usage: from_memory FUNCTION < LIBRARY")?.into_vec())?;
    let mut file = memory_file()?;
    io::copy(&mut io::stdin(), &mut file)?;

    // SAFETY: the user vouches for the library and the function's type, and it is not called after the close.
    unsafe {
        let library = myld_open_fd(file.as_raw_fd(), MYLD_NOW);
        if library.is_null() {
            return Err(last_error());
        }
        let function = myld_sym(library, name.as_ptr()).ok_or_else(last_error)?;
        println!("{}", function());
        if myld_close(library) == 0 { Ok(()) } else { Err(last_error()) }
    }
}

fn main() -> ExitCode {
    run().inspect_err(|error| eprintln!("{error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
