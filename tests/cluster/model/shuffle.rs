//! Splits, merges and moves a collection's chunks at random.

use bson::{Document, doc};
use rand::RngExt;
use rand::rngs::StdRng;

use super::plain::{IDS, Row};
use super::{COLLECTION, SHARDS};
use crate::harness::{Router, code_name, namespace, shard_name};

/// Few enough that each move takes a good part of the documents with it.
const CHUNKS_MAX: usize = 10;

#[derive(Debug, Default)]
pub struct Shuffled {
    pub splits: u64,
    pub merges: u64,
    pub moves: u64,
}

/// The row's shard key, as a filter and as a bound of a ranged key.
pub fn key_of(key: &Document, id: i32) -> Document {
    key.keys().map(|path| (path.clone(), Row::blank(id).scalar(path).into())).collect()
}

pub async fn shuffle_once(router: &Router, key: &Document, rng: &mut StdRng, done: &mut Shuffled) {
    let chunks = router.chunks(COLLECTION).await;
    let place = rng.random_range(0..chunks.len());
    let (chunk, to) = (&chunks[place], shard_name(rng.random_range(0..SHARDS)));
    match (rng.random_range(0..4), chunks.get(place + 1)) {
        (0, _) if chunks.len() < CHUNKS_MAX => {
            let middle = match key.get_str("k") {
                Ok(_hashed) => doc! { "k": rng.random::<i64>() },
                Err(_) => key_of(key, rng.random_range(0..IDS)),
            };
            router.split(COLLECTION, middle).await;
            done.splits += 1;
        }
        (1, Some(next)) if next.shard == chunk.shard => {
            let merge = doc! { "mergeChunks": namespace(COLLECTION), "bounds": [&chunk.min, &next.max] };
            match router.try_on("admin", &merge).await {
                Ok(_) => done.merges += 1,
                // An operation has just moved one of the two.
                Err(error) => assert_eq!(code_name(&error), "IllegalOperation", "{error}"),
            }
        }
        _ => {
            router.move_whole(COLLECTION, chunk, &to).await;
            done.moves += u64::from(to != chunk.shard);
        }
    }
}
