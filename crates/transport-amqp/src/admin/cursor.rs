//! One pass over a queue or over its dead letters.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use babelqueue_transport::admin::{Cursor, Disposal, Section, Stored};
use babelqueue_transport::{Error, QueueName, Receipt};
use lapin::BasicProperties;
use lapin::message::Delivery;

use super::existing;
use super::reader::{Lane, PAGE_BYTES, Reader};
use crate::connection::{Connection, Dialer};
use crate::fault::{each_on_queue, on_queue};
use crate::message::{Counts, Message, delivery_count, visible_headers};
use crate::publisher::{Publisher, Wait};

/// A quorum queue counts each reading as a delivery, and by default drops a message after 20. Once the
/// first message has this many, the queue is rewritten, which restarts the counts.
const WORN: u64 = 10;
/// How many more dead letters a pass that ends early reads, to keep a quorum queue in order.
const READ_ON: u64 = 10_000;

pub(super) struct AmqpCursor {
    /// Its own, so that the broker takes back what was read as soon as the cursor is dropped.
    connection: Connection,
    publisher: Arc<Publisher>,
    queue: QueueName,
    section: Section,
    readers: Vec<Reader>,
    /// The reader in use, and whether it has read anything.
    current: usize,
    begun: bool,
}

/// A message that the cursor holds.
struct Held {
    /// Weak, so that a receipt does not keep the pass's connection open.
    lane: Weak<Lane>,
    tag: u64,
    properties: BasicProperties,
    taken: AtomicBool,
}

impl AmqpCursor {
    pub(super) async fn open(
        dialer: &Dialer,
        publisher: Arc<Publisher>,
        queue: &QueueName,
        section: Section,
        names: Vec<QueueName>,
    ) -> Result<Self, Error> {
        let connection = dialer.dial("reader").await?;
        let found = existing(&connection, names).await?;
        Ok(Self {
            connection,
            publisher,
            queue: queue.clone(),
            section,
            readers: found
                .into_iter()
                .map(|(name, count)| Reader::new(name, count))
                .collect(),
            current: 0,
            begun: false,
        })
    }

    async fn page(&mut self, max: usize) -> Result<Vec<Stored>, Error> {
        if !self.connection.is_usable() || !self.readers.iter().all(Reader::holds_all) {
            return Err(Error::passing(
                "the connection was lost, or the pass outlasted the broker's consumer_timeout; \
                 nothing is lost, so start it again",
            ));
        }
        let (mut page, mut bytes) = (Vec::new(), 0);
        while page.len() < max
            && bytes < PAGE_BYTES
            && let Some(reader) = self.readers.get_mut(self.current)
        {
            let taken = if std::mem::replace(&mut self.begun, true) {
                reader.read(&self.connection, max - page.len()).await?
            } else {
                begin(&self.connection, &self.publisher, reader, self.section).await?
            };
            if taken.is_empty() {
                (self.current, self.begun) = (self.current + 1, false);
            }
            let location: Arc<str> = reader.queue.clone().into();
            for (lane, delivery) in taken {
                bytes += delivery.data.len();
                let headers = visible_headers(&delivery.properties);
                let receipt = Receipt::new(Held {
                    lane: Arc::downgrade(&lane),
                    tag: delivery.delivery_tag,
                    properties: delivery.properties,
                    taken: AtomicBool::new(false),
                });
                page.push(
                    Stored::new(delivery.data.into(), location.clone(), receipt)
                        .with_headers(headers),
                );
            }
        }
        Ok(page)
    }

    async fn release(&mut self) -> Result<(), Error> {
        let connection = &self.connection;
        for reader in self.readers.iter_mut().filter(|_| connection.is_usable()) {
            if reader.quorum && self.section == Section::Dead {
                // It may put returned messages behind unread ones, so leave none unread.
                if reader.unread <= READ_ON {
                    while !reader.read(connection, usize::MAX).await?.is_empty() {}
                }
                reader.await_removals(connection).await?;
            }
            reader.release(connection).await?;
        }
        Ok(())
    }

    /// Claims a record for disposal. `None` means that it is already taken.
    fn claim<'a>(&self, receipt: &'a Receipt) -> Result<Option<(&'a Held, Arc<Lane>)>, Error> {
        let held = receipt.get::<Held>()?;
        if self.section != Section::Dead {
            return Err(Error::unsupported(
                "only dead letters can be moved or deleted",
            ));
        }
        if held.taken.load(Ordering::Relaxed) {
            return Ok(None);
        }
        let lane = held.lane.upgrade().filter(|lane| lane.is_open());
        let lane =
            lane.ok_or_else(|| Error::passing("the broker has taken the dead letter back"))?;
        held.taken.store(true, Ordering::Relaxed);
        Ok(Some((held, lane)))
    }
}

/// Reads a queue's first message, and learns from it what kind of queue this is.
async fn begin(
    connection: &Connection,
    publisher: &Publisher,
    reader: &mut Reader,
    section: Section,
) -> Result<Vec<(Arc<Lane>, Delivery)>, Error> {
    let readings = |taken: &[(_, Delivery)]| delivery_count(&taken.first()?.1.properties);
    let unread = reader.unread;
    let mut taken = reader.read(connection, 1).await?;
    // From RabbitMQ 4 a quorum queue shows its count only on a second delivery.
    let fresh = taken.iter().any(|(_, first)| !first.redelivered);
    if section == Section::Dead && fresh && readings(&taken).is_none() {
        reader.unread_first(connection).await?;
        taken = reader.read(connection, 1).await?;
    }
    reader.quorum = readings(&taken).is_some();
    if readings(&taken) >= Some(WORN) {
        rewrite(connection, publisher, reader, taken).await?;
        reader.unread = unread;
        taken = reader.read(connection, 1).await?;
    }
    Ok(taken)
}

/// Moves every message that `reader` has yet to read to the tail of its queue, in order.
async fn rewrite(
    connection: &Connection,
    publisher: &Publisher,
    reader: &mut Reader,
    mut taken: Vec<(Arc<Lane>, Delivery)>,
) -> Result<(), Error> {
    while let Some((lane, _)) = taken.first() {
        let lane = lane.clone();
        let (tags, copies): (Vec<_>, Vec<_>) = taken
            .into_iter()
            .map(|(_, old)| {
                let counts = Counts::of(&old.properties);
                let copy = Message::copy(
                    &reader.queue,
                    old.data.into(),
                    &old.properties,
                    counts,
                    Duration::ZERO,
                );
                (old.delivery_tag, copy)
            })
            .unzip();
        let stored = publisher.store_all(&copies, Wait::Timeout).await;
        let replaced = tags
            .iter()
            .zip(&stored)
            .filter(|(_, stored)| stored.is_ok());
        let replaced: Vec<_> = replaced.map(|(tag, _)| *tag).collect();
        lane.remove(connection, &replaced).await?;
        stored.into_iter().collect::<Result<(), _>>()?;
        taken = reader.read(connection, usize::MAX).await?;
    }
    Ok(())
}

#[async_trait]
impl Cursor for AmqpCursor {
    async fn next_page(&mut self, max: usize) -> Result<Vec<Stored>, Error> {
        let page = self.page(max).await;
        page.map_err(|error| {
            // Part of a page may have been taken and not shown, so the pass cannot go on.
            self.connection.abandon();
            on_queue(&self.queue, &error)
        })
    }

    async fn dispose(&mut self, batch: Vec<(Receipt, Disposal)>) -> Vec<Result<bool, Error>> {
        let mut claims: Vec<_> = batch
            .iter()
            .map(|(receipt, _)| self.claim(receipt))
            .collect();

        let mut moves = Vec::new();
        for (index, (claim, (_, disposal))) in claims.iter().zip(&batch).enumerate() {
            if let (Ok(Some((held, _))), Disposal::Move { queue, message }) = (claim, disposal) {
                moves.push((index, *held, queue, message));
            }
        }
        let stored = self.publisher.store(
            &moves,
            |(_, held, queue, message)| Message::outgoing(queue, message, Some(&held.properties)),
            Wait::Timeout,
        );
        for (stored, (index, held, queue, _)) in stored.await.into_iter().zip(&moves) {
            if let Err(error) = stored {
                held.taken.store(false, Ordering::Relaxed);
                claims[*index] =
                    Err(error.context(format_args!("cannot move a dead letter to {queue:?}")));
            }
        }

        let mut results: Vec<_> = claims
            .iter()
            .map(|claim| claim.clone().map(|claim| claim.is_some()))
            .collect();
        let removals = claims.into_iter().enumerate();
        let removals: Vec<_> = removals
            .filter_map(|(index, claim)| Some((index, claim.ok()??)))
            .collect();
        for run in removals.chunk_by(|(_, (_, one)), (_, (_, next))| Arc::ptr_eq(one, next)) {
            let tags: Vec<_> = run.iter().map(|(_, (held, _))| held.tag).collect();
            let (_, (_, lane)) = &run[0];
            if let Err(cause) = lane.remove(&self.connection, &tags).await {
                let error =
                    Error::unknown_outcome(format!("the dead letter may still be there: {cause}"));
                run.iter()
                    .for_each(|(index, _)| results[*index] = Err(error.clone()));
            }
        }
        each_on_queue(&self.queue, results)
    }

    async fn finish(mut self: Box<Self>) -> Result<(), Error> {
        let released = self.release().await;
        self.connection.close().await;
        released.map_err(|error| on_queue(&self.queue, &error))
    }
}
