//! dlerror. Programs parse its text, compare it and copy it into fixed buffers, so it is exactly glibc's unless the
//! user has asked for explanations.

use alloc::sync::Arc;
use core::ffi::{CStr, c_char};
use core::mem;
use core::ptr::null;

use crate::append;
use crate::arch::pass_return_address;
use crate::error::{Error, Result, Undefined};
use crate::glibc::{calls, library};
use crate::object::{NamespaceId, Object};
use crate::runtime::audit;
use crate::runtime::state::process::process;
use crate::runtime::state::world;
use crate::sys::Errno;
use crate::text::Piece;
use crate::tls::{self, LastError, LastErrors};

/// For the separators, and the English for any errno.
const ROOM_FOR_ERRNO: usize = 64;

#[inline(always)]
fn with_last_errors<R>(work: impl FnOnce(&mut LastErrors) -> R) -> Option<R> {
    tls::with_current(|blocks| blocks.with_last_errors(work)).flatten()
}

/// libc does not say which copy of it is calling, but its caller lies in the same namespace.
fn namespace_of(caller: u64) -> NamespaceId {
    world::read(|world| world.at_address(caller).map_or(NamespaceId::BASE, |it| it.object.namespace))
}

/// Runs a dl function. It clears the error before it, but not one that a constructor or destructor leaves meanwhile.
#[inline]
pub fn attempt<T>(caller: u64, work: impl FnOnce() -> Result<T>) -> Option<T> {
    with_last_errors(|errors| errors.has_unread().then(|| _ = errors.take(namespace_of(caller))));
    let result = work();
    with_last_errors(|errors| errors.shared = None);
    result.map_err(|error| remember_error(caller, &error)).ok()
}

#[cold]
fn remember_error(caller: u64, error: &Error) {
    let notes = error.notes.strip_suffix(b"\n").filter(|_| process().plan.diagnostics.explain).unwrap_or_default();
    record(caller, error.name(), &error.cause.without_errno(), error.cause.dlerrors_errno(), notes);
}

pub fn remember_undefined(caller: u64, user: &Object, symbol: Undefined) {
    record(caller, user.path(), &symbol, None, b"");
}

fn record(caller: u64, file: &[u8], words: &dyn Piece, errno: Option<Errno>, notes: &[u8]) {
    let namespace = namespace_of(caller);
    with_last_errors(|errors| {
        errors.shared = Some(namespace).filter(|&it| !audit::is_auditors_own(it));
        let last = errors.replace(namespace);
        [&mut last.file, &mut last.words, &mut last.notes, &mut last.spare].into_iter().for_each(|part| part.clear());
        append![&mut last.file; file];
        append![&mut last.words; words, "\0"];
        append![&mut last.notes; notes];
        last.spare.reserve(file.len() + last.words.len() + notes.len() + ROOM_FOR_ERRNO);
        last.errno = errno;
    });
}

pass_return_address! {
    pub fn dlerror() -> *const c_char => dlerror_for
}

extern "C" fn dlerror_for(caller: u64) -> *const c_char {
    let describe = |errors: &mut LastErrors| {
        let namespace = errors.has_unread().then(|| namespace_of(caller))?;
        let last = errors.take_for_dlerror(namespace)?;
        let libc = world::read(|world| Some(Arc::clone(&world.graph.find_name(namespace, library::SONAME)?.object)));
        Some(compose(last, libc.as_deref()))
    };
    with_last_errors(describe).flatten().unwrap_or(null())
}

/// In the language of the thread's locale. Like glibc's dlerror, this sets errno.
fn compose(last: &mut LastError, libc: Option<&Object>) -> *const c_char {
    let LastError { file, words, errno, notes, message, spare, .. } = last;
    let words = CStr::from_bytes_until_nul(words).unwrap_or_default();
    let words = libc.and_then(|libc| calls::translate(libc, words)).unwrap_or(words);
    append![spare; file.as_slice(), (!file.is_empty()).then_some(": "), words.to_bytes()];
    if let Some(errno) = *errno {
        match libc.and_then(|libc| calls::describe_errno(libc, errno)) {
            Some(description) => append![spare; ": ", description.to_bytes()],
            None => append![spare; ": ", errno],
        }
        libc.inspect(|libc| calls::set_errno(libc, errno));
    }
    append![spare; (!notes.is_empty()).then_some("\n"), notes.as_slice(), "\0"];
    mem::swap(message, spare);
    message.as_ptr().cast()
}
