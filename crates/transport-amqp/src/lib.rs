//! The RabbitMQ transport of BabelQueue.
