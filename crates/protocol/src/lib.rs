//! The requests that routers, shards and the config node send each other.
