//! A private PostgreSQL cluster.

use std::os::unix::process::CommandExt;
use std::sync::LazyLock;

use nix::unistd::{Uid, User};

use crate::server::{Recipe, Server, server_methods};
use crate::{Signal, free_port, output_of, program, temp_dir, unique_name};

const PASSWORD: &str = "pg-secret";

/// A private PostgreSQL server, with the superuser `babelqueue`, who needs a password.
#[derive(Debug)]
pub struct Postgres {
    server: Server,
    port: u16,
}

server_methods!(Postgres);

impl Postgres {
    /// Starts a server that does not wait for the disk.
    pub fn start() -> Self {
        Self::start_with(&["-c", "fsync=off"])
    }

    /// Starts a server with PostgreSQL's own durability settings and these extra arguments.
    pub fn start_with(args: &[&str]) -> Self {
        let (dir, port) = (temp_dir(), free_port());
        let password_file = dir.path().join("password");
        std::fs::write(&password_file, PASSWORD).expect("a password file");

        let (mut initdb, mut command) = (program("initdb"), program("postgres"));
        // PostgreSQL refuses to run as root.
        if Uid::effective().is_root() {
            let user = User::from_name("nobody")
                .ok()
                .flatten()
                .expect("the user nobody");
            let (uid, gid) = (user.uid.as_raw(), user.gid.as_raw());
            for path in [dir.path(), &password_file] {
                std::os::unix::fs::chown(path, Some(uid), Some(gid)).expect("root may chown");
            }
            initdb.uid(uid).gid(gid);
            command.uid(uid).gid(gid);
        }
        output_of(
            initdb
                .current_dir(&dir)
                .args([
                    "--pgdata=data",
                    "--username=babelqueue",
                    "--pwfile=password",
                ])
                .args([
                    "--auth=password",
                    "--encoding=UTF8",
                    "--locale=C",
                    "--no-sync",
                ]),
        );
        command
            .args(["-D", "data", "-h", "127.0.0.1", "-p", &port.to_string()])
            .args([
                "-c",
                "unix_socket_directories=",
                "-c",
                "max_connections=500",
            ])
            // Keeps shared memory in the data directory, where a kill cannot leak it.
            .args(["-c", "dynamic_shared_memory_type=mmap"])
            .args(args);
        let recipe = Recipe {
            command,
            ready_line: "ready to accept connections",
            stop_signal: Signal::SIGINT,
        };
        Self {
            server: Server::start(dir, recipe),
            port,
        }
    }

    /// The one server of this test process. Do not stop it.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Postgres> = LazyLock::new(Postgres::start);
        &SHARED
    }

    /// Creates an empty database and returns its URL, which has no query.
    pub fn fresh_database(&self) -> String {
        let server = format!("postgres://babelqueue:{PASSWORD}@127.0.0.1:{}", self.port);
        let name = unique_name("db");
        output_of(
            program("psql")
                .args([
                    "--no-psqlrc",
                    "--command",
                    &format!("CREATE DATABASE {name}"),
                ])
                .arg(format!("{server}/postgres")),
        );
        format!("{server}/{name}")
    }
}
