//! The fixup for each kind of relocation, once its symbol has been looked up.

use alloc::vec::Vec;

use super::{Class, Definition, DescriptorKind, Late, Target, Value, Width, Word};
use crate::arch::entry_points::DESCRIPTOR_OFFSET_BITS;
use crate::elf::relocations::{Kind, addend_of, symbol_of};
use crate::elf::{Malformed, Part, Rela, Span};
use crate::error::Cause;
use crate::object::Object;
use crate::tls;
use crate::warning::Warning;

pub enum Fixup<'a> {
    Word(Word<'a>),
    Late(Late),
}

/// The class of lookup that this kind of relocation makes, if it names a symbol.
pub fn class_of(kind: Kind) -> Option<Class> {
    match kind {
        Kind::None | Kind::Relative | Kind::IndirectRelative => None,
        Kind::PltSlot | Kind::TlsModule | Kind::TlsBlockOffset | Kind::TlsThreadOffset | Kind::TlsDescriptor => {
            Some(Class::Plt)
        }
        Kind::Copy => Some(Class::Copy),
        _ => Some(Class::Address),
    }
}

/// `found` is `None` without a symbol, or for one that nothing defines.
#[inline]
pub fn translate<'a>(
    user: &Object,
    relocation: &Rela,
    kind: Kind,
    found: Option<Definition<'a>>,
    tls: &mut tls::TlsLayout,
    warnings: &mut Vec<Warning>,
) -> Result<Option<Fixup<'a>>, Cause> {
    let addend = addend_of(relocation, kind);
    let size = || found.map_or(0, |found| found.symbol.st_size).wrapping_add(addend);
    Ok(match kind {
        Kind::None => None,
        Kind::Relative => Some(Fixup::Word(Word::Rebase(addend))),
        Kind::IndirectRelative => Some(indirect(user, addend, 0, Width::Full)?),
        Kind::Absolute | Kind::GotEntry | Kind::PltSlot => Some(address(user, found, addend, Width::Full)?),
        Kind::Absolute32 => Some(address(user, found, addend, Width::Unsigned32)?),
        Kind::PlaceRelative32 => Some(address(user, found, addend, Width::Relative32)?),
        Kind::Size => Some(constant(size(), Width::Full)),
        Kind::Size32 => Some(constant(size(), Width::Unsigned32)),
        Kind::Copy => found.map(|found| copy(user, relocation, found, warnings)).transpose()?,
        Kind::TlsModule | Kind::TlsBlockOffset | Kind::TlsThreadOffset | Kind::TlsDescriptor => {
            thread_local(tls, kind, found, addend)?
        }
    })
}

fn constant<'a>(value: u64, width: Width) -> Fixup<'a> {
    match width {
        Width::Full => Fixup::Word(Word::Constant(value)),
        _ => Fixup::Late(Late::Store { value: Value::Zero, addend: value, width }),
    }
}

#[inline]
fn address<'a>(user: &Object, found: Option<Definition<'a>>, addend: u64, width: Width) -> Result<Fixup<'a>, Cause> {
    let Some(found) = found else { return Ok(constant(addend, width)) };
    let (provider, value) = (found.object, found.symbol.st_value);
    if found.is_absolute() {
        return Ok(constant(value.wrapping_add(addend), width));
    }
    if found.is_indirect() {
        return indirect(provider, value, addend, width);
    }
    Ok(match width {
        Width::Full if provider.id == user.id => Fixup::Word(Word::Rebase(value.wrapping_add(addend))),
        Width::Full => Fixup::Word(Word::Bind(provider, value.wrapping_add(addend))),
        Width::Unsigned32 | Width::Relative32 => {
            let value = Value::Address(Target { object: provider.id, offset: value });
            Fixup::Late(Late::Store { value, addend, width })
        }
    })
}

fn indirect<'a>(provider: &Object, resolver: u64, addend: u64, width: Width) -> Result<Fixup<'a>, Cause> {
    if !provider.layout().is_code(resolver) {
        return Err(Malformed::Bad(Part::Relocations).into());
    }
    let value = Value::Resolved(Target { object: provider.id, offset: resolver });
    Ok(Fixup::Late(Late::Store { value, addend, width }))
}

fn copy<'a>(
    user: &Object,
    relocation: &Rela,
    original: Definition,
    warnings: &mut Vec<Warning>,
) -> Result<Fixup<'a>, Cause> {
    let room = user.tables().symbol(symbol_of(relocation))?.st_size;
    if original.symbol.st_size > room {
        warnings.push(Warning::CopySize { name: original.name().to_vec() });
    }
    let source = Span { start: original.symbol.st_value, size: room.min(original.symbol.st_size) };
    if !source.is_empty() && !original.object.holds(source) {
        return Err(Malformed::Bad(Part::Symbols).into());
    }
    Ok(Fixup::Late(Late::Copy { from: Target { object: original.object.id, offset: source.start }, size: source.size }))
}

fn thread_local<'a>(
    tls: &mut tls::TlsLayout,
    kind: Kind,
    found: Option<Definition>,
    addend: u64,
) -> Result<Option<Fixup<'a>>, Cause> {
    let descriptor = |kind, argument| Fixup::Late(Late::Descriptor { kind, argument });
    let Some(found) = found else {
        return Ok((kind == Kind::TlsDescriptor).then(|| descriptor(DescriptorKind::Absent, addend)));
    };
    // Link editors drop an empty TLS segment and keep the relocations; nothing can be read through those.
    let Some(&module) = tls.module(found.object.id) else {
        return if found.symbol.st_size == 0 { Ok(None) } else { Err(Malformed::Bad(Part::TlsSegment).into()) };
    };
    let offset = found.symbol.st_value.wrapping_add(addend);
    Ok(Some(match (kind, module.offset) {
        (Kind::TlsModule, _) => constant(module.id.into(), Width::Full),
        (Kind::TlsBlockOffset, _) => constant(offset, Width::Full),
        (Kind::TlsDescriptor, Some(block)) => descriptor(DescriptorKind::Static, offset.wrapping_add_signed(block)),
        (Kind::TlsDescriptor, None) => {
            let argument = (u64::from(module.id) << DESCRIPTOR_OFFSET_BITS) | (offset % (1 << DESCRIPTOR_OFFSET_BITS));
            descriptor(DescriptorKind::Dynamic, argument)
        }
        _ => {
            let block = tls.require_static(found.object.id).ok_or(Cause::StaticTlsFull)?;
            constant(offset.wrapping_add_signed(block), Width::Full)
        }
    }))
}
