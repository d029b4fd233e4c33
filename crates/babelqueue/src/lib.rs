//! A job queue that shares Redis, RabbitMQ, SQS and SQL queues with PHP, Python and Go services.
