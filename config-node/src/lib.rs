//! The config node, which owns the catalog and drives its changes.
