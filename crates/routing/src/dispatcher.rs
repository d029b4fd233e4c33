use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

use babelqueue_envelope::Limits;

use crate::handler::catch_panic;
use crate::{
    BindingError, Event, HandlerResolver, Incoming, Message, Middleware, Next, Observer, Outcome,
    UnknownUrn,
};

/// Decodes a message, finds its handler, runs it, and says what came of it.
#[must_use]
pub struct Dispatcher {
    resolver: Box<dyn HandlerResolver>,
    layers: Vec<Box<dyn Middleware>>,
    observers: Vec<Box<dyn Observer>>,
    unknown_urn: UnknownUrn,
    limits: Limits,
}

impl Dispatcher {
    /// A dispatcher for a [`HandlerMap`](crate::HandlerMap), or a resolver of your own.
    pub fn new(resolver: impl HandlerResolver) -> Self {
        Self {
            resolver: Box::new(resolver),
            layers: Vec::new(),
            observers: Vec::new(),
            unknown_urn: UnknownUrn::default(),
            limits: Limits::default(),
        }
    }

    /// Sets what happens to a URN with no handler. The default is [`UnknownUrn::Fail`].
    pub fn on_unknown_urn(self, unknown_urn: UnknownUrn) -> Self {
        Self {
            unknown_urn,
            ..self
        }
    }

    /// Sets the size and nesting past which a message is dead-lettered unread.
    pub fn with_limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    /// Adds middleware. The first one added is the outermost.
    pub fn layer(mut self, middleware: impl Middleware) -> Self {
        self.layers.push(Box::new(middleware));
        self
    }

    /// Adds an observer of the worker that runs this dispatcher.
    pub fn observe(mut self, observer: impl Observer) -> Self {
        self.observers.push(Box::new(observer));
        self
    }

    /// The limits in force.
    pub fn limits(&self) -> Limits {
        self.limits
    }

    /// Does [`decode`](Self::decode) and then [`run`](Self::run).
    pub async fn dispatch(&self, incoming: Incoming) -> Outcome {
        match self.decode(incoming) {
            Ok(message) => self.run(message).await,
            Err(error) => Outcome::Poison(error),
        }
    }

    /// Decodes and validates a message.
    ///
    /// # Errors
    /// When the body is malformed, over the limits, or of an unsupported schema version.
    pub fn decode(&self, incoming: Incoming) -> Result<Message, babelqueue_envelope::Error> {
        Message::decode(incoming, self.limits)
    }

    /// Resolves the message's handler and runs it. It never panics, whatever the handler does.
    pub async fn run(&self, message: Message) -> Outcome {
        let urn = message.urn();
        let resolved = catch_panic(async { self.resolver.resolve(urn).await })
            .await
            .unwrap_or_else(|text| {
                Err(BindingError::new(
                    urn,
                    format!("the resolver panicked: {text}"),
                ))
            });
        let handler = match resolved {
            Ok(Some(handler)) => handler,
            Ok(None) => return Outcome::UnknownUrn(self.unknown_urn),
            Err(error) => return Outcome::Misconfigured(error),
        };
        match (Next {
            layers: &self.layers,
            handler: &*handler,
        })
        .run(message)
        .await
        {
            Ok(()) => Outcome::Handled,
            Err(error) => Outcome::Failed(error),
        }
    }

    /// Tells the observers. A worker calls this.
    pub fn notify(&self, event: &Event<'_>) {
        for observer in &self.observers {
            // The panic hook has reported it, and a broken observer must not cost any leases.
            _ = catch_unwind(AssertUnwindSafe(|| observer.on_event(event)));
        }
    }
}

impl fmt::Debug for Dispatcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Dispatcher")
            .field("unknown_urn", &self.unknown_urn)
            .field("limits", &self.limits)
            .finish_non_exhaustive()
    }
}
