//! The deliveries that one channel has not acknowledged.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// A handler that takes less counts as quick.
const QUICK: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct Ledger {
    /// By tag, with the time at which the worker took it.
    open: BTreeMap<u64, Option<Instant>>,
    last_tag: u64,
    /// The last tag before the current subscription. The broker counts only later ones against it.
    subscribed_after: u64,
    in_window: usize,
    handed_out: usize,
    /// When the last message was settled, if its handler was quick.
    quick_settle: Option<Instant>,
}

/// The frames that acknowledge some deliveries and no others.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Acks {
    /// One acknowledgement for all up to this tag.
    pub(super) through: Option<u64>,
    pub(super) singles: Vec<u64>,
}

impl Ledger {
    /// Records a delivery. False means that one was missed, which a cumulative ack would lose.
    pub(super) fn arrive(&mut self, tag: u64) -> bool {
        if tag != self.last_tag + 1 {
            return false;
        }
        self.last_tag = tag;
        self.open.insert(tag, None);
        self.in_window += 1;
        true
    }

    pub(super) fn hand_out(&mut self, tag: u64, now: Instant) {
        if let Some(taken) = self.open.get_mut(&tag) {
            *taken = Some(now);
            self.handed_out += 1;
        }
    }

    /// Marks the end of a subscription, all of whose deliveries have arrived.
    pub(super) fn end_window(&mut self) {
        self.subscribed_after = self.last_tag;
        self.in_window = 0;
    }

    pub(super) fn is_open(&self, tag: u64) -> bool {
        self.open.contains_key(&tag)
    }

    /// Whether an earlier subscription delivered it, so that the broker sends nothing in its place.
    pub(super) fn is_outside_window(&self, tag: u64) -> bool {
        tag <= self.subscribed_after
    }

    /// False if it was not open.
    pub(super) fn close(&mut self, tag: u64, now: Instant) -> bool {
        let Some(taken) = self.open.remove(&tag) else {
            return false;
        };
        if !self.is_outside_window(tag) {
            self.in_window -= 1;
        }
        if let Some(taken) = taken {
            self.handed_out -= 1;
            self.quick_settle = (now - taken < QUICK).then_some(now);
        }
        true
    }

    /// Plans the acknowledgement of tags that were just closed.
    pub(super) fn acks(&self, mut tags: Vec<u64>) -> Acks {
        let first_open = self.open.keys().next().copied().unwrap_or(u64::MAX);
        let through = tags.iter().copied().filter(|tag| *tag < first_open).max();
        tags.retain(|tag| *tag > first_open);
        Acks {
            through,
            singles: tags,
        }
    }

    pub(super) fn in_window(&self) -> usize {
        self.in_window
    }

    pub(super) fn handed_out(&self) -> usize {
        self.handed_out
    }

    pub(super) fn handlers_are_quick(&self, now: Instant) -> bool {
        self.quick_settle
            .is_some_and(|settled| now - settled < QUICK)
    }

    /// How many of the worker's messages it has held for long.
    pub(super) fn slow(&self, now: Instant) -> usize {
        let taken = self.open.values().flatten();
        taken.take_while(|taken| now - **taken >= QUICK).count()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settle(ledger: &mut Ledger, tags: &[u64]) -> (Option<u64>, Vec<u64>) {
        assert!(tags.iter().all(|tag| ledger.close(*tag, Instant::now())));
        let acks = ledger.acks(tags.to_vec());
        (acks.through, acks.singles)
    }

    #[test]
    fn a_cumulative_ack_stops_before_the_first_open_delivery() {
        let mut ledger = Ledger::default();
        assert!((1..=8).all(|tag| ledger.arrive(tag)));
        assert_eq!(settle(&mut ledger, &[2, 5, 1]), (Some(2), vec![5]));
        assert_eq!(settle(&mut ledger, &[4]), (None, vec![4]));
        assert_eq!(settle(&mut ledger, &[6, 3, 8]), (Some(6), vec![8]));
        assert_eq!(settle(&mut ledger, &[7]), (Some(7), vec![]));
        assert!(!ledger.close(7, Instant::now()));
    }

    #[test]
    fn a_missed_delivery_is_noticed() {
        let mut ledger = Ledger::default();
        assert!(ledger.arrive(1));
        assert!(!ledger.arrive(3));
    }
}
