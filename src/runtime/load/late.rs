//! Applying late fixups. The objects are published by now, because IFUNC resolvers may call back into the loader.

use super::lazy::FirstUse;
use crate::arch::entry_points::{absent_descriptor, dynamic_descriptor, static_descriptor};
use crate::bind::{Descriptor, Late, LateFixup, Target, Value, Width, relocating};
use crate::elf::{Malformed, Part, Span};
use crate::error::{Cause, Error, Result};
use crate::glibc::rendezvous::PUBLIC_SIZE;
use crate::graph::Graph;
use crate::memory::MapError;
use crate::object::{Object, Role};
use crate::runtime::state::process::process;
use crate::sys::record::Record;

pub fn apply(graph: &Graph, &LateFixup { object, place, late, present }: &LateFixup) -> Result<()> {
    let object = graph.object(object);
    let bad = || Error::of(object, Malformed::Bad(Part::Relocations));
    let write = |bytes: &[u8]| {
        object.reopen_relro(place).map_err(|errno| Error::of(object, MapError::Protection(errno)))?;
        relocating(object, |writer| writer.write_bytes(place, bytes).map_err(|fault| Error::of(object, fault)))
    };
    match late {
        Late::Copy { from: Target { object: source, offset }, size } => {
            let original = graph.object(source).memory(Span { start: offset, size }).ok_or_else(bad)?;
            write(original)?;
            note_debugger_copy(object, place, original);
            Ok(())
        }
        Late::Descriptor { kind, argument } => write(bytemuck::bytes_of(&[descriptor_function(kind), argument])),
        Late::Store { value, addend, width } => {
            let value = match value {
                Value::Zero => 0,
                Value::Address(target) => graph.object(target.object).address(target.offset),
                Value::Resolved(target) => {
                    graph.object(target.object).resolve_indirect(target.offset).ok_or_else(bad)?
                }
            }
            .wrapping_add(addend);
            let overflow = |_| Error::of(object, Cause::Overflow);
            match width {
                Width::Full if value == present && present != 0 => Ok(()),
                Width::Full => write(&value.to_ne_bytes()),
                Width::Unsigned32 => write(&u32::try_from(value).map_err(overflow)?.to_ne_bytes()),
                Width::Relative32 => write(
                    &i32::try_from(value.wrapping_sub(object.address(place)) as i64).map_err(overflow)?.to_ne_bytes(),
                ),
            }
        }
    }
}

fn descriptor_function(kind: Descriptor) -> u64 {
    let function: unsafe extern "C" fn() = match kind {
        Descriptor::Static => static_descriptor,
        Descriptor::Dynamic => dynamic_descriptor::<FirstUse>,
        Descriptor::Absent => absent_descriptor,
    };
    function as usize as u64
}

fn note_debugger_copy(object: &Object, place: u64, original: &[u8]) {
    let rendezvous = &process().rendezvous;
    let is_whole_copy = original.as_ptr() as u64 == rendezvous.address() && original.len() >= PUBLIC_SIZE;
    if is_whole_copy && place.is_multiple_of(8) && object.stays_writable(place) && object.role == Role::Program {
        // SAFETY: these bytes of the program were just written, stay writable, and the program is never unloaded.
        rendezvous.keep_copy(unsafe { Record::at(object.address(place), PUBLIC_SIZE) });
    }
}
