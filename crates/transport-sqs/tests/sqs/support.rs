use aws_sdk_sqs::config::{BehaviorVersion, Builder, Credentials, Region};
use aws_sdk_sqs::{Client, Config};
use babelqueue_harness::{Moto, unique_name};
use babelqueue_transport::QueueName;
use babelqueue_transport_sqs::{SqsOptions, SqsTransport};

/// Everything is given, so the SDK has nothing to look for.
pub(crate) fn config(endpoint: &str) -> Builder {
    Config::builder()
        .behavior_version(BehaviorVersion::latest())
        .credentials_provider(Credentials::new("testing", "hunter2", None, None, "test"))
        .region(Region::new("us-east-1"))
        .endpoint_url(endpoint)
}
pub(crate) async fn fresh(suffix: &str) -> (SqsTransport, QueueName) {
    let client = Client::from_conf(config(&Moto::shared().endpoint()).build());
    let options = SqsOptions::default()
        .with_create_queues(true)
        .with_timeout(std::time::Duration::from_secs(50));
    (
        SqsTransport::from_client(&client, options),
        format!("{}{suffix}", unique_name("q")).parse().unwrap(),
    )
}
