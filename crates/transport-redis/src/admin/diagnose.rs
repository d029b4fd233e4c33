//! Looks for what silently breaks a mixed fleet.

use std::collections::HashMap;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use babelqueue_transport::admin::Severity::{Note, Problem};
use babelqueue_transport::admin::{Finding, Severity};
use babelqueue_transport::{Error, QueueName};

use crate::keys::{self, Keys};
use crate::{Compat, RedisTransport, scripts};

/// A worker with a free slot moves what is due within a second or so.
const OVERDUE: Duration = Duration::from_secs(10);

/// The other SDKs keep times in whole seconds, so less than this is lost in the rounding.
const SKEW: Duration = Duration::from_secs(2);

/// One key, as `survey.lua` reports it.
#[derive(Default)]
struct Seen {
    kind: String,
    size: u64,
    /// Overdue members of a sorted set, frames in a list, or a pass's unturned records.
    notable: u64,
}

struct Survey {
    compat: Compat,
    own: Keys,
    lists: Keys,
    laravel: Keys,
    seen: HashMap<String, Seen>,
    findings: Vec<Finding>,
}

pub(super) async fn run(
    transport: &RedisTransport,
    queue: &QueueName,
) -> Result<Vec<Finding>, Error> {
    let options = transport.options();
    let own = transport.keys(queue)?;
    let lists = Keys::new(queue, &options.prefix, Compat::Standard);
    let laravel = Keys::new(queue, &options.prefix, Compat::Laravel);
    let mut names = vec![lists.with(":started")];
    for keys in [&lists, &laravel] {
        names.extend(keys.for_consuming(0).map(|(name, _)| name));
        for dead in keys.all_dead() {
            names.extend(keys::for_passing(&dead).into_iter().take(2));
        }
    }
    // An ACL may hide the other layout's keys, and then the rest is still worth knowing.
    let before = SystemTime::now();
    let mut reply = survey(transport, &names).await;
    let partial = matches!(&reply, Err(error) if error.to_string().contains("NOPERM"));
    if partial {
        names.retain(|name| name.starts_with(own.ready()));
        reply = survey(transport, &names).await;
    }
    let (server_time, memory, found) = reply?;
    let after = SystemTime::now();

    let found = found.into_iter().map(|(kind, size, notable)| Seen {
        kind,
        size,
        notable,
    });
    let mut survey = Survey {
        compat: options.compat,
        own,
        lists,
        laravel,
        seen: names.into_iter().zip(found).collect(),
        findings: Vec::new(),
    };
    survey.key_types();
    survey.leases();
    survey.delays();
    survey.layouts(partial);
    survey.dead_letters();
    survey.frames();
    survey.eviction(&memory);
    survey.clocks(
        UNIX_EPOCH + Duration::from_micros(server_time),
        before,
        after,
    );
    Ok(survey.findings)
}

async fn survey(
    transport: &RedisTransport,
    names: &[String],
) -> Result<(u64, String, Vec<(String, u64, u64)>), Error> {
    let mut script = scripts::SURVEY.on(names);
    transport.link().run(script.duration(OVERDUE)).await
}

impl Survey {
    fn size(&self, key: &str) -> u64 {
        self.seen.get(key).map_or(0, |seen| seen.size)
    }

    fn notable(&self, key: &str) -> u64 {
        self.seen.get(key).map_or(0, |seen| seen.notable)
    }

    fn report(&mut self, severity: Severity, code: &'static str, what: String, remedy: &str) {
        self.findings
            .push(Finding::new(severity, code, what, remedy));
    }

    fn without_lease(&self) -> u64 {
        let entries = self.size(&self.lists.processing());
        entries.saturating_sub(self.size(&self.lists.leases()))
    }

    fn key_types(&mut self) {
        for (key, expected) in self.own.for_consuming(0) {
            let found = self.seen.get(&key).map_or("none", |seen| &seen.kind);
            if found != "none" && found != expected {
                let what = format!("{key:?} holds a {found}, where the queue needs a {expected}");
                let remedy = "Rename the queue, or remove that key.";
                self.report(Problem, "wrong_key_type", what, remedy);
            }
        }
    }

    fn leases(&mut self) {
        let (bare, key) = (self.without_lease(), self.lists.processing());
        if bare > 0 && !self.own.is_laravel() {
            self.report(
                Problem,
                "entries_without_lease",
                format!(
                    "{key:?} has entries with no lease: {bare}. Unless InitPHP workers are \
                     running them now, nothing will ever recover them"
                ),
                "Add reap_after=SECONDS to a Rust worker's URL, longer than the slowest InitPHP job.",
            );
        }
        let key = self.own.leases();
        if let expired @ 1.. = self.notable(&key) {
            self.report(
                Problem,
                "expired_leases",
                format!("{key:?} has leases that expired and were not swept: {expired}"),
                "Start a worker on this queue, or add one if all are busy. InitPHP sweeps no leases.",
            );
        }
    }

    fn delays(&mut self) {
        let key = self.own.delayed();
        if let overdue @ 1.. = self.notable(&key) {
            self.report(
                Problem,
                "overdue_delayed",
                format!("{key:?} has delayed messages that are overdue: {overdue}"),
                if self.own.is_laravel() {
                    "Start a worker on this queue, or add one if all are busy."
                } else {
                    "Keep a Rust or InitPHP worker on this queue. Python and Go never read that set."
                },
            );
        }
    }

    fn layouts(&mut self, hidden: bool) {
        let other = if self.own.is_laravel() {
            &self.lists
        } else {
            &self.laravel
        };
        let (own, name) = (self.own.ready(), other.ready());
        let keys = [name.into(), other.in_flight().0, other.delayed()].into_iter();
        let count: u64 = keys
            .chain(other.all_dead())
            .map(|key| self.size(&key))
            .sum();
        if hidden {
            let what = format!("this user may not read {name:?}, so that layout was not checked");
            let remedy = "Run the check as a user who may.";
            self.report(Note, "layout_not_checked", what, remedy);
        } else if count > 0 {
            self.report(
                Problem,
                "both_layouts",
                format!(
                    "the other Redis layout, under {name:?}, has messages that workers on {own:?} \
                     never see: {count}"
                ),
                "Give every producer and worker one layout: compat=laravel here matches Laravel, \
                 and laravel_compat in Python. Then drain the other.",
            );
        }
    }

    fn dead_letters(&mut self) {
        let names: Vec<_> = self.own.all_dead().collect();
        if let [one, other] = &names[..]
            && let (first @ 1.., second @ 1..) = (self.size(one), self.size(other))
        {
            self.report(
                Problem,
                "split_dead_letters",
                format!("dead letters are split over {one:?} ({first}) and {other:?} ({second})"),
                "Watch both names; the dlq commands read both. compat=initphp makes Rust workers \
                 write InitPHP's.",
            );
        }
        for name in names {
            if self.notable(&keys::for_passing(&name)[1]) > 0 {
                self.report(
                    Note,
                    "dead_letters_turned",
                    format!(
                        "a redrive or purge of {name:?} is running or was interrupted, so other \
                         SDKs see its records start in the middle"
                    ),
                    "Let it finish, or run it again. Nothing is lost.",
                );
            }
        }
    }

    fn frames(&mut self) {
        let failed = self.lists.with(":failed");
        let initphp = self.compat == Compat::InitPhp
            || self.without_lease() > 0
            || self.size(&failed) + self.size(&self.lists.with(":started")) > 0;
        let keys = [self.lists.ready().into(), self.lists.processing(), failed];
        let frames: u64 = keys.iter().map(|key| self.notable(key)).sum();
        if initphp && frames > 0 && !self.own.is_laravel() {
            self.report(
                Problem,
                "frames_beside_initphp",
                format!(
                    "InitPHP workers seem to use {:?}, and they destroy messages in header \
                     frames, of which a sample found {frames}",
                    self.lists.ready()
                ),
                "Stop sending headers and traces to this queue: remove frames=true here, and turn \
                 off traced publishing in the other SDKs.",
            );
        }
    }

    fn eviction(&mut self, memory: &str) {
        let mut lines = memory.lines();
        let policy = lines.find_map(|line| line.strip_prefix("maxmemory_policy:"));
        let (severity, what) = match policy {
            Some("noeviction") => return,
            Some(policy) if policy.starts_with("volatile") => (
                Note,
                format!(
                    "the eviction policy {policy:?} spares messages, but not keys that expire, \
                     such as idempotency records"
                ),
            ),
            Some(policy) => (
                Problem,
                format!("the eviction policy {policy:?} lets a full server delete whole queues"),
            ),
            None => (
                Note,
                "the server does not show this user its eviction policy".into(),
            ),
        };
        let remedy = "Set maxmemory-policy to noeviction.";
        self.report(severity, "eviction_policy", what, remedy);
    }

    fn clocks(&mut self, server: SystemTime, before: SystemTime, after: SystemTime) {
        let (skew, direction) = match before.duration_since(server) {
            Ok(behind) => (behind, "behind"),
            Err(_) => (server.duration_since(after).unwrap_or_default(), "ahead of"),
        };
        if skew >= SKEW {
            self.report(
                Problem,
                "clock_skew",
                format!(
                    "the server's clock is {} s {direction} this machine's, and the other SDKs \
                     judge leases and delays by their own",
                    skew.as_secs()
                ),
                "Keep the server's and the workers' clocks in step with NTP.",
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clock_is_skewed_only_beyond_the_round_trip_and_the_margin() {
        let at = |seconds| UNIX_EPOCH + Duration::from_secs(seconds);
        let keys = Keys::new(&"q".parse().unwrap(), "", Compat::Standard);
        for (server, expected) in [
            (99, None),
            (111, None),
            (40, Some("60 s behind")),
            (170, Some("60 s ahead of")),
        ] {
            let mut survey = Survey {
                compat: Compat::Standard,
                own: keys.clone(),
                lists: keys.clone(),
                laravel: keys.clone(),
                seen: HashMap::new(),
                findings: Vec::new(),
            };
            survey.clocks(at(server), at(100), at(110));
            match (&survey.findings[..], expected) {
                ([], None) => {}
                ([finding], Some(text)) => assert!(finding.description().contains(text)),
                other => panic!("{server}: {other:?}"),
            }
        }
    }
}
