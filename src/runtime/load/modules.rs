//! Making the TLS modules of a load usable in every thread, and taking them away again.

use alloc::sync::Arc;

use crate::error::{Cause, Error, Result};
use crate::object::ObjectId;
use crate::runtime::resolve::sanitizers;
use crate::runtime::state::lock::{Lock, edit};
use crate::runtime::state::platform::platform;
use crate::runtime::state::resident::Resident;
use crate::runtime::state::world::{self, World};
use crate::tls::{Template, set_template, with_registry};

/// Installs the modules of the `new` objects, and moves the old ones that those need in static TLS.
pub fn install(lock: &Lock, draft: &World, new: &[ObjectId]) -> Result<()> {
    if let Some(furthest) = draft.tls.in_spare_room().last().filter(|_| draft.tls.far_size() != 0) {
        // SAFETY: a load takes no block out of the layout.
        let resized = with_registry(|registry| unsafe { registry.resize_far_areas(draft.tls.far_size()) });
        resized.map_err(|_| Error::of(draft.graph.object(furthest), Cause::StaticTlsFull))?;
    }
    for id in draft.tls.in_spare_room() {
        let (resident, Some(module)) = (draft.resident(id), draft.tls.module(id)) else { continue };
        let dynamic = resident.tls.get().filter(|template| template.static_offset().is_none());
        let Some((template, offset)) = dynamic.zip(module.offset) else { continue };
        // SAFETY: the layout has given this place to this module alone, which is not static yet.
        if !with_registry(|registry| unsafe { registry.make_static(template, offset) }) {
            return Err(Error::of(&resident.object, Cause::StaticTlsFull));
        }
        resident.link_map.set_tls(module);
        // Threads may use the place from now on, so it stays taken even if the load fails.
        let mut published = world::draft();
        published.tls.set_static(id, offset);
        published.publish(lock);
    }
    for (resident, module) in new.iter().filter_map(|&id| Some((draft.resident(id), draft.tls.module(id)?))) {
        let template = resident.tls.get_or_init(|| Arc::new(Template::new(Arc::clone(&resident.object), module)));
        if module.offset.is_none() {
            sanitizers::detect(draft);
        }
        // SAFETY: the layout has given out an id that no loaded module has.
        unsafe { set_template(module.id, Some(Arc::clone(template))) };
        resident.link_map.set_tls(module);
        edit(&lock.slot_info, |table| platform().globals.set_tls_module(table, module.id, Some(&resident.link_map)));
        initialize_static(resident);
    }
    Ok(())
}

/// Gives a new object's static block, if it has one, its initial values in every thread.
pub(super) fn initialize_static(resident: &Resident) {
    if let Some((template, offset)) = resident.tls.get().and_then(|it| Some((it, it.static_offset()?))) {
        // SAFETY: the layout has given this place to this module alone, and its constructors have yet to run.
        with_registry(|registry| unsafe { registry.make_static(template, offset) });
    }
}

/// For objects that have left the published world.
pub(super) fn uninstall<'a>(lock: &Lock, world: &World, residents: impl Iterator<Item = &'a Arc<Resident>>) {
    let mut has_static = false;
    for template in residents.filter_map(|resident| resident.tls.get()) {
        // SAFETY: the program has closed the object, or was never given it.
        unsafe {
            set_template(template.id, None);
            with_registry(|registry| registry.uninstall(template));
        }
        edit(&lock.slot_info, |table| platform().globals.set_tls_module(table, template.id, None));
        has_static |= template.static_offset().is_some();
    }
    if has_static {
        // SAFETY: every block that is still in use is in the layout. Shrinking cannot fail.
        let _ = with_registry(|registry| unsafe { registry.resize_far_areas(world.tls.far_size()) });
    }
}
