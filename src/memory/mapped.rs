//! A mapping together with views of its dynamic tables.

use alloc::boxed::Box;
use core::cell::UnsafeCell;

use super::Mapping;
use crate::elf::dynamic::{DT_NULL, Dynamic};
use crate::elf::{DynamicEntry, Malformed, Part, Tables};

pub struct Mapped {
    /// Borrows from `mapping`, whose pages never move.
    tables: UnsafeCell<Tables<'static>>,
    dynamic: Box<Dynamic>,
    mapping: Mapping,
}

// SAFETY: the tables change only in `renew_tables`, while nothing else uses them.
unsafe impl Sync for Mapped {}

impl Mapped {
    pub fn parse(mut mapping: Mapping) -> Result<Mapped, Malformed> {
        let section = mapping.layout().outline.dynamic;
        let dynamic = Dynamic::parse(&mapping.exclusive(), section)?;
        Mapped::new(mapping, &dynamic)
    }

    /// Touches none of the pages of an object that is laid out as link editors do it.
    pub fn new(mut mapping: Mapping, dynamic: &Dynamic) -> Result<Mapped, Malformed> {
        mapping.freeze(dynamic);
        let outline = &mapping.layout().outline;
        let arrays = [dynamic.preinit_array, dynamic.init_array, dynamic.fini_array].map(|it| (it, Part::Initializers));
        for (span, part) in
            [(outline.tls.image, Part::TlsSegment), (outline.dynamic, Part::Dynamic)].into_iter().chain(arrays)
        {
            mapping.stores(span).then_some(()).ok_or(Malformed::Bad(part))?;
        }
        let mapped = Mapped { tables: UnsafeCell::default(), dynamic: Box::new(*dynamic), mapping };
        // SAFETY: nothing else has seen it.
        unsafe { mapped.renew_tables() }.map(|()| mapped)
    }

    /// Borrows the tables afresh, as is due once bytes that were lent have been written.
    ///
    /// # Safety
    /// Nothing may be borrowed from the tables.
    pub(super) unsafe fn renew_tables(&self) -> Result<(), Malformed> {
        let tables = Tables::new(&self.mapping, self.layout(), &self.dynamic)?;
        // SAFETY: the slices point into the pages, which live as long as `self`; `tables()` lends them no longer.
        unsafe { self.tables.get().write(core::mem::transmute::<Tables<'_>, Tables<'static>>(tables)) };
        Ok(())
    }

    /// A second view of an object that the kernel mapped.
    pub fn share(&self) -> Option<Mapped> {
        // SAFETY: the same pages and layout, which are permanent.
        let mut mapping =
            unsafe { Mapping::new(self.pages.share()?, self.layout().clone().into(), self.purpose()) }.prepared(true);
        mapping.is_relocated = self.is_relocated;
        Mapped::new(mapping, &self.dynamic).ok()
    }

    pub fn tables(&self) -> &Tables<'_> {
        // SAFETY: `renew_tables` is not called while they are borrowed.
        unsafe { &*self.tables.get() }
    }

    /// An entry of the dynamic section as it is now. The loader and debuggers write there, so it is not lent.
    pub fn dynamic_entry(&self, position: usize) -> Option<DynamicEntry> {
        let (section, offset) = (self.layout().outline.dynamic, (position * size_of::<DynamicEntry>()) as u64);
        self.read(section.start + offset).filter(|_| offset + size_of::<DynamicEntry>() as u64 <= section.size)
    }

    pub fn dynamic_entries(&self) -> impl Iterator<Item = DynamicEntry> {
        (0..).map_while(|position| self.dynamic_entry(position)).take_while(|entry| entry.d_tag != DT_NULL)
    }

    pub fn dynamic(&self) -> &Dynamic {
        &self.dynamic
    }
}

impl core::ops::Deref for Mapped {
    type Target = Mapping;

    fn deref(&self) -> &Mapping {
        &self.mapping
    }
}
