//! The orders in which objects are searched, initialised and finalised. Programs come to rely on glibc's choice
//! among the valid orders, so these make the same one. Nothing here recurses: chains can be thousands deep.

use alloc::vec::Vec;

use super::{Graph, IdSet, Uses};
use crate::object::ObjectId;
use crate::sort::sort_by_number;

impl Graph {
    /// Those that are in no list come first.
    pub(super) fn sort_by_position(&self, objects: &mut [ObjectId]) {
        sort_by_number(objects, |&id| self[id].position.map_or(-1, |position| i128::from(position.0)));
    }

    /// `root` and all that it needs, breadth first, with each filtee just before its filter.
    pub fn search_list(&self, root: ObjectId) -> Vec<ObjectId> {
        let (mut listed, mut expanded) = (IdSet::default(), IdSet::default());
        let (mut list, mut position) = (alloc::vec![root], 0);
        listed.insert(root);
        while let Some(&id) = list.get(position) {
            if !expanded.insert(id) {
                position += 1;
                continue;
            }
            let node = &self[id];
            list.extend(node.needs.iter().filter(|&&needed| listed.insert(needed)));
            let mut filter_position = position;
            for filtee in &node.filtees {
                let distance = list[filter_position..].iter().position(|later| later == filtee);
                if let Some(distance @ 1..) = distance {
                    list[filter_position..=filter_position + distance].rotate_right(1);
                    filter_position += 1;
                }
            }
        }
        list
    }

    /// The members of a new root, each before those that it needs, and the root first even in a cycle.
    pub(super) fn initialization_order(&self, root: ObjectId, members: &[ObjectId]) -> Vec<ObjectId> {
        let root_is_new = !self[root].has_joined();
        let starts: Vec<ObjectId> =
            [root].into_iter().chain(members.iter().copied().filter(|&id| id != root)).collect();
        let mut edges = |id| if id == root && root_is_new { Vec::new() } else { self.static_edges(id).to_vec() };
        move_to_front(self.users_first(&starts, &mut edges), root)
    }

    /// The order of destructors for objects of one namespace, which no other uses. An object also goes before those
    /// that it has only bound symbols to, unless what the files say they need demands otherwise. `first` goes before
    /// all others, even in a cycle.
    pub fn finalization_order(&self, objects: &[ObjectId], first: ObjectId, bindings: &impl Uses) -> Vec<ObjectId> {
        let Some(&any) = objects.first() else { return Vec::new() };
        let (is_going, list) = (IdSet::of(objects), self.list(self.object(any).namespace));
        // `first` trades places with the head of the list. Other objects that stay cannot change the order.
        let traders = list
            .first()
            .into_iter()
            .chain([first])
            .filter(|&id| self[id].object.namespace == self[any].object.namespace);
        let mut starts: Vec<ObjectId> = objects.iter().copied().chain(traders).collect();
        self.sort_by_position(&mut starts);
        starts.dedup();
        if let Some(position) = starts.iter().position(|&id| id == first) {
            starts.swap(0, position);
        }
        starts.retain(|&id| is_going.contains(id));

        let needed = |id| self.static_edges(id).iter().copied();
        let only_bound =
            |id| bindings.finalized_after(id).into_iter().rev().filter(move |it| !self.static_edges(id).contains(it));
        let going = |edges: &mut dyn Iterator<Item = ObjectId>| edges.filter(|&id| is_going.contains(id)).collect();
        let by_all = self.users_first(&starts, &mut |id| going(&mut needed(id).chain(only_bound(id))));
        let by_need = self.users_first(&by_all, &mut |id| going(&mut needed(id)));
        // glibc sorts a second time if any object of the namespace has had such a binding.
        let sorts_again = by_need != by_all && list.iter().any(|id| !bindings.finalized_after(id).is_empty());
        move_to_front(if sorts_again { by_need } else { by_all }, first)
    }

    /// What the files say that an object needs: for a root, also through others.
    pub fn static_edges(&self, id: ObjectId) -> &[ObjectId] {
        self[id].root.as_ref().map_or(&self[id].needs, |root| &root.order)
    }

    /// Reverse postorder of a depth-first walk that starts from the last of `starts`. No edge leads to the program.
    fn users_first(&self, starts: &[ObjectId], edges: &mut dyn FnMut(ObjectId) -> Vec<ObjectId>) -> Vec<ObjectId> {
        let (mut visited, mut order, mut path) = (IdSet::default(), Vec::with_capacity(starts.len()), Vec::new());
        for &start in starts.iter().rev() {
            if visited.insert(start) {
                path.push((start, edges(start).into_iter()));
            }
            while let Some((id, remaining)) = path.last_mut() {
                match remaining.find(|&next| next != ObjectId::PROGRAM && visited.insert(next)) {
                    Some(next) => path.push((next, edges(next).into_iter())),
                    None => {
                        order.push(*id);
                        path.pop();
                    }
                }
            }
        }
        order.reverse();
        order
    }
}

fn move_to_front(mut order: Vec<ObjectId>, first: ObjectId) -> Vec<ObjectId> {
    if let Some(position) = order.iter().position(|&id| id == first) {
        order[..=position].rotate_right(1);
    }
    order
}
