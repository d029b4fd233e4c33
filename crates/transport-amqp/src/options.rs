//! The settings of a transport, and their URL form.

use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use babelqueue_transport::Error;
use babelqueue_transport::support::MAX_DURATION;
use lapin::uri::AMQPUri;

const KNOWN_OPTIONS: &str = "compat, ca_file, cert_file, key_file, max_message_bytes, timeout, \
    heartbeat, frame_max, channel_max, auth_mechanism";

/// Whose queue names to use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Compat {
    /// Dead letters go to `<queue>.dlq`, as in the Python and Go SDKs.
    #[default]
    Standard,
    /// Dead letters go to InitPHP's `<queue>.failed`.
    InitPhp,
}

/// How to use the broker. Each setting is also a URL option.
#[derive(Clone, Debug)]
pub struct AmqpOptions {
    pub(crate) initphp: bool,
    pub(crate) ca_file: Option<PathBuf>,
    pub(crate) identity_files: Option<(PathBuf, PathBuf)>,
    pub(crate) max_message_bytes: usize,
    pub(crate) timeout: Duration,
}

impl Default for AmqpOptions {
    fn default() -> Self {
        Self {
            initphp: false,
            ca_file: None,
            identity_files: None,
            max_message_bytes: 16 << 20,
            timeout: Duration::from_secs(10),
        }
    }
}

impl AmqpOptions {
    /// Takes over the options that a URL names, and returns its address.
    pub(crate) fn read_url(&mut self, url: &str) -> Result<AMQPUri, Error> {
        let invalid = |cause: &str| Error::configuration(format!("bad RabbitMQ URL: {cause}"));
        // Part of such a password would be read as a host or an option, and be quoted in an error.
        let after_scheme = url.split_once("://").map_or(url, |(_, rest)| rest);
        let after_host = after_scheme.trim_start_matches(|c| !matches!(c, '/' | '?' | '#'));
        if after_host.contains('@') {
            return Err(invalid(
                "percent-encode '/', '?' and '#' in the user and password, and '@' after the host",
            ));
        }
        let mut uri = AMQPUri::from_str(url).map_err(|cause| invalid(&cause))?;
        if uri.vhost.is_empty() {
            uri.vhost.push('/');
        }
        let query = url.split_once('?').map_or("", |(_, query)| query.trim());
        self.read_query(query).map_err(|cause| invalid(&cause))?;
        Ok(uri)
    }

    fn read_query(&mut self, query: &str) -> Result<(), String> {
        let (mut cert_file, mut key_file) = (None, None);
        for (name, value) in url::form_urlencoded::parse(query.as_bytes()) {
            let expected = |what| format!("{name} must be {what}, not {value:?}");
            match &*name {
                "compat" if value == "initphp" => self.initphp = true,
                "compat" => return Err(expected("initphp")),
                "ca_file" => self.ca_file = Some(PathBuf::from(&*value)),
                "cert_file" => cert_file = Some(PathBuf::from(&*value)),
                "key_file" => key_file = Some(PathBuf::from(&*value)),
                "max_message_bytes" => {
                    let bytes = value.parse().ok().filter(|bytes| *bytes > 0);
                    self.max_message_bytes = bytes.ok_or_else(|| expected("a positive integer"))?;
                }
                "timeout" => {
                    let seconds = value.parse().ok().filter(|seconds| *seconds > 0.0);
                    let seconds: f64 = seconds.ok_or_else(|| expected("seconds above 0"))?;
                    self.timeout = Duration::from_secs_f64(seconds.min(MAX_DURATION.as_secs_f64()));
                }
                // The client has read these.
                "heartbeat" | "frame_max" | "channel_max" | "auth_mechanism" => {}
                _ => return Err(format!("unknown option {name:?}; use {KNOWN_OPTIONS}")),
            }
        }
        if cert_file.is_some() != key_file.is_some() {
            return Err("cert_file and key_file go together".into());
        }
        self.identity_files = cert_file.zip(key_file).or(self.identity_files.take());
        Ok(())
    }

    /// Whose name the dead-letter queue has. In a URL this is `compat=initphp`.
    #[must_use]
    pub fn with_compat(mut self, compat: Compat) -> Self {
        self.initphp = compat == Compat::InitPhp;
        self
    }

    /// Trusts the certificate authorities in this PEM file, beside the system's.
    #[must_use]
    pub fn with_ca_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.ca_file = Some(path.into());
        self
    }

    /// Presents this PEM certificate and key to the broker. In a URL these are `cert_file` and `key_file`.
    #[must_use]
    pub fn with_client_certificate(
        mut self,
        cert_file: impl Into<PathBuf>,
        key_file: impl Into<PathBuf>,
    ) -> Self {
        self.identity_files = Some((cert_file.into(), key_file.into()));
        self
    }

    /// Refuses to send a larger body. Keep it within the broker's `max_message_size`. The default is
    /// 16 MiB.
    #[must_use]
    pub fn with_max_message_bytes(mut self, bytes: usize) -> Self {
        self.max_message_bytes = bytes;
        self
    }

    /// How long to wait for a connection or for one reply of the broker's. The default is 10 s.
    #[must_use]
    pub fn with_timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout.min(MAX_DURATION);
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(url: &str) -> Result<(AMQPUri, AmqpOptions), Error> {
        let mut options = AmqpOptions::default();
        Ok((options.read_url(url)?, options))
    }

    #[test]
    fn a_url_overrides_only_the_options_that_it_names() {
        let mut options = AmqpOptions::default()
            .with_client_certificate("c", "k")
            .with_max_message_bytes(1);
        options.read_url("amqps://h?max_message_bytes=2").unwrap();
        assert_eq!(options.identity_files, Some(("c".into(), "k".into())));
        assert_eq!(options.max_message_bytes, 2);
    }

    #[test]
    fn no_path_a_slash_and_an_encoded_slash_are_the_default_vhost() {
        for (path, vhost) in [("", "/"), ("/", "/"), ("/%2f", "/"), ("/shop", "shop")] {
            for query in ["", "?compat=initphp"] {
                let (uri, _) = read(&format!("amqp://u:p@h:1{path}{query}")).unwrap();
                assert_eq!(uri.vhost, vhost);
            }
        }
    }

    #[test]
    fn options_are_read_from_the_url() {
        let url = "amqps://h?compat=initphp&ca_file=/a%20b.pem&max_message_bytes=9&timeout=0.5&heartbeat=7";
        let (uri, options) = read(url).unwrap();
        assert!(options.initphp);
        assert_eq!(options.ca_file, Some("/a b.pem".into()));
        assert_eq!(options.max_message_bytes, 9);
        assert_eq!(options.timeout, Duration::from_millis(500));
        assert_eq!(uri.query.heartbeat, Some(7));
        let (_, endless) = read("amqp://h?timeout=inf").unwrap();
        assert_eq!(endless.timeout, MAX_DURATION);
    }

    #[test]
    fn a_bad_url_is_refused_with_its_cause_and_without_its_password() {
        for (url, cause) in [
            ("amqp://u:hunter2@h?prefetch=1", "\"prefetch\""),
            ("amqp://u:hunter2@h?compat=laravel", "must be initphp"),
            ("amqp://u:hunter2@h?timeout=NaN", "timeout must be"),
            ("amqp://u:hunter2@h?max_message_bytes=0", "positive"),
            ("amqps://u:hunter2@h?key_file=k", "go together"),
            ("amqp://u:hunter2@h:port", "port"),
            ("amqp://u:1?hunter2@h", "percent-encode"),
            ("amqp://u:1/hunter2@h", "percent-encode"),
            ("http://u:hunter2@h", "scheme"),
        ] {
            let error = read(url).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
            assert!(!error.contains("hunter2"), "{error}");
        }
        let (uri, options) = read("amqp://u:hunter2@h").unwrap();
        let dialer = crate::connection::Dialer::new(uri, options);
        assert!(!format!("{dialer:?}").contains("hunter2"));
    }
}
