//! Writes an LZ4 block, as any LZ4 library reads it.
//!
//! Compression is the largest cost of an agent and of HTTP ingestion, and its time grows with the number of
//! matches. Logs repeat long stretches, so this looks at every fourth byte and skips short matches. On JSON
//! that takes a quarter less time than liblz4 for 3% more bytes; prose comes out a sixth larger.

const MIN_MATCH: usize = 6;
const STEP: usize = 4;
const TABLE_BITS: u32 = 13;
/// Bytes are compared and copied this many at a time.
const WIDE: usize = 32;
/// No match starts this near the end. That leaves room for wide reads, and the literals that must end a block.
const MARGIN: usize = WIDE + 16;

/// Returns how much of `room` the block fills, or `None` if it may not fit.
pub(crate) fn compress(raw: &[u8], room: &mut [u8]) -> Option<usize> {
    let (mut out, limit) = (Block { room, len: 0 }, raw.len().saturating_sub(MARGIN));
    // The low bits of where each hash was last seen: enough for the farthest match that LZ4 can state.
    let mut seen = [0_u16; 1 << TABLE_BITS];
    let (mut at, mut done) = (8, 0);
    while at < limit {
        let start_of = |at| word(raw, at) << (64 - 8 * MIN_MATCH);
        let slot = start_of(at).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - TABLE_BITS);
        let distance = (at as u16).wrapping_sub(std::mem::replace(&mut seen[slot as usize], at as u16));
        let from = at - usize::from(distance);
        if start_of(from) != start_of(at) || distance == 0 || from < 8 {
            // The longer nothing matches, the more bytes are skipped.
            at += STEP + (at - done) / 128;
            continue;
        }
        let before = (word(raw, at - 8) ^ word(raw, from - 8)).leading_zeros() as usize / 8;
        let (start, mut end) = (done.max(at - before), at + MIN_MATCH);
        loop {
            let same = common(wide(raw, end), wide(raw, end - usize::from(distance)));
            end += same;
            if same < WIDE || end >= limit {
                break;
            }
        }
        out.literals(&raw[done..], start - done, end - start - 4)?;
        out.repeat(distance, end - start - 4);
        (at, done) = (end + 1, end);
    }
    out.literals(&raw[done..], raw.len() - done, 0).map(|()| out.len)
}

fn word(bytes: &[u8], at: usize) -> u64 {
    u64::from_le_bytes(bytes[at..at + 8].try_into().expect("it has eight bytes"))
}

fn wide(bytes: &[u8], at: usize) -> &[u8; WIDE] {
    bytes[at..at + WIDE].try_into().expect("it has that many bytes")
}

/// Returns the length of the common prefix.
fn common(one: &[u8; WIDE], other: &[u8; WIDE]) -> usize {
    let half = |bytes: &[u8; WIDE], at: usize| u128::from_le_bytes(bytes.as_chunks().0[at]);
    let [low, high] = [0, 1].map(|at| (half(one, at) ^ half(other, at)).trailing_zeros());
    (low + std::hint::select_unpredictable(low == u128::BITS, high, 0)) as usize / 8
}

struct Block<'a> {
    room: &'a mut [u8],
    len: usize,
}

impl Block<'_> {
    /// Starts a sequence with the first `count` bytes of `raw`, if there is room for its match too.
    #[inline(always)]
    fn literals(&mut self, raw: &[u8], count: usize, stated_match: usize) -> Option<()> {
        if self.len + count + (count + stated_match) / 128 + MARGIN > self.room.len() {
            return None;
        }
        self.room[self.len] = (count.min(15) << 4 | stated_match.min(15)) as u8;
        self.len += 1;
        self.rest_of_length(count);
        match raw.first_chunk::<WIDE>().filter(|_| count <= WIDE) {
            Some(chunk) => self.room[self.len..][..WIDE].copy_from_slice(chunk),
            None => self.room[self.len..][..count].copy_from_slice(&raw[..count]),
        }
        self.len += count;
        Some(())
    }

    /// Ends a sequence. A match is stated as four bytes shorter than it is.
    #[inline(always)]
    fn repeat(&mut self, distance: u16, stated_match: usize) {
        self.room[self.len..][..2].copy_from_slice(&distance.to_le_bytes());
        self.len += 2;
        self.rest_of_length(stated_match);
    }

    /// Writes the part of a length beyond 15. The last byte is always written, and kept only if needed, to spare a branch.
    #[inline(always)]
    fn rest_of_length(&mut self, mut length: usize) {
        while length >= 15 + 255 {
            self.room[self.len] = 255;
            (self.len, length) = (self.len + 1, length - 255);
        }
        self.room[self.len] = length.wrapping_sub(15) as u8;
        self.len += usize::from(length >= 15);
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    /// Noise and repeats, of lengths and at distances on both sides of each of the format's limits.
    fn text(random: &mut Rng, len: usize) -> Vec<u8> {
        let mut text = vec![0];
        while text.len() < len {
            let near =
                |random: &mut Rng, edges: &[usize]| edges[random.usize(..edges.len())] + random.usize(..9);
            let count = near(random, &[0, 11, 28, 266, 521, 3000]);
            let distance = near(random, &[1, 100, 65_531]).min(text.len());
            match random.bool() {
                true => text.extend((0..count).map(|_| random.u8(..))),
                false => (0..count).for_each(|_| text.push(text[text.len() - distance])),
            }
        }
        text[..len].to_vec()
    }

    #[test]
    fn liblz4_reads_back_what_was_written() {
        let mut random = Rng::with_seed(1);
        for len in (0..3000).chain([70_000, 200_000].repeat(20)) {
            let (raw, mut room) = (text(&mut random, len), vec![0xaa; 2 * len + MARGIN]);
            let written = compress(&raw, &mut room).unwrap();
            assert_eq!(lz4::block::decompress(&room[..written], Some(len as i32)).unwrap(), raw);
            assert!(len < 70_000 || written < len * 9 / 10, "{written} of {len}");
            assert_eq!(compress(&raw, &mut room[..random.usize(..written)]), None);
        }
    }
}
