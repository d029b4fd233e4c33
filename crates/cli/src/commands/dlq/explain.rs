use babelqueue::ops::{Explanation, Group};
use indicatif::HumanCount;
use serde::Serialize;

use crate::args::Selection;
use crate::failure::{Ending, Outcome};
use crate::format::{counted, time};
use crate::output::Output;
use crate::session::Session;

/// More would scroll the largest off the screen.
const GROUPS_SHOWN: usize = 20;

#[derive(Serialize)]
struct Report<'a> {
    queue: &'a str,
    #[serde(flatten)]
    explanation: &'a Explanation,
}

pub(super) async fn run(session: &Session, selection: &Selection, out: &mut Output) -> Outcome {
    let (operator, queue) = (&session.operator, &selection.source.queue);
    let filter = selection.filter();
    let explanation = &session
        .with_progress(operator.explain(queue, &filter))
        .await?;
    let (total, groups) = (explanation.total(), explanation.groups());
    if out.is_json {
        let queue = queue.as_str();
        out.json(&Report { queue, explanation });
        return Ok(Ending::Clean);
    }
    if total == 0 {
        super::note_none_selected(queue);
        return Ok(Ending::Clean);
    }
    let (letters, kinds) = (
        counted(total, "dead letter"),
        counted(groups.len() as u64, "group"),
    );
    out.line(format_args!("{letters} of {queue}, in {kinds}."));
    let mut unshown = total;
    for group in groups.iter().take(GROUPS_SHOWN) {
        unshown -= group.count();
        show(group, total, out);
    }
    if unshown > 0 {
        out.line("");
        out.line(format_args!(
            "{} more are in rarer groups: narrow the filters, or use --json.",
            HumanCount(unshown)
        ));
    }
    Ok(Ending::Clean)
}

fn show(group: &Group, total: u64, out: &mut Output) {
    out.line("");
    out.heading(format_args!(
        "{} ({:.0}%)  {}  {}",
        HumanCount(group.count()),
        group.count() as f64 * 100.0 / total as f64,
        group.urn().unwrap_or("(no URN)"),
        group.reason().unwrap_or("(no reason recorded)"),
    ));
    if let Some(error) = group.error() {
        out.field("error", error);
    }
    if group.first_failed_at().is_some() {
        out.field("first", time(group.first_failed_at()));
        out.field("last", time(group.last_failed_at()));
    }
    let langs = group.langs();
    let langs: Vec<_> = langs
        .map(|(lang, count)| format!("{lang} ({})", HumanCount(count)))
        .collect();
    out.field("from", langs.join(", "));
    if group.poison() > 0 {
        let poison = HumanCount(group.poison());
        out.field("poison", format_args!("{poison}, which a redrive leaves"));
    }
    let sample = group.sample();
    let id = sample.id().unwrap_or("(no id)");
    out.field("sample", format_args!("{id}  {}", sample.content()));
    if let Some(error) = sample.error().filter(|error| Some(*error) != group.error()) {
        out.field("", error);
    }
}
