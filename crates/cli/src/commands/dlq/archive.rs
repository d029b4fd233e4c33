use std::io::{self, ErrorKind, IsTerminal};

use babelqueue::ops::{self, Overwrite};
use serde_json::json;

use crate::args::{Export, Import};
use crate::failure::{Ending, Failure, Outcome};
use crate::format::counted;
use crate::input;
use crate::output::Output;
use crate::session::Session;

pub(super) async fn export(session: &Session, args: &Export, out: &mut Output) -> Outcome {
    let (operator, queue) = (&session.operator, &args.selection.source.queue);
    let filter = args.selection.filter();
    if input::is_standard(&args.file) {
        // Here a closed pipe is a failure, because a script may go on to purge.
        let exported = session.stoppable(operator.export(queue, &filter, io::stdout()));
        let incomplete = |error| Failure::new(format_args!("the export is incomplete: {error}"));
        if exported.await.map_err(incomplete)? == 0 {
            super::note_none_selected(queue);
        }
        return Ok(Ending::Clean);
    }

    let file = input::name_of(&args.file);
    let overwrite = if args.force {
        Overwrite::Allowed
    } else {
        Overwrite::Forbidden
    };
    let exporting = operator.export_to_file(queue, &filter, &args.file, overwrite);
    let exported = match session.with_progress(exporting).await {
        Ok(exported) => exported,
        Err(ops::Error::Io(error)) if error.kind() == ErrorKind::AlreadyExists => {
            return Err(Failure::new(format_args!(
                "{file} exists; choose another name, or replace it with --force"
            )));
        }
        Err(error) => return Err(Failure::with_file(&file, error)),
    };
    if out.is_json {
        out.json(&json!({"queue": queue.as_str(), "exported": exported, "file": file}));
    } else {
        out.line(format_args!(
            "Saved {} to {file}.",
            counted(exported, "dead letter")
        ));
    }
    if exported == 0 {
        super::note_none_selected(queue);
    }
    Ok(Ending::Clean)
}

pub(super) async fn import(session: &Session, args: &Import, out: &mut Output) -> Outcome {
    let (operator, queue) = (&session.operator, &args.source.queue);
    if input::is_standard(&args.file) && io::stdin().is_terminal() {
        return Err(Failure::wrong_use(
            "name the export with --file, or pipe it in",
        ));
    }
    let file = input::open_rewindable(&args.file)?;
    let imported = session.with_progress(operator.import(queue, file)).await;
    let imported =
        imported.map_err(|error| Failure::with_file(&input::name_of(&args.file), error))?;
    if out.is_json {
        out.json(&json!({"queue": queue.as_str(), "imported": imported}));
    } else {
        let imported = counted(imported, "record");
        out.line(format_args!(
            "Added {imported} to the dead letters of {queue}."
        ));
    }
    Ok(Ending::Clean)
}
