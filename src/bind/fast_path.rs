//! Most references in a library are to its own exports. This binds those from the stored hash alone, and leaves
//! to the full lookup any that another object might interpose.

use goblin::elf64::sym::{STB_GLOBAL, STB_WEAK, STT_FUNC, STT_OBJECT, st_bind, st_type};

use super::Definition;
use super::scope::Scope;
use crate::arch;
use crate::elf::Rela;
use crate::elf::hash::HashTable;
use crate::elf::relocations::symbol_of;
use crate::object::Object;

/// The symbol itself, if it is a plain function or variable and no earlier object in the scope has its hash.
#[inline]
pub fn own_definition<'a>(object: &'a Object, index: u32, scope: &Scope<'a>) -> Option<Definition<'a>> {
    let HashTable::Gnu(table) = &object.tables().hash else { return None };
    let hash = table.chain_entry(index)?;
    let own = Definition::at(object, index).ok()?;
    let is_ordinary = matches!(st_type(own.symbol.st_info), STT_FUNC | STT_OBJECT)
        && matches!(st_bind(own.symbol.st_info), STB_GLOBAL | STB_WEAK)
        && !(own.is_undefined() || own.is_absolute() || own.symbol.st_value == 0);
    if !is_ordinary {
        return None;
    }
    let first = scope.candidates(hash).find(|&member| member.id == object.id || may_define(member, hash))?;
    (first.id == object.id).then_some(own)
}

/// A stored hash lacks its lowest bit, so this tries both.
#[inline(always)]
fn may_define(object: &Object, hash: u32) -> bool {
    match &object.tables().hash {
        HashTable::Gnu(table) => [hash & !1, hash | 1]
            .into_iter()
            .any(|hash| table.may_contain(hash) && table.candidates(hash).next().is_some()),
        HashTable::SysV(_) => true,
        HashTable::Empty => false,
    }
}

/// A lookup mostly waits for memory. This prefetches the symbols of later relocations, then their hashes and names.
#[inline]
pub fn prefetch(object: &Object, upcoming: &[Rela], scope: &Scope) {
    let tables = object.tables();
    let symbol = |distance: usize| tables.symbols.get(symbol_of(upcoming.get(distance)?) as usize);
    if let Some(symbol) = symbol(8) {
        arch::prefetch(symbol);
    }
    if let (HashTable::Gnu(table), Some(relocation)) = (&tables.hash, upcoming.get(6)) {
        table.chain_entry(symbol_of(relocation)).inspect(|&hash| scope.prefetch(hash));
    }
    let import = symbol(4).filter(|symbol| symbol.st_shndx == 0);
    if let Some(name) = import.and_then(|symbol| tables.strings.get(symbol.st_name as usize)) {
        arch::prefetch(name);
    }
}
