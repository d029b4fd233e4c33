//! Each type names its URN once. One handler blocks its thread, and its follow-up stays in its trace.
//!
//!     cargo run --example typed_jobs --features blocking

use std::time::Duration;

use babelqueue::middleware::blocking::RegisterBlocking;
use babelqueue::{
    BoxError, Dispatcher, HandlerMap, Job, MemoryTransport, Producer, Worker, WorkerOptions,
};
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;

#[derive(Serialize, Deserialize)]
struct RenderInvoice {
    number: u32,
}

impl Job for RenderInvoice {
    const URN: &str = "urn:babel:invoices:requested";
}

#[derive(Serialize, Deserialize)]
struct EmailFile {
    name: String,
}

impl Job for EmailFile {
    const URN: &str = "urn:babel:files:rendered";
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let transport = MemoryTransport::new();
    let producer = Producer::new(transport.clone(), "invoices");
    let sent = producer.send_job(&RenderInvoice { number: 17 }).await?;
    println!("invoice 17 requested     trace {}", sent.trace_id());

    let handlers = HandlerMap::new()
        .register_blocking_job(move |job: RenderInvoice, _| {
            // Stands for a library that has no async interface.
            std::thread::sleep(Duration::from_millis(200));
            let name = format!("invoice-{}.pdf", job.number);
            Handle::current().block_on(producer.send_job(&EmailFile { name }))?;
            Ok(())
        })
        .register_job(|job: EmailFile, message| async move {
            println!("{} emailed   trace {}", job.name, message.trace_id());
            Ok(())
        });
    let options = WorkerOptions::default().with_stop_when_empty(true);
    Worker::new(transport, Dispatcher::new(handlers), options)
        .run("invoices")
        .await?;
    Ok(())
}
