//! Files named on the command line.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use crate::failure::Failure;

/// `-` is standard input or output.
pub(crate) fn is_standard(path: &Path) -> bool {
    path == Path::new("-")
}

pub(crate) fn name_of(path: &Path) -> String {
    if is_standard(path) {
        return "standard input".to_owned();
    }
    path.display().to_string()
}

pub(crate) fn open(path: &Path) -> io::Result<Box<dyn Read>> {
    if is_standard(path) {
        return Ok(Box::new(io::stdin()));
    }
    Ok(Box::new(File::open(path)?))
}

/// Opens a file that is read twice. A pipe is first copied to a temporary file with no name.
pub(crate) fn open_rewindable(path: &Path) -> Result<File, Failure> {
    let opening = || {
        if !is_standard(path) && path.is_file() {
            return File::open(path);
        }
        let (mut pipe, mut copy) = (open(path)?, tempfile::tempfile()?);
        io::copy(&mut pipe, &mut copy)?;
        Ok(copy)
    };
    opening().map_err(|error| Failure::with_file(&name_of(path), error.into()))
}
