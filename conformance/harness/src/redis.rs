//! A private Redis or Valkey.

use crate::server::{Recipe, Server, server_methods};
use crate::{Certificates, Signal, free_port, output_of, program, temp_dir};

/// A private Redis or Valkey server.
#[derive(Debug)]
pub struct Redis {
    server: Server,
    port: u16,
    /// The same as `port`, unless that one speaks TLS.
    plain_port: u16,
    password: Option<String>,
}

server_methods!(Redis);

impl Redis {
    /// Starts Redis with no password.
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    /// Starts Redis with extra arguments, such as `["--requirepass", "secret"]`.
    pub fn start_with(args: &[&str]) -> Self {
        Self::launch("redis-server", args)
    }

    /// Starts Valkey with no password.
    pub fn valkey() -> Self {
        Self::launch("valkey-server", &[])
    }

    /// Starts Redis with TLS on [`port`](Self::port). Clients need no certificate.
    pub fn tls(certificates: &Certificates) -> Self {
        let port = free_port();
        let mut redis = Self::start_with(&[
            "--tls-port",
            &port.to_string(),
            "--tls-cert-file",
            &certificates.cert_file().to_string_lossy(),
            "--tls-key-file",
            &certificates.key_file().to_string_lossy(),
            "--tls-auth-clients",
            "no",
        ]);
        redis.port = port;
        redis
    }

    fn launch(server: &str, args: &[&str]) -> Self {
        let port = free_port();
        let mut command = program(server);
        command
            .args(["--bind", "127.0.0.1", "--port", &port.to_string()])
            // A snapshot rule that never fires still makes a clean shutdown save.
            .args(["--save", "31536000 1"])
            .args(args);
        let recipe = Recipe {
            command,
            ready_line: "Ready to accept connections",
            stop_signal: Signal::SIGTERM,
        };
        let password = args.windows(2).find(|pair| pair[0] == "--requirepass");
        Self {
            server: Server::start(temp_dir(), recipe),
            port,
            plain_port: port,
            password: password.map(|pair| pair[1].to_owned()),
        }
    }

    /// `redis://127.0.0.1:PORT`, or `rediss://…` with TLS. It holds no password.
    pub fn url(&self) -> String {
        let scheme = if self.port == self.plain_port {
            "redis"
        } else {
            "rediss"
        };
        format!("{scheme}://127.0.0.1:{}", self.port)
    }

    /// Runs `redis-cli --raw`, logged in. An error reply is returned as text, like any other.
    pub fn cli(&self, args: &[&str]) -> String {
        output_of(
            program("redis-cli")
                .envs(
                    self.password
                        .iter()
                        .map(|password| ("REDISCLI_AUTH", password)),
                )
                .args([
                    "--raw",
                    "-h",
                    "127.0.0.1",
                    "-p",
                    &self.plain_port.to_string(),
                ])
                .args(args),
        )
    }
}
