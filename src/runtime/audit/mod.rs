//! rtld-audit(7) and LD_PROFILE. In a process that asks for neither, each hook here only tests one null pointer.

mod auditor;
mod bindings;
mod gmon;

use alloc::ffi::CString;
use alloc::vec::Vec;
use core::sync::atomic::AtomicU16;
use core::sync::atomic::Ordering::Relaxed;

pub use auditor::{Activity, Auditor, VERSION};
pub use bindings::{Calls, bind_eagerly, bind_for_dlsym, bind_lazily};
pub use gmon::{PROFILE_FOLDER, count_call, start_profile};

use super::state::lock::lock;
use super::state::resident::{Mark, Marks, Resident};
use super::state::world;
use crate::bind::{Options, PltPolicy};
use crate::elf::dynamic::{DT_AUDIT, DT_DEPAUDIT};
use crate::object::{NamespaceId, Object, ObjectId};
use crate::plan::Diagnostics;
use crate::search::Rule;
use crate::sys::shared::Once;

static AUDITING: Once<Auditing> = Once::empty();

struct Auditing {
    /// How many auditors were named. Some may fail to load.
    named: usize,
    /// Set once all are loaded, so that none is told of another.
    auditors: Once<Vec<Auditor>>,
    /// A bit for each namespace that is an auditor's own.
    namespaces: AtomicU16,
    profile: Option<gmon::CallCounts>,
}

/// Whether the process is audited or profiled.
pub fn is_active() -> bool {
    AUDITING.get().is_some()
}

/// Whether the launch is to be audited or profiled.
pub fn is_requested(asked: &Diagnostics, program: &Object) -> bool {
    let names_auditors = || program.dynamic_entries().any(|entry| matches!(entry.d_tag, DT_AUDIT | DT_DEPAUDIT));
    !asked.auditors.is_empty() || asked.counted_library.is_some() || names_auditors()
}

/// Call it before the first auditor is loaded.
pub fn expect_auditors(asked: &Diagnostics, named: usize) {
    let profile =
        asked.counted_library.as_ref().map(|library| gmon::CallCounts::new(library, asked.counts_folder.as_deref()));
    AUDITING.get_or_init(|| Auditing { named, auditors: Once::empty(), namespaces: 0.into(), profile });
}

/// Takes the auditors that have loaded, and shows them the objects that were there before them.
pub fn admit(loaded: Vec<Auditor>) {
    if AUDITING.get().is_some_and(|auditing| !auditing.auditors.get_or_init(|| loaded).is_empty()) {
        let world = world::current();
        [ObjectId::PROGRAM].into_iter().chain(world.graph.loader).for_each(|id| opened(world.resident(id)));
        announce(NamespaceId::BASE, Activity::Adding);
        world.graph.vdso.inspect(|&vdso| opened(world.resident(vdso)));
    }
}

fn marks(resident: &Resident) -> &Marks {
    resident.marks.get_or_init(|| {
        let mark = |_| Mark { cookie: resident.handle().into(), interest: 0.into() };
        Marks { by_auditor: (0..named_auditors()).map(mark).collect(), is_open: false.into(), bindings: Once::empty() }
    })
}

fn auditors() -> &'static [Auditor] {
    AUDITING.get().and_then(|auditing| auditing.auditors.get()).map_or(&[], Vec::as_slice)
}

/// The auditors that are told of an object, each with its mark on it.
fn audience(resident: &Resident) -> impl Iterator<Item = (&'static Auditor, &Mark)> {
    let marks = is_audited(resident.object.namespace).then(|| &*marks(resident).by_auditor);
    auditors().iter().zip(marks.unwrap_or_default())
}

pub fn named_auditors() -> usize {
    AUDITING.get().map_or(0, |auditing| auditing.named)
}

pub fn is_auditors_own(namespace: NamespaceId) -> bool {
    AUDITING.get().is_some_and(|auditing| auditing.namespaces.load(Relaxed) >> namespace.0 & 1 == 1)
}

pub fn set_auditors_own(namespace: NamespaceId, is_own: bool) {
    if let Some(Auditing { namespaces, .. }) = AUDITING.get() {
        let others = namespaces.load(Relaxed) & !(1 << namespace.0);
        namespaces.store(others | u16::from(is_own) << namespace.0, Relaxed);
    }
}

pub fn is_audited(namespace: NamespaceId) -> bool {
    !auditors().is_empty() && !is_auditors_own(namespace)
}

/// Sends a load's PLT calls through the loader if anything wants to see them. A profile even overrides RTLD_NOW.
pub fn bind_options(options: Options, namespace: NamespaceId) -> Options {
    let Some(auditing) = AUDITING.get().filter(|_| !is_auditors_own(namespace)) else { return options };
    let is_lazy = options.plt.is_lazy();
    let is_intercepted = auditing.profile.is_some() || (is_lazy && auditors().iter().any(Auditor::sees_calls));
    Options { plt: if is_intercepted { PltPolicy::Intercepted } else { PltPolicy::new(is_lazy, false) }, ..options }
}

/// A namespace is known by its first object, so nothing is said of an empty one.
pub fn announce(namespace: NamespaceId, activity: Activity) {
    if is_audited(namespace) {
        let (_serialized, world) = (lock(), world::current());
        if let Some(first) = world.graph.list(namespace).first() {
            audience(world.resident(first)).for_each(|(auditor, mark)| auditor.activity(&mark.cookie, activity));
        }
    }
}

/// Lets each auditor in turn replace or veto a name or a path.
pub fn redirect(name: CString, requester: &Resident, rule: Option<Rule>) -> Option<CString> {
    audience(requester).try_fold(name, |name, (auditor, mark)| auditor.redirect(name, &mark.cookie, rule))
}

pub fn opened(resident: &Resident) {
    marks(resident).is_open.store(true, Relaxed);
    for (auditor, mark) in audience(resident) {
        let interest = auditor.object_opened(resident.handle(), resident.object.namespace, &mark.cookie);
        mark.interest.store(interest.bits(), Relaxed);
    }
}

pub fn closed(resident: &Resident) {
    if resident.marks.get().is_some_and(|marks| marks.is_open.swap(false, Relaxed)) {
        let _serialized = lock();
        audience(resident).for_each(|(auditor, mark)| auditor.object_closed(&mark.cookie));
    }
}

/// libc calls this after the program's constructors.
pub extern "C" fn before_main() {
    if !auditors().is_empty() {
        let program = world::current().resident(ObjectId::PROGRAM).clone();
        audience(&program).for_each(|(auditor, mark)| auditor.before_main(&mark.cookie));
    }
}
