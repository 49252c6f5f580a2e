//! Applying late fixups. The objects are published by now, because IFUNC resolvers may call back into the loader.

use super::lazy::FirstUse;
use crate::arch::entry_points::{absent_descriptor, dynamic_descriptor, static_descriptor};
use crate::arch::machine;
use crate::bind::{DescriptorKind, Late, LateFixup, Target, Value, Width, relocating};
use crate::elf::relocations::symbol_of;
use crate::elf::{Malformed, Part, Span};
use crate::error::{Error, Result};
use crate::glibc::rendezvous::PUBLIC_SIZE;
use crate::graph::Graph;
use crate::memory::{MapError, Writer};
use crate::object::{Object, Role};
use crate::runtime::state::process::process;
use crate::sys::process::print_error;
use crate::sys::record::Record;
use crate::warning::Warning;

pub fn apply(graph: &Graph, &LateFixup { object, place, late, present }: &LateFixup) -> Result<()> {
    let object = graph.object(object);
    let bad = || Error::of(object, Malformed::Bad(Part::Relocations));
    let change = |change: &dyn Fn(&mut Writer) -> Result<(), Malformed>| {
        object.reopen_relro(place).map_err(|errno| Error::of(object, MapError::Protection(errno)))?;
        relocating(object, |writer| change(writer).map_err(|fault| Error::of(object, fault)))
    };
    let write = |bytes: &[u8]| change(&|writer| writer.write_bytes(place, bytes));
    match late {
        Late::Copy { from: Target { object: source, offset }, size } => {
            let source = graph.object(source);
            change(&|writer| writer.copy(place, source, Span { start: offset, size }))?;
            note_debugger_copy(object, place, Span { start: source.address(offset), size });
            Ok(())
        }
        Late::Descriptor { kind, argument } => write(bytemuck::bytes_of(&[descriptor_function(kind), argument])),
        Late::Store { value, addend, width } => {
            let value = match value {
                Value::Zero => 0,
                Value::Address(target) => graph.object(target.object).address(target.offset),
                Value::Resolved(target) => {
                    // SAFETY: the binder has this address from an IFUNC symbol or an IRELATIVE relocation.
                    unsafe { graph.object(target.object).resolve_indirect(target.offset) }.ok_or_else(bad)?
                }
            }
            .wrapping_add(addend);
            let (value, fits) = match width {
                Width::Full if value == present && present != 0 => return Ok(()),
                Width::Full => return change(&|writer| writer.write(place, value)),
                Width::Unsigned32 => (value, u32::try_from(value).is_ok()),
                Width::Relative32 => {
                    let distance = value.wrapping_sub(object.address(place));
                    (distance, i32::try_from(distance as i64).is_ok())
                }
            };
            if !fits {
                warn_of_overflow(object, place, width);
            }
            write(&(value as u32).to_ne_bytes())
        }
    }
}

/// The load goes on, as under glibc: the program may never run that code.
#[cold]
fn warn_of_overflow(object: &Object, place: u64, width: Width) {
    let tables = object.tables();
    let Some(relocation) = tables.relocations.iter().find(|relocation| relocation.r_offset == place) else { return };
    let name = tables.symbol(symbol_of(relocation)).map(|symbol| tables.name_of(symbol).to_vec()).unwrap_or_default();
    let kind = machine().narrow_relocations[usize::from(width == Width::Relative32)];
    print_error(&Warning::Overflow { name, kind }.line(&process().name));
}

fn descriptor_function(kind: DescriptorKind) -> u64 {
    let function: unsafe extern "C" fn() = match kind {
        DescriptorKind::Static => static_descriptor,
        DescriptorKind::Dynamic => dynamic_descriptor::<FirstUse>,
        DescriptorKind::Absent => absent_descriptor,
    };
    function as usize as u64
}

fn note_debugger_copy(object: &Object, place: u64, original: Span) {
    let rendezvous = &process().rendezvous;
    let is_whole_copy = original.start == rendezvous.address() && original.size >= PUBLIC_SIZE as u64;
    if is_whole_copy && place.is_multiple_of(8) && object.stays_writable(place) && object.role == Role::Program {
        // SAFETY: these bytes of the program were just written, stay writable, and the program is never unloaded.
        rendezvous.keep_copy(unsafe { Record::at(object.address(place), PUBLIC_SIZE) });
    }
}
