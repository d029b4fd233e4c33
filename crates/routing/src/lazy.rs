use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use tokio::sync::OnceCell;

use crate::handler::catch_panic;
use crate::{BindingError, BoxError, Handler};

/// A handler that is built when its first message arrives. Any handler with a `Default` is one already.
#[async_trait]
pub trait LazyHandler: Handler + Sized {
    /// Builds the handler. It is not tried again: an error stops the worker.
    async fn build() -> Result<Self, BoxError>;
}

#[async_trait]
impl<H: Handler + Default> LazyHandler for H {
    async fn build() -> Result<Self, BoxError> {
        Ok(Self::default())
    }
}

type Build = dyn Fn() -> BoxFuture<'static, Result<Arc<dyn Handler>, BoxError>> + Send + Sync;

/// Builds a handler once, however many messages race for it, and remembers a failure too.
pub(crate) struct Lazy {
    build: Box<Build>,
    built: OnceCell<Result<Arc<dyn Handler>, BindingError>>,
}

impl Lazy {
    pub(crate) fn new<H, Fut>(build: impl Fn() -> Fut + Send + Sync + 'static) -> Self
    where
        H: Handler,
        Fut: Future<Output = Result<H, BoxError>> + Send + 'static,
    {
        let build: Box<Build> = Box::new(move || {
            let building = build();
            Box::pin(async move { Ok(Arc::new(building.await?) as Arc<dyn Handler>) })
        });
        Self {
            build,
            built: OnceCell::new(),
        }
    }

    pub(crate) async fn get(&self, urn: &str) -> Result<Arc<dyn Handler>, BindingError> {
        let build = || async {
            catch_panic(async { (self.build)().await })
                .await
                .unwrap_or_else(|text| Err(format!("building it panicked: {text}").into()))
                .map_err(|cause| BindingError::new(urn, cause))
        };
        self.built.get_or_init(build).await.clone()
    }
}
