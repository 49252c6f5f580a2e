//! Objects in the address space. This is the one place that writes into an object, or calls into it.

mod adopt;
mod calls;
mod fill;
mod gate;
mod map;
mod mapping;
mod placement;
mod pool;
mod surgery;
mod writer;

pub use calls::{Arguments, call_resolver};
pub use gate::{Door, Gate};
pub use map::{MapError, Prepared, Purpose, map, map_prepared};
pub use mapping::{Mapped, Mapping};
pub use placement::Placer;
pub use pool::Pool;
pub use writer::Writer;
