//! A connection to the broker, with the progress display and Ctrl-C.

use std::io::{self, IsTerminal};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Once};
use std::time::Duration;

use babelqueue::Transport;
use babelqueue::ops::{Control, Operator, Progress, Stage};
use indicatif::{ProgressBar, ProgressStyle};

use crate::failure::Failure;
use crate::output::note;
use crate::signals::Interrupts;

const REDRAW_EVERY: Duration = Duration::from_millis(100);

pub(crate) struct Session {
    pub(crate) transport: Arc<dyn Transport>,
    pub(crate) operator: Operator,
    pub(crate) control: Control,
    catching: Once,
    is_busy: Arc<AtomicBool>,
}

impl Session {
    pub(crate) async fn open(url: Option<&str>) -> Result<Self, Failure> {
        let url = url.filter(|url| url.contains(':')).ok_or_else(|| {
            Failure::wrong_use(
                "name the broker with --url or BABELQUEUE_URL, such as redis://127.0.0.1:6379",
            )
        })?;
        let transport = babelqueue::connect(url).await.map_err(Failure::new)?;
        let control = Control::new();
        Ok(Self {
            operator: Operator::new(transport.clone()).with_control(control.clone()),
            transport,
            control,
            catching: Once::new(),
            is_busy: Arc::default(),
        })
    }

    /// For a command on messages that are already there. A mistyped SQLite path is then an error, and does
    /// not become a new database whose queues look empty.
    pub(crate) async fn open_existing(url: Option<&str>) -> Result<Self, Failure> {
        let url = url.map(str::trim).unwrap_or_default();
        if !url.to_ascii_lowercase().starts_with("sqlite:") || url.contains("create_tables=") {
            return Self::open(Some(url)).await;
        }
        let joint = if url.contains('?') { '&' } else { '?' };
        Self::open(Some(&format!("{url}{joint}create_tables=false"))).await
    }

    /// Runs an operation that Ctrl-C ends after its current batch, so that it lets go of what it holds and
    /// says how far it got. A second Ctrl-C, or one between operations, ends the process.
    pub(crate) async fn stoppable<T>(&self, operation: impl Future<Output = T>) -> T {
        self.catching.call_once(|| {
            // Without the handler Ctrl-C kills the process, which loses nothing either.
            if let Ok(interrupts) = Interrupts::catch() {
                let (control, is_busy) = (self.control.clone(), self.is_busy.clone());
                tokio::spawn(stop_on_interrupt(interrupts, control, is_busy));
            }
        });
        self.is_busy.store(true, Ordering::SeqCst);
        let result = operation.await;
        self.is_busy.store(false, Ordering::SeqCst);
        result
    }

    /// Like [`stoppable`](Self::stoppable), with progress on standard error if that is a terminal.
    pub(crate) async fn with_progress<T>(&self, operation: impl Future<Output = T>) -> T {
        if !io::stderr().is_terminal() {
            return self.stoppable(operation).await;
        }
        let (bar, control) = (ProgressBar::no_length(), self.control.clone());
        let drawing = tokio::spawn({
            let bar = bar.clone();
            async move {
                while control.pause(REDRAW_EVERY).await.is_ok() {
                    draw(&bar, control.progress());
                }
            }
        });
        let result = self.stoppable(operation).await;
        drawing.abort();
        _ = drawing.await;
        bar.finish_and_clear();
        result
    }
}

async fn stop_on_interrupt(mut interrupts: Interrupts, control: Control, is_busy: Arc<AtomicBool>) {
    interrupts.next().await;
    if is_busy.load(Ordering::SeqCst) {
        control.stop();
        note("stopping after this batch; press Ctrl-C again to quit at once");
        interrupts.next().await;
    }
    std::process::exit(1);
}

fn draw(bar: &ProgressBar, progress: Progress) {
    let template = match (progress.stage(), progress.total()) {
        (_, Some(_)) => "{wide_bar} {human_pos}/{human_len} stored, {eta} left",
        (Stage::Checking, _) => "{spinner} {human_pos} checked",
        (Stage::Taking, _) => "{spinner} {human_pos} done in {elapsed}",
        (Stage::Watching, _) => "{spinner} watching {human_pos} replayed, {elapsed} so far",
        _ => "{spinner} {human_pos} read",
    };
    if let Ok(style) = ProgressStyle::with_template(template) {
        bar.set_style(style);
    }
    bar.update(|state| {
        state.set_pos(progress.done());
        if let Some(total) = progress.total() {
            state.set_len(total);
        }
    });
    bar.tick();
}
