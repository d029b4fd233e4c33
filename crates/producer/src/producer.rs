use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use babelqueue_envelope::{EnvelopeBuilder, Job, LANG, Limits};
use babelqueue_transport::{Error, Headers, Outgoing, QueueName, Transport};
use serde::Serialize;
use uuid::Uuid;

use crate::middleware::AfterSend;
use crate::{Draft, Prepared, SendError, SendMiddleware, Sending, Sent, current_trace_id};

const DEFAULT_DEADLINE: Duration = Duration::from_secs(10);

/// Sends messages. It is cheap to clone, and many tasks can share one.
///
/// A send returns within its deadline, as stored, not stored or of unknown outcome: see [`SendError`].
#[derive(Clone)]
#[must_use]
pub struct Producer {
    transport: Arc<dyn Transport>,
    default_queue: Result<QueueName, Error>,
    lang: Arc<str>,
    limits: Limits,
    deadline: Duration,
    layers: Vec<Arc<dyn SendMiddleware>>,
}

/// The messages of one batch that go to one queue, with their places in the batch.
struct Bound {
    queue: QueueName,
    places: Vec<usize>,
    messages: Vec<Outgoing>,
}

impl Producer {
    /// A producer that sends to `default_queue` unless a message names another.
    pub fn new(transport: impl Transport + 'static, default_queue: impl AsRef<str>) -> Self {
        Self {
            transport: Arc::new(transport),
            default_queue: QueueName::new(default_queue.as_ref()),
            lang: LANG.into(),
            limits: Limits::default(),
            deadline: DEFAULT_DEADLINE,
            layers: Vec::new(),
        }
    }

    /// Sets `meta.lang`, for fleets whose validators do not know `rust`.
    pub fn with_lang(self, lang: &str) -> Self {
        Self {
            lang: lang.into(),
            ..self
        }
    }

    /// Sets the size and nesting past which a message is refused.
    pub fn with_limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    /// Sets how long a send or a batch may take before its outcome is unknown. The default is 10 s.
    pub fn with_deadline(self, deadline: Duration) -> Self {
        Self { deadline, ..self }
    }

    /// Adds middleware. It runs in the order in which it was added.
    pub fn layer(mut self, middleware: impl SendMiddleware) -> Self {
        self.layers.push(Arc::new(middleware));
        self
    }

    /// Sends any serde value that becomes a JSON object.
    ///
    /// # Errors
    /// A blank URN, data that is not an object and a non-finite number are refused before anything is
    /// sent. Otherwise the error tells whether the broker may have stored the message.
    pub async fn send<T: Serialize + ?Sized>(
        &self,
        urn: &str,
        data: &T,
    ) -> Result<Sent, SendError> {
        self.send_draft(Draft::new(urn, data)).await
    }

    /// Sends a value under the URN that its type names.
    ///
    /// # Errors
    /// As for [`send`](Self::send).
    pub async fn send_job<J: Job + Serialize>(&self, job: &J) -> Result<Sent, SendError> {
        self.send_draft(Draft::job(job)).await
    }

    /// Sends raw JSON, or a message with a queue, trace id, delay or headers of its own.
    ///
    /// # Errors
    /// As for [`send`](Self::send).
    pub async fn send_draft(&self, draft: Draft) -> Result<Sent, SendError> {
        self.send_batch([draft]).await.swap_remove(0)
    }

    /// Sends many messages in as few calls as the broker allows, and returns a result for each, in order.
    /// One bad message does not hold back the others.
    pub async fn send_batch(
        &self,
        drafts: impl IntoIterator<Item = Draft>,
    ) -> Vec<Result<Sent, SendError>> {
        let mut results = Vec::new();
        let mut callbacks = Vec::new();
        let mut bound: Vec<Bound> = Vec::new();
        for (place, draft) in drafts.into_iter().enumerate() {
            let mut after_send = Vec::new();
            results.push(self.encode(draft, &mut after_send).map(
                |Prepared {
                     queue,
                     outgoing,
                     ids,
                 }| {
                    let found = bound
                        .iter()
                        .position(|other| other.queue == queue)
                        .unwrap_or_else(|| {
                            bound.push(Bound {
                                queue,
                                places: Vec::new(),
                                messages: Vec::new(),
                            });
                            bound.len() - 1
                        });
                    bound[found].places.push(place);
                    bound[found].messages.push(outgoing);
                    ids
                },
            ));
            callbacks.extend(
                after_send
                    .into_iter()
                    .rev()
                    .map(|callback| (place, callback)),
            );
        }

        let publishing = bound.into_iter().map(|bound| self.publish(bound));
        for (place, error) in futures_util::future::join_all(publishing)
            .await
            .into_iter()
            .flatten()
        {
            if let Ok(ids) = &mut results[place] {
                results[place] = Err(SendError::from_transport(
                    &error,
                    std::mem::take(&mut ids.id),
                ));
            }
        }
        for (place, callback) in callbacks {
            callback(results[place].as_ref());
        }
        results
    }

    /// Runs the middleware and encodes the message, without storing it.
    ///
    /// # Errors
    /// When the message is refused.
    pub fn prepare(&self, draft: Draft) -> Result<Prepared, SendError> {
        let mut after_send = Vec::new();
        let prepared = self.encode(draft, &mut after_send);
        for callback in after_send.into_iter().rev() {
            callback(prepared.as_ref().map(Prepared::ids));
        }
        prepared
    }

    /// Returns the places that failed.
    async fn publish(
        &self,
        Bound {
            queue,
            places,
            messages,
        }: Bound,
    ) -> Vec<(usize, Error)> {
        let published =
            tokio::time::timeout(self.deadline, self.transport.publish(&queue, messages)).await;
        let mut answers = published.unwrap_or_default().into_iter();
        let unanswered = || {
            Error::unknown_outcome(format_args!(
                "queue {queue:?}: the broker did not answer within {:?}",
                self.deadline
            ))
        };
        let failure = |place| {
            Some((
                place,
                answers.next().unwrap_or_else(|| Err(unanswered())).err()?,
            ))
        };
        places.into_iter().filter_map(failure).collect()
    }

    fn encode(&self, draft: Draft, after_send: &mut Vec<AfterSend>) -> Result<Prepared, SendError> {
        let queue = draft
            .queue
            .as_deref()
            .map_or_else(|| self.default_queue.clone(), QueueName::new);
        let mut message = Sending {
            urn: draft.urn,
            data: draft.data?,
            queue: queue.map_err(SendError::refused)?,
            id: draft.id.unwrap_or_else(fresh_id),
            trace_id: draft
                .trace_id
                .or_else(|| current_trace_id().map(|inherited| inherited.trim().to_owned())),
            headers: draft.headers,
            optional_headers: Headers::new(),
            after_send: Vec::new(),
        };
        let layered = self
            .layers
            .iter()
            .try_for_each(|layer| layer.before_send(&mut message));
        *after_send = message.after_send;
        layered.map_err(SendError::refused)?;

        let ids = Sent {
            id: message.id,
            trace_id: message.trace_id.unwrap_or_else(fresh_id),
        };
        let envelope = EnvelopeBuilder::new(&message.urn, &message.data)
            .trace_id(&ids.trace_id)
            .id(&ids.id)
            .queue(message.queue.as_str())
            .lang(&self.lang)
            .created_at(now_millis())
            .limits(self.limits);
        let envelope = draft
            .meta
            .iter()
            .fold(envelope, |envelope, (key, json)| envelope.meta(key, json));
        let mut outgoing = Outgoing::new(envelope.encode().map_err(SendError::refused)?)
            .with_headers(message.headers)
            .with_optional_headers(message.optional_headers)
            .with_delay(draft.delay);
        if let Some(group) = draft.group {
            outgoing = outgoing.with_group(group);
        }
        Ok(Prepared {
            queue: message.queue,
            outgoing,
            ids,
        })
    }
}

fn fresh_id() -> String {
    Uuid::new_v4()
        .hyphenated()
        .encode_lower(&mut Uuid::encode_buffer())
        .to_owned()
}

fn now_millis() -> i64 {
    let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    since_epoch.as_millis().try_into().unwrap_or(i64::MAX)
}

impl fmt::Debug for Producer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Producer")
            .field("transport", &self.transport)
            .field("default_queue", &self.default_queue)
            .finish_non_exhaustive()
    }
}
