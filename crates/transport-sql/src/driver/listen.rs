//! Hears of sends through PostgreSQL's `LISTEN`.

use std::time::Duration;

use tokio::sync::Notify;

use super::Source;

/// Rings `bell` whenever `queue` is named on `channel`. It returns only if the database has no such
/// thing. Polling covers the time in which it is not connected.
#[cfg_attr(not(feature = "postgres"), expect(unused_variables))]
pub(crate) async fn listen(
    source: &Source,
    channel: &str,
    queue: &str,
    bell: &Notify,
    patience: Duration,
) {
    #[cfg(feature = "postgres")]
    #[allow(irrefutable_let_patterns)]
    if let Source::Postgres(origin) = source {
        use sqlx::Executor;
        use tokio::time::{sleep, timeout};

        let mut pauses = babelqueue_transport::support::Pauses::default();
        loop {
            let ended: Result<(), sqlx::error::BoxDynError> = async {
                let pool = origin.private_pool();
                let connect = sqlx::postgres::PgListener::connect_with(&pool);
                let mut listener = timeout(patience, connect).await??;
                listener.eager_reconnect(false);
                timeout(patience, listener.listen(channel)).await??;
                pauses.after_success();
                // Something may have been sent while nobody listened.
                bell.notify_one();
                loop {
                    match timeout(patience, listener.try_recv()).await {
                        Ok(heard) => match heard? {
                            Some(note) if note.payload() == queue => bell.notify_one(),
                            Some(_) => {}
                            None => return Ok(()),
                        },
                        // A quiet queue, or a dead socket.
                        Err(_) => {
                            timeout(patience, listener.execute("SELECT 1")).await??;
                        }
                    }
                }
            }
            .await;
            let error = ended.err().map(|error| error.to_string());
            tracing::debug!(?queue, ?error, "LISTEN ended, and will be started again");
            sleep(pauses.after_failure()).await;
        }
    }
}
