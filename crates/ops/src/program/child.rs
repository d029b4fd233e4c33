//! One run of a program.

use std::io;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{ChildStderr, Command};
use tokio::sync::watch;

/// With the exit status in front, this fits the 4 KiB that a dead letter keeps of an error.
const TAIL_BYTES: usize = 3072;
/// How long standard error may stay open after the exit, as when the program left something running.
const LINGER: Duration = Duration::from_secs(1);

/// A running program. Dropping it kills the program and whatever that started.
pub(super) struct Child(tokio::process::Child);

impl Child {
    pub(super) fn spawn(mut command: Command) -> io::Result<Self> {
        command
            .stdin(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true);
        #[cfg(unix)]
        command.process_group(0);
        command.spawn().map(Self)
    }

    /// Returns how the program ended, and the end of its standard error.
    pub(super) async fn run(mut self, input: &[u8]) -> io::Result<(ExitStatus, String)> {
        let (keep, tail) = watch::channel(Vec::new());
        let relay = self
            .0
            .stderr
            .take()
            .map(|pipe| tokio::spawn(relay(pipe, keep)));
        let stdin = self.0.stdin.take();
        let feed = async move {
            if let Some(mut stdin) = stdin {
                // A program need not read its input; its exit status alone decides.
                _ = stdin.write_all(input).await;
            }
            std::future::pending().await
        };
        let status = tokio::select! {
            status = self.0.wait() => status?,
            never = feed => never,
        };
        if let Some(relay) = relay {
            _ = tokio::time::timeout(LINGER, relay).await;
        }
        let text = String::from_utf8_lossy(&tail.borrow()).into_owned();
        let from = text.len().saturating_sub(TAIL_BYTES);
        let end = (from..=text.len()).find_map(|from| text.get(from..));
        Ok((status, end.unwrap_or_default().trim().to_owned()))
    }
}

#[cfg(unix)]
impl Drop for Child {
    fn drop(&mut self) {
        use nix::sys::signal::{Signal, killpg};

        // There is an id only until the program is reaped, so the group cannot be someone else's.
        if let Some(id) = self.0.id() {
            _ = killpg(
                nix::unistd::Pid::from_raw(id.cast_signed()),
                Signal::SIGKILL,
            );
        }
    }
}

/// Copies the program's standard error to ours, and keeps its end.
async fn relay(mut pipe: ChildStderr, tail: watch::Sender<Vec<u8>>) {
    // Three more than the tail, so that a character cut in two falls outside it.
    const KEPT: usize = TAIL_BYTES + 3;
    let (mut ours, mut buffer) = (tokio::io::stderr(), vec![0; 8192]);
    while let Ok(length @ 1..) = pipe.read(&mut buffer).await {
        tail.send_modify(|tail| {
            tail.extend_from_slice(&buffer[..length]);
            tail.drain(..tail.len().saturating_sub(KEPT));
        });
        _ = ours.write_all(&buffer[..length]).await;
    }
    _ = ours.flush().await;
}

/// Whether a start failed for want of something that comes back by itself.
pub(super) fn is_shortage(error: &io::Error) -> bool {
    use io::ErrorKind::{ExecutableFileBusy, OutOfMemory, WouldBlock};

    #[cfg(unix)]
    if let Some(nix::libc::EMFILE | nix::libc::ENFILE) = error.raw_os_error() {
        return true;
    }
    matches!(error.kind(), WouldBlock | OutOfMemory | ExecutableFileBusy)
}
