//! Leaving out the erased events that the buffer still holds.

use lancer_buffer::{Content, Entry};
use lancer_decode::Rows;
use lancer_model::Erasure;

use crate::piece::Part;

/// The rows of the events in `parts`, without those that are hidden.
pub(crate) fn without(rows: Rows, hidden: &Erasure, parts: &[(usize, Part)], entries: &[Entry]) -> Rows {
    let (mut erased, mut start) = (Vec::new(), 0);
    for (at, part) in parts {
        if let Content::Events { batch, .. } = &entries[*at].content {
            let producer = batch.header().producer.0;
            let seqs = hidden.between(producer, part.seqs.clone()).iter().map(|event| event.seq);
            let seqs = seqs.filter(|seq| hidden.find(producer, *seq, part.time_ms).is_some());
            erased.extend(seqs.map(|seq| start + (seq - part.seqs.start) as usize));
        }
        start += part.len();
    }
    if erased.is_empty() {
        return rows;
    }
    let has_row = |event: &usize| rows.malformed.binary_search_by_key(event, |bad| bad.event).is_err();
    let keep =
        (0..rows.events()).filter(has_row).map(|event| erased.binary_search(&event).is_err()).collect();
    rows.filter(keep).expect("there is a bit for every row")
}
