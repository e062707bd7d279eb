//! MongoDB's query language on raw BSON, with no I/O.
