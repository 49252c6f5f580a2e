//! Objects in the address space. This is the one place that writes into an object, or calls into it.

mod access;
mod adopt;
mod calls;
mod fill;
mod huge_code;
mod map;
mod mapped;
mod mapping;
mod patch;
mod placement;
mod plt;
mod pool;
mod segment;
#[cfg(test)]
mod tests;
mod writer;

pub use calls::{Arguments, coarse_time};
pub use fill::{MapError, Prepared, Purpose};
pub use huge_code::{read_large_code_as_huge_pages, smallest_with_huge_code};
pub use map::{linked_address, map, map_prepared};
pub use mapped::Mapped;
pub use mapping::Mapping;
pub use placement::Placer;
pub use pool::Pool;
pub use writer::{BLOCK, BlockWords, Writer};
