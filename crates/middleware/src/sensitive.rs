//! Where a schema marks values as sensitive, and paths that are safe to print.

use std::collections::BTreeMap;
use std::fmt;

use serde_json::Value;

const LONGEST_KEY: usize = 100;

/// The part of a schema that leads to marked values, through `properties` and `items`.
#[derive(Debug, Default)]
pub(crate) struct Marks {
    /// This whole value is sensitive.
    pub(crate) whole: bool,
    pub(crate) properties: BTreeMap<String, Marks>,
    pub(crate) items: Option<Box<Marks>>,
}

impl Marks {
    /// The marks inside `schema`. One on the root means nothing, since `data` must stay an object.
    pub(crate) fn within(schema: &Value) -> Self {
        let properties = schema["properties"].as_object().into_iter().flatten();
        Self {
            whole: false,
            properties: properties
                .filter_map(|(name, node)| Some((name.clone(), Self::of(node)?)))
                .collect(),
            items: schema.get("items").and_then(Self::of).map(Box::new),
        }
    }

    fn of(node: &Value) -> Option<Self> {
        let marks = Self {
            whole: is_marked(node),
            ..Self::within(node)
        };
        (marks.whole || !marks.properties.is_empty() || marks.items.is_some()).then_some(marks)
    }

    /// Cuts `path` where it enters a sensitive value, whose keys are private too. Returns whether it does.
    pub(crate) fn cut(&self, path: &mut DataPath) -> bool {
        let mut marks = self;
        for (depth, step) in path.0.iter().enumerate() {
            let inner = match step {
                Step::Key(key) => marks.properties.get(key),
                Step::Index(_) => marks.items.as_deref(),
            };
            let Some(inner) = inner else { break };
            if inner.whole {
                path.0.truncate(depth + 1);
                return true;
            }
            marks = inner;
        }
        false
    }
}

pub(crate) fn is_marked(node: &Value) -> bool {
    let mark = &node["x-gdpr-sensitive"];
    *mark == true || mark.as_str().is_some_and(|category| !category.is_empty())
}

/// A place in `data`, printed as `data.items[2].price`.
#[derive(Debug, Default)]
pub(crate) struct DataPath(pub(crate) Vec<Step>);

#[derive(Debug)]
pub(crate) enum Step {
    Key(String),
    Index(usize),
}

impl fmt::Display for DataPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("data")?;
        self.0.iter().try_for_each(|step| match step {
            Step::Index(index) => write!(f, "[{index}]"),
            Step::Key(key) => {
                let key: String = key.chars().take(LONGEST_KEY).collect();
                let is_plain = |c: char| c.is_alphanumeric() || c == '_' || c == '-';
                if !key.is_empty() && key.chars().all(is_plain) {
                    write!(f, ".{key}")
                } else {
                    write!(f, "[{key:?}]")
                }
            }
        })
    }
}
