//! A replicated, durable, ordered store.
