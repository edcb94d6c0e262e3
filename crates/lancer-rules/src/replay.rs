//! Judges a complete set of rows: a file, a test, or a stream's past.

use lancer_model::Zone;

use crate::{Cut, Judge, Judged, Moment, Partials, Past, Rule, Timeline};

/// Judges each window from the first that has rows to the last, or the whole as of `now_ms`.
/// Comparisons look at `past`, and at the earlier windows of the same rows.
pub fn judge_all(
    rule: &Rule,
    cut: &Cut,
    zone: &Zone,
    partials: Partials,
    past: Past,
    now_ms: i64,
) -> Vec<Judged> {
    judge_each(rule, cut, zone, partials, past, now_ms).collect()
}

/// [`judge_all`] a window at a time, for a caller that may stop early.
pub fn judge_each<'a>(
    rule: &'a Rule,
    cut: &'a Cut,
    zone: &'a Zone,
    mut partials: Partials,
    mut past: Past,
    now_ms: i64,
) -> Box<dyn Iterator<Item = Judged> + 'a> {
    let mut judge = Judge::default();
    let Some(windows) = cut.windows().filter(|_| partials.rest.error.is_none()) else {
        let moment = Moment { span: now_ms..now_ms, windows: None, zone: zone.clone() };
        return Box::new(std::iter::once(judge.judge(rule, &moment, &partials.rest, &past, None)));
    };
    // A few rows from the future get their own windows, but not all those between now and then.
    let has_past = partials.extent().is_some_and(|(first_ms, _)| first_ms <= now_ms);
    let future = if has_past { partials.windows.split_off(&(now_ms + 1)) } else { Default::default() };
    partials.newest_ms = partials.windows.keys().last().copied();
    let mut timeline = Timeline::default();
    if !partials.is_empty() {
        timeline.absorb(rule, windows, now_ms..now_ms, partials, None);
    }
    timeline.finish(windows);
    let closed = std::iter::from_fn(move || timeline.close(rule, windows, 0))
        .map(|(span, partial, _)| (span, partial));
    let judge = move |(span, partial)| {
        let judged = judge.judge(
            rule,
            &Moment { span, windows: Some(windows.clone()), zone: zone.clone() },
            &partial,
            &past,
            None,
        );
        past.extend(judged.memo.clone());
        judged
    };
    let future = future.into_iter().map(move |(start, partial)| (windows.containing(start), partial));
    Box::new(closed.chain(future).map(judge))
}
