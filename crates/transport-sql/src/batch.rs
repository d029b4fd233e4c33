//! Gives each item of a batch its own result.

use std::fmt::Display;

use babelqueue_transport::{Error, ErrorKind};

/// Spreads the result of one statement or transaction over its `count` items.
pub(crate) fn each<T: Clone>(result: Result<Vec<T>, Error>, count: usize) -> Vec<Result<T, Error>> {
    match result {
        Ok(outcomes) => outcomes.into_iter().map(Ok).collect(),
        Err(error) => vec![Err(error); count],
    }
}

/// Works on `items` together. If the database refuses, as a trigger or a constraint may, halves them
/// until only those that it meant fail.
pub(crate) async fn sift<'a, I, T: Clone, F>(
    items: &'a [I],
    work: impl Fn(&'a [I]) -> F,
) -> Vec<Result<T, Error>>
where
    F: Future<Output = Result<Vec<T>, Error>>,
{
    let (mut results, mut parts) = (Vec::with_capacity(items.len()), vec![items]);
    while let Some(part) = parts.pop() {
        match work(part).await {
            Err(error) if error.kind() == ErrorKind::Refused && part.len() > 1 => {
                let (front, back) = part.split_at(part.len() / 2);
                parts.extend([back, front]);
            }
            result => results.extend(each(result, part.len())),
        }
    }
    results
}

/// Puts the outcomes of the items that passed their checks among the errors of those that did not.
pub(crate) fn merge<T>(
    checks: Vec<Result<(), Error>>,
    outcomes: Vec<Result<T, Error>>,
    doing: impl Display,
) -> Vec<Result<T, Error>> {
    let mut outcomes = outcomes.into_iter();
    let merged = checks.into_iter().filter_map(|check| match check {
        Ok(()) => outcomes.next(),
        Err(error) => Some(Err(error)),
    });
    merged
        .map(|result| result.map_err(|error| error.context(&doing)))
        .collect()
}
