//! The JSON Schema of each URN's `data`, from the `registry.json` that the other SDKs read.
//!
//! ```json
//! {"schemas": [{"urn": "urn:babel:orders:created", "schema": "orders/created.json"}]}
//! ```

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::Path;

use serde_json::Value;

/// A schema for each URN. A URN that has none is neither checked nor encrypted.
#[derive(Clone, Debug, Default)]
pub struct Registry {
    schemas: BTreeMap<String, Value>,
}

/// A registry or one of its schemas cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct RegistryError(String);

impl RegistryError {
    pub(crate) fn in_schema(urn: &str, cause: impl Display) -> Self {
        Self(format!("the schema of {urn:?}: {cause}"))
    }

    fn in_file(path: &Path, cause: impl Display) -> Self {
        Self(format!("{path:?}: {cause}"))
    }
}

impl Registry {
    /// A registry with no schemas.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads a `registry.json` and every schema that it lists. Their paths are relative to it.
    ///
    /// # Errors
    /// When a file is missing or is not a JSON object, an entry is incomplete, or a URN has two different
    /// schemas. The error names the file.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, RegistryError> {
        let path = path.as_ref();
        let index = read(path)?;
        let entries = index["schemas"].as_array().ok_or_else(|| {
            RegistryError::in_file(
                path,
                r#"it needs a list "schemas" of {"urn": …, "schema": …}"#,
            )
        })?;
        let mut schemas = BTreeMap::new();
        for (place, entry) in entries.iter().enumerate() {
            let text = |key| {
                let text = entry[key]
                    .as_str()
                    .map(str::trim)
                    .filter(|text| !text.is_empty());
                text.ok_or_else(|| {
                    RegistryError::in_file(
                        path,
                        format_args!("schemas[{place}] needs a string {key:?}"),
                    )
                })
            };
            let (urn, file) = (text("urn")?, path.with_file_name(text("schema")?));
            let schema = read(&file).map_err(|error| RegistryError::in_schema(urn, error))?;
            if *schemas
                .entry(urn.to_owned())
                .or_insert_with(|| schema.clone())
                != schema
            {
                let cause = format_args!("{urn:?} is listed twice, with different schemas");
                return Err(RegistryError::in_file(path, cause));
            }
        }
        Ok(Self { schemas })
    }

    /// Sets a URN's schema from its JSON text, such as that of an `include_str!`.
    ///
    /// # Errors
    /// When the text is not a JSON object.
    pub fn with_schema(mut self, urn: &str, json: &str) -> Result<Self, RegistryError> {
        let schema = parse(json).map_err(|cause| RegistryError::in_schema(urn, cause))?;
        self.schemas.insert(urn.trim().to_owned(), schema);
        Ok(self)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.schemas.iter()
    }
}

fn read(path: &Path) -> Result<Value, RegistryError> {
    let text =
        std::fs::read_to_string(path).map_err(|cause| RegistryError::in_file(path, cause))?;
    parse(&text).map_err(|cause| RegistryError::in_file(path, cause))
}

fn parse(text: &str) -> Result<Value, String> {
    let text = text.trim_start_matches('\u{feff}');
    match serde_json::from_str(text) {
        Ok(object @ Value::Object(_)) => Ok(object),
        Ok(_) => Err("it must be a JSON object".to_owned()),
        Err(_) if text.trim().is_empty() => Err("it is empty".to_owned()),
        Err(cause) => Err(format!(
            "it is not strict JSON, which has no comments, code fences or NaN: {cause}"
        )),
    }
}
