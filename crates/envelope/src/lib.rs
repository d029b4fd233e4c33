//! The BabelQueue wire format: scan, validate, build and re-emit, with no dependencies.
