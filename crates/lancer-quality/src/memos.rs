//! Loading what a rule remembers of earlier windows.

use std::ops::Range;

use lancer_catalog::Catalog;
use lancer_model::{RuleVersion, Stream};
use lancer_rules::{Memo, Past, Rule};

use crate::judging::Whole;
use crate::{Result, refuse_newer};

/// The approximate limit on the stored history that a rule's detectors learn from. The newest history is used.
const MAX_LESSON_BYTES: usize = 8 << 20;

/// Loads the memos that may be needed to judge these windows, and the newest memos in the `lessons` range.
pub(crate) async fn recall(
    catalog: &Catalog,
    stream: &Stream,
    (version, rule): (&RuleVersion, &Rule),
    whole: &[Whole],
    lessons: Option<Range<i64>>,
) -> Result<Past> {
    let mut ranges: Vec<_> = whole.iter().flat_map(|window| rule.looks_back_to(&window.moment)).collect();
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|later, kept| {
        (later.start <= kept.end + 2 * version.window.ms())
            .then(|| kept.end = kept.end.max(later.end))
            .is_some()
    });
    let mut past = Past::new();
    let mut load = async |starts: Range<i64>| {
        let (memos, mut bytes) =
            (catalog.memos(stream.id, rule.series(Some(version.window)), starts).await?, 0);
        for (start, body) in memos {
            bytes += body.len();
            match Memo::decode(&body) {
                Some(memo) => _ = past.insert(start, memo),
                None => refuse_newer(&body)?,
            }
        }
        Result::Ok(bytes)
    };
    for range in ranges {
        load(range).await?;
    }
    if let Some(Range { start, mut end }) = lessons {
        let (mut bytes, mut page_ms) = (0, 64 * version.windows().length().ms());
        while start < end && bytes < MAX_LESSON_BYTES {
            let more = load(start.max(end - page_ms)..end).await?;
            (bytes, end, page_ms) = (
                bytes + more,
                end - page_ms,
                if more < MAX_LESSON_BYTES / 16 { 2 * page_ms } else { page_ms },
            );
        }
    }
    Ok(past)
}
