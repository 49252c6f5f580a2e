//! The template of each module id, for a thread's first use of it. Reading takes no lock and counts no reference.

use alloc::sync::Arc;
use core::ptr::null_mut;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{AcqRel, Acquire};

use super::Template;
use crate::sys::shared::AppendList;

const GROUP: usize = 128;

/// The nth group has the ids from n times `GROUP`.
static TEMPLATES: AppendList<[AtomicPtr<Template>; GROUP]> = AppendList::empty();

fn place(id: u32) -> Option<&'static AtomicPtr<Template>> {
    TEMPLATES.iter().nth(id as usize / GROUP).map(|group| &group[id as usize % GROUP])
}

pub fn with_template<R>(id: u32, work: impl FnOnce(&Template) -> R) -> Option<R> {
    // SAFETY: the table has a reference to the template, and `set` is not called for a module that is in use.
    unsafe { place(id)?.load(Acquire).as_ref() }.map(work)
}

/// # Safety
/// No thread may be using the module that has the id so far.
pub unsafe fn set_template(id: u32, template: Option<Arc<Template>>) {
    let place = loop {
        match place(id) {
            Some(place) => break place,
            None => TEMPLATES.push([const { AtomicPtr::new(null_mut()) }; GROUP]),
        };
    };
    let before = place.swap(template.map_or(null_mut(), |template| Arc::into_raw(template).cast_mut()), AcqRel);
    if !before.is_null() {
        // SAFETY: this is the table's reference, and the caller vouches that nothing reads through it.
        drop(unsafe { Arc::from_raw(before) });
    }
}
