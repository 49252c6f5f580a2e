//! A sorted set, as a B-tree. Nodes that shrink are not merged, only dropped once they are empty.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::iter::successors;

const FANOUT: usize = 24;

#[derive(Clone)]
enum Tree<T> {
    Leaf(Vec<T>),
    /// Each child with its greatest element.
    Branch(Vec<(T, Arc<Tree<T>>)>),
}

#[derive(Clone)]
pub struct SortedSet<T>(Option<Arc<Tree<T>>>);

impl<T> Default for SortedSet<T> {
    fn default() -> Self {
        SortedSet(None)
    }
}

impl<T: Ord + Copy> SortedSet<T> {
    /// The elements on each side of a boundary: the last that `is_before` it, and the first that is not.
    #[inline]
    pub fn around(&self, is_before: impl Fn(&T) -> bool) -> (Option<T>, Option<T>) {
        let (mut tree, mut before) = (self.0.as_deref(), None);
        loop {
            match tree {
                None => return (before, None),
                Some(Tree::Leaf(elements)) => {
                    let (left, right) = elements.split_at(elements.partition_point(&is_before));
                    return (left.last().copied().or(before), right.first().copied());
                }
                Some(Tree::Branch(children)) => {
                    let (left, right) = children.split_at(children.partition_point(|child| is_before(&child.0)));
                    (before, tree) = (left.last().map(|child| child.0).or(before), right.first().map(|it| &*it.1));
                }
            }
        }
    }

    /// In order, from the first that is not less than `start`.
    pub fn from(&self, start: T) -> impl Iterator<Item = T> + Clone {
        // Each step is taken only when it is asked for, since most callers stop at the first.
        let mut last = None;
        core::iter::from_fn(move || {
            last = Some(self.around(|&it| last.map_or(it < start, |last| it <= last)).1?);
            last
        })
    }

    pub fn first(&self) -> Option<T> {
        self.around(|_| false).1
    }

    pub fn iter(&self) -> impl Iterator<Item = T> + Clone {
        successors(self.first(), |last| self.around(|it| it <= last).1)
    }

    pub fn insert(&mut self, element: T) {
        let root = self.0.get_or_insert_with(|| Arc::new(Tree::Leaf(Vec::new())));
        if let Some(upper_half) = Arc::make_mut(root).insert(element) {
            let halves = [Arc::clone(root), upper_half].into_iter().filter_map(Tree::into_child);
            *root = Arc::new(Tree::Branch(halves.collect()));
        }
    }

    pub fn remove(&mut self, element: T) {
        if let Some(root) = &mut self.0 {
            Arc::make_mut(root).remove(element);
            self.0.take_if(|root| root.greatest().is_none());
        }
    }
}

impl<T: Ord + Copy> Tree<T> {
    fn greatest(&self) -> Option<T> {
        match self {
            Tree::Leaf(elements) => elements.last().copied(),
            Tree::Branch(children) => children.last().map(|child| child.0),
        }
    }

    fn into_child(self: Arc<Self>) -> Option<(T, Arc<Self>)> {
        Some((self.greatest()?, self))
    }

    /// Returns the upper half, if the node had to be split.
    fn insert(&mut self, element: T) -> Option<Arc<Self>> {
        match self {
            Tree::Leaf(elements) => {
                elements.insert(elements.binary_search(&element).err()?, element);
                (elements.len() > FANOUT).then(|| Arc::new(Tree::Leaf(elements.split_off(FANOUT / 2))))
            }
            Tree::Branch(children) => {
                let position = children.partition_point(|child| child.0 < element).min(children.len() - 1);
                let (greatest, child) = &mut children[position];
                let upper_half = Arc::make_mut(child).insert(element);
                *greatest = child.greatest()?;
                children.insert(position + 1, upper_half?.into_child()?);
                (children.len() > FANOUT).then(|| Arc::new(Tree::Branch(children.split_off(FANOUT / 2))))
            }
        }
    }

    fn remove(&mut self, element: T) {
        match self {
            Tree::Leaf(elements) => elements.retain(|&other| other != element),
            Tree::Branch(children) => {
                let position = children.partition_point(|child| child.0 < element);
                let Some((greatest, child)) = children.get_mut(position) else { return };
                Arc::make_mut(child).remove(element);
                match child.greatest() {
                    Some(now) => *greatest = now,
                    None => drop(children.remove(position)),
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn it_and_its_older_clones_agree_with_the_standard_set() {
        let (mut set, mut model, mut snapshots, mut seed) = (SortedSet::default(), BTreeSet::new(), Vec::new(), 1u64);
        for round in 0..30_000 {
            seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
            let element = (seed >> 33) % 1500;
            // It grows to three levels, shrinks to nothing, and grows again.
            if (3000..27_000).contains(&round) {
                set.remove(element);
                model.remove(&element);
            } else {
                set.insert(element);
                model.insert(element);
            }
            let probe = (seed >> 20) % 1500;
            let expected = (model.range(..probe).next_back().copied(), model.range(probe..).next().copied());
            assert_eq!(set.around(|&it| it < probe), expected);
            snapshots.extend((round % 1000 == 999).then(|| (set.clone(), model.clone())));
        }
        assert!(snapshots.iter().any(|(_, model)| model.is_empty()));
        for (set, model) in snapshots {
            assert!(set.iter().eq(model.iter().copied()) && set.from(700).eq(model.range(700..).copied()));
        }
    }
}
