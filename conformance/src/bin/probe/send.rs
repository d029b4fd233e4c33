//! `probe send`.

use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use babelqueue::{BoxError, Draft, Producer};
use tokio::task::JoinSet;

use crate::events::Line;
use crate::seconds;

#[derive(Clone, clap::Args)]
pub(crate) struct Arguments {
    #[arg(long)]
    url: String,
    #[arg(long)]
    queue: String,
    #[arg(long)]
    urn: String,
    #[arg(long)]
    trace_id: Option<String>,
    #[arg(long, value_parser = seconds)]
    delay: Option<Duration>,
    /// How many lines each awaited send takes.
    #[arg(long, default_value = "1")]
    batch: NonZeroUsize,
    /// Shares the lines among this many tasks, each awaiting its own sends on the one producer.
    #[arg(long)]
    tasks: Option<NonZeroUsize>,
}

#[derive(Default)]
struct Count {
    sent: u64,
    failed: u64,
}

pub(crate) async fn run(arguments: Arguments) -> Result<(), BoxError> {
    let producer = Producer::new(babelqueue::connect(&arguments.url).await?, &arguments.queue);
    let started = Instant::now();
    // This is the main thread, so blocking it holds up none of the runtime's work.
    let mut unreadable = None;
    let lines = std::io::stdin()
        .lines()
        .map_while(|line| line.map_err(|error| unreadable = Some(error)).ok());

    let mut total = Count::default();
    if let Some(tasks) = arguments.tasks {
        let lines: Vec<_> = lines.collect();
        let mut senders = JoinSet::new();
        for share in lines.chunks(lines.len().div_ceil(tasks.get()).max(1)) {
            senders.spawn(send(
                producer.clone(),
                arguments.clone(),
                Vec::from(share).into_iter(),
            ));
        }
        for count in senders.join_all().await {
            total.sent += count.sent;
            total.failed += count.failed;
        }
    } else {
        total = send(producer, arguments, lines).await;
    }

    let Count { sent, failed } = total;
    Line::SenderExit {
        sent,
        seconds: started.elapsed().as_secs_f64(),
    }
    .print();
    match unreadable {
        Some(error) => Err(format!("line {}: {error}", sent + failed + 1).into()),
        None if failed > 0 => Err(format!(
            "{failed} of {} messages are not known to be stored",
            sent + failed
        )
        .into()),
        None => Ok(()),
    }
}

async fn send(
    producer: Producer,
    arguments: Arguments,
    lines: impl Iterator<Item = String>,
) -> Count {
    let draft = |line| {
        Draft::raw(&arguments.urn, line)
            .with_trace_id(arguments.trace_id.clone().unwrap_or_default())
            .with_delay(arguments.delay.unwrap_or_default())
    };
    let (mut lines, mut count) = (lines.fuse(), Count::default());
    loop {
        let batch: Vec<_> = lines
            .by_ref()
            .take(arguments.batch.get())
            .map(draft)
            .collect();
        if batch.is_empty() {
            return count;
        }
        for result in producer.send_batch(batch).await {
            match result {
                Ok(_) => count.sent += 1,
                Err(error) => {
                    count.failed += 1;
                    eprintln!("probe: line {}: {error}", count.sent + count.failed);
                }
            }
        }
    }
}
