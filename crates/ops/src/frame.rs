//! A Redis header frame that the transport did not take off.
//!
//! InitPHP cannot read a frame, so it dead-letters the whole of it as `missing_urn`, with the block on the
//! outside. The message within is sound, and must not pass for poison.

use babelqueue_envelope::RawJson;
use babelqueue_transport::Headers;

#[derive(Clone)]
pub(crate) struct Frame {
    pub(crate) headers: Headers,
    pub(crate) body: String,
}

impl Frame {
    pub(crate) fn read(stored: &[u8]) -> Option<Self> {
        let root = RawJson::parse(str::from_utf8(stored).ok()?).ok()?;
        root.get("__bq_frame").filter(|mark| mark.text() == "1")?;
        let headers = root
            .get("headers")
            .into_iter()
            .flat_map(|all| all.members());
        Some(Self {
            headers: headers
                .filter_map(|(name, value)| Some((name, value.as_str()?)))
                .collect(),
            body: root.get("body")?.as_str()?.into_owned(),
        })
    }
}
