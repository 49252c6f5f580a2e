//! The kinds of relocation, to which each architecture maps its own numbers.

/// What a relocation asks for, on any architecture.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    None,
    /// The object's base plus the addend.
    Relative,
    /// The result of calling the function at the object's base plus the addend.
    IndirectRelative,
    /// The symbol's address plus the addend.
    Absolute,
    /// The symbol's address, in the GOT.
    GotEntry,
    /// A function's address, in the slot that a PLT entry jumps through.
    PltSlot,
    Copy,
    /// The symbol's size plus the addend.
    Size,
    TlsModule,
    /// The symbol's offset in its module's block.
    TlsBlockOffset,
    /// The symbol's offset from the thread pointer.
    TlsThreadOffset,
    TlsDescriptor,
    /// `Absolute` in 32 bits.
    Absolute32,
    /// `Absolute` less the place, in 32 bits.
    PlaceRelative32,
    /// `Size` in 32 bits.
    Size32,
}
