//! The symbol lookup. Relocation, lazy binding, dlsym and myldctl all come here.

use alloc::boxed::Box;
use core::cell::OnceCell;

use super::{Class, Definition};
use crate::elf::hash::{HashTable, gnu_hash, sysv_hash};
use crate::elf::versions::{HIDDEN, Version};
use crate::elf::{Malformed, Part};
use crate::error::{Cause, Error};
use crate::object::{Object, Role};
use crate::release::{Behaviour, Release};
use crate::trace::{self, Event, Topics};

/// A version that a reference asks for.
#[derive(Clone, Copy)]
pub struct RequiredVersion<'a> {
    pub name: &'a [u8],
    pub hash: u32,
    /// A definition without a version will not do.
    pub exact: bool,
}

pub struct Request<'a> {
    /// Most references in C++ are to the object's own definitions, and are bound without reading the name.
    name: OnceCell<&'a [u8]>,
    pub hash: u32,
    pub version: Option<RequiredVersion<'a>>,
    pub class: Class,
    /// The symbol that a relocation names.
    pub reference: Option<Definition<'a>>,
    /// LD_DYNAMIC_WEAK: a later strong definition wins over an earlier weak one.
    pub prefers_strong: bool,
}

/// [`Request::strong_in`] for one scope.
pub trait SearchScope<'a>: Fn(&Request<'a>, &mut Option<Definition<'a>>) -> Option<Definition<'a>> {}

impl<'a, F: Fn(&Request<'a>, &mut Option<Definition<'a>>) -> Option<Definition<'a>>> SearchScope<'a> for F {}

impl<'a> Request<'a> {
    #[inline(always)]
    pub fn named(name: &'a [u8], version: Option<&'a [u8]>) -> Self {
        let version = version.map(|name| RequiredVersion { name, hash: sysv_hash(name), exact: true });
        Request {
            name: name.into(),
            hash: gnu_hash(name),
            version,
            class: Class::Dlsym,
            reference: None,
            prefers_strong: false,
        }
    }

    /// The request that a relocation against one of `user`'s symbols makes.
    pub fn of(user: &'a Object, index: u32, class: Class) -> Result<Self, Malformed> {
        let (reference, tables) = (Definition::at(user, index)?, user.tables());
        let stored = match &tables.hash {
            HashTable::Gnu(table) if !reference.is_undefined() => table.stored_hash(index),
            _ => None,
        };
        let (name, hash) = match stored {
            Some(hash) => (OnceCell::new(), hash),
            None => tables.string(reference.symbol.st_name.into()).map(|name| (name.into(), gnu_hash(name)))?,
        };
        let wanted = |version: &Version| {
            Ok(RequiredVersion {
                name: version.name_in(tables).ok_or(Malformed::Bad(Part::Versions))?,
                hash: version.hash,
                exact: version.index & HIDDEN != 0,
            })
        };
        let version = reference.version().map(wanted).transpose()?;
        Ok(Request { name, hash, version, class, reference: Some(reference), prefers_strong: false })
    }

    pub fn name(&self) -> &'a [u8] {
        self.name.get_or_init(|| self.reference.map_or(&[], |reference| reference.name()))
    }

    /// Whether it may go without a definition.
    pub fn is_weak(&self) -> bool {
        self.reference.is_some_and(|reference| reference.is_weak())
    }

    pub fn undefined_in(&self, user: &Object) -> Box<Error> {
        let version = self.version.map(|version| version.name.to_vec());
        Error::of(user, Cause::UndefinedSymbol { name: self.name().to_vec(), version })
    }

    #[inline]
    pub fn trace_binding(&self, user: &Object, definition: &Definition) {
        if trace::enabled(Topics::BINDINGS) && !self.reference.is_some_and(|reference| reference.is_private()) {
            let protected = self.reference.is_some_and(|reference| reference.is_protected());
            let (name, version) = (self.name(), self.version.map(|version| version.name));
            trace::emit(Event::Binding { user, provider: definition.object, name, version, protected });
        }
    }

    /// The definition that a relocation gets: `scope`'s first, unless the symbol is bound to its own object.
    pub fn resolve(&self, scope: impl Iterator<Item = &'a Object> + Clone) -> Option<Definition<'a>> {
        self.resolve_by(|request, weak| request.strong_in(scope.clone(), weak))
    }

    /// As [`Request::resolve`], where `search` is [`Request::strong_in`] for the whole scope.
    #[inline]
    pub fn resolve_by(&self, search: impl SearchScope<'a>) -> Option<Definition<'a>> {
        let Some(reference) = self.reference else { return self.first_by(&search) };
        if reference.is_private() {
            return Some(reference);
        }
        let found = self.first_by(&search)?;
        let is_contested =
            reference.is_protected() && !reference.is_undefined() && found.object.id != reference.object.id;
        Some(if is_contested && self.is_overridden(reference.object, &search) { reference } else { found })
    }

    /// No other definition overrides a protected one, but the program's PLT entry may still be its address.
    #[cold]
    #[inline(never)]
    fn is_overridden(&self, user: &Object, search: &impl SearchScope<'a>) -> bool {
        let real = Request { class: Class::Plt, name: self.name.clone(), ..*self }.first_by(search);
        real.is_some_and(|real| real.object.id != user.id)
    }

    #[inline]
    fn first_by(&self, search: &impl SearchScope<'a>) -> Option<Definition<'a>> {
        let (own, mut weak) = (self.reference.map(|it| it.object).filter(|user| user.is_symbolic), None);
        own.and_then(|own| self.strong_within(own, &mut weak)).or_else(|| search(self, &mut weak)).or(weak)
    }

    /// The first definition in one part of a scope. One that a later one may beat goes to `weak`.
    #[inline(always)]
    pub fn strong_in(
        &self,
        scope: impl Iterator<Item = &'a Object>,
        weak: &mut Option<Definition<'a>>,
    ) -> Option<Definition<'a>> {
        // In a build for size, an adapter such as `filter` would be a call for each object.
        for object in scope {
            if let Some(found) = self.strong_within(object, weak) {
                return Some(found);
            }
        }
        None
    }

    /// As [`Request::strong_in`], for one object.
    #[inline(always)]
    pub fn strong_within(&self, object: &'a Object, weak: &mut Option<Definition<'a>>) -> Option<Definition<'a>> {
        if self.class == Class::Copy && object.role == Role::Program {
            return None;
        }
        if trace::enabled(Topics::SYMBOLS) {
            self.trace_lookup(object);
        }
        let found = self.within(object)?;
        if self.prefers_strong && found.is_weak() {
            weak.get_or_insert(found);
            return None;
        }
        Some(found)
    }

    #[cold]
    fn trace_lookup(&self, object: &Object) {
        trace::emit(Event::Lookup { name: self.name(), object });
    }

    /// The object's own definition, if it has one that matches.
    #[inline(always)]
    pub fn within(&self, object: &'a Object) -> Option<Definition<'a>> {
        match &object.tables().hash {
            HashTable::Gnu(table) if !table.may_contain(self.hash) => None,
            _ => self.among_candidates(object),
        }
    }

    // Out of line, so that the loop over the objects which the Bloom filter rules out stays small.
    #[inline(never)]
    fn among_candidates(&self, object: &'a Object) -> Option<Definition<'a>> {
        match &object.tables().hash {
            HashTable::Gnu(table) => self.choose(object, table.candidates(self.hash)),
            HashTable::SysV(table) => self.choose(object, table.candidates(sysv_hash(self.name()))),
            HashTable::Empty => None,
        }
    }

    fn choose(&self, object: &'a Object, candidates: impl Iterator<Item = u32>) -> Option<Definition<'a>> {
        let (mut fallback, mut fallbacks) = (None, 0);
        for index in candidates {
            let Ok(candidate) = Definition::at(object, index) else { continue };
            let is_reference = self.reference.is_some_and(|reference| reference.is(&candidate));
            let has_name = || is_reference || object.tables().string_is(candidate.symbol.st_name, self.name());
            if !(candidate.defines(self.class) && has_name()) {
                continue;
            }
            let fit = if is_reference { Fit::Exact } else { self.fit(&candidate) };
            match fit {
                Fit::Exact => return Some(candidate).filter(|found| !found.is_private()),
                Fit::IfOnlyVersion => (fallback, fallbacks) = (Some(candidate), fallbacks + 1),
                Fit::No => {}
            }
        }
        fallback.filter(|found| fallbacks == 1 && !found.is_private())
    }

    #[inline(always)]
    fn fit(&self, candidate: &Definition) -> Fit {
        let Some(index) = candidate.version_index() else { return Fit::Exact };
        let (number, hidden) = (index & !HIDDEN, index & HIDDEN != 0);
        let fits = match (self.version, self.version.and_then(|_| candidate.version())) {
            (Some(wanted), Some(own)) => {
                own.hash == wanted.hash && candidate.object.tables().string_is(own.name, wanted.name)
            }
            (Some(wanted), None) if wanted.exact || hidden => false,
            (Some(_), None) if Release::in_force().has(Behaviour::PrefersExactVersion) => return Fit::IfOnlyVersion,
            (Some(_), None) => true,
            // Index 2 is the library's first version: objects that were linked before it had versions get that.
            (None, _) if number < 2 || (number == 2 && self.class != Class::Dlsym) => true,
            (None, _) => return if hidden { Fit::No } else { Fit::IfOnlyVersion },
        };
        if fits { Fit::Exact } else { Fit::No }
    }
}

/// How a definition's version suits a request.
enum Fit {
    Exact,
    /// It will do if the object has no other visible version of the name.
    IfOnlyVersion,
    No,
}
