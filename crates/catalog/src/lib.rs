//! What the cluster knows about its data: shards, collections, chunk maps and their versions. No I/O.

mod bound;
mod catalog;
mod chunk_map;
mod collection;
mod index;
mod namespace;
mod options;
mod settings;
mod shard_key;
mod validation;
mod view;
mod zone;

pub use bound::{Bound, Span};
pub use catalog::{Catalog, CatalogUpdate, Cluster, Database, Shard, ShardId};
pub use chunk_map::{Chunk, ChunkMap, ChunkVersion};
pub use collection::{Collection, CollectionId, CollectionSpec, Policy};
pub use index::{Index, IndexChange, IndexId, Steering};
pub use namespace::{Namespace, check_database_name, is_internal_database};
pub use options::{Cap, Clustering, CollectionOptions};
pub use settings::{ActiveWindow, Settings};
pub use shard_key::{MAX_SHARD_KEY_BYTES, hash_split_points, parse_shard_key, shard_key_of};
pub use validation::{Validation, ValidationAction, ValidationLevel, Validator};
pub use view::{View, Views};
pub use zone::Zones;
