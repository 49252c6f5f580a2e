//! A library uses its protected symbols at their own addresses. If the program has a COPY relocation or a canonical
//! PLT entry for one, the symbol has two addresses.

use alloc::boxed::Box;

use super::{Class, Definition};
use crate::arch;
use crate::elf::{Contents, notes};
use crate::error::{Cause, Error};
use crate::object::{Object, Role};
use crate::warning::Warning;

const GNU_PROPERTY_1_NEEDED: u32 = 0xb000_8000;
const INDIRECT_EXTERN_ACCESS: u32 = 1;

pub struct ProtectedConflict {
    pub warning: Warning,
    /// Set if the library was built on the promise that no program does this.
    pub refusal: Option<Box<Error>>,
}

impl ProtectedConflict {
    /// The conflict, if any, in binding `user`'s symbol with this index to `found`.
    #[inline]
    pub fn of(user: &Object, index: u32, class: Class, found: &Definition) -> Option<ProtectedConflict> {
        if user.role != Role::Program || !found.is_protected() {
            return None;
        }
        let reference = Definition::at(user, index).ok()?;
        let has_canonical_entry = reference.is_undefined() && reference.symbol.st_value != 0;
        let names = || (found.name().to_vec(), found.object.path().to_vec());
        let warning = match class {
            Class::Copy => {
                let (name, library) = names();
                Warning::ProtectedData { name, library }
            }
            Class::Plt if has_canonical_entry => {
                let (name, library) = names();
                Warning::ProtectedFunction { name, library }
            }
            _ => return None,
        };
        let refusal = || Error::of(found.object, Cause::ProtectedSymbol { name: found.name().to_vec() });
        Some(ProtectedConflict { warning, refusal: needs_indirect_access(found.object).then(refusal) })
    }
}

fn needs_indirect_access(library: &Object) -> bool {
    let properties = library.bytes(library.layout().outline.properties);
    let needed = properties.and_then(|properties| notes::property(properties, GNU_PROPERTY_1_NEEDED));
    arch::machine().enforces_indirect_access && needed.is_some_and(|needed| needed & INDIRECT_EXTERN_ACCESS != 0)
}
