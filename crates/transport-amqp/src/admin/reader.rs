//! Reads one queue by taking its messages without acknowledging them.
//!
//! The broker keeps what was read, so the client's memory is bounded, and puts it back in its place when
//! the pass ends, however that happens.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use babelqueue_transport::{Error, QueueName};
use lapin::Channel;
use lapin::message::Delivery;
use lapin::options::{BasicAckOptions, BasicGetOptions, BasicNackOptions};
use tokio::time::{Instant, sleep};

use crate::connection::{Connection, lock, start};
use crate::queues::{count_on, wire_name};

/// The broker scans a channel's unacknowledged messages for each acknowledgement. Spreading them over
/// channels keeps a pass that skips many and takes many linear.
const LANE_MESSAGES: u64 = 4096;
/// How many requests are in flight at once.
const PIPELINE: usize = 32;
pub(super) const PAGE_BYTES: usize = 4 << 20;
const RETURN_PATIENCE: Duration = Duration::from_secs(2);
const RETURN_POLL: Duration = Duration::from_millis(2);
/// The broker sends a channel's commands to a quorum queue in order only while few are unanswered.
const RETURNS_AT_ONCE: usize = 16;
const REQUEUE: BasicNackOptions = BasicNackOptions {
    multiple: false,
    requeue: true,
};

/// A channel that holds a stretch of the queue.
pub(super) struct Lane {
    channel: Channel,
    queue: QueueName,
    /// For each delivery, whether it is still held. Tags count from 1.
    held: Mutex<Vec<bool>>,
}

impl Lane {
    /// Removes messages from the queue, and returns once the broker has read that.
    pub(super) async fn remove(&self, connection: &Connection, tags: &[u64]) -> Result<(), Error> {
        let acks = tags
            .iter()
            .map(|tag| start(self.channel.basic_ack(*tag, BasicAckOptions::default())));
        for ack in acks.collect::<Vec<_>>() {
            connection.ask(ack).await?;
        }
        self.forget(tags);
        connection
            .ask(count_on(&self.channel, &self.queue))
            .await
            .map(drop)
    }

    async fn requeue(&self, connection: &Connection, tags: &[u64]) -> Result<(), Error> {
        for tag in tags {
            connection
                .ask(self.channel.basic_nack(*tag, REQUEUE))
                .await?;
        }
        self.forget(tags);
        Ok(())
    }

    fn forget(&self, tags: &[u64]) {
        let mut held = lock(&self.held);
        for tag in tags {
            if let Some(held) = held.get_mut((*tag as usize).wrapping_sub(1)) {
                *held = false;
            }
        }
    }

    fn held_tags(&self) -> Vec<u64> {
        let held = lock(&self.held);
        (1..)
            .zip(&*held)
            .filter_map(|(tag, held)| held.then_some(tag))
            .collect()
    }

    pub(super) fn is_open(&self) -> bool {
        self.channel.status().connected()
    }
}

pub(super) struct Reader {
    pub(super) queue: QueueName,
    /// How many of the messages that were there at the start are still to be read.
    pub(super) unread: u64,
    /// Whether a delivery has shown it to be a quorum queue.
    pub(super) quorum: bool,
    lanes: Vec<Arc<Lane>>,
    /// Emptied lanes stay open while one more is read, so that their last removals reach the queue.
    spent: Vec<Arc<Lane>>,
    lane_room: u64,
    lane_size: u64,
    largest: Option<usize>,
}

impl Reader {
    pub(super) fn new(queue: QueueName, unread: u64) -> Self {
        Self {
            queue,
            unread,
            quorum: false,
            lanes: Vec::new(),
            spent: Vec::new(),
            lane_room: 0,
            // Two readers must stay within the broker's default of 2,047 channels.
            lane_size: LANE_MESSAGES.max(unread / 1000),
            largest: None,
        }
    }

    /// False if the broker has taken back what was read, which would then be read again.
    pub(super) fn holds_all(&self) -> bool {
        self.lanes.iter().all(|lane| lane.is_open())
    }

    /// Takes up to `max` further messages. None means the end.
    pub(super) async fn read(
        &mut self,
        connection: &Connection,
        max: usize,
    ) -> Result<Vec<(Arc<Lane>, Delivery)>, Error> {
        if self.unread == 0 {
            return Ok(Vec::new());
        }
        let lane = self.lane(connection).await?;
        let affordable = self
            .largest
            .map_or(1, |bytes| (PAGE_BYTES / bytes.max(1)).clamp(1, PIPELINE));
        let count = self
            .unread
            .min(self.lane_room)
            .min(max.min(affordable) as u64);
        let get = |_| {
            start(
                lane.channel
                    .basic_get(wire_name(&self.queue), BasicGetOptions::default()),
            )
        };
        let mut taken = Vec::new();
        for get in (0..count).map(get).collect::<Vec<_>>() {
            taken.extend(
                connection
                    .ask(get)
                    .await?
                    .map(|got| (lane.clone(), got.delivery)),
            );
        }
        lock(&lane.held).extend(taken.iter().map(|_| true));
        self.largest = taken.iter().map(|(_, delivery)| delivery.data.len()).max();
        self.lane_room -= count;
        // If the queue ran dry, someone else has the rest.
        self.unread = if taken.len() as u64 == count {
            self.unread - count
        } else {
            0
        };
        Ok(taken)
    }

    async fn lane(&mut self, connection: &Connection) -> Result<Arc<Lane>, Error> {
        if let Some(lane) = self.lanes.last().filter(|_| self.lane_room > 0) {
            return Ok(lane.clone());
        }
        (self.lanes, self.spent) = std::mem::take(&mut self.lanes)
            .into_iter()
            .partition(|lane| lock(&lane.held).contains(&true));
        let lane = Arc::new(Lane {
            channel: connection.channel().await?,
            queue: self.queue.clone(),
            held: Mutex::default(),
        });
        self.lanes.push(lane.clone());
        self.lane_room = self.lane_size;
        Ok(lane)
    }

    /// Puts back the only message read so far, so that it is read again.
    pub(super) async fn unread_first(&mut self, connection: &Connection) -> Result<(), Error> {
        if let Some(lane) = self.lanes.first() {
            lane.requeue(connection, &[1]).await?;
            self.unread += 1;
        }
        Ok(())
    }

    /// Returns once a quorum queue has every removal. A busy channel keeps them back, and drops them if
    /// it closes. Only a read waits its turn behind them; what this one takes is held like the rest.
    pub(super) async fn await_removals(&mut self, connection: &Connection) -> Result<(), Error> {
        self.unread += 1;
        // A new lane would close the spent ones too soon.
        self.lane_room += 1;
        self.read(connection, 1).await.map(drop)
    }

    /// Puts back what is still held.
    pub(super) async fn release(&self, connection: &Connection) -> Result<(), Error> {
        let lanes = self.lanes.iter().filter(|lane| lane.is_open());
        if self.lanes.is_empty() {
            return Ok(());
        }
        let spare = connection.channel().await?;
        let ready = || connection.ask(count_on(&spare, &self.queue));
        let mut count = ready().await?;
        if self.quorum {
            // It lines messages up as they come back.
            for lane in lanes {
                // One goes alone. Once it is back, the removals before it have been answered too.
                let held = lane.held_tags();
                let (first, rest) = held.split_at(held.len().min(1));
                for tags in first.chunks(1).chain(rest.chunks(RETURNS_AT_ONCE)) {
                    lane.requeue(connection, tags).await?;
                    count = await_count(ready, count + tags.len() as u64).await?;
                }
            }
        } else {
            // It finds each its old place, which is quick only for a whole channel that goes in front.
            for lane in lanes.rev() {
                connection.close_channel(&lane.channel).await?;
                count = await_count(ready, count + lane.held_tags().len() as u64).await?;
            }
        }
        Ok(())
    }
}

/// Waits until returned messages are ready, which nothing confirms. Others may take them meanwhile, so
/// this also ends when the count has stopped growing.
async fn await_count<F: Future<Output = Result<u64, Error>>>(
    ready: impl Fn() -> F,
    expected: u64,
) -> Result<u64, Error> {
    let (mut last, mut grew) = (0, Instant::now());
    loop {
        let count = ready().await?;
        if count > last {
            (last, grew) = (count, Instant::now());
        }
        if count >= expected || count < last || grew.elapsed() > RETURN_PATIENCE {
            return Ok(count);
        }
        sleep(RETURN_POLL).await;
    }
}
