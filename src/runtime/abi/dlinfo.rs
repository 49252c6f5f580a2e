//! dladdr and dlinfo: questions about what is loaded.

use alloc::vec::Vec;
use core::ffi::{c_char, c_int};
use core::ptr::{null, null_mut};
use core::sync::atomic::Ordering::Relaxed;

use super::dlerror::attempt;
use crate::arch::pass_return_address;
use crate::bind::Definition;
use crate::error::{Error, Misuse, Result};
use crate::object::{NamespaceId, Object, ObjectId, Role};
use crate::runtime::state::process::process;
use crate::runtime::state::world::{self, World};
use crate::search::Rule;
use crate::text;
use crate::text::Text;
use crate::tls::existing_block;

const RTLD_DL_SYMENT: c_int = 1;
const RTLD_DL_LINKMAP: c_int = 2;
const RTLD_DI_PHDR: c_int = 11;

/// `Dl_serinfo`, which an array of `SearchFolder` and then their names follow.
#[repr(C)]
struct SearchInfo {
    size: usize,
    count: u32,
}

#[repr(C)]
struct SearchFolder {
    name: *mut u8,
    flags: u32,
}

pub unsafe extern "C" fn dladdr(address: u64, info: *mut libc::Dl_info) -> c_int {
    // SAFETY: the same contract.
    unsafe { dladdr1(address, info, null_mut(), 0) }
}

pub unsafe extern "C" fn dladdr1(address: u64, info: *mut libc::Dl_info, extra: *mut u64, flags: c_int) -> c_int {
    let world = world::current();
    let Some(resident) = world.at_address(address) else { return 0 };
    let (object, nearest) = (&*resident.object, Definition::covering(&resident.object, address));
    let name = nearest.map(|it| it.name()).filter(|name| !name.is_empty());
    // SAFETY: `_dl_argv` and `l_name` hold strings. The caller supplies `info`, and `extra` if `flags` asks for it.
    unsafe {
        let argv0 = || *(process().exports.fixed.argv.load(Relaxed) as *const *const c_char);
        let file = resident.link_map.name() as *const c_char;
        info.write(libc::Dl_info {
            dli_fname: if object.role == Role::Program && *file == 0 { argv0() } else { file },
            dli_fbase: object.range().start as *mut _,
            dli_sname: name.map_or(null(), |name| name.as_ptr().cast()),
            dli_saddr: nearest.map_or(0, |it| it.address()) as *mut _,
        });
        match flags {
            RTLD_DL_SYMENT => extra.write(nearest.map_or(0, |it| &raw const *it.symbol as u64)),
            RTLD_DL_LINKMAP => extra.write(resident.handle()),
            _ => {}
        }
    }
    1
}

pass_return_address! {
    pub fn dlinfo(handle: u64, request: c_int, out: *mut u8) -> c_int => dlinfo_for
}

unsafe extern "C" fn dlinfo_for(handle: u64, request: c_int, out: *mut u8, caller: u64) -> c_int {
    // SAFETY: the same contract.
    attempt(caller, || unsafe { answer(handle, request, out) }).unwrap_or(-1)
}

unsafe fn answer(handle: u64, request: c_int, out: *mut u8) -> Result<c_int> {
    let world = world::current();
    let object = &*world.with_handle(handle).ok_or_else(|| Error::new(b"", Misuse::Handle))?.object;
    let module = world.tls.module(object.id).map(|module| module.id);
    let word = match request {
        libc::RTLD_DI_LMID => object.namespace.0.into(),
        libc::RTLD_DI_LINKMAP => handle,
        libc::RTLD_DI_TLS_MODID => module.unwrap_or(0).into(),
        libc::RTLD_DI_TLS_DATA => module.and_then(existing_block).unwrap_or(0),
        RTLD_DI_PHDR => object.headers_address(),
        libc::RTLD_DI_ORIGIN => {
            let settings = &process().settings;
            let origin = text![object.origin(&settings.files).or(settings.options.origin_path.as_deref()), "\0"];
            // SAFETY: for this request the caller supplies room for a path.
            unsafe { out.copy_from(origin.as_ptr(), origin.len()) };
            return Ok(0);
        }
        libc::RTLD_DI_SERINFO | libc::RTLD_DI_SERINFOSIZE => {
            // SAFETY: for these requests the caller supplies a `Dl_serinfo`.
            unsafe { describe_search(&search_folders(&world, object), out.cast(), request == libc::RTLD_DI_SERINFO) };
            return Ok(0);
        }
        _ => return Err(Error::new(b"", Misuse::InfoRequest)),
    };
    // SAFETY: for the remaining requests the caller supplies a word.
    unsafe { out.cast::<u64>().write_unaligned(word) };
    Ok(if request == RTLD_DI_PHDR { object.layout().outline.header_count.into() } else { 0 })
}

/// Each folder that the object's dependencies are looked for in, with a terminating NUL.
fn search_folders(world: &World, object: &Object) -> Vec<Text> {
    let (settings, requester) = (&process().settings, world.graph.requester(object.id, object.namespace));
    let folders = requester
        .places(settings)
        .filter(|place| place.rule != Rule::LdCache)
        // glibc searches the program's DT_RPATH in every namespace, but lists it only in the first.
        .filter(|place| object.namespace == NamespaceId::BASE || place.rule != Rule::Rpath(ObjectId::PROGRAM))
        .flat_map(|place| place.distinct_folders(settings));
    folders.map(|folder| text![folder, folder.is_empty().then_some("."), "\0"]).collect()
}

/// # Safety
/// With `fill`, `info` must have the room that its `size` says.
unsafe fn describe_search(folders: &[Text], info: *mut SearchInfo, fill: bool) {
    let names_start = size_of::<SearchInfo>() + folders.len() * size_of::<SearchFolder>();
    let size = names_start + folders.iter().map(Vec::len).sum::<usize>();
    // SAFETY: all writes stay inside `size` bytes, and the caller has at least that many.
    unsafe {
        if !fill {
            return info.write(SearchInfo { size, count: folders.len() as u32 });
        }
        if (*info).size < size {
            return;
        }
        let mut name = info.cast::<u8>().add(names_start);
        for (index, folder) in folders.iter().enumerate() {
            name.copy_from(folder.as_ptr(), folder.len());
            info.add(1).cast::<SearchFolder>().add(index).write(SearchFolder { name, flags: 0 });
            name = name.add(folder.len());
        }
    }
}
