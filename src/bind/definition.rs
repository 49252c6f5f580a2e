//! One entry of an object's symbol table.

use core::cmp::Reverse;

use goblin::elf64::sym::*;

use crate::elf::versions::{HIDDEN, Version};
use crate::elf::{Malformed, Symbol};
use crate::object::Object;

const SHN_UNDEF: u16 = 0;
const SHN_ABS: u16 = 0xfff1;

/// What a definition is wanted for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// An address that may be compared. The program's canonical PLT entry counts as a function's definition.
    Address,
    /// A PLT slot's target, or a thread-local variable: a canonical PLT entry will not do.
    Plt,
    /// The source of a COPY relocation, so never the program's own.
    Copy,
    /// As `Address`, but without a version it means the default one rather than the oldest.
    Dlsym,
}

/// It is two words, so that lookups pass it in registers.
#[derive(Clone, Copy)]
pub struct Definition<'a> {
    pub object: &'a Object,
    pub symbol: &'a Symbol,
}

impl<'a> Definition<'a> {
    pub fn at(object: &'a Object, index: u32) -> Result<Self, Malformed> {
        Ok(Definition { object, symbol: object.tables().symbol(index)? })
    }

    /// Its position in the symbol table.
    #[inline]
    pub fn index(&self) -> u32 {
        let distance = (&raw const *self.symbol).addr().wrapping_sub(self.object.tables().symbols.as_ptr().addr());
        (distance / size_of::<Symbol>()) as u32
    }

    /// The exported symbol that covers an address; of several, the one that starts last.
    pub fn covering(object: &'a Object, address: u64) -> Option<Self> {
        let offset = address.wrapping_sub(object.bias());
        let covers = |it: &Definition| {
            let size = if it.is_undefined() { 0 } else { it.symbol.st_size };
            offset.checked_sub(it.symbol.st_value).is_some_and(|distance| distance < size.max(1))
                && it.defines(Class::Address)
                && !(it.is_absolute() || it.is_thread_local() || it.is_private())
        };
        let symbols = object.tables().hashed_symbols().map(|(_, symbol)| Definition { object, symbol });
        symbols.filter(covers).min_by_key(|it| Reverse(it.symbol.st_value))
    }

    pub fn name(&self) -> &'a [u8] {
        self.object.tables().name_of(self.symbol)
    }

    pub fn is_absolute(&self) -> bool {
        self.symbol.st_shndx == SHN_ABS
    }

    pub fn is_undefined(&self) -> bool {
        self.symbol.st_shndx == SHN_UNDEF
    }

    pub fn is_indirect(&self) -> bool {
        st_type(self.symbol.st_info) == STT_GNU_IFUNC && !self.is_undefined()
    }

    pub fn is_thread_local(&self) -> bool {
        st_type(self.symbol.st_info) == STT_TLS
    }

    pub fn is_variable(&self) -> bool {
        matches!(st_type(self.symbol.st_info), STT_OBJECT | STT_COMMON | STT_TLS)
    }

    pub fn is_unique(&self) -> bool {
        st_bind(self.symbol.st_info) == STB_GNU_UNIQUE
    }

    pub fn is_weak(&self) -> bool {
        st_bind(self.symbol.st_info) == STB_WEAK
    }

    pub fn is_protected(&self) -> bool {
        st_visibility(self.symbol.st_other) == STV_PROTECTED
    }

    /// Whether other objects cannot see it.
    pub fn is_private(&self) -> bool {
        !matches!(st_bind(self.symbol.st_info), STB_GLOBAL | STB_WEAK | STB_GNU_UNIQUE)
            || matches!(st_visibility(self.symbol.st_other), STV_HIDDEN | STV_INTERNAL)
    }

    pub fn address(&self) -> u64 {
        if self.is_absolute() { self.symbol.st_value } else { self.object.address(self.symbol.st_value) }
    }

    /// The entry of the symbol version table; `None` in an object that has no such table.
    pub fn version_index(&self) -> Option<u16> {
        self.object.tables().version_index(self.index())
    }

    #[inline(always)]
    pub fn version(&self) -> Option<&'a Version> {
        let index = self.version_index().filter(|index| index & !HIDDEN >= 2)?;
        self.object.versions().ok()?.get(index)
    }

    /// Whether it counts as a definition in a lookup of this class.
    #[inline(always)]
    pub fn defines(&self, class: Class) -> bool {
        let kind = st_type(self.symbol.st_info);
        matches!(kind, STT_NOTYPE | STT_OBJECT | STT_FUNC | STT_COMMON | STT_TLS | STT_GNU_IFUNC)
            && (self.symbol.st_value != 0 || self.is_absolute() || kind == STT_TLS)
            && !(self.is_undefined() && (class == Class::Plt || kind == STT_TLS))
    }

    pub(super) fn is(&self, other: &Definition) -> bool {
        core::ptr::eq(self.symbol, other.symbol)
    }
}
