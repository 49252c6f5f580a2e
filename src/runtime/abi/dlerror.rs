//! Each thread's last failure in a dl function.

use core::ffi::c_char;
use core::ptr::null;

use crate::error::Result;
use crate::glibc::calls;
use crate::runtime::world;
use crate::text;
use crate::tls::threads::{LastError, with_last_error};

/// Makes the result the thread's last: a success clears an earlier error.
pub fn remember<T>(result: Result<T>) -> Option<T> {
    with_last_error(|last| match &result {
        Ok(_) => last.unread = false,
        Err(error) => {
            *last = LastError { message: text![error.message(), "\0"], errno: error.cause.errno(), unread: true }
        }
    });
    result.ok()
}

pub extern "C" fn dlerror() -> *const c_char {
    let unread =
        with_last_error(|last| core::mem::take(&mut last.unread).then_some((last.message.as_ptr(), last.errno)));
    let Some((message, errno)) = unread.flatten() else { return null() };
    if let Some(errno) = errno {
        let world = world::current();
        calls::set_errno(|name| world.at_launch(name), errno);
    }
    message.cast()
}
