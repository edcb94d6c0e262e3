//! Predicting the next key.
//!
//! A stream's events nearly always repeat a few key orders. So for each place in an event, such as
//! "after `user_id`", this remembers the bytes that lately came next, such as `,"event":`, and where
//! they led. One comparison then stands in for the comma, the key, the colon and the lookup.

use std::cmp::Reverse;

use super::block::{EVENTS, Events, select};

const WAYS: usize = 8;
const HEAD: usize = 16;
const MAX_LITERAL: usize = 256;

/// A place between the members of an object.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Place(usize);

impl Place {
    /// Just inside the brace of this route's object.
    pub(super) fn first_in(route: usize) -> Self {
        Self(3 * route)
    }

    /// After this route's value.
    pub(super) fn after(route: usize) -> Self {
        Self(3 * route + 1)
    }

    /// In this route's object, after a member that has no column.
    pub(super) fn after_unknown_in(route: usize) -> Self {
        Self(3 * route + 2)
    }
}

#[derive(Debug, Clone)]
pub(super) struct Guess {
    head: u128,
    mask: u128,
    /// The bytes after the first sixteen.
    tail: Box<[u8]>,
    len: usize,
    pub(super) route: usize,
    /// How often it has lately been right.
    hits: u32,
}

impl Guess {
    #[inline(always)]
    fn fits(&self, text: &[u8], at: usize) -> bool {
        let Some(head) = text.get(at..at + HEAD).and_then(<[u8]>::first_chunk) else { return false };
        let has_head = u128::from_le_bytes(*head) & self.mask == self.head;
        if self.len <= HEAD { has_head } else { has_head && text[at + HEAD..].starts_with(&self.tail) }
    }

    /// Advances the events of a block that match this guess, and returns them.
    #[inline(never)]
    pub(super) fn find(&mut self, text: &[u8], at: &mut [u32; EVENTS], events: Events) -> Events {
        let found = select(events, |event| {
            let fits = self.fits(text, at[event] as usize);
            at[event] += std::hint::select_unpredictable(fits, self.len as u32, 0);
            fits
        });
        self.hits += found.count_ones();
        found
    }
}

#[derive(Debug, Default)]
pub(super) struct Shapes(Vec<Vec<Guess>>);

impl Shapes {
    /// Returns the route and the length of the text at `at`, if that text has been seen at this place before.
    #[inline(always)]
    pub(super) fn predict(&self, place: Place, text: &[u8], at: usize) -> Option<(usize, usize)> {
        self.0.get(place.0)?.iter().find(|guess| guess.fits(text, at)).map(|guess| (guess.route, guess.len))
    }

    pub(super) fn guesses(&mut self, place: Place) -> &mut [Guess] {
        self.0.get_mut(place.0).map_or(&mut [], Vec::as_mut_slice)
    }

    /// Puts the likeliest guesses first, and halves their hit counts.
    pub(super) fn reorder(&mut self) {
        for guesses in &mut self.0 {
            guesses.sort_by_key(|guess| Reverse(guess.hits));
            guesses.iter_mut().for_each(|guess| guess.hits /= 2);
        }
    }

    /// Remembers that `literal` at this place leads to `route`, in place of the oldest of the least likely guesses.
    pub(super) fn learn(&mut self, place: Place, literal: &[u8], route: usize) {
        if literal.len() > MAX_LITERAL {
            return;
        }
        let (start, tail) = literal.split_at(literal.len().min(HEAD));
        let (mut head, mut mask) = ([0; HEAD], [0; HEAD]);
        head[..start.len()].copy_from_slice(start);
        mask[..start.len()].fill(0xff);
        let [head, mask] = [head, mask].map(u128::from_le_bytes);

        self.0.resize(self.0.len().max(place.0 + 1), Vec::new());
        let guesses = &mut self.0[place.0];
        if !guesses.iter().any(|guess| guess.head == head && *guess.tail == *tail) {
            if guesses.len() == WAYS {
                guesses.remove((0..WAYS).rev().min_by_key(|at| guesses[*at].hits).unwrap_or(0));
            }
            guesses.insert(0, Guess { head, mask, tail: tail.into(), len: literal.len(), route, hits: 0 });
        }
    }
}
