use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use aws_config::{BehaviorVersion, Region};
use aws_sdk_sqs::Client;
use babelqueue_transport::admin::Admin;
use babelqueue_transport::{
    Capabilities, ConsumeOptions, Consumer, Error, Feature, Outgoing, QueueName, Transport,
};

use crate::api::Api;
use crate::consumer::SqsConsumer;
use crate::parcel::{MAX_DELAY, Origin, Parcel};
use crate::queue::{Queue, is_fifo};
use crate::{SqsOptions, url};

/// How much of a message's size is set aside for its attributes.
const ATTRIBUTE_ROOM: usize = 8 * 1024;

/// Queues on Amazon SQS. Clones share their connections.
#[derive(Clone)]
pub struct SqsTransport {
    api: Api,
}

impl SqsTransport {
    /// Opens `sqs://REGION?option=value`, with credentials from the usual AWS configuration, which also
    /// gives the region when the URL has none.
    ///
    /// The options are `endpoint` and those of [`SqsOptions`]. No request is made until a queue is used.
    ///
    /// # Errors
    /// When the URL is malformed or has an unknown option.
    pub async fn connect(url: &str) -> Result<Self, Error> {
        Self::connect_with(url, SqsOptions::default()).await
    }

    /// Like [`connect`](Self::connect), starting from `options`. An option in the URL wins.
    ///
    /// # Errors
    /// As for [`connect`](Self::connect).
    pub async fn connect_with(url: &str, options: SqsOptions) -> Result<Self, Error> {
        let address = url::parse(url, options)?;
        let mut loader = aws_config::defaults(BehaviorVersion::latest());
        if let Some(region) = address.region {
            loader = loader.region(Region::new(region));
        }
        // Set on the loader, the endpoint would also take the requests that fetch credentials.
        let mut config = aws_sdk_sqs::config::Builder::from(&loader.load().await);
        if let Some(endpoint) = address.endpoint {
            config = config.endpoint_url(endpoint);
        }
        Ok(Self {
            api: Api::new(&config.build(), address.options),
        })
    }

    /// Uses the configuration of a ready client, interceptors included. Its retries are turned off, and
    /// [`SqsOptions::with_timeout`] replaces its timeouts, except that for connecting.
    ///
    /// Each consumer opens connections of its own, unless the client was given a custom HTTP client.
    pub fn from_client(client: &Client, options: SqsOptions) -> Self {
        Self {
            api: Api::new(client.config(), options),
        }
    }
}

#[async_trait]
impl Transport for SqsTransport {
    async fn publish(&self, queue: &QueueName, batch: Vec<Outgoing>) -> Vec<Result<(), Error>> {
        let queue = match Queue::new(queue) {
            Ok(queue) => queue,
            Err(error) => return vec![Err(error); batch.len()],
        };
        let build = |message| Parcel::build(&queue, &message, Origin::New, self.api.options());
        let parcels = batch.into_iter().map(build).collect();
        self.api.send(&queue, parcels).await
    }

    async fn consume(
        &self,
        queue: &QueueName,
        options: ConsumeOptions,
    ) -> Result<Arc<dyn Consumer>, Error> {
        let api = self.api.with_own_connections();
        Ok(Arc::new(
            SqsConsumer::open(api, Queue::new(queue)?, options.lease()).await?,
        ))
    }

    fn capabilities(&self, queue: &QueueName) -> Capabilities {
        let limit = self.api.options().max_message_bytes;
        let any = Capabilities::all()
            .without(Feature::BinaryBodies)
            .without(Feature::RetryRewritesBody)
            .with_max_message_bytes(limit - ATTRIBUTE_ROOM.min(limit / 2));
        if is_fifo(queue.as_str()) {
            any.without(Feature::Delay)
                .without(Feature::UncountedRelease)
        } else {
            any.without(Feature::Order)
                .without(Feature::GiveBackInPlace)
                .with_max_delay(MAX_DELAY)
        }
    }

    fn admin(&self) -> Option<&dyn Admin> {
        Some(&self.api)
    }
}

impl fmt::Debug for SqsTransport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SqsTransport")
            .field("region", &self.api.region())
            .field("options", self.api.options())
            .finish_non_exhaustive()
    }
}
