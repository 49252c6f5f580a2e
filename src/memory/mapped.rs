//! A mapping together with views of its dynamic tables.

use super::Mapping;
use crate::elf::dynamic::Dynamic;
use crate::elf::{Contents, Malformed, Part, Tables};

pub struct Mapped {
    /// Borrows from `mapping`, whose pages never move.
    tables: Tables<'static>,
    dynamic: Dynamic,
    mapping: Mapping,
}

impl Mapped {
    pub fn parse(mapping: Mapping) -> Result<Mapped, Malformed> {
        let dynamic = Dynamic::parse(&mapping, mapping.layout().outline.dynamic)?;
        Mapped::new(mapping, dynamic)
    }

    /// Touches none of the object's pages.
    pub fn new(mapping: Mapping, dynamic: Dynamic) -> Result<Mapped, Malformed> {
        let outline = &mapping.layout().outline;
        mapping.bytes(outline.tls.image).ok_or(Malformed::Bad(Part::TlsSegment))?;
        let tables = Tables::new(&mapping, outline.dynamic, &dynamic)?;
        // SAFETY: the slices point into the pages, which live as long as `self`; `tables()` lends them no longer.
        let tables = unsafe { core::mem::transmute::<Tables<'_>, Tables<'static>>(tables) };
        Ok(Mapped { tables, dynamic, mapping })
    }

    /// A second view of an object that the kernel mapped.
    pub fn share(&self) -> Option<Mapped> {
        // SAFETY: the same pages and layout, which are permanent.
        let mapping =
            unsafe { Mapping::new(self.pages.share()?, self.layout().clone(), self.purpose()) }.prepared(true);
        Some(Mapped { mapping, ..*self })
    }

    pub fn tables(&self) -> &Tables<'_> {
        &self.tables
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
