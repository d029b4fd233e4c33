//! Clusters and Sentinel groups, put together from the harness's single servers.

use std::fs;
use std::process::Stdio;

use babelqueue_harness::{Process, Redis, free_port, output_of, program, temp_dir, wait_until};
use tempfile::TempDir;

/// Three primaries that share the slots.
pub(crate) struct Cluster {
    pub(crate) nodes: [Redis; 3],
}

impl Cluster {
    pub(crate) fn start() -> Self {
        let nodes = [(); 3].map(|()| Redis::start_with(&["--cluster-enabled", "yes"]));
        let cluster = Self { nodes };
        output_of(
            program("redis-cli")
                .args(["--cluster", "create"])
                .args(cluster.addresses())
                .arg("--cluster-yes"),
        );
        for node in &cluster.nodes {
            wait_until("the cluster is up", || {
                node.cli(&["CLUSTER", "INFO"]).contains("cluster_state:ok")
            });
        }
        cluster
    }

    pub(crate) fn addresses(&self) -> [String; 3] {
        (self.nodes.each_ref()).map(|node| format!("127.0.0.1:{}", node.port()))
    }

    pub(crate) fn url(&self) -> String {
        format!("redis+cluster://{}", self.addresses().join(","))
    }
}

/// A master named `main`, its replicas, and a sentinel. Servers and sentinel have different passwords.
pub(crate) struct Sentinel {
    pub(crate) master: Redis,
    pub(crate) replicas: Vec<Redis>,
    pub(crate) process: Process,
    port: u16,
    _dir: TempDir,
}

impl Sentinel {
    pub(crate) fn start(count: usize) -> Self {
        let common = "--requirepass data --masterauth data --repl-diskless-sync-delay 0";
        let start = |args: &str| Redis::start_with(&args.split(' ').collect::<Vec<_>>());
        let master = start(common);
        let master_port = master.port();
        let replica = |_| start(&format!("{common} --replicaof 127.0.0.1 {master_port}"));
        let replicas = (0..count).map(replica).collect();
        wait_until("the replicas have synced", || {
            let info = master.cli(&["INFO", "replication"]);
            info.matches("state=online").count() == count
        });

        let (dir, port) = (temp_dir(), free_port());
        let config = dir.path().join("sentinel.conf");
        let settings = format!(
            "bind 127.0.0.1\nport {port}\nrequirepass watch\nlogfile sentinel.log\n\
             sentinel monitor main 127.0.0.1 {master_port} 1\nsentinel auth-pass main data\n\
             sentinel down-after-milliseconds main 3000\nsentinel failover-timeout main 5000\n"
        );
        fs::write(&config, settings).unwrap();
        let mut command = program("redis-server");
        command.arg(&config).arg("--sentinel").current_dir(&dir);
        let process = Process::spawn(command.stdout(Stdio::null()));
        wait_until("the sentinel knows the replicas", || {
            let log = fs::read_to_string(dir.path().join("sentinel.log"));
            log.is_ok_and(|log| log.contains("+slave"))
        });
        let group = Self {
            master,
            replicas,
            process,
            port,
            _dir: dir,
        };
        wait_until("the sentinel has heard from the replicas", || {
            let replicas = group.cli(&["SENTINEL", "REPLICAS", "main"]);
            replicas.matches("master-link-status\nok").count() == count
        });
        group
    }

    pub(crate) fn cli(&self, args: &[&str]) -> String {
        let mut command = program("redis-cli");
        command.env("REDISCLI_AUTH", "watch");
        output_of(
            command
                .args(["--raw", "-p", &self.port.to_string()])
                .args(args),
        )
    }

    /// The first sentinel that it names is down.
    pub(crate) fn url(&self) -> String {
        let (down, up) = (free_port(), self.port);
        format!(
            "redis+sentinel://:data@127.0.0.1:{down},127.0.0.1:{up}/main/1?sentinel_password=watch"
        )
    }
}
