//! What it takes to find and read one processor's files.

pub struct Machine {
    pub name: &'static str,
    /// `e_machine`.
    pub number: u16,
    /// AT_PLATFORM.
    pub platform: &'static [u8],
    /// What an object without PT_GNU_STACK is taken to need.
    pub default_stack_flags: u32,
    /// Whether GLOB_DAT and JUMP_SLOT add their addend to the symbol's address.
    pub got_entries_have_addends: bool,
    /// Whether glibc's loader reads GNU_PROPERTY_1_NEEDED, and so refuses what it otherwise only warns of.
    pub enforces_indirect_access: bool,
    /// The absolute and the place-relative relocation of 32 bits. A table of all names would swell the loader.
    pub narrow_relocations: [&'static str; 2],
    pub loader_soname: &'static [u8],
    pub loader_path: &'static [u8],
    /// `$LIB` and the default folders, on Debian and its derivatives.
    pub multiarch_folders: (&'static [u8], &'static [u8]),
    /// How ld.so.cache marks the libraries.
    pub ld_cache_flags: u32,
    /// This decides how ldconfig sorts names.
    pub has_signed_char: bool,
}
