//! From an object's relocations to its fixups.

use alloc::boxed::Box;
use alloc::vec::Vec;

use super::scope::Scope;
use super::shortcut;
use super::{Class, Definition, Descriptor, Late, Request, Target, UniqueSymbols, Value, Width, Word};
use crate::arch::entry_points::DESCRIPTOR_OFFSET_BITS;
use crate::elf::relocations::{Kind, packed_places, symbol_of, type_of};
use crate::elf::{Malformed, Part, Rela, Span};
use crate::error::{Cause, Error, Result};
use crate::graph::Graph;
use crate::object::{Object, ObjectId};
use crate::text::Text;
use crate::trace::{self, Event, Statistics, Topics};
use crate::{arch, text, tls};

/// Takes an object's fixups as they are found: to apply, record or print them.
pub trait Sink<'a> {
    fn word(&mut self, place: u64, word: Word<'a>) -> Result<(), Malformed>;

    fn late(&mut self, place: u64, late: Late) -> Result<(), Malformed>;

    /// Precedes the fixup of each relocation that names a symbol.
    fn bound(&mut self, _relocation: &Rela, _definition: Option<Definition<'a>>) {}

    /// Decides whether a missing symbol ends the load. If not, it counts as zero.
    fn undefined(&mut self, error: Box<Error>) -> Result<()> {
        Err(error)
    }
}

#[derive(Clone, Copy, Default)]
pub struct Options {
    /// Leave PLT slots for their first call, in objects that allow it.
    pub lazy: bool,
    pub prefers_strong: bool,
    /// Lazy slots are never filled, so that every call enters the loader. Any object allows that.
    pub intercepted: bool,
    /// Bound at once all the same.
    pub eager: Option<ObjectId>,
    /// Of the lazy slots, bind at once those whose function exists already.
    pub early: bool,
}

/// Binds the objects of one load, which all have the same scope.
pub struct Binder<'a> {
    graph: &'a Graph,
    scope: Scope<'a>,
    tls: &'a mut tls::Layout,
    unique: &'a mut UniqueSymbols,
    options: Options,
    /// Link editors sort relocations by symbol, so remembering one lookup is enough.
    last: Option<(u32, Class, Option<Definition<'a>>)>,
    pub statistics: Statistics,
    /// For the user to see after the program's name.
    pub warnings: Vec<Text>,
}

impl Options {
    /// Whether the object's PLT will enter the loader.
    pub fn is_lazy_for(self, object: &Object) -> bool {
        let dynamic = object.dynamic();
        let allows = self.intercepted || !(dynamic.binds_now() || self.eager == Some(object.id));
        self.lazy && allows && !dynamic.plt_relocations.is_empty() && dynamic.got != 0
    }

    /// Whether a slot of such a PLT can be left for its first call.
    #[inline]
    pub fn can_defer(self, object: &Object, place: u64) -> bool {
        place.is_multiple_of(8) && object.stays_writable(place) || self.intercepted
    }
}

impl<'a> Binder<'a> {
    pub fn new(
        graph: &'a Graph,
        objects: &[ObjectId],
        tls: &'a mut tls::Layout,
        unique: &'a mut UniqueSymbols,
        options: Options,
    ) -> Self {
        let mut seen = graph.empty_set();
        let visible = objects.first().into_iter().flat_map(|&user| graph.visible_to(user));
        let members = visible.filter(|member| seen.insert(member.id)).collect();
        let scope = Scope::new(members, Self::expected_lookups(graph, objects, options));
        Binder {
            graph,
            scope,
            tls,
            unique,
            options,
            last: None,
            statistics: Statistics::default(),
            warnings: Vec::new(),
        }
    }

    pub fn expected_lookups(graph: &Graph, objects: &[ObjectId], options: Options) -> usize {
        let lookups = |object: &Object| {
            let slots =
                if options.is_lazy_for(object) && !options.early { 0 } else { object.tables().plt_relocations.len() };
            slots + object.tables().relocations.len().saturating_sub(object.dynamic().rebase_count as usize)
        };
        objects.iter().map(|&id| lookups(graph.object(id))).sum()
    }

    pub fn bind(&mut self, object: &'a Object, sink: &mut impl Sink<'a>) -> Result<()> {
        let (tables, lazy) = (object.tables(), self.options.is_lazy_for(object));
        let malformed = |fault| Error::of(object, fault);
        trace::emit(Event::Relocating { object, lazy: self.options.lazy && !object.dynamic().binds_now() });
        self.last = None;
        packed_places(tables.packed_relocations)
            .try_for_each(|place| sink.word(place, Word::RebaseInPlace))
            .map_err(malformed)?;

        // Link editors put the rebases first, and most relocations are those.
        let is_rebase = |relocation: &Rela| arch::relocation_kind(type_of(relocation)) == Some(Kind::Relative);
        let mut rest = tables.relocations;
        while let Some((relocation, after)) = rest.split_first().filter(|(first, _)| is_rebase(first)) {
            sink.word(relocation.r_offset, Word::Rebase(relocation.r_addend as u64)).map_err(malformed)?;
            rest = after;
        }
        self.statistics.rebases += (tables.relocations.len() - rest.len()) as u64;
        self.bind_table(object, rest, false, sink)?;
        self.bind_table(object, tables.plt_relocations, lazy, sink)
    }

    fn bind_table(
        &mut self,
        object: &'a Object,
        relocations: &[Rela],
        lazy: bool,
        sink: &mut impl Sink<'a>,
    ) -> Result<()> {
        let malformed = |fault| Error::of(object, fault);
        let takes_shortcuts = !self.options.prefers_strong && !trace::enabled(Topics::SYMBOLS | Topics::BINDINGS);
        for (position, relocation) in relocations.iter().enumerate() {
            let (place, addend) = (relocation.r_offset, relocation.r_addend as u64);
            let kind = arch::relocation_kind(type_of(relocation));
            let kind = kind.ok_or_else(|| malformed(Malformed::RelocationType(type_of(relocation))))?;
            if kind == Kind::PltSlot && lazy && self.options.can_defer(object, place) {
                match self.options.early {
                    true => self.bind_early(object, relocation, sink)?,
                    false => sink.word(place, Word::RebaseInPlace).map_err(malformed)?,
                }
                continue;
            }
            shortcut::prefetch(object, &relocations[position..]);
            let is_address = matches!(kind, Kind::Absolute | Kind::GotEntry | Kind::PltSlot) && takes_shortcuts;
            match is_address.then(|| shortcut::own_definition(object, symbol_of(relocation), &self.scope)).flatten() {
                Some(own) => {
                    self.statistics.lookups += 1;
                    sink.bound(relocation, Some(own));
                    let target = own.symbol.st_value.wrapping_add(if kind == Kind::Absolute { addend } else { 0 });
                    sink.word(place, Word::Rebase(target)).map_err(malformed)?;
                }
                None => self.bind_one(object, relocation, kind, sink)?,
            }
        }
        Ok(())
    }

    /// For each lazy slot, the number of the first object that defines its symbol, or else one that no object has.
    /// Objects that come later only join the end of the scope, so for a launch's objects this stays true.
    pub fn slot_providers(&self, object: &'a Object) -> Vec<u16> {
        let provider = |relocation: &Rela| {
            let request = || Request::of(object, symbol_of(relocation), Class::Real).ok();
            let found = shortcut::own_definition(object, symbol_of(relocation), &self.scope);
            found.or_else(|| request().and_then(|request| request.resolve(self.scope.candidates(request.hash))))
        };
        let is_useful = self.options.is_lazy_for(object) && !self.options.prefers_strong;
        let slots = if is_useful { object.tables().plt_relocations } else { &[] };
        slots.iter().map(|relocation| provider(relocation).map_or(u16::MAX, |found| found.object.id.0 as u16)).collect()
    }

    #[cold]
    fn bind_early(&mut self, object: &'a Object, relocation: &Rela, sink: &mut impl Sink<'a>) -> Result<()> {
        let found = self.look_up(object, symbol_of(relocation), Class::Real, |_| Ok(()))?;
        // An IFUNC's slot is written late, and a resolver may call through it before then.
        if found.is_none_or(|found| found.is_indirect()) {
            sink.word(relocation.r_offset, Word::RebaseInPlace).map_err(|fault| Error::of(object, fault))?;
        }
        if found.is_none() {
            self.last = None;
            return Ok(());
        }
        self.bind_one(object, relocation, Kind::PltSlot, sink)
    }

    #[inline(never)]
    fn bind_one(&mut self, object: &'a Object, relocation: &Rela, kind: Kind, sink: &mut impl Sink<'a>) -> Result<()> {
        let addend = relocation.r_addend as u64;
        let found = match kind {
            Kind::None | Kind::Relative | Kind::IndirectRelative => None,
            _ => {
                let found =
                    self.look_up(object, symbol_of(relocation), class_of(kind), |error| sink.undefined(error))?;
                sink.bound(relocation, found);
                found
            }
        };
        let fail = |cause| match (cause, found) {
            (Cause::StaticTlsFull, Some(found)) => Error::of(found.object, Cause::StaticTlsFull),
            (cause, _) => Error::of(object, cause),
        };
        let fixup = match kind {
            Kind::None => Ok(None),
            Kind::Relative => Ok(Some(Fixup::Word(Word::Rebase(addend)))),
            Kind::IndirectRelative => indirect(object, addend, 0, Width::Full).map(Some),
            Kind::GotEntry | Kind::PltSlot => address(object, found, 0, Width::Full).map(Some),
            Kind::Absolute => address(object, found, addend, Width::Full).map(Some),
            Kind::Absolute32 => address(object, found, addend, Width::Unsigned32).map(Some),
            Kind::PlaceRelative32 => address(object, found, addend, Width::Relative32).map(Some),
            Kind::Size | Kind::Size32 => {
                let size = found.map_or(0, |found| found.symbol.st_size).wrapping_add(addend);
                Ok(Some(constant(size, if kind == Kind::Size { Width::Full } else { Width::Unsigned32 })))
            }
            Kind::Copy => found.map(|found| self.copy(object, relocation, found)).transpose(),
            Kind::TlsModule | Kind::TlsBlockOffset | Kind::TlsThreadOffset | Kind::TlsDescriptor => {
                self.thread_local(kind, found, addend)
            }
        };
        match fixup.map_err(fail)? {
            Some(Fixup::Word(word)) => sink.word(relocation.r_offset, word),
            Some(Fixup::Late(late)) => sink.late(relocation.r_offset, late),
            None => Ok(()),
        }
        .map_err(|fault| Error::of(object, fault))
    }

    fn look_up(
        &mut self,
        user: &'a Object,
        index: u32,
        class: Class,
        undefined: impl FnOnce(Box<Error>) -> Result<()>,
    ) -> Result<Option<Definition<'a>>> {
        if let Some((_, _, found)) = self.last.filter(|last| (last.0, last.1) == (index, class)) {
            self.statistics.reused_lookups += 1;
            return Ok(found);
        }
        self.statistics.lookups += 1;
        let mut request = Request::of(user, index, class).map_err(|fault| Error::of(user, fault))?;
        request.prefers_strong = self.options.prefers_strong;
        let mut found = request.resolve(self.scope.candidates(request.hash));
        match &mut found {
            Some(found) => {
                if found.is_unique() {
                    *found = self.unique.unify(self.graph, &request, *found);
                }
                request.trace_binding(user, found);
            }
            None if request.reference.is_some_and(|reference| reference.is_weak()) => {}
            None => undefined(request.undefined_in(user))?,
        }
        self.last = Some((index, class, found));
        Ok(found)
    }

    fn copy(&mut self, user: &Object, relocation: &Rela, original: Definition) -> Result<Fixup<'a>, Cause> {
        let room = user.tables().symbol(symbol_of(relocation))?.st_size;
        if original.symbol.st_size > room {
            self.warnings.push(text![
                "Symbol `",
                original.name(),
                "' has different size in shared object, consider re-linking"
            ]);
        }
        let source = Span { start: original.symbol.st_value, size: room.min(original.symbol.st_size) };
        if !source.is_empty() && original.object.memory(source).is_none() {
            return Err(Malformed::Bad(Part::Symbols).into());
        }
        Ok(Fixup::Late(Late::Copy {
            from: Target { object: original.object.id, offset: source.start },
            size: source.size,
        }))
    }

    fn thread_local(&mut self, kind: Kind, found: Option<Definition>, addend: u64) -> Result<Option<Fixup<'a>>, Cause> {
        let descriptor = |kind, argument| Fixup::Late(Late::Descriptor { kind, argument });
        let Some(found) = found else {
            return Ok((kind == Kind::TlsDescriptor).then(|| descriptor(Descriptor::Absent, addend)));
        };
        // Link editors drop an empty TLS segment and keep the relocations; nothing can be read through those.
        let Some(&module) = self.tls.module(found.object.id) else {
            return if found.symbol.st_size == 0 { Ok(None) } else { Err(Malformed::Bad(Part::TlsSegment).into()) };
        };
        let offset = found.symbol.st_value.wrapping_add(addend);
        Ok(Some(match (kind, module.offset) {
            (Kind::TlsModule, _) => constant(module.id.into(), Width::Full),
            (Kind::TlsBlockOffset, _) => constant(offset, Width::Full),
            (Kind::TlsDescriptor, Some(block)) => descriptor(Descriptor::Static, offset.wrapping_sub(block)),
            (Kind::TlsDescriptor, None) => {
                let argument =
                    (u64::from(module.id) << DESCRIPTOR_OFFSET_BITS) | (offset % (1 << DESCRIPTOR_OFFSET_BITS));
                descriptor(Descriptor::Dynamic, argument)
            }
            _ => {
                let block = self.tls.require_static(found.object.id).ok_or(Cause::StaticTlsFull)?;
                constant(offset.wrapping_sub(block), Width::Full)
            }
        }))
    }
}

enum Fixup<'a> {
    Word(Word<'a>),
    Late(Late),
}

fn class_of(kind: Kind) -> Class {
    match kind {
        Kind::PltSlot | Kind::TlsModule | Kind::TlsBlockOffset | Kind::TlsThreadOffset | Kind::TlsDescriptor => {
            Class::Real
        }
        Kind::Copy => Class::Original,
        _ => Class::Address,
    }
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
    Ok(match width {
        _ if found.is_absolute() => constant(value.wrapping_add(addend), width),
        _ if found.is_indirect() => indirect(provider, value, addend, width)?,
        Width::Full if provider.id == user.id => Fixup::Word(Word::Rebase(value.wrapping_add(addend))),
        Width::Full => Fixup::Word(Word::Bind(provider, value.wrapping_add(addend))),
        _ => Fixup::Late(Late::Store {
            value: Value::Address(Target { object: provider.id, offset: value }),
            addend,
            width,
        }),
    })
}

fn indirect<'a>(provider: &Object, resolver: u64, addend: u64, width: Width) -> Result<Fixup<'a>, Cause> {
    if !provider.layout().is_code(resolver) {
        return Err(Malformed::Bad(Part::Relocations).into());
    }
    let value = Value::Resolved(Target { object: provider.id, offset: resolver });
    Ok(Fixup::Late(Late::Store { value, addend, width }))
}
