//! Dead letters grouped by their cause.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, RandomState};
use std::ops::ControlFlow;

use babelqueue_transport::QueueName;
use serde::Serialize;

use crate::mask::mask;
use crate::{Error, Filter, Operator, Record, abridged};

/// With the lengths below, this bounds memory when every error is different.
const MAX_GROUPS: usize = 2000;
const MAX_LANGS: usize = 8;
const NAME_CHARS: usize = 200;
const TEXT_CHARS: usize = 400;

/// What [`Operator::explain`] found.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Explanation {
    total: u64,
    ungrouped: u64,
    groups: Vec<Group>,
}

/// Dead letters with the same URN, reason and masked error. Long texts are [`abridged`].
#[derive(Clone, Debug, Serialize)]
pub struct Group {
    count: u64,
    urn: Option<String>,
    reason: Option<String>,
    error: Option<String>,
    poison: u64,
    first_failed_at: Option<i64>,
    last_failed_at: Option<i64>,
    langs: BTreeMap<String, u64>,
    sample: Sample,
    #[serde(skip)]
    first_seen: u64,
}

/// The first dead letter of a [`Group`].
#[derive(Clone, Debug, Serialize)]
pub struct Sample {
    id: Option<String>,
    error: Option<String>,
    content: String,
}

impl Explanation {
    /// How many dead letters were selected.
    pub fn total(&self) -> u64 {
        self.total
    }

    /// The groups, largest first.
    pub fn groups(&self) -> &[Group] {
        &self.groups
    }

    /// How many are in no group. Whenever there are 2,000 groups the rarer half is dropped, and if one
    /// of them comes up again its count restarts.
    pub fn ungrouped(&self) -> u64 {
        self.ungrouped
    }
}

impl Group {
    /// How many dead letters it has.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// Their URN.
    pub fn urn(&self) -> Option<&str> {
        self.urn.as_deref()
    }

    /// Their reason. There is none when the broker itself moved them.
    pub fn reason(&self) -> Option<&str> {
        self.reason.as_deref()
    }

    /// Their error, with `#` for each number, id and e-mail address.
    pub fn error(&self) -> Option<&str> {
        self.error.as_deref()
    }

    /// How many of them a redrive would leave as poison.
    pub fn poison(&self) -> u64 {
        self.poison
    }

    /// The earliest failure, in milliseconds since the Unix epoch.
    pub fn first_failed_at(&self) -> Option<i64> {
        self.first_failed_at
    }

    /// The latest failure, in milliseconds since the Unix epoch.
    pub fn last_failed_at(&self) -> Option<i64> {
        self.last_failed_at
    }

    /// The producers' languages, each with its count.
    pub fn langs(&self) -> impl Iterator<Item = (&str, u64)> {
        self.langs.iter().map(|(lang, n)| (lang.as_str(), *n))
    }

    /// One of them.
    pub fn sample(&self) -> &Sample {
        &self.sample
    }

    fn start(record: &Record, masked: Option<&str>, first_seen: u64) -> Self {
        let cut = |text: Option<&str>, max| text.map(|text| abridged(text, max).into_owned());
        Self {
            count: 0,
            urn: cut(record.urn(), NAME_CHARS),
            reason: cut(record.reason(), NAME_CHARS),
            error: cut(masked, TEXT_CHARS),
            poison: 0,
            first_failed_at: None,
            last_failed_at: None,
            langs: BTreeMap::new(),
            sample: Sample {
                id: cut(record.id(), NAME_CHARS),
                error: cut(record.error(), TEXT_CHARS),
                content: abridged(&record.content(), TEXT_CHARS).into_owned(),
            },
            first_seen,
        }
    }

    fn add(&mut self, record: &Record) {
        self.count += 1;
        self.poison += u64::from(record.is_poison());
        if let Some(time) = record.failed_at() {
            self.first_failed_at = Some(self.first_failed_at.map_or(time, |first| first.min(time)));
            self.last_failed_at = self.last_failed_at.max(Some(time));
        }
        let mut lang = abridged(record.lang().unwrap_or("unknown"), 32);
        if self.langs.len() >= MAX_LANGS && !self.langs.contains_key(&*lang) {
            lang = "other".into();
        }
        *self.langs.entry(lang.into_owned()).or_default() += 1;
    }

    fn rank(&self) -> (Reverse<u64>, u64) {
        (Reverse(self.count), self.first_seen)
    }
}

impl Sample {
    /// Its `meta.id`.
    pub fn id(&self) -> Option<&str> {
        self.id.as_deref()
    }

    /// Its error, unmasked.
    pub fn error(&self) -> Option<&str> {
        self.error.as_deref()
    }

    /// Its [`Record::content`].
    pub fn content(&self) -> &str {
        &self.content
    }
}

impl Operator {
    /// Groups the selected dead letters by URN, reason and masked error.
    ///
    /// # Errors
    /// When the broker fails.
    pub async fn explain(&self, queue: &QueueName, filter: &Filter) -> Result<Explanation, Error> {
        // Keyed by a hash, so that texts which differ only in their abridged part stay apart.
        let (hasher, mut groups) = (RandomState::new(), HashMap::<u64, Group>::new());
        let mut seen = 0;
        let add = |record: Record| {
            seen += 1;
            if groups.len() >= MAX_GROUPS {
                let mut ranked: Vec<_> = groups.drain().collect();
                ranked.sort_unstable_by_key(|(_, group)| group.rank());
                groups.extend(ranked.into_iter().take(MAX_GROUPS / 2));
            }
            let masked = record.error().map(mask);
            groups
                .entry(hasher.hash_one((record.urn(), record.reason(), &masked)))
                .or_insert_with(|| Group::start(&record, masked.as_deref(), seen))
                .add(&record);
            ControlFlow::Continue(())
        };
        let total = self.list(queue, filter, add).await?;
        let mut groups: Vec<_> = groups.into_values().collect();
        groups.sort_unstable_by_key(Group::rank);
        Ok(Explanation {
            total,
            ungrouped: total - groups.iter().map(Group::count).sum::<u64>(),
            groups,
        })
    }
}
