//! A container's event that begins in one file and ends in the next, because the runtime rotated between its pieces.
//!
//! The event is sent with the newer file's position, which records how far the older file was read. One write moves both.

use super::Tail;
use super::file::{Followed, Rest};
use super::position::Taken;

impl Tail<'_> {
    /// For a file not yet read, returns the older file of its family whose last lines are unfinished, and those lines.
    pub(super) fn rest_before(&self, at: usize) -> Option<(usize, Rest)> {
        let own = &self.files[at].position;
        if own.offset != own.head.at || own.sent != [0; 2] || own.taken.is_some() {
            return None;
        }
        self.files[..at].iter().enumerate().rev().find_map(|(older, Followed { open, position, .. })| {
            let open = open.as_ref().filter(|open| open.pending.ends_with(b"\n") && open.is_rotated)?;
            (position.is_wrapped() && position.family == own.family).then(|| {
                let sent = position.sent.map(|sent| sent.saturating_sub(position.offset));
                (older, Rest { text: open.pending[position.tail_len()..].to_vec(), sent })
            })
        })
    }

    /// Moves the older file past the lines that the newer one has taken.
    pub(super) fn hand_over(&mut self, older: usize, newer: usize) {
        let Followed { key, open: Some(open), position, .. } = &mut self.files[older] else { return };
        let pending = std::mem::take(&mut open.pending);
        position.offset += (pending.len() - position.tail_len()) as u64;
        position.tail_crc = crc32fast::hash(&pending[pending.len() - position.tail_len()..]);
        let taken = Taken { key: *key, offset: position.offset, tail_crc: position.tail_crc };
        self.files[newer].position.taken = Some(taken);
        self.unsaved.insert(older);
    }

    /// Repeats the handovers after a restart, for older files whose own positions were not saved in time.
    pub(super) fn recall_handovers(&mut self) {
        for Taken { key, offset, tail_crc } in
            Vec::from_iter(self.files.iter().filter_map(|followed| followed.position.taken))
        {
            if let Some(at) =
                self.files.iter().position(|older| older.key == key && older.position.offset < offset)
            {
                (self.files[at].position.offset, self.files[at].position.tail_crc) = (offset, tail_crc);
                self.unsaved.insert(at);
            }
        }
    }
}
