//! Any executable as a handler.

mod child;
mod environment;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{fmt, io};

use async_trait::async_trait;
use babelqueue_routing::{
    BindingError, Handler, HandlerError, HandlerResolver, HandlerResult, Message,
};
use tokio::process::Command;

use self::child::Child;

/// How long a message is put off when the system is short of processes, files or memory.
const SHORTAGE_PAUSE: Duration = Duration::from_secs(1);

/// Runs a program for each message, with no shell: a [`HandlerResolver`] for a dispatcher.
///
/// The program gets `data` on its standard input and the ids in `BABELQUEUE_*` variables. Exit status 0
/// acknowledges. Any other is a failure, whose error is the end of the program's standard error.
///
/// On Unix it leads a process group of its own, so Ctrl-C does not reach it. When the worker cancels it,
/// at a timeout or the end of a drain, the whole group is killed.
#[derive(Clone)]
#[must_use]
pub struct Program(Arc<Settings>);

#[derive(Clone)]
struct Settings {
    name: OsString,
    path: PathBuf,
    args: Vec<OsString>,
    urns: Vec<String>,
    fatal_exits: Vec<i32>,
    broker_url: Option<String>,
    stdout_to_stderr: bool,
    start_failure: Arc<OnceLock<BindingError>>,
}

impl Program {
    /// Finds a program by its path or on `PATH`. It will handle every URN.
    ///
    /// # Errors
    /// When there is no such executable file.
    pub fn new(
        name: impl Into<OsString>,
        args: impl IntoIterator<Item = impl Into<OsString>>,
    ) -> io::Result<Self> {
        let name = name.into();
        let path = which::which(&name).map_err(|_| {
            let cause = format!("cannot run {name:?}: it is not found, or is not executable");
            io::Error::new(io::ErrorKind::NotFound, cause)
        })?;
        Ok(Self(Arc::new(Settings {
            name,
            path,
            args: args.into_iter().map(Into::into).collect(),
            urns: Vec::new(),
            fatal_exits: Vec::new(),
            broker_url: None,
            stdout_to_stderr: false,
            start_failure: Arc::default(),
        })))
    }

    fn with(mut self, change: impl FnOnce(&mut Settings)) -> Self {
        change(Arc::make_mut(&mut self.0));
        self
    }

    /// Handles only the URNs given this way. The others are unknown to the dispatcher.
    pub fn with_urn(self, urn: impl Into<String>) -> Self {
        self.with(|settings| settings.urns.push(urn.into()))
    }

    /// Dead-letters a message at once when the program exits with this status.
    pub fn with_fatal_exit(self, status: i32) -> Self {
        self.with(|settings| settings.fatal_exits.push(status))
    }

    /// Gives the program `BABELQUEUE_URL`. Otherwise that is taken out of its environment, since it may
    /// hold a password.
    pub fn with_broker_url(self, url: impl Into<String>) -> Self {
        self.with(|settings| settings.broker_url = Some(url.into()))
    }

    /// Sends the program's standard output to this process's standard error, not its standard output.
    pub fn with_stdout_to_stderr(self, redirect: bool) -> Self {
        self.with(|settings| settings.stdout_to_stderr = redirect)
    }

    /// Why the program could not be started, as for a missing interpreter. That spends no attempt, and
    /// stops the worker at its next message; a worker that had no next one returns no error of its own.
    pub fn start_failure(&self) -> Option<&BindingError> {
        self.0.start_failure.get()
    }

    fn command(&self, message: &Message) -> Command {
        let settings = &*self.0;
        let mut command = Command::new(&settings.path);
        command.args(&settings.args).envs(environment::of(message));
        match &settings.broker_url {
            Some(url) => command.env("BABELQUEUE_URL", url),
            None => command.env_remove("BABELQUEUE_URL"),
        };
        if settings.stdout_to_stderr {
            command.stdout(io::stderr());
        }
        command
    }

    fn cannot_start(&self, message: &Message, error: &io::Error) -> HandlerError {
        let name = &self.0.name;
        if child::is_shortage(error) {
            tracing::warn!(program = ?name, %error, "cannot start the program just now");
            return HandlerError::defer(SHORTAGE_PAUSE);
        }
        let cause = format!("cannot run {name:?}: {error}; if it is a script, check its #! line");
        let failure = BindingError::new(message.urn(), cause);
        _ = self.0.start_failure.set(failure);
        HandlerError::defer(Duration::ZERO)
    }

    fn failure(&self, status: ExitStatus, stderr: &str) -> HandlerError {
        let ending = match status.code() {
            Some(code) => format!("exit status {code}"),
            None => format!("killed by {status}"),
        };
        let error = match stderr {
            "" => HandlerError::from(ending),
            _ => HandlerError::from(format!("{ending}: {stderr}")),
        };
        let error = error.with_exception("ProgramFailed");
        match status.code() {
            Some(code) if self.0.fatal_exits.contains(&code) => HandlerError::permanent(error),
            _ => error,
        }
    }
}

#[async_trait]
impl Handler for Program {
    async fn handle(&self, message: Message) -> HandlerResult {
        let child = Child::spawn(self.command(&message))
            .map_err(|error| self.cannot_start(&message, &error))?;
        let (status, stderr) = child.run(message.raw_data().as_bytes()).await?;
        if status.success() {
            return Ok(());
        }
        Err(self.failure(status, &stderr))
    }
}

#[async_trait]
impl HandlerResolver for Program {
    async fn resolve(&self, urn: &str) -> Result<Option<Arc<dyn Handler>>, BindingError> {
        if let Some(failure) = self.start_failure() {
            return Err(failure.clone());
        }
        let urns = &self.0.urns;
        let is_ours = urns.is_empty() || urns.iter().any(|ours| ours == urn);
        Ok(is_ours.then(|| Arc::new(self.clone()) as _))
    }
}

/// Leaves out the arguments and the URL, which may hold secrets.
impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Program")
            .field("path", &self.0.path)
            .finish_non_exhaustive()
    }
}
