//! STB_GNU_UNIQUE: the first definition that a namespace binds serves all later references, whatever their scope.

use bytemuck::{Pod, Zeroable};

use super::{Class, Definition, Request};
use crate::graph::Graph;
use crate::object::ObjectId;
use crate::persistent::SortedSet;
use crate::trace::{self, Event, NoDelete};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(C)]
pub struct UniqueSymbol {
    pub hash: u32,
    pub object: u32,
    pub index: u32,
}

#[derive(Clone, Default)]
pub struct UniqueSymbols {
    table: SortedSet<UniqueSymbol>,
    /// These can no longer be unloaded.
    providers: SortedSet<ObjectId>,
}

impl UniqueSymbols {
    /// The definition that was chosen for the name of `found`, if there is one yet. An isolated library keeps its own.
    pub fn chosen<'a>(
        &self,
        graph: &'a Graph,
        request: &Request<'a>,
        found: &Definition<'a>,
    ) -> Option<Definition<'a>> {
        if graph.is_isolated(found.object.id) {
            return Some(*found);
        }
        let entries = self.table.after(|entry| entry.hash < request.hash);
        let entered = entries.take_while(|entry| entry.hash == request.hash).find_map(|entry| {
            let chosen = Definition::at(&graph.get(ObjectId(entry.object))?.object, entry.index).ok()?;
            let is_found = chosen.object.id == found.object.id && chosen.index() == found.index();
            let has_same_name = || chosen.object.tables().string_is(chosen.symbol.st_name, request.name());
            (is_found || (chosen.object.namespace == found.object.namespace && has_same_name())).then_some(chosen)
        });
        entered.or_else(|| request.in_brought_dependency(graph, found.object.id))
    }

    /// Returns the definition to use in place of `found`, which is unique.
    pub fn unify<'a>(&mut self, graph: &'a Graph, request: &Request<'a>, found: Definition<'a>) -> Definition<'a> {
        // A copy is filled from the original, and from then on the copy is the one that counts.
        let copy = request.reference.filter(|_| request.class == Class::Copy);
        let chosen = self.chosen(graph, request, &found).unwrap_or_else(|| {
            let chosen = copy.unwrap_or(found);
            if !self.is_provider(chosen.object.id) && !graph[chosen.object.id].is_permanent() {
                trace::emit(Event::NoDelete { object: chosen.object, cause: NoDelete::UniqueSymbol });
            }
            self.insert(UniqueSymbol { hash: request.hash, object: chosen.object.id.0, index: chosen.index() });
            chosen
        });
        if copy.is_some() { found } else { chosen }
    }

    pub fn insert(&mut self, symbol: UniqueSymbol) {
        self.table.insert(symbol);
        self.providers.insert(ObjectId(symbol.object));
    }

    pub fn iter(&self) -> impl Iterator<Item = UniqueSymbol> {
        self.table.iter()
    }

    pub fn is_provider(&self, object: ObjectId) -> bool {
        self.providers.last_where(|&provider| provider <= object) == Some(&object)
    }

    /// For a load that is rolled back.
    pub fn forget(&mut self, object: ObjectId) {
        if self.is_provider(object) {
            self.providers.remove(object);
            self.table.clone().iter().filter(|it| it.object == object.0).for_each(|it| self.table.remove(it));
        }
    }
}
