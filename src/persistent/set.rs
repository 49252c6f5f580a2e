//! A sorted set, as a B-tree. Nodes that shrink are not merged, only dropped once they are empty.

use alloc::sync::Arc;
use alloc::vec::Vec;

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

/// For so few elements a scan is faster than a binary search, each of whose steps waits for the last one's load.
#[inline(always)]
fn count_while<T>(elements: &[T], holds: impl Fn(&T) -> bool) -> usize {
    elements.iter().position(|element| !holds(element)).unwrap_or(elements.len())
}

impl<T: Ord + Copy> SortedSet<T> {
    /// The last element that `is_before` a boundary, and the rest of the leaf that has the next one.
    #[inline(always)]
    fn split(&self, is_before: impl Fn(&T) -> bool) -> (Option<&T>, &[T]) {
        let (mut tree, mut before) = (self.0.as_deref(), None);
        loop {
            match tree {
                None => return (before, &[]),
                Some(Tree::Leaf(elements)) => {
                    let (left, right) = elements.split_at(count_while(elements, &is_before));
                    return (left.last().or(before), right);
                }
                Some(Tree::Branch(children)) => {
                    let (left, right) = children.split_at(count_while(children, |child| is_before(&child.0)));
                    (before, tree) = (left.last().map(|child| &child.0).or(before), right.first().map(|it| &*it.1));
                }
            }
        }
    }

    /// The last element that `is_before` a boundary.
    #[inline(always)]
    pub fn last_where(&self, is_before: impl Fn(&T) -> bool) -> Option<&T> {
        self.split(is_before).0
    }

    /// In order, from the first element that `is_before` does not hold for.
    #[inline]
    pub fn after(&self, is_before: impl Fn(&T) -> bool) -> impl Iterator<Item = T> + Clone {
        let (mut leaf, mut last) = (self.split(is_before).1, None);
        core::iter::from_fn(move || {
            if leaf.is_empty() {
                leaf = last.map(|last| self.split(|it| it <= last).1)?;
            }
            last = leaf.split_off_first();
            last.copied()
        })
    }

    /// Whether neither has changed since one was cloned from the other.
    pub fn is_same(&self, other: &Self) -> bool {
        self.0.as_ref().map(Arc::as_ptr) == other.0.as_ref().map(Arc::as_ptr)
    }

    pub fn first(&self) -> Option<T> {
        self.iter().next()
    }

    pub fn iter(&self) -> impl Iterator<Item = T> + Clone {
        self.after(|_| false)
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
            assert_eq!((set.last_where(|&it| it < probe).copied(), set.after(|&it| it < probe).next()), expected);
            snapshots.extend((round % 1000 == 999).then(|| (set.clone(), model.clone())));
        }
        assert!(snapshots.iter().any(|(_, model)| model.is_empty()));
        for (set, model) in snapshots {
            assert!(set.iter().eq(model.iter().copied()) && set.after(|&it| it < 700).eq(model.range(700..).copied()));
        }
    }
}
