use babelqueue_routing::BindingError;

/// Why a worker could not go on. A broker that is only down is never a reason.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum WorkerError {
    /// An option or a queue name is out of range.
    #[error("invalid worker options: {0}")]
    Options(String),
    /// The broker turned the worker away at its start, as for a wrong password.
    #[error(transparent)]
    Transport(babelqueue_transport::Error),
    /// A handler could not be built. Its message went back uncounted.
    #[error(transparent)]
    Binding(BindingError),
    /// The system refused a thread or a signal handler, or the runtime dropped a handler's task.
    #[error("the worker cannot run: {0}")]
    System(std::io::Error),
}
