//! References that one file takes from another, which their users were linked against.

use std::collections::BTreeMap;
use std::iter::successors;

use myld::bind::{Class, Definition, Request};
use myld::explain::versions;
use myld::graph::Graph;
use myld::object::{Object, ObjectId};

use super::reference::{Reference, is_emitted_by_each_user, is_strong};

/// All that `winner` takes from `loser`, apart from deliberate interposition.
pub struct Takeover<'a> {
    pub winner: &'a Object,
    pub loser: &'a Object,
    pub taken: Vec<Taken<'a>>,
}

pub struct Taken<'a> {
    pub reference: Reference<'a>,
    /// The loser's definition.
    pub hidden: Definition<'a>,
    /// The user's own dependencies have the winner too, and before the loser.
    pub is_by_link_order: bool,
}

impl<'a> Takeover<'a> {
    pub fn among(graph: &'a Graph, references: &[Reference<'a>]) -> Vec<Takeover<'a>> {
        let mut pairs = BTreeMap::new();
        for of_user in references.chunk_by(|one, other| one.user().id == other.user().id) {
            let own: Vec<&Object> =
                graph.search_list(of_user[0].user().id).into_iter().map(|id| graph.object(id)).collect();
            for taken in of_user.iter().filter_map(|&reference| Taken::of(graph, reference, &own)) {
                let (winner, loser) = (taken.reference.target.object, taken.hidden.object);
                let new = || Takeover { winner, loser, taken: Vec::new() };
                pairs.entry((winner.id, loser.id)).or_insert_with(new).taken.push(taken);
            }
        }
        pairs.into_values().collect()
    }

    /// The fewest libraries whose isolation would give every reference back, if there are any such.
    pub fn to_isolate(&self, graph: &'a Graph) -> Option<Vec<&'a Object>> {
        let mut users: Vec<ObjectId> = self.taken.iter().map(|taken| taken.reference.user().id).collect();
        users.dedup();
        let prefers_loser = |&id: &ObjectId| {
            let is_either = |member: &ObjectId| [self.winner.id, self.loser.id].contains(member);
            id != ObjectId::PROGRAM && graph.search_list(id).into_iter().find(is_either) == Some(self.loser.id)
        };
        let topmost = |user| successors(Some(user), |&id| graph[id].loader).take_while(prefers_loser).last();
        let mut roots: Vec<ObjectId> = users.into_iter().map(topmost).collect::<Option<_>>()?;
        roots.sort();
        roots.dedup();
        Some(roots.into_iter().map(|id| graph.object(id)).collect())
    }
}

impl<'a> Taken<'a> {
    /// `own` has the user and all that it needs, in the order of a lookup.
    fn of(graph: &Graph, reference: Reference<'a>, own: &[&'a Object]) -> Option<Taken<'a>> {
        let (user, target) = (reference.user(), reference.target);
        if target.object.id == user.id || !is_strong(&target) || is_glibcs(&target) {
            return None;
        }
        let request = Request::of(user, reference.symbol.index(), Class::Plt).ok()?;
        // A library without versions answers to any, but is not the one that the version was taken from.
        let was_meant = |it: &Definition| (request.version.is_none() || it.version().is_some()) && !it.is_stand_in();
        let others = own.iter().enumerate().filter(|(_, object)| object.id != target.object.id);
        let mut definitions = others.filter_map(|(position, object)| Some((position, request.within(object)?)));
        let (position, hidden) = definitions.find(|(_, definition)| was_meant(definition))?;
        let is_deliberate = !is_strong(&hidden)
            || is_glibcs(&hidden)
            || graph.preloads_for(user).contains(&target.object.id)
            || target.serves_whole_process()
            || is_emitted_by_each_user(&hidden);
        let is_by_link_order = own[..position].iter().any(|object| object.id == target.object.id);
        (!is_deliberate).then_some(Taken { reference, hidden, is_by_link_order })
    }
}

/// Programs replace libc's functions on purpose, and libraries bring stand-ins for those that an older libc lacks.
fn is_glibcs(definition: &Definition) -> bool {
    definition.version().is_some_and(|version| versions::name(definition.object, version).starts_with(b"GLIBC_"))
}
