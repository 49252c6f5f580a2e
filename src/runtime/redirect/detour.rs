//! Sending the calls of some of libc's functions through the loader.

use alloc::vec::Vec;
use core::mem::transmute;

use crate::arch::detours::{self, Handler};
use crate::elf::hash::{HashTable, gnu_hash};
use crate::error::{Error, Result};
use crate::memory::MapError;
use crate::object::Object;
use crate::sys::process::die;

#[derive(Clone, Copy)]
pub struct Detour<Call> {
    pub call: Call,
    pub original: u64,
}

/// The index and the address of each version of a function.
pub fn versions<'a>(libc: &'a Object, name: &'a str) -> impl Iterator<Item = (u32, u64)> {
    let table = if let HashTable::Gnu(table) = &libc.tables().hash { Some(table) } else { None };
    let found = table.into_iter().flat_map(|table| table.candidates(gnu_hash(name.as_bytes())));
    let found = found.filter_map(|index| Some((index, libc.tables().symbol(index).ok()?)));
    let found = found.filter(|(_, symbol)| libc.tables().string_is(symbol.st_name, name.as_bytes()));
    found.map(|(index, symbol)| (index, libc.address(symbol.st_value)))
}

/// Points libc's symbols at the stubs of `H`, so that every later lookup finds those, in the usual order. Returns the
/// detours by their numbers, which are the same in every launch, since a recording refers to the stubs.
///
/// `functions` has each kind of call and its names.
///
/// # Safety
/// None of libc's code may have run, and nothing may be borrowed from its tables.
pub unsafe fn install<H: Handler, Call: Copy>(
    libc: &Object,
    functions: impl IntoIterator<Item = (Call, &'static str)>,
) -> Result<Vec<Detour<Call>>> {
    let (mut list, mut changes) = (Vec::new(), Vec::new());
    for (call, names) in functions {
        for (index, original) in names.split(' ').flat_map(|name| versions(libc, name)) {
            let stub = detours::stub::<H>(list.len()).unwrap_or_else(|| die("libc has too many functions to detour"));
            list.push(Detour { call, original });
            changes.push((index, stub));
        }
    }
    // SAFETY: as the caller promises.
    unsafe { libc.move_symbols(&changes) }.map_err(|errno| Error::of(libc, MapError::Protection(errno)))?;
    Ok(list)
}

/// # Safety
/// `function` must take these arguments, or the first few.
pub unsafe fn call(function: u64, [first, second, third, fourth, fifth, sixth]: [u64; 6]) -> u64 {
    type Function = extern "C" fn(u64, u64, u64, u64, u64, u64) -> u64;
    // SAFETY: the psABI lets a function ignore further arguments.
    unsafe { transmute::<u64, Function>(function)(first, second, third, fourth, fifth, sixth) }
}
