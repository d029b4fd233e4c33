//! The Amazon SQS transport of BabelQueue.
