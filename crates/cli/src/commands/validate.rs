use std::path::PathBuf;

use babelqueue::ops::{self, Validation};
use serde::Serialize;

use crate::failure::{Ending, Failure};
use crate::format::counted;
use crate::input;
use crate::output::Output;

#[derive(Serialize)]
struct FileReport<'a> {
    file: &'a str,
    #[serde(flatten)]
    validation: &'a Validation,
}

pub(super) fn run(paths: &[PathBuf], out: &mut Output) -> Ending {
    let mut is_clean = true;
    for path in paths {
        let file = &input::name_of(path);
        match input::open(path).and_then(ops::validate) {
            Ok(validation) => {
                is_clean &= validation.problems().is_empty();
                show(file, &validation, out);
            }
            Err(error) => {
                is_clean = false;
                out.flush();
                Failure::with_file(file, error.into()).report();
            }
        }
    }
    Ending::clean_if(is_clean)
}

fn show(file: &str, validation: &Validation, out: &mut Output) {
    if out.is_json {
        return out.json(&FileReport { file, validation });
    }
    for problem in validation.problems() {
        let (line, column, cause) = (problem.line(), problem.column(), problem.cause());
        out.line(format_args!("{file}:{line}:{column}: {cause}"));
    }
    let valid = counted(validation.valid(), "valid envelope");
    match validation.invalid() {
        0 => out.line(format_args!("{file}: {valid}")),
        invalid => out.alarm(format_args!("{file}: {valid}, {invalid} invalid")),
    }
}
