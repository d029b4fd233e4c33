//! Takes one delivery through the dispatcher and the policy, to the action that settles it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use babelqueue_envelope::{DeadLetter, Envelope};
use babelqueue_producer::in_trace;
use babelqueue_routing::{BindingError, Dispatcher, Ending, Incoming, Lease, Message, Outcome};
use babelqueue_transport::{Action, Capabilities, Delivery, QueueName};
use bytes::Bytes;
use tokio::time::Instant;
use tracing::{debug, error, warn};

use crate::policy::{self, Decision, Standing};
use crate::record::{self, Destination, Failure, shorten};
use crate::{WorkerOptions, timeout};

/// How a delivery is to be settled.
pub(crate) struct Verdict {
    pub(crate) action: Action,
    pub(crate) ending: Ending,
    /// The message and its handler's time, if a handler ran.
    pub(crate) run: Option<(Message, Duration)>,
    pub(crate) broken_binding: Option<BindingError>,
}

impl Verdict {
    pub(crate) fn new(action: Action, ending: Ending) -> Self {
        Self {
            action,
            ending,
            run: None,
            broken_binding: None,
        }
    }

    pub(crate) fn give_back() -> Self {
        Self::new(Action::GiveBack, Ending::GivenBack)
    }

    /// Whether the message is released because its URN is unknown here.
    pub(crate) fn passes_on(&self) -> bool {
        self.ending == Ending::Released && self.run.is_none()
    }
}

/// What can be told of a delivery without running it.
pub(crate) enum Triage {
    Run,
    RunAlone,
    Settle(Verdict),
}

/// All that is needed to handle the messages of one queue.
pub(crate) struct Executor {
    pub(crate) dispatcher: Arc<Dispatcher>,
    pub(crate) options: Arc<WorkerOptions>,
    pub(crate) queue: QueueName,
    pub(crate) capabilities: Capabilities,
}

impl Executor {
    pub(crate) fn triage(&self, delivery: &Delivery) -> Triage {
        let body = delivery.body();
        if let Some(cause) = delivery.rejection() {
            error!(queue = %self.queue, error = ?shorten(cause), "dead-lettering a message unread");
            return Triage::Settle(Verdict::new(
                Action::DeadLetter { body: body.clone() },
                Ending::DeadLettered,
            ));
        }
        let mut envelope = None;
        let standing = policy::standing(delivery, self.options.max_attempts, || {
            envelope = Envelope::decode_with(body.clone(), self.dispatcher.limits()).ok();
            envelope.as_ref().map_or(0, Envelope::attempts)
        });
        match standing {
            Standing::Trusted => Triage::Run,
            Standing::Suspect => Triage::RunAlone,
            Standing::Killer { attempts } => {
                let failure = Failure {
                    reason: if envelope.is_some() {
                        DeadLetter::FAILED
                    } else {
                        DeadLetter::POISON
                    },
                    attempts,
                    error: "its attempts were used up by deliveries that were never settled, as when a worker crashes",
                    exception: Some("WorkerCrash"),
                };
                Triage::Settle(self.dead_letter(body, envelope.as_ref(), &failure))
            }
        }
    }

    pub(crate) fn incoming(&self, delivery: &Delivery, lease: &Lease) -> Incoming {
        let least_attempts = delivery.counted_attempts().max(delivery.earlier_receives());
        let incoming = Incoming::new(self.queue.clone(), delivery.body().clone())
            .with_counts(least_attempts, delivery.crashes())
            .with_lease(lease.clone());
        delivery
            .headers()
            .iter()
            .fold(incoming, |incoming, (name, value)| {
                incoming.with_header(name, value)
            })
    }

    pub(crate) async fn execute(&self, incoming: Incoming) -> Verdict {
        let body = incoming.body().clone();
        let message = match self.dispatcher.decode(incoming) {
            Ok(message) => message,
            Err(cause) => return self.poison(&body, &cause),
        };
        let started = Instant::now();
        let running = in_trace(message.trace_id(), self.dispatcher.run(message.clone()));
        let outcome = match self.options.handler_timeout {
            None => running.await,
            // Boxed so that the task of a worker with no timeout stays small.
            Some(limit) => Box::pin(timeout::backstop(limit, running)).await,
        };
        let mut verdict = self.conclude(&message, &outcome);
        match outcome {
            Outcome::Handled | Outcome::Failed(_) => {
                verdict.run = Some((message, started.elapsed()))
            }
            Outcome::Misconfigured(error) => verdict.broken_binding = Some(error),
            _ => {}
        }
        verdict
    }

    fn conclude(&self, message: &Message, outcome: &Outcome) -> Verdict {
        let (queue, envelope) = (&self.queue, message.envelope());
        let (urn, id) = (|| shorten(message.urn()), || shorten(message.id()));
        match policy::decide(outcome, message.attempts(), &self.options, fastrand::f64()) {
            Decision::Ack => {
                debug!(%queue, urn = ?urn(), id = ?id(), "handled");
                Verdict::new(Action::Ack, Ending::Acknowledged)
            }
            Decision::Discard => {
                warn!(%queue, urn = ?urn(), id = ?id(), "discarding a message whose URN has no handler");
                Verdict::new(Action::Ack, Ending::Discarded)
            }
            Decision::Retry { attempts, delay } => {
                let error = describe(outcome, message).0;
                warn!(%queue, urn = ?urn(), id = ?id(), attempts, ?delay, error = ?shorten(&error), "retrying");
                let body = envelope.with_attempts(attempts).into();
                Verdict::new(
                    Action::Retry {
                        body,
                        attempts,
                        delay,
                    },
                    Ending::Retried,
                )
            }
            Decision::Defer(delay) => {
                debug!(%queue, urn = ?urn(), id = ?id(), ?delay, "deferring");
                Verdict::new(Action::Release { delay }, Ending::Released)
            }
            Decision::PassOn => {
                debug!(%queue, urn = ?urn(), id = ?id(), "releasing a message whose URN has no handler");
                Verdict::new(
                    Action::Release {
                        delay: Duration::ZERO,
                    },
                    Ending::Released,
                )
            }
            Decision::GiveBack => Verdict::give_back(),
            Decision::DeadLetter { reason, attempts } => {
                let (error, exception) = describe(outcome, message);
                let failure = Failure {
                    reason,
                    attempts,
                    error: &error,
                    exception,
                };
                self.dead_letter(envelope.body(), Some(envelope), &failure)
            }
        }
    }

    fn poison(&self, body: &Bytes, cause: &babelqueue_envelope::Error) -> Verdict {
        // An unsupported version still has a count, which its record should repeat.
        let readable = Envelope::decode_with(&body[..], self.dispatcher.limits());
        let attempts = readable.map_or(0, |envelope| envelope.attempts());
        let failure = Failure {
            reason: DeadLetter::POISON,
            attempts,
            error: &cause.to_string(),
            exception: None,
        };
        self.dead_letter(body, None, &failure)
    }

    fn dead_letter(
        &self,
        body: &Bytes,
        envelope: Option<&Envelope<Bytes>>,
        failure: &Failure<'_>,
    ) -> Verdict {
        error!(
            queue = %self.queue,
            urn = ?shorten(envelope.map(Envelope::urn).unwrap_or_default()),
            id = ?shorten(envelope.and_then(Envelope::id).unwrap_or_default()),
            reason = failure.reason,
            attempts = failure.attempts,
            error = ?shorten(failure.error),
            "dead-lettering"
        );
        let to = Destination {
            queue: self.queue.as_str(),
            lang: &self.options.lang,
            limits: self.dispatcher.limits(),
            broker_max_bytes: self.capabilities.max_message_bytes().unwrap_or(usize::MAX),
        };
        let body = record::dead_letter(body, envelope, failure, &to);
        Verdict::new(Action::DeadLetter { body }, Ending::DeadLettered)
    }
}

/// The text and the type of a failure.
fn describe(outcome: &Outcome, message: &Message) -> (String, Option<&'static str>) {
    match outcome {
        Outcome::Failed(error) => {
            // An error's `Display` is the user's code too.
            let text = catch_unwind(AssertUnwindSafe(|| error.to_string()));
            (
                text.unwrap_or_else(|_| "printing the error panicked".to_owned()),
                Some(error.exception()),
            )
        }
        _ => (
            format!("no handler is registered for {}", shorten(message.urn())),
            None,
        ),
    }
}
