//! Running a program for each of many items, several at a time.

use std::panic::resume_unwind;
use std::sync::Mutex;
use std::{iter, thread};

use crate::output::with_progress;

/// Does `work` for each item, on a thread for each processor. The results are in the items' order.
pub fn in_parallel<T: Sync, R: Send>(doing: &str, items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let queue = Mutex::new(with_progress(doing, items).fuse().enumerate());
    let next = || queue.lock().ok()?.next();
    let drain = || iter::from_fn(next).map(|(at, item)| (at, work(item))).collect::<Vec<_>>();
    let processors = thread::available_parallelism().map_or(1, usize::from);
    let mut results = thread::scope(|scope| {
        // Where no thread can be started, this one does it all.
        let spawn = |_| thread::Builder::new().spawn_scoped(scope, drain).ok();
        let helpers: Vec<_> = (1..processors.min(items.len())).map_while(spawn).collect();
        let mut results = drain();
        results.extend(helpers.into_iter().flat_map(|it| it.join().unwrap_or_else(|cause| resume_unwind(cause))));
        results
    });
    results.sort_by_key(|&(at, _)| at);
    results.into_iter().map(|(_, result)| result).collect()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn the_results_keep_the_items_order() {
        let items: Vec<u64> = (0..40).collect();
        let slowly = |&item: &u64| {
            thread::sleep(Duration::from_micros(item % 3 * 200));
            item
        };
        assert_eq!(in_parallel("copying", &items, slowly), items);
    }
}
