//! A window that slides: the partials of its last steps.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::state::State;
use crate::{Partial, Rule};

/// The most groups in all the steps of one window together.
const MAX_HELD_GROUPS: usize = 200_000;
const MAX_SKETCH_BYTES: usize = 64 << 20;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Steps {
    /// Each step's start and partial.
    held: VecDeque<(i64, Partial)>,
    /// The start of the first step that it was ever given.
    first_ms: Option<i64>,
}

impl Steps {
    pub(crate) fn is_empty(&self) -> bool {
        self.first_ms.is_none()
    }

    /// Adds the last step of the window that starts at `from_ms`. Returns that window's partial, and whether it lacks its
    /// first steps.
    pub(crate) fn slide(
        &mut self,
        rule: &Rule,
        from_ms: i64,
        (start_ms, step): (i64, &Partial),
    ) -> (Partial, bool) {
        self.held.retain(|(start, _)| (from_ms..start_ms).contains(start));
        self.held.extend((!step.is_empty()).then(|| (start_ms, step.clone())));
        let groups = || self.held.iter().flat_map(|(_, step)| step.groups.values());
        let sketch_bytes: usize = groups().flat_map(|group| &group.states).map(State::sketch_bytes).sum();
        if groups().count() > MAX_HELD_GROUPS || sketch_bytes > MAX_SKETCH_BYTES {
            self.fail(&format!(
                "the sliding window holds over {MAX_HELD_GROUPS} groups, or {} MiB of sketches; make `every` longer, or `by` coarser",
                MAX_SKETCH_BYTES >> 20
            ));
        }
        let mut whole = Partial::default();
        self.held.iter().for_each(|(_, step)| whole.merge(step.clone(), rule));
        let first_ms = self.first_ms.map_or(start_ms, |first_ms| first_ms.min(start_ms));
        (whole, *self.first_ms.insert(first_ms) > from_ms)
    }

    pub(crate) fn exact_bytes(&self) -> usize {
        self.held.iter().map(|(_, step)| step.exact_bytes()).sum()
    }

    /// Drops the rows. The windows that contain them will be errors.
    pub(crate) fn fail(&mut self, error: &str) {
        self.held.iter_mut().for_each(|(_, step)| step.fail(error.to_owned()));
    }
}
