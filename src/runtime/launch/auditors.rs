//! Loading the auditors: each into a namespace of its own, before any of the program's libraries.

use alloc::vec::Vec;

use crate::arch::OLDEST_AUDIT_VERSION;
use crate::elf::dynamic::{DT_AUDIT, DT_DEPAUDIT};
use crate::error::Error;
use crate::object::{NamespaceId, Object, ObjectId};
use crate::plan::Plan;
use crate::runtime::audit::{self, Auditor, VERSION};
use crate::runtime::dl::open::{Destination, Flags, Opening, open};
use crate::runtime::dl::{close, dlsym};
use crate::runtime::load::link_maps::LockedList;
use crate::runtime::state::lock::{lock, while_half_loaded};
use crate::runtime::state::world::{self, World};
use crate::sys::process::print_error;
use crate::text;
use crate::text::items;

/// `world` holds the program, and nothing that it needs yet.
#[cold]
pub fn start(plan: &Plan, world: World) -> World {
    let program = world.graph[ObjectId::PROGRAM].object.clone();
    let names = names(plan, &program);
    audit::expect_auditors(&plan.diagnostics, names.len());
    world.publish(&lock());
    while_half_loaded(NamespaceId::BASE, || audit::admit(names.into_iter().filter_map(load).collect()));
    world::draft()
}

/// In secure mode an auditor cannot be named by its path.
fn names<'a>(plan: &'a Plan, program: &'a Object) -> Vec<&'a [u8]> {
    let stored = [DT_AUDIT, DT_DEPAUDIT].into_iter().flat_map(|tag| program.strings(&[tag]).unwrap_or_default());
    let lists = plan.diagnostics.auditors.iter().map(Vec::as_slice).chain(stored.map(|(_, list)| list));
    lists.flat_map(|list| items(list, b":")).filter(|name| !(plan.is_secure() && name.contains(&b'/'))).collect()
}

/// An auditor that cannot be used is passed over.
fn load(name: &[u8]) -> Option<Auditor> {
    let opening = Opening { name, descriptor: None, flags: Flags::LAZY, destination: Destination::Auditor, caller: 0 };
    let handle = open(&opening).inspect_err(|error| complain(name, error)).ok()??;
    LockedList::wait_for(&lock(), NamespaceId::BASE, false).show(&world::current(), &[ObjectId::PROGRAM], 0);
    let find = |name: &str| dlsym::address_in(handle, name.as_bytes(), None);
    // SAFETY: the handle is only closed if the auditor is dropped.
    let auditor = unsafe { Auditor::new(&find) }.inspect_err(|error| complain(name, error));
    let auditor = auditor.ok().filter(|auditor| agrees(name, auditor));
    if auditor.is_none() {
        let _ = close::close(handle);
    }
    auditor
}

fn agrees(name: &[u8], auditor: &Auditor) -> bool {
    let version = auditor.negotiate();
    let is_supported = (OLDEST_AUDIT_VERSION..=VERSION).contains(&version);
    if !is_supported && version != 0 {
        let versions = text![format_args!("version {version} (maximum supported version {VERSION})")];
        print_error(&text!["ERROR: audit interface '", name, "' requires ", versions, "; ignored.\n"]);
    }
    is_supported
}

fn complain(name: &[u8], error: &Error) {
    let why = error.cause.without_errno();
    print_error(&text!["ERROR: ld.so: object '", name, "' cannot be loaded as audit interface: ", why, "; ignored.\n"]);
}
