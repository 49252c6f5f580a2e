//! The two layouts of thread-local storage that ELF psABIs choose from.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TlsVariant {
    /// The blocks follow a control block of this size at the thread pointer, and libc's descriptor lies below it.
    One { control_block: u64 },
    /// The blocks lie below the thread pointer, and libc's descriptor at it.
    Two,
}
