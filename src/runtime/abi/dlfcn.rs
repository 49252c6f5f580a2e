//! <dlfcn.h>. libc forwards each of these to the table here, with its caller's address where that matters.

use core::ffi::{c_char, c_int};
use core::ptr::null;

use super::dlerror::{attempt, dlerror, remember_undefined};
use super::{bytes, dlinfo};
use crate::arch::pass_return_address;
use crate::error::{Error, Misuse, Result, Undefined};
use crate::runtime::dl::close;
use crate::runtime::dl::dlsym::{self, Answer, Handle};
use crate::runtime::dl::open::{Destination, Flags, Opening, open};

/// glibc's `struct dlfcn_hook`.
#[repr(C)]
pub struct DlfcnHook {
    dlopen: unsafe extern "C" fn(*const c_char, c_int, u64) -> u64,
    dlclose: unsafe extern "C" fn(u64) -> c_int,
    dlsym: unsafe extern "C" fn(u64, *const c_char, u64) -> u64,
    dlvsym: unsafe extern "C" fn(u64, *const c_char, *const c_char, u64) -> u64,
    dlerror: unsafe extern "C" fn() -> *const c_char,
    dladdr: unsafe extern "C" fn(u64, *mut libc::Dl_info) -> c_int,
    dladdr1: unsafe extern "C" fn(u64, *mut libc::Dl_info, *mut u64, c_int) -> c_int,
    dlinfo: unsafe extern "C" fn(u64, c_int, *mut u8) -> c_int,
    dlmopen: unsafe extern "C" fn(i64, *const c_char, c_int, u64) -> u64,
    // For libc's own use, as in NSS and iconv. These leave dlerror alone.
    libc_dlopen: unsafe extern "C" fn(*const c_char, c_int) -> u64,
    libc_dlsym: unsafe extern "C" fn(u64, *const c_char) -> u64,
    libc_dlvsym: unsafe extern "C" fn(u64, *const c_char, *const c_char) -> u64,
    libc_dlclose: extern "C" fn(u64) -> c_int,
}

pub static TABLE: DlfcnHook = DlfcnHook {
    dlopen,
    dlclose,
    dlsym,
    dlvsym,
    dlerror,
    dladdr: dlinfo::dladdr,
    dladdr1: dlinfo::dladdr1,
    dlinfo: dlinfo::dlinfo,
    dlmopen,
    libc_dlopen: libc_dlopen_entry,
    libc_dlsym,
    libc_dlvsym,
    libc_dlclose,
};

pub fn open_checked(
    name: Option<&[u8]>,
    descriptor: Option<i32>,
    mode: c_int,
    destination: Destination,
    caller: u64,
) -> u64 {
    let work = || {
        let flags = check_mode(name, mode, destination).map_err(|misuse| Error::new(b"", misuse))?;
        open(&Opening { name: name.unwrap_or_default(), descriptor, flags, destination, caller })
    };
    attempt(caller, work).flatten().unwrap_or(0)
}

fn check_mode(name: Option<&[u8]>, mode: c_int, destination: Destination) -> Result<Flags, Misuse> {
    let flags = Flags::from_bits(mode).ok_or(Misuse::ModeBits)?;
    let is_other_namespace = !matches!(destination, Destination::Callers | Destination::Existing(0));
    if is_other_namespace && name.is_none_or(<[u8]>::is_empty) {
        Err(Misuse::Namespace)
    } else if is_other_namespace && flags.contains(Flags::GLOBAL) {
        Err(Misuse::GlobalInNamespace)
    } else {
        Ok(flags)
    }
}

pub unsafe extern "C" fn dlopen(name: *const c_char, mode: c_int, caller: u64) -> u64 {
    // SAFETY: dlopen takes a string or null.
    open_checked(unsafe { bytes(name) }, None, mode, Destination::Callers, caller)
}

unsafe extern "C" fn dlmopen(namespace: i64, name: *const c_char, mode: c_int, caller: u64) -> u64 {
    let destination = if namespace == libc::LM_ID_NEWLM { Destination::New } else { Destination::Existing(namespace) };
    // SAFETY: dlmopen takes a string or null.
    open_checked(unsafe { bytes(name) }, None, mode, destination, caller)
}

pass_return_address! {
    pub fn dlclose(handle: u64) -> c_int => dlclose_for
}

extern "C" fn dlclose_for(handle: u64, caller: u64) -> c_int {
    attempt(caller, || close::close(handle)).map_or(-1, |()| 0)
}

pub unsafe extern "C" fn dlsym(handle: u64, name: *const c_char, caller: u64) -> u64 {
    // SAFETY: the same contract.
    unsafe { dlvsym(handle, name, null(), caller) }
}

unsafe extern "C" fn dlvsym(handle: u64, name: *const c_char, version: *const c_char, caller: u64) -> u64 {
    // SAFETY: dlvsym takes strings.
    let (name, version) = unsafe { (bytes(name).unwrap_or_default(), bytes(version)) };
    match attempt(caller, || dlsym::find(Handle::of(handle), name, version, caller)) {
        Some(Answer::Address(address)) => return address,
        Some(Answer::UndefinedIn(user)) => remember_undefined(caller, &user, Undefined { name, version }),
        None => {}
    }
    0
}

pass_return_address! {
    /// libc does not say who calls, but it matters: each namespace's libc must load its own modules.
    fn libc_dlopen_entry(name: *const c_char, mode: c_int) -> u64 => libc_dlopen
}

unsafe extern "C" fn libc_dlopen(name: *const c_char, mode: c_int, caller: u64) -> u64 {
    // SAFETY: libc passes a string.
    let name = unsafe { bytes(name) }.unwrap_or_default();
    let flags = Flags::from_bits_truncate(mode);
    let opening = Opening { name, descriptor: None, flags, destination: Destination::Callers, caller };
    open(&opening).ok().flatten().unwrap_or(0)
}

unsafe extern "C" fn libc_dlsym(handle: u64, name: *const c_char) -> u64 {
    // SAFETY: the same contract.
    unsafe { libc_dlvsym(handle, name, null()) }
}

unsafe extern "C" fn libc_dlvsym(handle: u64, name: *const c_char, version: *const c_char) -> u64 {
    // SAFETY: libc passes strings.
    let (name, version) = unsafe { (bytes(name).unwrap_or_default(), bytes(version)) };
    dlsym::address_in(handle, name, version).unwrap_or(0)
}

extern "C" fn libc_dlclose(handle: u64) -> c_int {
    close::close(handle).is_err().into()
}
