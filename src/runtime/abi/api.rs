//! include/myld.h: loading without libc's help.

use core::ffi::{c_char, c_int};

pub use super::dlerror::dlerror as error;
use super::dlfcn;
pub use super::dlfcn::dlclose as close;
use crate::arch::pass_return_address;
use crate::runtime::dl::open::Destination;
use crate::text;

pass_return_address! {
    pub fn open(name: *const c_char, mode: c_int) -> u64 => dlfcn::dlopen
}

pass_return_address! {
    pub fn open_descriptor(descriptor: c_int, mode: c_int) -> u64 => open_descriptor_for
}

pass_return_address! {
    pub fn symbol(handle: u64, name: *const c_char) -> u64 => dlfcn::dlsym
}

extern "C" fn open_descriptor_for(descriptor: c_int, mode: c_int, caller: u64) -> u64 {
    let name = text![format_args!("/proc/self/fd/{descriptor}")];
    dlfcn::open_checked(Some(&name), Some(descriptor), mode, Destination::Callers, caller)
}
