//! What libc, unwinders and sanitizers ask of the loader under GLIBC_PRIVATE, or through `_rtld_global_ro`.

use core::ffi::{c_char, c_int};

use super::bytes;
use crate::arch;
use crate::bind::Request;
use crate::glibc::link_map::LinkMap;
use crate::glibc::{calls, library};
use crate::release::{Behaviour, Release};
use crate::runtime::state::extent::Extent;
use crate::runtime::state::platform::platform;
use crate::runtime::state::world;
use crate::sys::pages::make_stack_executable;
use crate::sys::process::die;
use crate::sys::{Errno, thread};
use crate::tls::{existing_block, with_registry};

/// libc also calls this when it is about to start a thread on the stack of one that has ended.
pub unsafe extern "C" fn allocate_tls(pointer: u64) -> u64 {
    let shape = &platform().thread_area;
    let prepared = match pointer {
        0 => shape.allocate().map(|area| area.pointer()),
        // SAFETY: libc has made the room that `static_tls_info` states, and has yet to start the thread. It keeps the
        // memory until it calls `deallocate_tls`.
        _ => unsafe { shape.prepare(shape.around(pointer)) }.map(|()| pointer),
    };
    if prepared.is_none() {
        // libc asserts this. Any namespace's may be the one that asks.
        let world = world::current();
        let libcs = world.graph.namespaces().filter_map(|namespace| world.graph.find_name(namespace, library::SONAME));
        libcs.for_each(|libc| calls::set_errno(&libc.object, Errno::NOMEM));
    }
    prepared.unwrap_or(0)
}

pub unsafe extern "C" fn deallocate_tls(pointer: u64) {
    // libc never frees the first thread's area, but a join of that thread reports it like any other's.
    if !thread::is_first(pointer) {
        // SAFETY: libc calls this for a thread that has ended, or never began.
        with_registry(|registry| unsafe { registry.detach(pointer) });
    }
}

pub unsafe extern "C" fn static_tls_info(size: *mut usize, align: *mut usize) {
    let shape = &platform().thread_area;
    // SAFETY: the caller supplies both.
    unsafe { (*size, *align) = (shape.static_size(), shape.align) };
}

/// For a thread that libc was creating while a dlopen made the stacks executable.
pub unsafe extern "C" fn change_stack_permissions(descriptor: u64) -> c_int {
    let shape = &platform().thread_area;
    // SAFETY: libc passes the descriptor in a thread's area.
    let area = unsafe { shape.around(shape.pointer_of(descriptor)) };
    make_stack_executable(shape.descriptor(area).stack(), false).err().map_or(0, |errno| errno.raw_os_error())
}

pub unsafe extern "C" fn tls_get_addr_soft(link_map: u64) -> u64 {
    // SAFETY: libc passes a link map that is in a list.
    existing_block(unsafe { LinkMap::tls_module_at(link_map, platform().globals.profile) }).unwrap_or(0)
}

pub extern "C" fn find_link_map(address: u64) -> u64 {
    let mut link_map = 0;
    world::visit_extent(address, |extent| link_map = extent.link_map);
    link_map
}

/// The start of `struct dl_find_object`. Before glibc 2.42, `sframe` is reserved room and no flag is defined.
#[repr(C)]
pub struct FoundObject {
    flags: u64,
    map_start: u64,
    map_end: u64,
    link_map: u64,
    eh_frame: u64,
    sframe: u64,
}

/// `_dl_find_object`.
pub unsafe extern "C" fn find_object(address: u64, result: *mut FoundObject) -> c_int {
    // SAFETY: the caller supplies the struct, which has been longer than this in every release.
    if world::visit_extent(address, |found| unsafe { result.write(describe(found)) }) { 0 } else { -1 }
}

fn describe(&Extent { start, end, link_map, eh_frame, sframe }: &Extent) -> FoundObject {
    const DLFO_FLAG_SFRAME: u64 = 1;
    let has_sframe = sframe != 0 && Release::in_force().has(Behaviour::FindsSframe);
    FoundObject {
        flags: if has_sframe { DLFO_FLAG_SFRAME } else { 0 },
        map_start: start,
        map_end: end,
        link_map,
        eh_frame,
        sframe: if has_sframe { sframe } else { 0 },
    }
}

/// For a fortified `%n`: 0 if the range is read-only, 1 if it is writable, and 2 if no object holds it.
pub extern "C" fn readonly_area(address: u64, size: u64) -> c_int {
    let world = world::current();
    let Some(object) = world.at_address(address).map(|resident| &resident.object) else { return 2 };
    let is_read_only = |address: u64| {
        let (layout, place) = (object.layout(), address.wrapping_sub(object.bias()));
        layout.relro_pages().contains(place) || layout.segment_at(place).is_some_and(|segment| !segment.is_writable())
    };
    (!is_read_only(address) || !is_read_only(address.wrapping_add(size.saturating_sub(1)))).into()
}

/// `_dl_lookup_symbol_x`. With our dlfcn table in place, only the IFUNC resolvers of `time` and `gettimeofday` call it.
pub unsafe extern "C" fn lookup_vdso_symbol(name: *const c_char, _user: u64, symbol: *mut u64) -> u64 {
    let world = world::current();
    let vdso = world.graph.vdso.map(|id| world.resident(id));
    // SAFETY: libc passes a string.
    let request = Request::named(unsafe { bytes(name) }.unwrap_or_default(), Some(arch::VDSO_VERSION));
    let found = vdso.and_then(|vdso| request.within(&vdso.object));
    // SAFETY: libc passes room for the answer.
    unsafe { symbol.write(found.map_or(0, |found| &raw const *found.symbol as u64)) };
    vdso.map_or(0, |vdso| vdso.handle())
}

pub unsafe extern "C" fn tunable_value(id: u32, out: *mut u64, callback: Option<unsafe extern "C" fn(*const u64)>) {
    let Some(reading) = platform().tunables.by_id(id) else { return };
    // SAFETY: libc supplies a variable of the tunable's type, and a callback that takes the value's address.
    unsafe {
        if reading.is_int32 {
            out.cast::<u32>().write(reading.value as u32)
        } else {
            out.write(reading.value)
        }
        if let Some(callback) = callback.filter(|_| reading.set_by_user) {
            callback(&reading.value);
        }
    }
}

pub extern "C" fn tunable_is_set(id: u32) -> bool {
    platform().tunables.by_id(id).is_some_and(|reading| reading.set_by_user)
}

pub extern "C" fn cpu_features() -> u64 {
    platform().globals.cpu_features_address()
}

pub extern "C" fn nothing() {}

/// libc imports these, but only calls them from the dl functions that our table replaces.
pub extern "C" fn not_provided() -> ! {
    die("the program called a private function of glibc's loader that myld does not provide")
}
