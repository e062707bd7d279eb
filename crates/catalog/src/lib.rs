//! Shard keys, chunk maps and their versions, with no I/O.
