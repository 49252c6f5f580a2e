//! What myld refuses to go beyond. Each limit is far above real use, and bounds the work that a bad file can cause.

/// Objects loaded at once, and so also the depth of a chain of dependencies.
pub const OBJECTS: usize = 60_000;
/// Namespaces, the first included. libc's own table has this many.
pub const NAMESPACES: usize = 16;
/// Bytes in the name or path of a library, as the kernel's PATH_MAX.
pub const PATH: usize = 4096;
/// The kernel's limit on one component of a path.
pub const FILE_NAME: usize = 255;
/// Bytes in one search path. Build systems that give each library a folder write very long ones.
pub const SEARCH_PATH: usize = 4 << 20;
/// Loadable segments in one file.
pub const SEGMENTS: usize = 1024;
/// Addresses and sizes inside one object. No processor gives a process more unless it asks.
pub const ADDRESS: u64 = 1 << 48;
/// Bytes of thread-local storage in one object. A TLS descriptor has no room for a larger offset.
pub const TLS_SIZE: u64 = 1 << 40;
/// Alignment of a thread-local block.
pub const TLS_ALIGN: u64 = 1 << 32;
/// Symbol versions that one object defines, and that it needs.
pub const VERSIONS: usize = 8192;
/// Bytes in the name of a symbol version, with its NUL.
pub const VERSION_NAME: usize = 4096;
/// Libraries that the message of one failed load names.
pub const REPORTED_LIBRARIES: usize = 200;
/// Paths tried, in one load, for libraries that are then not found.
pub const FUTILE_PATHS: usize = 250_000;

// For files that are only inspected.

/// Symbols on one chain of a hash table.
pub const HASH_CHAIN: usize = 1024;
/// Bytes in a name that may be used any number of times.
pub const USUAL_NAME: usize = 1024;
/// How many times the size of the string table all uses of longer names may add up to.
pub const LONG_NAME_USES: usize = 16;
