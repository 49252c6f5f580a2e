//! A map from small numbers, as a radix tree.

use alloc::sync::Arc;

const FANOUT: usize = 16;

type Level<T> = Option<Arc<[T; FANOUT]>>;

#[derive(Clone)]
pub struct IndexMap<T>(Arc<[Level<Level<Option<T>>>]>);

impl<T> Default for IndexMap<T> {
    fn default() -> Self {
        // `Arc::default` would give the loader a writable page of its file.
        IndexMap(Arc::new([]))
    }
}

fn own<T: Clone + Default>(level: &mut Level<T>) -> &mut [T; FANOUT] {
    Arc::make_mut(level.get_or_insert_default())
}

impl<T: Clone> IndexMap<T> {
    #[inline]
    pub fn get(&self, index: usize) -> Option<&T> {
        let branch = self.0.get(index / FANOUT / FANOUT)?.as_ref()?;
        branch[index / FANOUT % FANOUT].as_ref()?[index % FANOUT].as_ref()
    }

    /// The place of a value, which no clone shares.
    pub fn slot(&mut self, index: usize) -> &mut Option<T> {
        let position = index / FANOUT / FANOUT;
        if self.0.len() <= position {
            self.0 = (0..=position).map(|at| self.0.get(at).cloned().flatten()).collect();
        }
        &mut own(&mut own(&mut Arc::make_mut(&mut self.0)[position])[index / FANOUT % FANOUT])[index % FANOUT]
    }

    /// In the order of their indices.
    pub fn values(&self) -> impl Iterator<Item = &T> {
        let leaves = self.0.iter().flatten().flat_map(|branch| branch.iter().flatten());
        leaves.flat_map(|leaf| leaf.iter().flatten())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clone_keeps_its_values_and_shares_those_that_do_not_change() {
        let mut map = IndexMap::default();
        [700, 0, 17].into_iter().for_each(|index| *map.slot(index) = Some(index));
        let before = map.clone();
        (*map.slot(17), *map.slot(18)) = (None, Some(1));
        assert_eq!(before.values().collect::<Vec<_>>(), [&0, &17, &700]);
        assert_eq!([0, 17, 18, 5000].map(|index| map.get(index)), [Some(&0), None, Some(&1), None]);
        assert!([0, 700].into_iter().all(|index| core::ptr::eq(map.get(index).unwrap(), before.get(index).unwrap())));
    }
}
