//! The JSON wrapper in which the list layout carries headers.

use babelqueue_envelope::{JsonKind, RawJson};
use babelqueue_transport::Headers;
use bytes::Bytes;
use serde_json::{Map, Value};

/// What to store for a body with these headers. `None` when it is not UTF-8, as a frame needs.
pub(crate) fn wrap(body: &Bytes, headers: &Headers) -> Option<Bytes> {
    if headers.is_empty() {
        return Some(body.clone());
    }
    let body = Value::from(std::str::from_utf8(body).ok()?);
    let headers = headers
        .iter()
        .map(|(name, value)| (name.to_owned(), value.into()));
    let headers = Value::Object(Map::from_iter(headers));
    Some(format!(r#"{{"__bq_frame":1,"headers":{headers},"body":{body}}}"#).into())
}

/// The body and headers of a stored value, if it is a frame.
pub(crate) fn unwrap(stored: &[u8]) -> Option<(Bytes, Headers)> {
    // Every SDK starts an envelope this way, which spares nearly all messages the search.
    if stored.starts_with(br#"{"job":"#) {
        return None;
    }
    let text = str::from_utf8(stored).ok();
    let frame = RawJson::parse(text.filter(|text| text.contains(r#""__bq_frame""#))?).ok()?;
    let version = frame.get("__bq_frame")?;
    if version.kind() != JsonKind::Number || version.text() == "0" {
        return None;
    }
    let body = frame.get("body")?.as_str()?.into_owned();
    let mut headers = Headers::new();
    for (name, value) in frame.get("headers").iter().flat_map(RawJson::members) {
        if let Some(value) = value.as_str() {
            headers.insert(name, value);
        }
    }
    Some((body.into(), headers))
}

/// Whether a stored value is a JSON object with this member.
pub(crate) fn has_member(stored: &[u8], name: &str) -> bool {
    let json = str::from_utf8(stored).ok().map(RawJson::parse);
    matches!(json, Some(Ok(json)) if json.get(name).is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_gives_back_its_body_and_headers() {
        let body = Bytes::from("{\"a\":\"é\\n\u{0}\"}");
        let headers = Headers::from_iter([("trace\"parent", "00-\n")]);
        let stored = wrap(&body, &headers).unwrap();
        assert_eq!(unwrap(&stored), Some((body, headers)));
    }

    #[test]
    fn a_value_that_only_resembles_a_frame_is_not_unwrapped() {
        for stored in [
            r#"{"data":{"__bq_frame":1,"body":"x"}}"#,
            r#"{"__bq_frame":1,"body":{}}"#,
            r#"{"__bq_frame":0,"body":"x"}"#,
            r#"{"__bq_frame":1,"body":"x""#,
        ] {
            assert_eq!(unwrap(stored.as_bytes()), None, "{stored}");
        }
    }
}
