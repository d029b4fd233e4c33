//! Reads one queue by taking its messages without acknowledging them.
//!
//! The broker keeps what was read, so the client's memory is bounded, and puts it back in its place when
//! the pass ends, however that happens.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use babelqueue_transport::{Error, QueueName};
use lapin::Channel;
use lapin::message::Delivery;
use lapin::options::{BasicAckOptions, BasicGetOptions, BasicNackOptions};

use crate::connection::{Connection, start};
use crate::queues::{count_on, wire_name};

/// The broker scans a channel's unacknowledged messages for each acknowledgement. Spreading them over
/// channels keeps a pass that skips many and takes many linear.
const LANE_MESSAGES: u64 = 4096;
/// How many requests are in flight at once.
const PIPELINE: usize = 32;
pub(super) const PAGE_BYTES: usize = 4 << 20;

/// A channel that holds a stretch of the queue.
pub(super) struct Lane {
    channel: Channel,
    queue: QueueName,
    held: AtomicUsize,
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
        self.held.fetch_sub(tags.len(), Ordering::Relaxed);
        connection
            .ask(count_on(&self.channel, &self.queue))
            .await
            .map(drop)
    }

    pub(super) fn is_open(&self) -> bool {
        self.channel.status().connected()
    }
}

pub(super) struct Reader {
    pub(super) queue: QueueName,
    /// How many of the messages that were there at the start are still to be read.
    pub(super) unread: u64,
    lanes: Vec<Arc<Lane>>,
    lane_room: u64,
    lane_size: u64,
    largest: Option<usize>,
}

impl Reader {
    pub(super) fn new(queue: QueueName, unread: u64) -> Self {
        Self {
            queue,
            unread,
            lanes: Vec::new(),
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
        lane.held.fetch_add(taken.len(), Ordering::Relaxed);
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
        self.lanes
            .retain(|lane| lane.held.load(Ordering::Relaxed) > 0);
        let lane = Arc::new(Lane {
            channel: connection.channel().await?,
            queue: self.queue.clone(),
            held: AtomicUsize::new(0),
        });
        self.lanes.push(lane.clone());
        self.lane_room = self.lane_size;
        Ok(lane)
    }

    /// Puts back what is still held, oldest first: a quorum queue keeps the order of the returns.
    pub(super) async fn release(&self, connection: &Connection) -> Result<(), Error> {
        let all = BasicNackOptions {
            multiple: true,
            requeue: true,
        };
        for lane in self.lanes.iter().filter(|lane| lane.is_open()) {
            connection.ask(lane.channel.basic_nack(0, all)).await?;
            connection.ask(count_on(&lane.channel, &self.queue)).await?;
            connection.close_channel(&lane.channel).await?;
        }
        Ok(())
    }
}
