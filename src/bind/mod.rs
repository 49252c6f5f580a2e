//! Looking up symbols, and turning relocations into fixups.

#![forbid(unsafe_code)]

mod binder;
mod fixup;
mod lookup;
mod scope;
mod shortcut;
mod unique;

pub use binder::{Binder, Options, Sink};
pub use fixup::{Apply, Check, Descriptor, Late, LateFixup, Target, Value, Width, Word, relocating};
pub use lookup::{Class, Definition, Request, Wanted};
pub use unique::{UniqueSymbol, UniqueSymbols};
