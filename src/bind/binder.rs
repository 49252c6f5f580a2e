//! From an object's relocations to its fixups.

use alloc::boxed::Box;
use alloc::vec::Vec;

use super::fast_path;
use super::scope::Scope;
use super::translate::{Fixup, class_of, translate};
use super::{Class, Definition, Options, ProtectedConflict, Request, Sink, UniqueSymbols, Word};
use crate::elf::relocations::{Kind, addend_of, packed_places, symbol_of, type_of};
use crate::elf::{Malformed, Rela};
use crate::error::{Cause, Error, Result};
use crate::graph::{Graph, IdSet, SlotTarget};
use crate::object::{Object, ObjectId};
use crate::trace::{self, Event, Statistics, Topics};
use crate::warning::Warning;
use crate::{arch, tls};

const REBASES_AHEAD: usize = 128;

#[derive(Clone, Copy)]
struct LastLookup<'a> {
    index: u32,
    class: Class,
    found: Option<Definition<'a>>,
}

/// Binds the objects of one load, which all have the same scope.
pub struct Binder<'a> {
    graph: &'a Graph,
    objects: &'a [ObjectId],
    /// `None` where listing the scope would cost more than the lookups, which then go through the graph.
    scope: Option<Scope<'a>>,
    /// Some of the objects are isolated.
    isolates: bool,
    tls: &'a mut tls::TlsLayout,
    unique: &'a mut UniqueSymbols,
    options: Options,
    /// Link editors sort relocations by symbol, so remembering one lookup is enough.
    last: Option<LastLookup<'a>>,
    pub statistics: Statistics,
    pub warnings: Vec<Warning>,
}

impl<'a> Binder<'a> {
    pub fn new(
        graph: &'a Graph,
        objects: &'a [ObjectId],
        tls: &'a mut tls::TlsLayout,
        unique: &'a mut UniqueSymbols,
        options: Options,
    ) -> Self {
        let mut seen = IdSet::default();
        let visible = objects.first().into_iter().flat_map(|&user| graph.visible_to(user));
        let members = visible.filter(|member| seen.insert(member.id));
        let is_wide = objects.first().is_some_and(|&user| graph.is_wide(graph.object(user).namespace));
        let scope = (!is_wide).then(|| Scope::new(members.collect(), Self::expected_lookups(graph, objects, options)));
        Binder {
            graph,
            objects,
            scope,
            isolates: objects.iter().any(|&id| graph.is_isolated(id)),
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
            let slots = if options.connects_plt(object) && !options.plt.is_direct() {
                0
            } else {
                object.tables().plt_relocations.len()
            };
            slots + object.tables().relocations.len().saturating_sub(object.dynamic().rebase_count as usize)
        };
        objects.iter().map(|&id| lookups(graph.object(id))).sum()
    }

    pub fn bind(&mut self, object: &'a Object, sink: &mut impl Sink<'a>) -> Result<()> {
        let (tables, lazy) = (object.tables(), self.options.connects_plt(object));
        let malformed = |fault| Error::of(object, fault);
        trace::emit(Event::Relocating { object, lazy: self.options.plt.is_lazy() && !object.dynamic().binds_now() });
        self.last = None;
        packed_places(tables.packed_relocations)
            .try_for_each(|place| sink.word(place, Word::RebaseInPlace))
            .map_err(malformed)?;

        // Link editors put the RELATIVE relocations first, and most relocations are those.
        let is_rebase = |relocation: &Rela| arch::relocation_kind(type_of(relocation)) == Some(Kind::Relative);
        let mut rest = tables.relocations;
        while let Some((relocation, after)) = rest.split_first().filter(|(first, _)| is_rebase(first)) {
            // The processor's own prefetching stops at the end of each page.
            after.get(REBASES_AHEAD).inspect(|&upcoming| arch::prefetch(upcoming));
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
        let has_fast_path = !self.options.prefers_strong && !trace::enabled(Topics::SYMBOLS | Topics::BINDINGS);
        for (position, relocation) in relocations.iter().enumerate() {
            let place = relocation.r_offset;
            let kind = arch::relocation_kind(type_of(relocation));
            let kind = kind.ok_or_else(|| malformed(Malformed::RelocationType(type_of(relocation))))?;
            if kind == Kind::PltSlot && lazy && self.options.can_defer(object, relocation) {
                if self.options.plt.is_direct() {
                    self.bind_if_defined(object, relocation, sink)?;
                } else {
                    sink.word(place, Word::RebaseInPlace).map_err(malformed)?;
                }
                continue;
            }
            self.scope.as_ref().inspect(|scope| fast_path::prefetch(object, &relocations[position..], scope));
            let is_address = matches!(kind, Kind::Absolute | Kind::GotEntry | Kind::PltSlot) && has_fast_path;
            if is_address && let Some(own) = self.own_definition(object, relocation) {
                self.statistics.lookups += 1;
                sink.bound(relocation, Some(own));
                let target = own.symbol.st_value.wrapping_add(addend_of(relocation, kind));
                sink.word(place, Word::Rebase(target)).map_err(malformed)?;
            } else {
                self.bind_one(object, relocation, kind, sink)?;
            }
        }
        Ok(())
    }

    #[inline]
    fn own_definition(&self, object: &'a Object, relocation: &Rela) -> Option<Definition<'a>> {
        fast_path::own_definition(object, symbol_of(relocation), self.scope.as_ref()?)
    }

    #[inline]
    fn resolve(&self, user: &Object, request: &Request<'a>) -> Option<Definition<'a>> {
        let usual = match &self.scope {
            Some(scope) => request.resolve(scope.candidates(request.hash)),
            None => self.resolve_in_graph(user, request),
        }?;
        Some(if self.isolates { request.for_user(self.graph, &self.graph[user.id], usual) } else { usual })
    }

    #[cold]
    fn resolve_in_graph(&self, user: &Object, request: &Request<'a>) -> Option<Definition<'a>> {
        let staying = self.graph.candidates(user.id, request.hash).filter(|node| !node.leaving);
        request.resolve(staying.map(|node| &*node.object))
    }

    /// What each lazy slot will be bound to. Objects that come later only join the end of the scope, so for a
    /// launch's objects this stays true.
    pub fn slot_targets(&self, object: &'a Object) -> Vec<SlotTarget> {
        let target = |relocation: &Rela| {
            let request = || Request::of(object, symbol_of(relocation), Class::Plt).ok();
            let found = (self.own_definition(object, relocation))
                .or_else(|| request().and_then(|request| self.resolve(object, &request)))
                .filter(|found| !warns_at_first_call(object, relocation, found))?;
            Some(SlotTarget::new(found.object.id, found.index()))
        };
        let is_useful = self.options.connects_plt(object) && !self.options.prefers_strong;
        let slots = if is_useful { object.tables().plt_relocations } else { &[] };
        slots.iter().map(|relocation| target(relocation).unwrap_or_default()).collect()
    }

    /// Binds a lazy slot now if its function exists, and leaves it for its first call if not.
    #[cold]
    fn bind_if_defined(&mut self, object: &'a Object, relocation: &Rela, sink: &mut impl Sink<'a>) -> Result<()> {
        let found = self.look_up(object, symbol_of(relocation), Class::Plt, |_| Ok(()))?;
        let found = found.filter(|found| !warns_at_first_call(object, relocation, found));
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

    fn bind_one(&mut self, object: &'a Object, relocation: &Rela, kind: Kind, sink: &mut impl Sink<'a>) -> Result<()> {
        let mut found = None;
        if let Some(class) = class_of(kind) {
            found = self.look_up(object, symbol_of(relocation), class, |error| sink.undefined(error))?;
            sink.bound(relocation, found);
            if let Some(conflict) =
                found.and_then(|it| ProtectedConflict::of(object, symbol_of(relocation), class, &it))
            {
                self.warnings.push(conflict.warning);
                conflict.refusal.map_or(Ok(()), |error| sink.undefined(error))?;
            }
        }
        // A later library may need the module in static TLS, and it cannot move once a thread has used it.
        if let Some(found) = found.filter(|it| kind == Kind::TlsDescriptor && self.objects.contains(&it.object.id)) {
            self.tls.prefer_static(found.object.id);
        }
        let fail = |cause| match (cause, found) {
            (Cause::StaticTlsFull, Some(found)) => Error::of(found.object, Cause::StaticTlsFull),
            (cause, _) => Error::of(object, cause),
        };
        let taken = match translate(object, relocation, kind, found, self.tls, &mut self.warnings).map_err(fail)? {
            Some(Fixup::Word(word)) => sink.word(relocation.r_offset, word),
            Some(Fixup::Late(late)) => sink.late(relocation.r_offset, late),
            None => Ok(()),
        };
        taken.map_err(|fault| Error::of(object, fault))
    }

    fn look_up(
        &mut self,
        user: &'a Object,
        index: u32,
        class: Class,
        undefined: impl FnOnce(Box<Error>) -> Result<()>,
    ) -> Result<Option<Definition<'a>>> {
        if let Some(last) = self.last
            && last.index == index
            && last.class == class
        {
            self.statistics.reused_lookups += 1;
            return Ok(last.found);
        }
        self.statistics.lookups += 1;
        let mut request = Request::of(user, index, class).map_err(|fault| Error::of(user, fault))?;
        request.prefers_strong = self.options.prefers_strong;
        let mut found = self.resolve(user, &request);
        match &mut found {
            Some(found) => {
                if found.is_unique() {
                    *found = self.unique.unify(self.graph, &request, *found);
                }
                request.trace_binding(user, found);
            }
            None if request.is_weak() => {}
            None => undefined(request.undefined_in(user))?,
        }
        self.last = Some(LastLookup { index, class, found });
        Ok(found)
    }
}

/// Such a lazy slot is left to the lookup at its first call, which is when glibc warns.
fn warns_at_first_call(user: &Object, relocation: &Rela, found: &Definition) -> bool {
    ProtectedConflict::of(user, symbol_of(relocation), Class::Plt, found).is_some()
}
