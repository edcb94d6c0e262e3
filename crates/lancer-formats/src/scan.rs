//! Finding the end of a word. Words are too short to repay the setup cost of `memchr`, and a loop over their bytes ends in a
//! branch that the processor cannot predict. So this looks at sixteen bytes at a time.

const ONES: u128 = u128::MAX / 0xff;

/// The position of the first byte that is below `lowest` or is one of `others`, or else the length.
#[inline(always)]
pub(crate) fn until<const N: usize>(text: &str, lowest: u8, others: [u8; N]) -> usize {
    // A borrow can mark bytes after one that matches, but none before it.
    let below = |word: u128, bound: u8| word.wrapping_sub(ONES * u128::from(bound)) & !word & (ONES << 7);
    let (chunks, rest) = text.as_bytes().as_chunks();
    for (number, chunk) in chunks.iter().enumerate() {
        let word = u128::from_le_bytes(*chunk);
        let found = others
            .iter()
            .fold(below(word, lowest), |found, byte| found | below(word ^ (ONES * u128::from(*byte)), 1));
        if found != 0 {
            return 16 * number + found.trailing_zeros() as usize / 8;
        }
    }
    16 * chunks.len()
        + rest.iter().position(|byte| *byte < lowest || others.contains(byte)).unwrap_or(rest.len())
}

/// Splits a text around the first occurrence of an ASCII byte.
#[inline(always)]
pub(crate) fn around(text: &str, byte: u8) -> Option<(&str, &str)> {
    let at = until(text, 0, [byte]);
    Some((&text[..at], text.get(at + 1..)?))
}

#[cfg(test)]
mod tests {
    #[test]
    fn it_finds_what_a_plain_loop_does() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let text: String = (0..random.usize(..50))
                .map(|_| if random.u8(..20) == 0 { random.char('\0'..'é') } else { '!' })
                .collect();
            let expected =
                text.bytes().position(|byte| byte <= b' ' || b"=\"".contains(&byte)).unwrap_or(text.len());
            assert_eq!(super::until(&text, b'!', *b"=\""), expected, "{text:?}");
        }
    }
}
