//! The messages that the worker holds.

use babelqueue_routing::LeaseControl;
use babelqueue_transport::Delivery;
use futures_util::future::AbortHandle;
use slab::Slab;
use tokio::time::Instant;

use crate::execute::Verdict;

/// Names one held message. Late news of a message that is gone finds nothing, even if its slot is reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Key {
    slot: usize,
    serial: u64,
}

pub(super) struct Held {
    pub(super) source: usize,
    pub(super) delivery: Delivery,
    pub(super) lease: LeaseControl,
    pub(super) fetched_at: Instant,
    /// When its lease last began. `None` once the broker has said that the lease is gone.
    pub(super) renewed_at: Option<Instant>,
    pub(super) stage: Stage,
}

pub(super) enum Stage {
    Waiting,
    Running(AbortHandle),
    Settling { verdict: Verdict, sent: bool },
}

#[derive(Default)]
pub(super) struct Holdings {
    slots: Slab<(u64, Held)>,
    serial: u64,
    bytes: usize,
}

impl Holdings {
    pub(super) fn insert(&mut self, held: Held) -> Key {
        self.serial += 1;
        self.bytes += held.delivery.body().len();
        Key {
            slot: self.slots.insert((self.serial, held)),
            serial: self.serial,
        }
    }

    pub(super) fn get(&self, key: Key) -> Option<&Held> {
        self.slots
            .get(key.slot)
            .filter(|(serial, _)| *serial == key.serial)
            .map(|(_, held)| held)
    }

    pub(super) fn get_mut(&mut self, key: Key) -> Option<&mut Held> {
        self.slots
            .get_mut(key.slot)
            .filter(|(serial, _)| *serial == key.serial)
            .map(|(_, held)| held)
    }

    pub(super) fn remove(&mut self, key: Key) -> Option<Held> {
        self.bytes -= self.get(key)?.delivery.body().len();
        Some(self.slots.remove(key.slot).1)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (Key, &Held)> {
        self.slots.iter().map(|(slot, (serial, held))| {
            (
                Key {
                    slot,
                    serial: *serial,
                },
                held,
            )
        })
    }

    /// The keys of the messages that match, in the order they were fetched.
    pub(super) fn keys_where(&self, matches: impl Fn(&Held) -> bool) -> Vec<Key> {
        let mut keys: Vec<_> = self
            .iter()
            .filter(|(_, held)| matches(held))
            .map(|(key, _)| key)
            .collect();
        keys.sort_unstable_by_key(|key| key.serial);
        keys
    }

    pub(super) fn len(&self) -> usize {
        self.slots.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }
}

/// No handler outlives the worker that would have settled its message.
impl Drop for Holdings {
    fn drop(&mut self) {
        for (_, held) in self.iter() {
            if let Stage::Running(task) = &held.stage {
                held.lease.lose();
                task.abort();
            }
        }
    }
}
