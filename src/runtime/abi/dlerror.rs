//! Each thread's last failure in a dl function.

use alloc::boxed::Box;
use core::ffi::c_char;
use core::mem;
use core::ptr::null;

use crate::append;
use crate::error::Undefined;
use crate::glibc::calls;
use crate::object::Object;
use crate::runtime::dl::open::Failure;
use crate::runtime::state::world;
use crate::text::Text;
use crate::tls::{self, LastError};

fn with_last_error<R>(work: impl FnOnce(&mut LastError) -> R) -> Option<R> {
    tls::with_current(|blocks| blocks.with_last_error(work)).flatten()
}

/// Makes the result the thread's last: a success clears an earlier error.
#[inline]
pub fn remember<T>(result: Result<T, impl Into<Failure>>) -> Option<T> {
    with_last_error(|last| last.unread = false);
    result.map_err(|failure| remember_failure(failure.into())).ok()
}

#[cold]
fn remember_failure(Failure { mut error, retry }: Failure) {
    let errno = error.cause.errno();
    let describe: Box<dyn FnOnce() -> Text + Send> = Box::new(move || {
        if let Some(retry) = retry {
            error.notes = retry.notes(&error);
        }
        error.message()
    });
    with_last_error(|last| (last.describe, last.errno, last.unread) = (Some(describe), errno, true));
}

/// Programs probe for optional symbols by the thousand, so this failure reuses the memory of an earlier message.
pub fn remember_undefined(user: &Object, symbol: Undefined) {
    with_last_error(|last| {
        last.pending.clear();
        append![&mut last.pending; user.path(), (!user.path().is_empty()).then_some(": "), symbol];
        (last.describe, last.errno, last.unread) = (None, None, true);
    });
}

pub extern "C" fn dlerror() -> *const c_char {
    let unread = with_last_error(|last| mem::take(&mut last.unread).then(|| (last.describe.take(), last.errno)));
    let Some((describe, errno)) = unread.flatten() else { return null() };
    let described = describe.map(|describe| describe());
    if let Some(errno) = errno {
        let world = world::current();
        calls::set_errno(|name| world.at_launch(name), errno);
    }
    let keep = |last: &mut LastError| {
        match described {
            Some(message) => last.message = message,
            None => mem::swap(&mut last.message, &mut last.pending),
        }
        last.message.push(0);
        last.message.as_ptr().cast()
    };
    with_last_error(keep).unwrap_or(null())
}
