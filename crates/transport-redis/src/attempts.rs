//! Changes the digits of an envelope's `attempts` and nothing else.
//!
//! Laravel counts a delivery by storing the reserved job with `attempts` raised. It re-encodes the job
//! to do so, which rounds large integers, so this library splices the text instead.

use babelqueue_envelope::RawJson;
use bytes::Bytes;

/// `body` with `change` added to its count. One that has no such count is returned as it is.
pub(crate) fn shifted(body: Bytes, change: i64) -> Bytes {
    if change == 0 {
        return body;
    }
    spliced(&body, change, &[]).map_or(body, Bytes::from)
}

/// The same as [`shifted`] followed by `padding`, in one copy.
pub(crate) fn shifted_and_padded(body: &[u8], change: i64, padding: &[u8]) -> Vec<u8> {
    spliced(body, change, padding).unwrap_or_else(|| [body, padding].concat())
}

fn spliced(body: &[u8], change: i64, padding: &[u8]) -> Option<Vec<u8>> {
    let attempts = RawJson::parse(str::from_utf8(body).ok()?)
        .ok()?
        .get("attempts")?;
    let count = i64::try_from(attempts.text().parse::<u64>().ok()?).ok()?;
    let digits = count.saturating_add(change).max(0).to_string();
    let (before, after) = (&body[..attempts.span().start], &body[attempts.span().end..]);
    Some([before, digits.as_bytes(), after, padding].concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_top_level_count_changes_and_the_change_can_be_undone() {
        let body = r#"{ "attempts" : 9, "data":{"attempts":1,"id":9007199254740993,"a":[]}}"#;
        let raised = shifted(body.into(), 1);
        assert_eq!(raised, body.replace(": 9,", ": 10,"));
        assert_eq!(shifted(raised, -1), body);
    }

    #[test]
    fn a_body_without_a_plain_count_is_left_alone() {
        for body in ["", "[1]", "{}", r#"{"attempts":-1}"#, r#"{"attempts":"1"}"#] {
            assert_eq!(shifted(body.into(), 1), body);
        }
        let largest = format!(r#"{{"attempts":{}}}"#, i64::MAX);
        assert_eq!(shifted(largest.clone().into(), 1), largest);
    }
}
