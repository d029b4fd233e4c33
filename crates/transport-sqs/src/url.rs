//! Reads `sqs://REGION?option=value`. No error repeats a value, which could be a misplaced secret.

use std::time::Duration;

use babelqueue_transport::Error;
use url::Url;

use crate::SqsOptions;
use crate::options::{MAX_BYTES, MIN_BYTES};
use crate::parcel::is_fifo_id;

#[derive(Debug, PartialEq)]
pub(crate) struct Address {
    pub(crate) region: Option<String>,
    pub(crate) endpoint: Option<String>,
    pub(crate) options: SqsOptions,
}

pub(crate) fn parse(text: &str, options: SqsOptions) -> Result<Address, Error> {
    read(text, options).map_err(|cause| Error::configuration(format_args!("bad SQS URL: {cause}")))
}

fn read(text: &str, options: SqsOptions) -> Result<Address, String> {
    const FORM: &str = "write it as sqs://REGION?option=value";
    let url = Url::parse(text).map_err(|error| format!("{error}; {FORM}"))?;
    if has_credentials(&url) {
        return Err(
            "it cannot hold credentials; they come from the usual AWS configuration".into(),
        );
    }
    let region = url.host_str().unwrap_or_default().to_ascii_lowercase();
    let is_region = region
        .bytes()
        .all(|b| b.is_ascii_alphanumeric() || b == b'-');
    let has_more =
        url.port().is_some() || !["", "/"].contains(&url.path()) || url.fragment().is_some();
    if url.scheme() != "sqs" || !is_region || has_more {
        return Err(format!(
            "{FORM}; a host and a port go in the option `endpoint`"
        ));
    }

    let mut address = Address {
        region: Some(region).filter(|region| !region.is_empty()),
        endpoint: None,
        options,
    };
    for (name, value) in url.query_pairs() {
        let must_be = |what: &str| format!("the option `{name}` must be {what}");
        let flag = || match value.to_ascii_lowercase().as_str() {
            "true" | "1" => Ok(true),
            "false" | "0" => Ok(false),
            _ => Err(must_be("true or false")),
        };
        let options = address.options;
        address.options = match &*name {
            "endpoint" if is_endpoint(&value) => {
                address.endpoint = Some(value.into_owned());
                options
            }
            "endpoint" => return Err(must_be("an http:// or https:// URL with no credentials")),
            "create_queues" => options.with_create_queues(flag()?),
            "content_dedup" => options.with_content_dedup(flag()?),
            "fifo_batches" => options.with_fifo_batches(flag()?),
            "account" if value.len() == 12 && value.bytes().all(|b| b.is_ascii_digit()) => {
                options.with_account(value)
            }
            "account" => return Err(must_be("an account id of 12 digits")),
            "group_id" if is_fifo_id(&value) => options.with_group_id(value),
            "group_id" => {
                return Err(must_be(
                    "1 to 128 ASCII letters, digits or punctuation marks",
                ));
            }
            "max_message_bytes" => match value.parse() {
                Ok(bytes @ MIN_BYTES..=MAX_BYTES) => options.with_max_message_bytes(bytes),
                _ => return Err(must_be(&format!("from {MIN_BYTES} to {MAX_BYTES}"))),
            },
            "timeout" => match value.parse().map(Duration::try_from_secs_f64) {
                Ok(Ok(timeout)) if !timeout.is_zero() => options.with_timeout(timeout),
                _ => return Err(must_be("a positive number of seconds")),
            },
            _ => {
                return Err(format!(
                    "unknown option {name:?}; the options are endpoint, create_queues, account, \
                     group_id, content_dedup, fifo_batches, max_message_bytes and timeout"
                ));
            }
        };
    }
    Ok(address)
}

fn has_credentials(url: &Url) -> bool {
    !url.username().is_empty() || url.password().is_some()
}

fn is_endpoint(text: &str) -> bool {
    Url::parse(text)
        .is_ok_and(|url| ["http", "https"].contains(&url.scheme()) && !has_credentials(&url))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_option_is_read() {
        let url = "SQS://EU-west-1/?endpoint=http://127.0.0.1:9324&create_queues=true&content_dedup=1\
                   &fifo_batches=false&account=123456789012&group_id=a%2Fb&max_message_bytes=2048&timeout=0.5";
        let options = SqsOptions::default()
            .with_create_queues(true)
            .with_content_dedup(true)
            .with_fifo_batches(false)
            .with_account("123456789012")
            .with_group_id("a/b")
            .with_max_message_bytes(2048)
            .with_timeout(Duration::from_millis(500));
        let expected = Address {
            region: Some("eu-west-1".into()),
            endpoint: Some("http://127.0.0.1:9324".into()),
            options,
        };
        assert_eq!(parse(url, SqsOptions::default()).unwrap(), expected);
    }

    #[test]
    fn a_url_overrides_only_the_options_that_it_names() {
        let given = SqsOptions::default()
            .with_group_id("a")
            .with_create_queues(true);
        let expected = Address {
            region: None,
            endpoint: None,
            options: given.clone().with_group_id("b"),
        };
        assert_eq!(parse("sqs://?group_id=b", given).unwrap(), expected);
    }

    #[test]
    fn a_bad_url_is_refused_with_the_cause_and_without_its_secrets() {
        for (url, cause) in [
            ("hunter2", "sqs://REGION"),
            ("redis://hunter2", "sqs://REGION"),
            ("sqs://key:hunter2@us-east-1", "credentials"),
            ("sqs://key:hunter2/x@us-east-1", "sqs://REGION"),
            ("sqs://127.0.0.1:9324", "`endpoint`"),
            ("sqs://us-east-1/orders", "sqs://REGION"),
            (
                "sqs://us-east-1?secret=hunter2",
                "unknown option \"secret\"",
            ),
            (
                "sqs://us-east-1?endpoint=http://a:hunter2@127.0.0.1",
                "`endpoint`",
            ),
            ("sqs://us-east-1?endpoint=localhost:9324", "`endpoint`"),
            ("sqs://us-east-1?create_queues=hunter2", "`create_queues`"),
            ("sqs://us-east-1?account=hunter2", "`account`"),
            ("sqs://us-east-1?group_id=", "`group_id`"),
            (
                "sqs://us-east-1?max_message_bytes=1048577",
                "`max_message_bytes`",
            ),
            ("sqs://us-east-1?timeout=0", "`timeout`"),
            ("sqs://us-east-1?timeout=nan", "`timeout`"),
        ] {
            let error = parse(url, SqsOptions::default()).unwrap_err().to_string();
            assert!(
                error.contains(cause) && !error.contains("hunter2"),
                "{url}: {error}"
            );
        }
    }
}
