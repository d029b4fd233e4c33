//! `probe send`.

use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use babelqueue::{BoxError, Draft, Producer};

use crate::events::Line;
use crate::seconds;

#[derive(clap::Args)]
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
}

pub(crate) async fn run(arguments: Arguments) -> Result<(), BoxError> {
    let producer = Producer::new(babelqueue::connect(&arguments.url).await?, &arguments.queue);
    let draft = |line| {
        Draft::raw(&arguments.urn, line)
            .with_trace_id(arguments.trace_id.clone().unwrap_or_default())
            .with_delay(arguments.delay.unwrap_or_default())
    };

    let started = Instant::now();
    let (mut sent, mut failed) = (0, 0);
    let sending = async {
        // This is the main thread, so blocking it holds up none of the runtime's work.
        let mut lines = std::io::stdin().lines();
        loop {
            let batch = lines
                .by_ref()
                .take(arguments.batch.get())
                .map(|line| line.map(draft));
            let batch = batch.collect::<Result<Vec<_>, _>>()?;
            if batch.is_empty() {
                return Ok::<_, std::io::Error>(());
            }
            for result in producer.send_batch(batch).await {
                match result {
                    Ok(_) => sent += 1,
                    Err(error) => {
                        failed += 1;
                        eprintln!("probe: line {}: {error}", sent + failed);
                    }
                }
            }
        }
    };
    let read = sending.await;
    Line::SenderExit {
        sent,
        seconds: started.elapsed().as_secs_f64(),
    }
    .print();
    read?;
    if failed > 0 {
        return Err(format!(
            "{failed} of {} messages are not known to be stored",
            sent + failed
        )
        .into());
    }
    Ok(())
}
