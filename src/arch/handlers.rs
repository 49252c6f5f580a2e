//! What the assembly entry points of every processor call.

/// The loader's side of the entry points.
pub trait Handlers {
    /// Returns the function that PLT slot `index` of the object with this handle stands for.
    extern "C" fn bind_slot(handle: u64, index: u64) -> u64;
    /// Returns the address of `offset` in the calling thread's block for `module`, which it must first allocate.
    extern "C" fn allocate_tls(module: u64, offset: u64) -> u64;
}

/// The bits of a dynamic TLS descriptor's argument that hold the offset; the module's id is above them.
pub const DESCRIPTOR_OFFSET_BITS: u32 = 40;
