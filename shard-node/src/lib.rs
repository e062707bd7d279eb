//! The shard node, which holds documents and runs commands on them.
