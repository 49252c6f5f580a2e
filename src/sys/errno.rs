//! libc's words for the errors that loading can meet.

use super::Errno;
use crate::text::{Piece, Text};

/// Whether an error tells of the machine's state rather than a file's.
pub fn is_transient(errno: Errno) -> bool {
    [Errno::MFILE, Errno::NFILE, Errno::NOMEM, Errno::IO, Errno::AGAIN].contains(&errno)
}

impl Piece for Errno {
    fn append_to(&self, out: &mut Text) {
        match *self {
            Errno::PERM => "Operation not permitted",
            Errno::NOENT => "No such file or directory",
            Errno::INTR => "Interrupted system call",
            Errno::IO => "Input/output error",
            Errno::NXIO => "No such device or address",
            Errno::TOOBIG => "Argument list too long",
            Errno::NOEXEC => "Exec format error",
            Errno::BADF => "Bad file descriptor",
            Errno::AGAIN => "Resource temporarily unavailable",
            Errno::NOMEM => "Cannot allocate memory",
            Errno::ACCESS => "Permission denied",
            Errno::EXIST => "File exists",
            Errno::NODEV => "No such device",
            Errno::NOTDIR => "Not a directory",
            Errno::ISDIR => "Is a directory",
            Errno::INVAL => "Invalid argument",
            Errno::NFILE => "Too many open files in system",
            Errno::MFILE => "Too many open files",
            Errno::TXTBSY => "Text file busy",
            Errno::FBIG => "File too large",
            Errno::NOSPC => "No space left on device",
            Errno::SPIPE => "Illegal seek",
            Errno::ROFS => "Read-only file system",
            Errno::NAMETOOLONG => "File name too long",
            Errno::NOSYS => "Function not implemented",
            Errno::LOOP => "Too many levels of symbolic links",
            Errno::STALE => "Stale file handle",
            other => return format_args!("Error {}", other.raw_os_error()).append_to(out),
        }
        .append_to(out);
    }
}
