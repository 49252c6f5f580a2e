//! What myld refuses to go beyond. Each limit is far above real use, and bounds the work that a bad file can cause.

/// Objects loaded at once, and so also the depth of a chain of dependencies.
pub const OBJECTS: usize = 60_000;
/// Namespaces, the first included. libc's own table has this many.
pub const NAMESPACES: usize = 16;
/// Bytes in the name or path of a library, as the kernel's PATH_MAX.
pub const PATH: usize = 4096;
/// Bytes in one search path, as the kernel's limit on one environment variable.
pub const SEARCH_PATH: usize = 128 << 10;
/// Loadable segments in one file.
pub const SEGMENTS: usize = 1024;
/// Addresses and sizes inside one object.
pub const ADDRESS: u64 = 1 << 46;
/// Bytes of thread-local storage in one object.
pub const TLS_SIZE: u64 = 1 << 30;
/// Alignment of a thread-local block.
pub const TLS_ALIGN: u64 = 1 << 24;
