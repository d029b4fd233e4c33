//! Wakes this process's idle consumers when it sends to their queue.

use std::sync::{Arc, Mutex, Weak};

use babelqueue_transport::QueueName;
use tokio::sync::Notify;

use crate::session::lock;

#[derive(Default)]
pub(crate) struct Bells(Mutex<Vec<(QueueName, Weak<Notify>)>>);

impl Bells {
    pub(crate) fn hang(&self, queue: &QueueName) -> Arc<Notify> {
        let bell = Arc::new(Notify::new());
        let mut bells = lock(&self.0);
        bells.retain(|(_, bell)| bell.strong_count() > 0);
        bells.push((queue.clone(), Arc::downgrade(&bell)));
        bell
    }

    pub(crate) fn ring(&self, has_news: impl Fn(&QueueName) -> bool) {
        for (queue, bell) in lock(&self.0).iter() {
            if let Some(bell) = bell.upgrade().filter(|_| has_news(queue)) {
                bell.notify_one();
            }
        }
    }
}
