use babelqueue_transport::QueueName;

use crate::WorkerError;

/// The queues that a worker consumes: one name, or an array, slice or vector of names.
#[derive(Clone, Debug)]
pub struct Queues(Vec<String>);

impl Queues {
    pub(crate) fn checked(self) -> Result<Vec<QueueName>, WorkerError> {
        let mut names = Vec::new();
        for name in self.0 {
            let name =
                QueueName::new(&name).map_err(|error| WorkerError::Options(error.to_string()))?;
            if !names.contains(&name) {
                names.push(name);
            }
        }
        if names.is_empty() {
            return Err(WorkerError::Options("name at least one queue".to_owned()));
        }
        Ok(names)
    }
}

impl<S: AsRef<str>> FromIterator<S> for Queues {
    fn from_iter<I: IntoIterator<Item = S>>(names: I) -> Self {
        Self(
            names
                .into_iter()
                .map(|name| name.as_ref().to_owned())
                .collect(),
        )
    }
}

macro_rules! from_one_name {
    ($($name:ty),*) => {
        $(impl From<$name> for Queues {
            fn from(name: $name) -> Self {
                Self::from_iter([name])
            }
        })*
    };
}

from_one_name!(&str, String, &String, QueueName, &QueueName);

impl<S: AsRef<str>, const N: usize> From<[S; N]> for Queues {
    fn from(names: [S; N]) -> Self {
        Self::from_iter(names)
    }
}

impl<S: AsRef<str>> From<&[S]> for Queues {
    fn from(names: &[S]) -> Self {
        Self::from_iter(names)
    }
}

impl<S: AsRef<str>> From<Vec<S>> for Queues {
    fn from(names: Vec<S>) -> Self {
        Self::from_iter(names)
    }
}
