//! One auditor's callbacks, as <link.h> declares them.

use alloc::ffi::CString;
use core::ffi::{CStr, c_char, c_long};
use core::mem::transmute_copy;
use core::sync::atomic::AtomicU64;

use crate::arch::interception::{ArgumentRegisters, ENTER_CALLBACK, EXIT_CALLBACK, Results};
use crate::elf::Symbol;
use crate::error::{Cause, Error, Result};
use crate::object::NamespaceId;
use crate::search::Rule;

/// `LAV_CURRENT`.
pub const VERSION: u32 = 2;

const LA_SER_ORIG: u32 = 0x1;
const LA_SER_LIBPATH: u32 = 0x2;
const LA_SER_RUNPATH: u32 = 0x4;
const LA_SER_CONFIG: u32 = 0x8;
const LA_SER_DEFAULT: u32 = 0x40;

/// A word that belongs to an auditor and stands for an object. Auditors also tell objects apart by its address.
type Cookie = AtomicU64;

#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Activity {
    Consistent = 0,
    Adding = 1,
    Deleting = 2,
}

bitflags::bitflags! {
    /// `LA_FLG_*`: which of an object's bindings an auditor wants to see.
    #[derive(Clone, Copy)]
    #[repr(transparent)]
    pub struct Interest: u32 {
        const AS_PROVIDER = 1;
        const AS_USER = 2;
    }

    /// `LA_SYMB_*`.
    #[derive(Clone, Copy)]
    #[repr(transparent)]
    pub struct SymbolFlags: u32 {
        const NO_ENTER = 1;
        const NO_EXIT = 2;
        const NO_CALLS = Self::NO_ENTER.bits() | Self::NO_EXIT.bits();
        const DLSYM = 8;
        /// An earlier auditor has changed the address.
        const REDIRECTED = 16;
    }
}

/// A binding as one auditor is shown it. The layout keeps `symbol` aligned for C.
#[repr(C)]
pub struct ShownBinding<'a> {
    /// The definition, with the bound address for its value.
    pub symbol: Symbol,
    pub index: u32,
    /// Followed by a NUL.
    pub name: &'a [u8],
    pub user: &'a Cookie,
    pub provider: &'a Cookie,
}

type Bind = extern "C" fn(&mut Symbol, u32, &Cookie, &Cookie, &mut SymbolFlags, *const u8) -> u64;
type Enter = extern "C" fn(
    &mut Symbol,
    u32,
    &Cookie,
    &Cookie,
    &mut ArgumentRegisters,
    &mut SymbolFlags,
    *const u8,
    &mut c_long,
) -> u64;
type Exit = extern "C" fn(&mut Symbol, u32, &Cookie, &Cookie, &ArgumentRegisters, &mut Results, *const u8);

pub struct Auditor {
    version: extern "C" fn(u32) -> u32,
    activity: Option<extern "C" fn(&Cookie, Activity)>,
    search: Option<extern "C" fn(*const c_char, &Cookie, u32) -> *const c_char>,
    open: Option<extern "C" fn(u64, c_long, &Cookie) -> Interest>,
    close: Option<extern "C" fn(&Cookie)>,
    before_main: Option<extern "C" fn(&Cookie)>,
    bind: Option<Bind>,
    enter: Option<Enter>,
    exit: Option<Exit>,
}

/// Returns the address of a function in the auditor's library.
type Find<'a> = &'a dyn Fn(&str) -> Option<u64>;

/// # Safety
/// `F` must be the function pointer type that <link.h> gives this name.
unsafe fn callback<F>(find: Find, name: &str) -> Result<F> {
    let address = find(name).unwrap_or(0);
    let undefined = || Cause::UndefinedSymbol { name: name.into(), version: None };
    // SAFETY: the address is not null, and the caller vouches for the type.
    (address != 0).then(|| unsafe { transmute_copy(&address) }).ok_or_else(|| Error::new(b"", undefined()))
}

impl Auditor {
    /// # Safety
    /// `find` must look in one library, which must stay loaded for as long as the result is used.
    pub unsafe fn new(find: Find) -> Result<Auditor> {
        // SAFETY: each field has the type of its name.
        unsafe {
            Ok(Auditor {
                version: callback(find, "la_version")?,
                activity: callback(find, "la_activity").ok(),
                search: callback(find, "la_objsearch").ok(),
                open: callback(find, "la_objopen").ok(),
                close: callback(find, "la_objclose").ok(),
                before_main: callback(find, "la_preinit").ok(),
                bind: callback(find, "la_symbind64").ok(),
                enter: callback(find, ENTER_CALLBACK).ok(),
                exit: callback(find, EXIT_CALLBACK).ok(),
            })
        }
    }

    /// The version of the interface that it wants, or zero if it declines to run.
    pub fn negotiate(&self) -> u32 {
        (self.version)(VERSION)
    }

    pub fn sees_calls(&self) -> bool {
        self.enter.is_some() || self.exit.is_some()
    }

    pub fn activity(&self, first_object: &Cookie, activity: Activity) {
        if let Some(callback) = self.activity {
            callback(first_object, activity);
        }
    }

    /// `rule` is `None` for the name as it was asked for.
    pub fn redirect(&self, name: CString, requester: &Cookie, rule: Option<Rule>) -> Option<CString> {
        let Some(callback) = self.search else { return Some(name) };
        let origin = match rule {
            None => LA_SER_ORIG,
            Some(Rule::Given) => return Some(name),
            Some(Rule::LibraryPath) => LA_SER_LIBPATH,
            Some(Rule::Rpath(_) | Rule::Runpath(_)) => LA_SER_RUNPATH,
            Some(Rule::LdCache) => LA_SER_CONFIG,
            Some(Rule::SystemFolder | Rule::AddedLibc) => LA_SER_DEFAULT,
        };
        let answer = callback(name.as_ptr(), requester, origin);
        // SAFETY: `la_objsearch` returns a string or null.
        (!answer.is_null()).then(|| unsafe { CStr::from_ptr(answer) }.into())
    }

    pub fn object_opened(&self, link_map: u64, namespace: NamespaceId, cookie: &Cookie) -> Interest {
        self.open.map_or(Interest::empty(), |callback| callback(link_map, namespace.0.into(), cookie))
    }

    pub fn object_closed(&self, cookie: &Cookie) {
        if let Some(callback) = self.close {
            callback(cookie);
        }
    }

    pub fn before_main(&self, program: &Cookie) {
        if let Some(callback) = self.before_main {
            callback(program);
        }
    }

    /// Returns the address to bind to.
    pub fn bind(&self, mut it: ShownBinding, flags: &mut SymbolFlags) -> u64 {
        let Some(callback) = self.bind else { return it.symbol.st_value };
        callback(&mut it.symbol, it.index, it.user, it.provider, flags, it.name.as_ptr())
    }

    /// Returns the address to call and, if the auditor wants to see the return, the size of the stack arguments.
    pub fn enter(
        &self,
        mut it: ShownBinding,
        arguments: &mut ArgumentRegisters,
        flags: &mut SymbolFlags,
    ) -> (u64, Option<u32>) {
        let Some(callback) = self.enter else { return (it.symbol.st_value, None) };
        let (name, mut size) = (it.name.as_ptr(), -1);
        let address = callback(&mut it.symbol, it.index, it.user, it.provider, arguments, flags, name, &mut size);
        (address, size.try_into().ok().filter(|_| !flags.contains(SymbolFlags::NO_EXIT)))
    }

    pub fn exit(&self, mut it: ShownBinding, arguments: &ArgumentRegisters, results: &mut Results) {
        let name = it.name.as_ptr();
        if let Some(callback) = self.exit {
            callback(&mut it.symbol, it.index, it.user, it.provider, arguments, results, name);
        }
    }
}
