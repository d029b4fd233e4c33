//! The SQS transport against moto, an emulator on loopback.

mod support;

mod standard_suite {
    babelqueue_testkit::transport_suite!(crate::support::fresh(""));
}

mod fifo_suite {
    babelqueue_testkit::transport_suite!(crate::support::fresh(".fifo"));
}
