use babelqueue::ops::Program;
use babelqueue::{Dispatcher, Report, StopReason, Worker, WorkerError};
use serde_json::{Map, Value};

use crate::args::Work;
use crate::failure::{Ending, Failure, Outcome};
use crate::output::Output;
use crate::session::Session;

pub(super) async fn run(url: Option<&str>, args: &Work, out: &mut Output) -> Outcome {
    let mut words = args.command.iter();
    let name = words.next().cloned().unwrap_or_default();
    let program = Program::new(name, words)?.with_stdout_to_stderr(out.is_json);
    let program = args.urn.iter().fold(program, Program::with_urn);
    let fatal_exits = args.fatal_exit.iter().copied();
    let program = fatal_exits.fold(program, Program::with_fatal_exit);
    let passed_url = url.filter(|_| args.pass_url).into_iter();
    let program = passed_url.fold(program, Program::with_broker_url);

    let session = Session::open(url).await?;
    let dispatcher = Dispatcher::new(program.clone()).on_unknown_urn(args.unknown_urn);
    let worker = Worker::new(session.transport, dispatcher, args.options());
    let result = worker.run(&args.queues.names[..]).await;
    if let Some(failure) = program.start_failure() {
        return Err(Failure::new(failure.cause()));
    }
    match result {
        Ok(report) => {
            show(&report, out);
            Ok(Ending::Clean)
        }
        Err(error @ WorkerError::Options(_)) => Err(Failure::wrong_use(error)),
        Err(error) => Err(Failure::new(error)),
    }
}

/// Without `--json`, standard output is the program's.
fn show(report: &Report, out: &mut Output) {
    use babelqueue::Ending::*;

    let counts = [
        ("acknowledged", report.count(Acknowledged)),
        ("retried", report.count(Retried)),
        ("dead_lettered", report.count(DeadLettered)),
        ("released", report.count(Released)),
        ("discarded", report.count(Discarded)),
        ("given_back", report.count(GivenBack)),
        ("leases_lost", report.lost_leases()),
    ];
    if !out.is_json {
        let happened = counts.iter().filter(|(_, count)| *count > 0);
        let words: Vec<_> = happened
            .map(|(name, count)| format!("{count} {}", name.replace('_', " ")))
            .collect();
        return crate::output::note(match &words[..] {
            [] => "no message was handled".to_owned(),
            _ => words.join(", "),
        });
    }
    let reason = match report.stop_reason() {
        StopReason::Empty => "empty",
        StopReason::MaxJobs => "max_jobs",
        StopReason::MaxRuntime => "max_runtime",
        StopReason::MemoryLimit => "memory_limit",
        _ => "shutdown",
    };
    let counts = counts.map(|(name, count)| (name.to_owned(), Value::from(count)));
    let mut object = Map::from_iter(counts);
    object.insert("stop_reason".to_owned(), reason.into());
    out.json(&object);
}
