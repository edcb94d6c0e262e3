//! Taking numbers off the front of a text.

pub(crate) const POWERS: [i64; 7] = [1, 10, 100, 1000, 10_000, 100_000, 1_000_000];

/// The rest of a text.
#[derive(Clone, Copy)]
pub(crate) struct Digits<'a>(pub(crate) &'a [u8]);

impl Digits<'_> {
    #[inline(always)]
    pub(crate) fn number(&mut self, least: usize, most: usize) -> Option<i64> {
        let (mut value, mut len) = (0_u64, 0);
        while len < most
            && let Some(digit @ b'0'..=b'9') = self.0.get(len)
        {
            (value, len) = (value * 10 + u64::from(digit - b'0'), len + 1);
        }
        self.0 = &self.0[len..];
        i64::try_from(value).ok().filter(|_| len >= least)
    }

    /// A fraction's first `places` digits. The rest are skipped.
    #[inline(always)]
    pub(crate) fn fraction(&mut self, places: u32) -> i64 {
        let before = self.0.len();
        let value = self.number(0, places as usize).unwrap_or(0);
        let scaled = value * POWERS[places as usize - (before - self.0.len())];
        self.0 = &self.0[self.0.iter().take_while(|byte| byte.is_ascii_digit()).count()..];
        scaled
    }

    #[inline(always)]
    pub(crate) fn skip(&mut self, one_of: &[u8]) -> bool {
        let found = self.0.first().is_some_and(|byte| one_of.iter().any(|wanted| wanted == byte));
        self.0 = &self.0[usize::from(found)..];
        found
    }
}
