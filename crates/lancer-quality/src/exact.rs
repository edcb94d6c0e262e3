//! The one budget that the exact counts of all of a node's rules share.
//!
//! Each worker and reducer holds a [`Share`]. While the budget is exceeded, the largest holder gives up its largest rule's
//! window, which is then an `error`. So a hog fails, and its small neighbours do not.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use lancer_model::Size;
use lancer_tasks::lock;

#[derive(Debug, Clone)]
pub(crate) struct Budget {
    limit: Size,
    /// What each share holds, by a random key.
    held: Arc<Mutex<HashMap<u64, usize>>>,
}

pub(crate) struct Share(Budget, u64);

impl Budget {
    pub(crate) fn new(limit: Size) -> Self {
        Self { limit, held: Arc::default() }
    }

    pub(crate) fn share(&self) -> Share {
        Share(self.clone(), fastrand::u64(..))
    }
}

impl Share {
    /// Records each rule's memory use. Returns the indexes of the rules that must give up their windows.
    pub(crate) fn settle(&self, mut sizes: Vec<usize>) -> Vec<usize> {
        let (mut held, limit, mut losers) = (lock(&self.0.held), self.0.limit.bytes as usize, Vec::new());
        held.remove(&self.1);
        let (others, largest) =
            held.values().fold((0, 0), |(sum, most), bytes| (sum + bytes, most.max(*bytes)));
        loop {
            let own: usize = sizes.iter().sum();
            // A larger share gives up only when it next has events, so the others may exceed the budget by half.
            let is_over = own + others > if own >= largest { limit } else { limit + limit / 2 };
            match (0..sizes.len()).max_by_key(|at| sizes[*at]).filter(|at| is_over && sizes[*at] > 0) {
                Some(at) => {
                    losers.push(at);
                    sizes[at] = 0;
                }
                None => {
                    held.extend((own > 0).then_some((self.1, own)));
                    return losers;
                }
            }
        }
    }

    /// Returns the error for a rule that must give up its window.
    pub(crate) fn error(&self) -> String {
        format!(
            "the exact counts of all rules need over {} of memory; use `approx_distinct`, a shorter window, or a larger --rule-memory",
            self.0.limit
        )
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        lock(&self.0.held).remove(&self.1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_rules_of_the_largest_share_give_up() {
        let budget = Budget::new(Size { bytes: 100 });
        let (hog, small) = (budget.share(), budget.share());
        assert_eq!(hog.settle(vec![30, 50, 10, 45]), [1]);
        assert_eq!(small.settle(vec![20]), [0; 0]);
        assert_eq!(hog.settle(vec![30, 0, 10, 45]), [3]);
        drop(hog);
        assert_eq!(small.settle(vec![100]), [0; 0]);
    }
}
