//! Child processes and directories that cannot outlive the test process.
//!
//! Destructors do not run for statics or after a kill. So the cleaning up is left to a small shell
//! process that waits for the end of its standard input, which comes when this process is gone.

use std::fs::Permissions;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command, ExitStatus, Stdio};
use std::sync::{LazyLock, Mutex};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use tempfile::TempDir;

use crate::wait_until;

/// A shell, in a process group of its own, that runs `script` once this process has ended.
/// Whatever was written to it until then is in `$input`.
fn undertaker(script: &str) -> Command {
    let mut command = Command::new("sh");
    command
        .args([
            "-c",
            &format!("trap '' HUP TERM; input=$(cat); {script}"),
            "sh",
        ])
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(0);
    command
}

fn pid(child: &Child) -> Pid {
    Pid::from_raw(child.id().cast_signed())
}

/// A child that is killed, with its own children, on drop or when the test process ends.
#[derive(Debug)]
pub struct Process {
    child: Mutex<Child>,
    /// Leads the child's process group, and so keeps the group's id from being reused.
    undertaker: Child,
}

impl Process {
    /// Starts `command`, with whatever standard streams it was given.
    pub fn spawn(command: &mut Command) -> Self {
        let undertaker =
            undertaker("kill -s TERM -- $input 0; sleep 1; kill -s KILL -- $input 0").spawn();
        let undertaker = undertaker.expect("sh starts");
        let child = command.process_group(pid(&undertaker).as_raw()).spawn();
        let child = child.unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
        Self {
            child: Mutex::new(child),
            undertaker,
        }
    }

    /// Extends the guard to the process group of a child that calls `setsid`.
    pub(crate) fn guard_own_group(&self) {
        let mut input = self.undertaker.stdin.as_ref().expect("piped stdin");
        writeln!(input, "-{}", self.id()).expect("sh is reading");
    }

    /// The child's process id.
    pub fn id(&self) -> u32 {
        self.child.lock().unwrap().id()
    }

    /// Takes the child's standard input, which must be piped.
    pub fn stdin(&self) -> ChildStdin {
        self.child
            .lock()
            .unwrap()
            .stdin
            .take()
            .expect("piped stdin")
    }

    /// Takes the child's standard output, which must be piped.
    pub fn stdout(&self) -> ChildStdout {
        self.child
            .lock()
            .unwrap()
            .stdout
            .take()
            .expect("piped stdout")
    }

    /// Takes the child's standard error, which must be piped.
    pub fn stderr(&self) -> ChildStderr {
        self.child
            .lock()
            .unwrap()
            .stderr
            .take()
            .expect("piped stderr")
    }

    /// Sends `signal` to the child, unless it has ended.
    pub fn signal(&self, signal: Signal) {
        let mut child = self.child.lock().unwrap();
        if child.try_wait().expect("the child's status").is_none() {
            kill(pid(&child), signal).expect("the signal is sent");
        }
    }

    /// Kills the child and its own children, and waits for it.
    pub fn kill(&self) {
        // The only possible failure is that they are all gone already.
        let _ = killpg(pid(&self.undertaker), Signal::SIGKILL);
        let mut child = self.child.lock().unwrap();
        // Until the child is reaped, a group with its id can only be its own.
        if let Ok(None) = child.try_wait() {
            let _ = killpg(pid(&child), Signal::SIGKILL);
        }
        let _ = child.wait();
    }

    /// How the child ended, or `None` while it runs.
    pub fn status(&self) -> Option<ExitStatus> {
        self.child
            .lock()
            .unwrap()
            .try_wait()
            .expect("the child's status")
    }

    /// Waits for the child to end, and panics after [`PATIENCE`](crate::PATIENCE).
    #[track_caller]
    pub fn wait(&self) -> ExitStatus {
        wait_until("the process ends", || self.status().is_some());
        self.status().expect("the process has ended")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        let _ = self.undertaker.wait();
    }
}

/// A directory that is removed on drop or when the test process ends.
pub fn temp_dir() -> TempDir {
    static ROOT: LazyLock<(TempDir, Child)> = LazyLock::new(|| {
        let root = TempDir::with_prefix("babelqueue-").expect("a temporary directory");
        // The pause lets the servers that write here die first.
        let undertaker = undertaker(r#"sleep 2; rm -rf "$1""#)
            .arg(root.path())
            .spawn();
        (reachable(root), undertaker.expect("sh starts"))
    });
    reachable(TempDir::new_in(ROOT.0.path()).expect("a temporary directory"))
}

/// Lets a server that runs as another user pass through `dir`, whatever the umask.
fn reachable(dir: TempDir) -> TempDir {
    std::fs::set_permissions(&dir, Permissions::from_mode(0o711)).expect("our own directory");
    dir
}

/// Runs `command` and returns its output without trailing white space. Panics if it fails.
#[track_caller]
pub fn output_of(command: &mut Command) -> String {
    let output = command.output();
    let output = output.unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
    let stdout = String::from_utf8_lossy(&output.stdout);
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.success(),
        "{command:?}: {}\n{stdout}{stderr}",
        output.status
    );
    stdout.trim_end().to_owned()
}
