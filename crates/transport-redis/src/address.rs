//! Reads a broker URL. No error repeats a part of it that could be a password.

use std::time::Duration;

use babelqueue_transport::Error;
use percent_encoding::percent_decode_str;
use redis::cluster::ClusterClientBuilder;
use redis::io::tcp::TcpSettings;
use redis::io::tcp::socket2::TcpKeepalive;
use redis::{Client, ConnectionInfo, IntoConnectionInfo, RedisConnectionInfo, TlsCertificates};

use crate::endpoint::Endpoint;
use crate::sentinel::Sentinels;
use crate::{Compat, RedisOptions};

const KEEPALIVE: Duration = Duration::from_secs(30);

/// The URL options that say how to connect.
#[derive(Default)]
struct Access {
    certificates: Option<TlsCertificates>,
    sentinel_login: RedisConnectionInfo,
}

/// The endpoint that `url` names, and `options` with the URL's own laid over them.
pub(crate) fn parse(url: &str, options: RedisOptions) -> Result<(Endpoint, RedisOptions), Error> {
    let (scheme, rest) = url
        .split_once("://")
        .ok_or_else(|| invalid("must look like redis://HOST:PORT/DB"))?;
    let scheme = scheme.to_ascii_lowercase();
    let (protocol, topology) = scheme.split_once('+').unwrap_or((&scheme, ""));
    if !matches!(protocol, "redis" | "rediss") || !matches!(topology, "" | "sentinel" | "cluster") {
        return Err(invalid(
            "must start with redis://, redis+sentinel://, redis+cluster:// or their rediss forms",
        ));
    }
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
    if path.contains('@') || query.contains('@') || url.contains('#') {
        return Err(invalid(
            "has a misplaced `@` or `#`; percent-encode `@`, `#`, `/` and `?` in passwords and options",
        ));
    }
    let (login, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
    let (options, access) = read_query(query, options, topology == "sentinel")?;
    if access.certificates.is_some() && protocol != "rediss" {
        return Err(invalid("has `ca_file`, which needs a rediss scheme"));
    }

    let node = |host: &str, database: &str| {
        let info = format!("{protocol}://{login}@{host}/{database}").into_connection_info();
        let info = info.map_err(|error| invalid(&format!("is not valid: {error}")))?;
        let keepalive = TcpKeepalive::new().with_time(KEEPALIVE);
        let tcp = TcpSettings::default().set_nodelay(true);
        Ok(info.set_tcp_settings(tcp.set_keepalive(keepalive)))
    };
    let client = |info: ConnectionInfo| match &access.certificates {
        Some(certificates) => Client::build_with_tls(info, certificates.clone())
            .map_err(|error| invalid(&format!("has a `ca_file` that cannot be used: {error}"))),
        None => Client::open(info).map_err(|error| invalid(&format!("is not valid: {error}"))),
    };

    let endpoint = match topology {
        "sentinel" => {
            let (master, database) = path.split_once('/').unwrap_or((path, ""));
            if master.is_empty() {
                return Err(invalid(
                    "must name the master, as in redis+sentinel://HOST:26379/mymaster",
                ));
            }
            let mut sentinels = Vec::new();
            let mut master_login = RedisConnectionInfo::default();
            for host in hosts.split(',') {
                let has_port = !host.ends_with(']') && host.contains(':');
                let port = if has_port { "" } else { ":26379" };
                let info = node(&format!("{host}{port}"), database)?;
                master_login = info.redis_settings().clone();
                sentinels.push(client(
                    info.set_redis_settings(access.sentinel_login.clone()),
                )?);
            }
            Endpoint::Sentinel(Sentinels::new(sentinels, decode(master)?, master_login))
        }
        "cluster" if !matches!(path, "" | "0") => {
            return Err(invalid("names a database, and Redis Cluster has only 0"));
        }
        "cluster" => {
            let nodes = hosts.split(',').map(|host| node(host, ""));
            let nodes = nodes.collect::<Result<Vec<_>, Error>>()?;
            let tcp = nodes[0].tcp_settings().clone();
            let mut builder = ClusterClientBuilder::new(nodes)
                .tcp_settings(tcp)
                .connection_timeout(options.timeout)
                // Enough to follow redirections. Waiting out a failover is the caller's job.
                .retries(3)
                .min_retry_wait(10)
                .max_retry_wait(200);
            if let Some(certificates) = access.certificates {
                builder = builder.certs(certificates);
            }
            let client = builder.build();
            let client = client.map_err(|error| invalid(&format!("is not valid: {error}")))?;
            Endpoint::Cluster(Box::new(client), hosts.to_owned())
        }
        _ if hosts.contains(',') => {
            return Err(invalid(
                "has several hosts, which needs redis+sentinel:// or redis+cluster://",
            ));
        }
        _ => Endpoint::Server(client(node(hosts, path)?)?),
    };
    Ok((endpoint, options))
}

fn read_query(
    query: &str,
    mut options: RedisOptions,
    sentinel: bool,
) -> Result<(RedisOptions, Access), Error> {
    let mut access = Access::default();
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
        let value = decode(value)?;
        let expected = |what: &str| invalid(&format!("sets `{name}` to {value:?}; use {what}"));
        let seconds = || {
            let seconds = value.parse::<f64>().ok().filter(|number| *number >= 0.0);
            let seconds = seconds.ok_or_else(|| expected("a number of seconds"))?;
            Ok::<_, Error>(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
        };
        match name {
            "compat" => {
                options.compat = match value.as_str() {
                    "initphp" => Compat::InitPhp,
                    "laravel" => Compat::Laravel,
                    _ => return Err(expected("initphp or laravel")),
                }
            }
            "prefix" => options.prefix = value,
            "frames" => options.frames = value.parse().map_err(|_| expected("true or false"))?,
            "reap_after" => options = options.with_reap_after(seconds()?),
            "timeout" => options = options.with_timeout(seconds()?),
            "replicas" => options.replicas = value.parse().map_err(|_| expected("a count"))?,
            "ca_file" => {
                let pem = std::fs::read(&value)
                    .map_err(|error| expected(&format!("a file that can be read ({error})")))?;
                access.certificates = Some(TlsCertificates {
                    client_tls: None,
                    root_cert: Some(pem),
                });
            }
            "sentinel_username" if sentinel => {
                access.sentinel_login = access.sentinel_login.set_username(value);
            }
            "sentinel_password" if sentinel => {
                access.sentinel_login = access.sentinel_login.set_password(value);
            }
            _ => {
                return Err(invalid(&format!(
                    "has the unknown option {name:?}; the options are compat, prefix, frames, \
                     reap_after, timeout, replicas, ca_file and, with Sentinel, \
                     sentinel_username and sentinel_password"
                )));
            }
        }
    }
    Ok((options, access))
}

fn decode(text: &str) -> Result<String, Error> {
    let decoded = percent_decode_str(text).decode_utf8();
    Ok(decoded
        .map_err(|_| invalid("has a percent-escape that is not UTF-8"))?
        .into_owned())
}

fn invalid(problem: &str) -> Error {
    Error::configuration(format!("the Redis URL {problem}"))
}
