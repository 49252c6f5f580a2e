//! What an object offers and asks for, by name.

use crate::bind::Definition;
use crate::elf::dynamic::DT_NEEDED;
use crate::elf::relocations::symbol_of;
use crate::object::{Object, Role};
use crate::text;
use crate::text::{Text, split_path};

/// The libraries of glibc and of the compilers, by how their names begin.
const RUNTIME: &str = "libc.so libm.so libmvec.so libdl.so librt.so libpthread.so libutil.so libresolv.so \
    libgcc_s.so libstdc++.so libc++.so libc++abi.so libunwind.so";

pub fn exported(object: &Object) -> impl Iterator<Item = &[u8]> {
    let all = object.tables().hashed_symbols().map(move |(_, symbol)| Definition { object, symbol });
    all.filter(|it| !it.is_undefined() && !it.is_private()).map(|it| it.name())
}

/// The symbol of each relocation, so one may come again.
pub fn referenced(user: &Object) -> impl Iterator<Item = Definition<'_>> {
    let relocations = user.tables().relocations.iter().chain(user.tables().plt_relocations);
    relocations.map(symbol_of).filter(|&index| index != 0).filter_map(|index| Definition::at(user, index).ok())
}

pub fn needed(object: &Object) -> impl Iterator<Item = &[u8]> {
    object.strings(&[DT_NEEDED]).unwrap_or_default().into_iter().map(|(_, name)| name)
}

pub fn short_name(object: &Object) -> &[u8] {
    split_path(object.path()).1
}

pub fn is_runtime(object: &Object) -> bool {
    let name = object.soname().unwrap_or_default();
    matches!(object.role, Role::Loader | Role::Vdso) || RUNTIME.split(' ').any(|it| name.starts_with(it.as_bytes()))
}

/// The advice for a library that has changed since `user` was built.
pub fn matching_release(user: &Object, library: &Object) -> Text {
    let (ours, theirs) = (short_name(user), short_name(library));
    text!["install matching releases of ", ours, " and ", theirs, ", or rebuild the first against the second"]
}
