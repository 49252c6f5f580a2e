//! rtld-audit(7) and LD_PROFILE. In a process that asks for neither, each hook here only tests one null pointer.

mod auditor;
mod bindings;
mod profile;
mod start;
mod watch;

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU16, AtomicU32, AtomicU64};

pub use auditor::Activity;
use auditor::Auditor;
pub use bindings::{bind_eagerly, bind_for_dlsym, bind_lazily, enter, exit};
pub use profile::{PROFILE_FOLDER, count_call, start_profile};
pub use start::{is_requested, start};
pub use watch::{Watch, while_half_loaded};

use super::world::{self, Resident};
use crate::bind::Options;
use crate::object::{NamespaceId, ObjectId};
use crate::sys::shared::Once;

static AUDITING: Once<Auditing> = Once::empty();

struct Auditing {
    /// How many auditors were named. Some may fail to load.
    named: usize,
    /// Set once all are loaded, so that none is told of another.
    auditors: Once<Vec<Auditor>>,
    /// A bit for each namespace that is an auditor's own.
    namespaces: AtomicU16,
    profile: Option<profile::Profile>,
}

/// What the auditors keep about one object.
pub struct Marks {
    by_auditor: Box<[Mark]>,
    /// It has had its `la_objopen`, and not yet its `la_objclose`.
    is_open: AtomicBool,
    /// By PLT slot, for calls that are intercepted.
    bindings: Once<Box<[Once<bindings::Binding>]>>,
}

struct Mark {
    cookie: AtomicU64,
    /// The bits of an [`auditor::Interest`].
    interest: AtomicU32,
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

fn is_audited(namespace: NamespaceId) -> bool {
    !auditors().is_empty() && !is_auditors_own(namespace)
}

/// Sends a load's PLT calls through the loader if anything wants to see them. A profile even overrides RTLD_NOW.
pub fn bind_options(options: Options, namespace: NamespaceId) -> Options {
    let Some(auditing) = AUDITING.get().filter(|_| !is_auditors_own(namespace)) else { return options };
    let is_profiling = auditing.profile.is_some();
    let intercepted = is_profiling || auditors().iter().any(Auditor::sees_calls);
    Options { lazy: options.lazy || is_profiling, intercepted, early: false, ..options }
}

/// A namespace is known by its first object, so nothing is said of an empty one.
pub fn announce(namespace: NamespaceId, activity: Activity) {
    if is_audited(namespace) {
        let (_serialized, world) = (world::lock(), world::current());
        if let Some(&first) = world.graph.namespace(namespace).objects.first() {
            audience(world.resident(first)).for_each(|(auditor, mark)| auditor.activity(&mark.cookie, activity));
        }
    }
}

fn opened(resident: &Resident) {
    marks(resident).is_open.store(true, Relaxed);
    for (auditor, mark) in audience(resident) {
        let interest = auditor.object_opened(resident.handle(), resident.object.namespace, &mark.cookie);
        mark.interest.store(interest.bits(), Relaxed);
    }
}

pub fn closed(resident: &Resident) {
    if resident.marks.get().is_some_and(|marks| marks.is_open.swap(false, Relaxed)) {
        let _serialized = world::lock();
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
