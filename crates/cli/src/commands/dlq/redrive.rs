use babelqueue::ops::{CanaryReport, RedriveReport, Verdict, abridged};
use indicatif::HumanCount;
use serde_json::{Map, Value, json};

use crate::args::Redrive;
use crate::failure::{Ending, Outcome};
use crate::format::counted;
use crate::output::{Output, note};
use crate::session::Session;

pub(super) async fn run(session: &Session, args: &Redrive, out: &mut Output) -> Outcome {
    let (operator, queue) = (&session.operator, &args.selection.source.queue);
    let (filter, options) = (args.selection.filter(), args.options());
    let report = session
        .with_progress(operator.redrive(queue, &filter, &options))
        .await?;
    if out.is_json {
        out.json(&as_json(args, &report));
    } else {
        show(args, &report, out);
    }
    out.flush();
    let removal = report.removal();
    if !out.is_json
        && removal.taken() + removal.poison() + removal.failed() + removal.taken_by_others() == 0
    {
        super::note_none_selected(queue);
    }
    if report.already_bypassing() > 0 {
        note(format_args!(
            "{} kept the bq-replay-bypass header of an earlier replay, so handlers skip their effects",
            counted(report.already_bypassing(), "message")
        ));
    }
    Ok(Ending::clean_if(report.is_success()))
}

fn show(args: &Redrive, report: &RedriveReport, out: &mut Output) {
    let removal = report.removal();
    if let Some(canary) = report.canary().filter(|canary| canary.replayed() > 0) {
        show_canary(canary, out);
    }
    let verb = if args.dry_run {
        "Dry run: would replay"
    } else {
        "Replayed"
    };
    out.heading(format_args!(
        "{verb} {}.",
        counted(removal.taken(), "dead letter")
    ));
    for (queue, count) in removal.destinations() {
        out.line(format_args!("    {} to {queue}", HumanCount(count)));
    }
    super::show_rest(removal, out);
    if let Some(held_back @ 1..) = report.canary().map(CanaryReport::held_back) {
        let held_back = counted(held_back, "record");
        out.line(format_args!("Left {held_back}: held back by the canary."));
    }
}

fn show_canary(canary: &CanaryReport, out: &mut Output) {
    let (replayed, died) = (canary.replayed(), canary.died());
    match canary.verdict() {
        Verdict::Survived if canary.is_estimate() => out.line(format_args!(
            "Canary: none of {replayed} died again, and the broker's counts say that workers took them."
        )),
        Verdict::Survived => out.line(format_args!("Canary: workers finished all {replayed}.")),
        Verdict::Died => {
            out.alarm(format_args!("Canary: {died} of {replayed} died again, so the replay stopped."));
            if let Some(error) = canary.error() {
                out.field("error", abridged(error, 400));
            }
        }
        _ => {
            out.alarm(format_args!(
                "Canary: of {replayed} replayed, not all were seen to finish, so the replay stopped."
            ));
            out.line("    Check that a worker is running, or allow more time with --watch.");
        }
    }
}

fn as_json(args: &Redrive, report: &RedriveReport) -> Value {
    let removal = report.removal();
    let destinations: Map<_, _> = removal
        .destinations()
        .map(|(queue, count)| (queue.to_string(), count.into()))
        .collect();
    let canary = report.canary().map(|canary| {
        json!({
            "replayed": canary.replayed(),
            "verdict": match canary.verdict() {
                Verdict::Survived => "survived",
                Verdict::Died => "died",
                _ => "undecided",
            },
            "died": canary.died(),
            "error": canary.error(),
            "held_back": canary.held_back(),
            "estimated": canary.is_estimate(),
        })
    });
    json!({
        "queue": args.selection.source.queue.as_str(),
        "dry_run": args.dry_run,
        "replayed": removal.taken(),
        "destinations": destinations,
        "unselected": removal.unselected(),
        "poison": removal.poison(),
        "taken_by_others": removal.taken_by_others(),
        "failed": removal.failed(),
        "error": removal.first_failure().map(ToString::to_string),
        "canary": canary,
    })
}
