//! The names of a queue's keys.

use babelqueue_transport::{Error, QueueName};

use crate::{Compat, RedisOptions};

/// The type of a key that holds messages.
#[derive(Clone, Copy)]
pub(crate) enum Kind {
    List,
    SortedSet,
}

impl Kind {
    pub(crate) fn count_command(self) -> &'static str {
        match self {
            Self::List => "LLEN",
            Self::SortedSet => "ZCARD",
        }
    }

    pub(crate) fn range_command(self) -> &'static str {
        match self {
            Self::List => "LRANGE",
            Self::SortedSet => "ZRANGE",
        }
    }
}

/// The keys of `pass.lua` for a pass over `key`.
pub(crate) fn for_passing(key: &str) -> [String; 3] {
    ["", ":bq:pass", ":bq:edits"].map(|suffix| [key, suffix].concat())
}

/// Every key starts with the ready list's name, so one ACL pattern or one hash tag covers them all.
/// Those with `:bq:` are private to this library.
#[derive(Clone, Debug)]
pub(crate) struct Keys {
    compat: Compat,
    ready: String,
}

impl Keys {
    pub(crate) fn new(queue: &QueueName, prefix: &str, compat: Compat) -> Self {
        let namespace = if compat == Compat::Laravel {
            "queues:"
        } else {
            ""
        };
        Self {
            compat,
            ready: [prefix, namespace, queue.as_str()].concat(),
        }
    }

    /// The same, refusing a queue whose keys a cluster would spread over several slots.
    pub(crate) fn checked(
        queue: &QueueName,
        options: &RedisOptions,
        cluster: bool,
    ) -> Result<Self, Error> {
        let keys = Self::new(queue, &options.prefix, options.compat);
        if cluster && keys.hash_tag().is_none() {
            let bare = queue.as_str().replace(['{', '}'], "");
            let bare = if bare.is_empty() { "jobs" } else { &bare };
            return Err(Error::refused(format!(
                "the queue {queue:?} cannot work on Redis Cluster, where its keys would fall in \
                 different slots; name it \"{{{bare}}}\""
            )));
        }
        Ok(keys)
    }

    /// The part of the name that decides its cluster slot.
    pub(crate) fn hash_tag(&self) -> Option<&str> {
        let (tag, _) = self.ready.split_once('{')?.1.split_once('}')?;
        (!tag.is_empty()).then_some(tag)
    }

    pub(crate) fn is_laravel(&self) -> bool {
        self.compat == Compat::Laravel
    }

    pub(crate) fn ready(&self) -> &str {
        &self.ready
    }

    pub(crate) fn with(&self, suffix: &str) -> String {
        [&self.ready, suffix].concat()
    }

    pub(crate) fn processing(&self) -> String {
        self.with(":processing")
    }

    pub(crate) fn leases(&self) -> String {
        self.with(if self.is_laravel() {
            ":reserved"
        } else {
            ":processing:deadlines"
        })
    }

    pub(crate) fn delayed(&self) -> String {
        self.with(":delayed")
    }

    /// Where dead letters are written.
    pub(crate) fn dead(&self) -> String {
        self.with(if self.compat == Compat::InitPhp {
            ":failed"
        } else {
            ".dlq"
        })
    }

    /// Every peer's name for the dead letters of this layout.
    pub(crate) fn all_dead(&self) -> impl Iterator<Item = String> + use<> {
        let initphp = (!self.is_laravel()).then(|| self.with(":failed"));
        [self.with(".dlq")].into_iter().chain(initphp)
    }

    /// The key that holds every message in flight, also those of peers that take no lease.
    pub(crate) fn in_flight(&self) -> (String, Kind) {
        if self.is_laravel() {
            (self.leases(), Kind::SortedSet)
        } else {
            (self.processing(), Kind::List)
        }
    }

    /// The list of tokens that goes with `list`, in Laravel's layout.
    pub(crate) fn notify(&self, list: &str) -> Option<String> {
        self.is_laravel().then(|| format!("{list}:notify"))
    }

    /// The keys of `store.lua` for adding to `list`.
    pub(crate) fn for_storing(&self, list: &str) -> Vec<String> {
        let keys = [list.to_owned(), self.delayed()].into_iter();
        keys.chain(self.notify(list)).collect()
    }

    /// The keys of a consumer's scripts, in the order of `layout.lua`, each with its type.
    pub(crate) fn for_consuming(&self, consumer: u64) -> [(String, &'static str); 7] {
        let (sixth, seventh) = match (self.notify(&self.ready), self.notify(&self.dead())) {
            (Some(notify), Some(dead_notify)) => ((notify, "list"), (dead_notify, "list")),
            _ => (
                (self.processing(), "list"),
                (self.with(":bq:crashes"), "hash"),
            ),
        };
        [
            (self.ready.clone(), "list"),
            (self.leases(), "zset"),
            (self.delayed(), "zset"),
            (self.dead(), "list"),
            (self.with(&format!(":bq:claim:{consumer:016x}")), "string"),
            sixth,
            seventh,
        ]
    }
}
