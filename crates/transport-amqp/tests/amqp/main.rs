//! The RabbitMQ transport against real nodes: a shared one, and one that tests take turns to break.

mod admin;
mod consuming;
mod delays;
mod network;
mod node;
mod support;
mod wire;

mod classic {
    use crate::support::Fixture;

    babelqueue_testkit::transport_suite!(async { Fixture::new().await.into_parts() });
}

mod quorum {
    use crate::support::Fixture;

    babelqueue_testkit::transport_suite!(async { Fixture::quorum().await.into_parts() });
}

mod initphp {
    use crate::support::Fixture;

    babelqueue_testkit::transport_suite!(async {
        Fixture::with("compat=initphp").await.into_parts()
    });
}
