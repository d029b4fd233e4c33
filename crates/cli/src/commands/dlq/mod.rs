//! The commands on dead letters.

mod archive;
mod explain;
mod purge;
mod redrive;

use babelqueue::QueueName;
use babelqueue::ops::{Removal, source_of};

use crate::args::{Dlq, Selection};
use crate::failure::{Ending, Outcome};
use crate::format::{self, counted};
use crate::output::{Output, note};
use crate::session::Session;

pub(super) async fn run(session: &Session, command: &Dlq, out: &mut Output) -> Outcome {
    match command {
        Dlq::List(selection) => list(session, selection, out).await,
        Dlq::Explain(selection) => explain::run(session, selection, out).await,
        Dlq::Redrive(args) => redrive::run(session, args, out).await,
        Dlq::Export(args) => archive::export(session, args, out).await,
        Dlq::Import(args) => archive::import(session, args, out).await,
        Dlq::Purge(args) => purge::run(session, args, out).await,
    }
}

async fn list(session: &Session, selection: &Selection, out: &mut Output) -> Outcome {
    let (operator, queue) = (&session.operator, &selection.source.queue);
    let show = |record| {
        format::record(out, &record);
        out.flow()
    };
    let filter = selection.filter();
    let shown = session
        .stoppable(operator.list(queue, &filter, show))
        .await?;
    if shown == 0 && !out.is_json {
        note_none_selected(queue);
    }
    Ok(Ending::Clean)
}

/// Says that there was nothing, and catches the commonest reason.
fn note_none_selected(queue: &QueueName) {
    match source_of(queue) {
        Some(source) => note(format_args!(
            "--queue names the source queue, so you may mean --queue {source}"
        )),
        None => note(format_args!("no dead letter of {queue} is selected")),
    }
}

/// The lines on what a redrive or a purge did not take.
fn show_rest(removal: &Removal, out: &mut Output) {
    let left = [
        (removal.unselected(), "not selected"),
        (removal.poison(), "poison, which no worker could run"),
        (removal.taken_by_others(), "someone else took them first"),
    ];
    for (count, why) in left.into_iter().filter(|(count, _)| *count > 0) {
        out.line(format_args!("Left {}: {why}.", counted(count, "record")));
    }
    if let Some(error) = removal.first_failure() {
        let failed = counted(removal.failed(), "record");
        out.alarm(format_args!(
            "Left {failed} that failed. The first: {error}"
        ));
    }
}
