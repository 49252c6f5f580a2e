//! Reading the offsets of a struct's members, and checking each against the struct.

use super::text::{Assignments, ParseResult, Problem};

/// Declares the layout of one of glibc's structs, and `read`, which takes it from a profile. Each field's key is the
/// section and its name, and after `=` is the method of [`Members`] that reads it, which may use the fields before it.
macro_rules! layout {
    ($(#[$about:meta])* pub struct $name:ident($section:literal $(, $parameter:ident: $kind:ty)*) {
        $($(#[$note:meta])* $field:ident: $type:ty = $method:ident($($argument:expr),*);)+
    }) => {
        $(#[$about])*
        #[derive(Debug)]
        pub struct $name {
            pub size: usize,
            $($(#[$note])* pub $field: $type,)+
        }

        impl $name {
            pub(super) fn read(
                settings: &mut super::text::Assignments, start: usize, largest: Shape $(, $parameter: $kind)*
            ) -> super::text::ParseResult<Self> {
                let mut members = Members::new(settings, concat!($section, ".size"), start, largest)?;
                $(let $field = members.$method(concat!($section, ".", stringify!($field)) $(, $argument)*)?;)+
                Ok(Self { size: members.size, $($field),+ })
            }
        }
    };
}
pub(super) use layout;

/// The part of a profile that depends on the processor.
pub trait CpuSection: Sized {
    /// The keys of other sections that do not apply.
    const LACKED_KEYS: &[&str];
    /// Of `struct pthread`.
    const THREAD_ALIGN: usize;

    fn parse(settings: &mut Assignments) -> ParseResult<Self>;
    /// Of `struct cpu_features`.
    fn size(&self) -> usize;
}

#[derive(Clone, Copy)]
pub struct Shape {
    pub size: usize,
    pub align: usize,
}

pub const BYTE: Shape = Shape { size: 1, align: 1 };
pub const SHORT: Shape = Shape { size: 2, align: 2 };
pub const INT: Shape = Shape { size: 4, align: 4 };
pub const WORD: Shape = words(1);
pub const LIST: Shape = words(2);
pub const MUTEX: Shape = words(5);

pub const fn words(count: usize) -> Shape {
    Shape { size: count * 8, align: 8 }
}

/// Reads the offsets of one struct's members, which must lie from `start` to `size`.
pub struct Members<'a> {
    settings: &'a mut Assignments,
    start: usize,
    pub size: usize,
}

impl<'a> Members<'a> {
    pub fn new(
        settings: &'a mut Assignments,
        size_key: &'static str,
        start: usize,
        largest: Shape,
    ) -> ParseResult<Self> {
        let size = settings.number(size_key, start..=largest.size)?;
        Problem::Misaligned.unless(size.is_multiple_of(largest.align), size_key)?;
        Ok(Self { settings, start, size })
    }

    pub fn offset(&mut self, key: &'static str, shape: Shape) -> ParseResult<usize> {
        let offset = self.settings.number(key, 0..=u32::MAX as usize)?;
        self.check(key, offset, shape)
    }

    fn check(&self, key: &'static str, offset: usize, shape: Shape) -> ParseResult<usize> {
        Problem::OutsideStruct.unless(self.start <= offset && offset + shape.size <= self.size, key)?;
        Problem::Misaligned.unless(offset.is_multiple_of(shape.align), key)?;
        Ok(offset)
    }

    pub fn optional(&mut self, key: &'static str, shape: Shape) -> ParseResult<Option<usize>> {
        self.settings.has(key).then(|| self.offset(key, shape)).transpose()
    }

    /// A member that no release has moved, so that its key may be left out.
    pub fn usually(&mut self, key: &'static str, usual: usize, shape: Shape) -> ParseResult<usize> {
        self.optional(key, shape)?.map_or_else(|| self.check(key, usual, shape), Ok)
    }

    /// A member that a build has exactly when it lacks `rival`.
    pub fn unless(&mut self, key: &'static str, rival: Option<usize>, shape: Shape) -> ParseResult<Option<usize>> {
        rival.is_none().then(|| self.offset(key, shape)).transpose()
    }

    /// A member that every build has, unless no build for the processor does.
    pub fn unless_in(&mut self, key: &'static str, lacked: &[&str], shape: Shape) -> ParseResult<Option<usize>> {
        (!lacked.contains(&key)).then(|| self.offset(key, shape)).transpose()
    }

    /// A value that is no offset, and has been read already.
    pub fn given<T>(&self, _key: &str, value: T) -> ParseResult<T> {
        Ok(value)
    }

    /// A bit field, which must not straddle two bytes.
    pub fn bits(&mut self, key: &'static str, width: usize) -> ParseResult<usize> {
        let bit = self.settings.number(key, 0..=u32::MAX as usize)?;
        self.check(key, bit / 8, BYTE)?;
        Problem::Misaligned.unless(bit % 8 + width <= 8, key).map(|()| bit)
    }
}
