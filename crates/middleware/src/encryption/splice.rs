//! Replaces the marked values of a JSON text, and copies every other byte.

use babelqueue_envelope::RawJson;

use crate::sensitive::{DataPath, Marks, Step};

/// Where a value could not be replaced, and why.
pub(super) type Fault = (DataPath, &'static str);

/// `replace` gives the new JSON text of a marked value, or `None` to leave it.
pub(super) fn splice(
    data: &str,
    marks: &Marks,
    replace: impl Fn(RawJson<'_>) -> Result<Option<String>, &'static str>,
) -> Result<String, Fault> {
    let root = RawJson::parse(data).map_err(|_| (DataPath::default(), "it is not JSON"))?;
    let (mut output, mut copied) = (String::with_capacity(data.len()), 0);
    visit(root, marks, &mut |value| {
        if let Some(replacement) = replace(value)? {
            output.push_str(&data[copied..value.span().start]);
            output.push_str(&replacement);
            copied = value.span().end;
        }
        Ok(())
    })?;
    output.push_str(&data[copied..]);
    Ok(output)
}

/// Finds the outermost marked values in order, duplicates of a key included. It goes only as deep as the
/// schema does.
pub(super) fn visit<'a>(
    value: RawJson<'a>,
    marks: &Marks,
    found: &mut dyn FnMut(RawJson<'a>) -> Result<(), &'static str>,
) -> Result<(), Fault> {
    if marks.whole {
        return found(value).map_err(|problem| (DataPath::default(), problem));
    }
    let under = |step, (mut path, problem): Fault| {
        path.0.insert(0, step);
        (path, problem)
    };
    for (key, member) in value.members() {
        if let Some(marks) = marks.properties.get(&*key) {
            visit(member, marks, found)
                .map_err(|fault| under(Step::Key(key.into_owned()), fault))?;
        }
    }
    if let Some(marks) = &marks.items {
        for (index, item) in value.items().enumerate() {
            visit(item, marks, found).map_err(|fault| under(Step::Index(index), fault))?;
        }
    }
    Ok(())
}
