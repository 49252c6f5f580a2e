//! Looking up symbols, and turning relocations into fixups.

#![forbid(unsafe_code)]

mod binder;
mod definition;
mod fast_path;
mod fixup;
mod isolation;
mod lookup;
mod options;
mod protected;
mod scope;
mod sink;
#[cfg(test)]
mod tests;
mod translate;
mod unique;

pub use binder::Binder;
pub use definition::{Class, Definition};
pub use fixup::{DescriptorKind, Late, LateFixup, Target, Value, Width, Word};
pub use lookup::{Request, RequiredVersion};
pub use options::{Options, PltPolicy};
pub use protected::ProtectedConflict;
pub use sink::{Apply, Check, Sink, relocating};
pub use unique::{UniqueSymbol, UniqueSymbols};
