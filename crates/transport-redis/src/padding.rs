//! Trailing JSON whitespace that keeps sorted-set members apart.
//!
//! A sorted set merges identical members, which would lose a message. Peers' parsers ignore the
//! whitespace, and it is taken off again before a handler sees the body. It is [`MARK`], then in
//! base 4 a crash count (8 digits) and a unique number (32).

use bytes::Bytes;

const MARK: &[u8; 8] = b"\t\r \n\r\t\t ";
const DIGITS: &[u8; 4] = b" \t\n\r";
const COUNT_DIGITS: usize = 8;
/// The last digits, which a script fills in with an index.
const INDEX_DIGITS: usize = 6;
pub(crate) const LENGTH: usize = MARK.len() + COUNT_DIGITS + 32;

/// A new padding that records `crashes`.
pub(crate) fn unique(crashes: u16) -> [u8; LENGTH] {
    let mut padding = [0; LENGTH];
    padding[..MARK.len()].copy_from_slice(MARK);
    let mut number = u128::from(crashes) << 64 | u128::from(random());
    for digit in padding[MARK.len()..].iter_mut().rev() {
        *digit = DIGITS[number as usize % 4];
        number /= 4;
    }
    padding
}

/// The start of a padding, for a script to complete.
pub(crate) fn stem() -> Vec<u8> {
    unique(0)[..LENGTH - INDEX_DIGITS].to_vec()
}

/// A stored value without its paddings, and the crashes that they record.
pub(crate) fn strip(mut stored: Bytes) -> (Bytes, u16) {
    let mut crashes = 0;
    while let Some(count) = last_count(&stored) {
        crashes = count.max(crashes);
        stored.truncate(stored.len() - LENGTH);
    }
    (stored, crashes)
}

fn last_count(stored: &[u8]) -> Option<u16> {
    let digits = stored.last_chunk::<LENGTH>()?.strip_prefix(MARK)?;
    let number = digits.iter().try_fold(0u128, |number, digit| {
        Some(number * 4 + DIGITS.iter().position(|known| known == digit)? as u128)
    })?;
    Some((number >> 64) as u16)
}

/// 64 bits that no other process draws. A version 4 UUID fixes a few bits of each half, but never the
/// same ones.
pub(crate) fn random() -> u64 {
    let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
    high ^ low
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stripping_gives_back_the_body_and_the_count_under_any_later_padding() {
        for body in ["", "{}", "{} \n", &" ".repeat(100)] {
            assert_eq!(strip(body.to_owned().into()), (body.to_owned().into(), 0));
            let stored = [body.as_bytes(), &unique(u16::MAX), &unique(0)].concat();
            assert_eq!(strip(stored.into()), (body.to_owned().into(), u16::MAX));
        }
    }
}
