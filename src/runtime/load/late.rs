//! Applying late fixups. The objects are published by now, because IFUNC resolvers may call back into the loader.

use super::lazy::FirstUse;
use crate::arch::entry_points::{absent_descriptor, dynamic_descriptor, static_descriptor};
use crate::bind::{Descriptor, Late, LateFixup, Target, Value, Width, relocating};
use crate::elf::{Malformed, Part, Span};
use crate::error::{Cause, Error, Result};
use crate::glibc::rendezvous::PUBLIC_SIZE;
use crate::graph::Graph;
use crate::memory::{MapError, Writer};
use crate::object::{Object, Role};
use crate::runtime::state::process::process;
use crate::sys::record::Record;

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
                    graph.object(target.object).resolve_indirect(target.offset).ok_or_else(bad)?
                }
            }
            .wrapping_add(addend);
            let overflow = |_| Error::of(object, Cause::Overflow);
            match width {
                Width::Full if value == present && present != 0 => Ok(()),
                Width::Full => change(&|writer| writer.write(place, value)),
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

fn note_debugger_copy(object: &Object, place: u64, original: Span) {
    let rendezvous = &process().rendezvous;
    let is_whole_copy = original.start == rendezvous.address() && original.size >= PUBLIC_SIZE as u64;
    if is_whole_copy && place.is_multiple_of(8) && object.stays_writable(place) && object.role == Role::Program {
        // SAFETY: these bytes of the program were just written, stay writable, and the program is never unloaded.
        rendezvous.keep_copy(unsafe { Record::at(object.address(place), PUBLIC_SIZE) });
    }
}
