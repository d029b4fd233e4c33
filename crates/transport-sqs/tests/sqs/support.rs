//! A transport on the emulator, and a plain client that plays its peers.

use std::sync::Arc;
use std::time::Duration;

use aws_sdk_sqs::config::{BehaviorVersion, Builder, Credentials, Region};
use aws_sdk_sqs::types::{MessageAttributeValue, QueueAttributeName};
use aws_sdk_sqs::{Client, Config};
use babelqueue_harness::{Moto, PATIENCE, unique_name};
use babelqueue_transport::admin::{Cursor, Disposal, Section, Stored};
use babelqueue_transport::{
    Action, ConsumeOptions, Consumer, Delivery, Demand, Error, Headers, Outgoing, QueueName,
    Settled, Transport,
};
use babelqueue_transport_sqs::{SqsOptions, SqsTransport};

use crate::spy::Spy;

pub(crate) const URN: &str = "urn:babel:parcels:weighed";
pub(crate) const HOUR: Duration = Duration::from_secs(3600);

/// Everything is given, so the SDK has nothing to look for.
pub(crate) fn config(endpoint: &str) -> Builder {
    Config::builder()
        .behavior_version(BehaviorVersion::latest())
        .credentials_provider(Credentials::new("testing", "hunter2", None, None, "test"))
        .region(Region::new("us-east-1"))
        .endpoint_url(endpoint)
}

pub(crate) fn options() -> SqsOptions {
    SqsOptions::default()
        .with_create_queues(true)
        .with_timeout(PATIENCE)
}

pub(crate) async fn fresh(suffix: &str) -> (SqsTransport, QueueName) {
    let Sqs {
        transport, queue, ..
    } = Sqs::new(suffix, options());
    (transport, queue)
}

pub(crate) fn envelope(n: usize) -> String {
    format!(
        r#"{{"job":"{URN}","trace_id":"trace-{n}","data":{{"n":{n}}},"meta":{{"id":"id-{n}","queue":"parcels","lang":"go","schema_version":1,"created_at":1712345678901}},"attempts":0}}"#
    )
}

pub(crate) fn message(n: usize) -> Outgoing {
    Outgoing::new(envelope(n))
}

pub(crate) fn headers(count: usize) -> Headers {
    (0..count).map(|n| (format!("h{n}"), "v")).collect()
}

pub(crate) fn retry(delay: Duration) -> Action {
    Action::Retry {
        body: envelope(0)
            .replace(r#""attempts":0"#, r#""attempts":1"#)
            .into(),
        attempts: 1,
        delay,
    }
}

pub(crate) fn dead_letter(delivery: &Delivery) -> Action {
    Action::DeadLetter {
        body: delivery.body().clone(),
    }
}

pub(crate) struct Sqs {
    pub(crate) transport: SqsTransport,
    pub(crate) queue: QueueName,
    pub(crate) spy: Spy,
    pub(crate) peer: Client,
}

impl Sqs {
    pub(crate) fn standard() -> Self {
        Self::new("", options())
    }

    pub(crate) fn fifo() -> Self {
        Self::new(".fifo", options())
    }

    pub(crate) fn new(suffix: &str, options: SqsOptions) -> Self {
        Self::with_config(config(&Moto::shared().endpoint()), suffix, options)
    }

    pub(crate) fn with_config(ours: Builder, suffix: &str, options: SqsOptions) -> Self {
        let spy = Spy::default();
        let client = Client::from_conf(ours.interceptor(spy.clone()).build());
        Self {
            transport: SqsTransport::from_client(&client, options),
            queue: format!("{}{suffix}", unique_name("q")).parse().unwrap(),
            spy,
            peer: Client::from_conf(config(&Moto::shared().endpoint()).build()),
        }
    }

    pub(crate) fn dead_name(&self) -> String {
        match self.queue.as_str().strip_suffix(".fifo") {
            Some(base) => format!("{base}-dlq.fifo"),
            None => format!("{}-dlq", self.queue),
        }
    }

    /// Creates a queue as its owner would, and returns its URL.
    pub(crate) async fn create(
        &self,
        name: &str,
        attributes: &[(QueueAttributeName, &str)],
    ) -> String {
        let mut request = self.peer.create_queue().queue_name(name);
        for (name, value) in attributes {
            request = request.attributes(name.clone(), *value);
        }
        request.send().await.unwrap().queue_url.unwrap()
    }

    /// Sends to a standard queue as another SDK would.
    pub(crate) async fn send_as_peer(
        &self,
        body: &str,
        attributes: impl IntoIterator<Item = (&str, &str)>,
    ) {
        let url = self.create(self.queue.as_str(), &[]).await;
        let mut request = self.peer.send_message().queue_url(url).message_body(body);
        for (name, text) in attributes {
            let value = MessageAttributeValue::builder()
                .data_type("String")
                .string_value(text);
            request = request.message_attributes(name, value.build().unwrap());
        }
        request.send().await.unwrap();
    }

    pub(crate) async fn publish(
        &self,
        batch: impl IntoIterator<Item = Outgoing>,
    ) -> Vec<Result<(), Error>> {
        self.transport
            .publish(&self.queue, batch.into_iter().collect())
            .await
    }

    pub(crate) async fn send(&self, batch: impl IntoIterator<Item = Outgoing>) {
        self.publish(batch)
            .await
            .into_iter()
            .for_each(Result::unwrap);
    }

    pub(crate) async fn failure(&self, message: Outgoing) -> Error {
        self.publish([message]).await.remove(0).unwrap_err()
    }

    pub(crate) async fn consume(&self, lease: Duration) -> Result<Reader, Error> {
        self.transport
            .consume(&self.queue, ConsumeOptions::new(lease, 16))
            .await
            .map(Reader)
    }

    pub(crate) async fn reader(&self) -> Reader {
        self.consume(HOUR).await.unwrap()
    }

    pub(crate) async fn dead_cursor(&self) -> Box<dyn Cursor> {
        let admin = self.transport.admin().unwrap();
        admin
            .browse(&self.queue, Section::Dead, false)
            .await
            .unwrap()
    }

    /// Moves every dead letter back with these headers added, and returns the records.
    pub(crate) async fn redrive(&self, added: Headers) -> Vec<Stored> {
        let mut cursor = self.dead_cursor().await;
        let mut records = Vec::new();
        while let page = cursor.next_page(100).await.unwrap()
            && !page.is_empty()
        {
            let moves = page.iter().map(|record| {
                let message = Outgoing::new(record.body().clone()).with_headers(added.clone());
                (
                    record.receipt().clone(),
                    Disposal::Move {
                        queue: self.queue.clone(),
                        message,
                    },
                )
            });
            let results = cursor.dispose(moves.collect()).await;
            assert!(results.into_iter().all(Result::unwrap));
            records.extend(page);
        }
        cursor.finish().await.unwrap();
        records
    }
}

pub(crate) struct Reader(pub(crate) Arc<dyn Consumer>);

impl Reader {
    pub(crate) async fn some(&self, max: usize) -> Vec<Delivery> {
        self.0.reserve(Demand::new(max, PATIENCE)).await.unwrap()
    }

    pub(crate) async fn one(&self) -> Delivery {
        self.some(1).await.pop().expect("a delivery")
    }

    pub(crate) async fn is_empty(&self) -> bool {
        self.0
            .reserve(Demand::new(1, Duration::ZERO))
            .await
            .unwrap()
            .is_empty()
    }

    pub(crate) async fn settle(
        &self,
        delivery: &Delivery,
        action: Action,
    ) -> Result<Settled, Error> {
        self.0
            .settle(vec![(delivery.receipt().clone(), action)])
            .await
            .remove(0)
    }

    pub(crate) async fn finish(&self, delivery: &Delivery, action: Action) {
        assert_eq!(self.settle(delivery, action).await.unwrap(), Settled::Done);
    }
}
