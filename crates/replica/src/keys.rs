//! The division of the key space: low first bytes are the store's own, and the rest are its callers'.

use std::ops::Range;

use shardine_wire::ClusterTime;

/// The engine panics beyond 65,535 bytes. The margin covers a tag byte and the bounds of a scan.
pub const MAX_KEY_BYTES: usize = 65_000;

pub(crate) const APPLIED: &[u8] = &[0x01];
pub(crate) const HISTORY: u8 = 0x02;
pub(crate) const DISCARDED: u8 = 0x03;
const FIRST_CALLER_KEY: &[u8] = &[0x10];
/// Above every key, as it is longer than any.
pub(crate) static END: &[u8] = &[0xff; MAX_KEY_BYTES + 2];

pub(crate) fn history(time: ClusterTime) -> [u8; 9] {
    let mut key = [HISTORY; 9];
    key[1..].copy_from_slice(&time.0.to_be_bytes());
    key
}

pub(crate) fn history_time(key: &[u8]) -> Option<ClusterTime> {
    let time = key.strip_prefix(&[HISTORY])?.try_into().ok()?;
    Some(ClusterTime(u64::from_be_bytes(time)))
}

pub(crate) fn discarded(prefix: &[u8]) -> Vec<u8> {
    [&[DISCARDED], prefix].concat()
}

pub(crate) fn discarded_prefix(key: &[u8]) -> Option<&[u8]> {
    key.strip_prefix(&[DISCARDED])
}

pub(crate) fn is_callers(key: &[u8]) -> bool {
    key.first() >= FIRST_CALLER_KEY.first() && key.len() <= MAX_KEY_BYTES
}

/// The part of a range that can hold callers' keys, if any.
pub(crate) fn callers_range(Range { start, end }: Range<&[u8]>) -> Option<Range<&[u8]>> {
    // No key lies between a bound that is too long and its first `MAX_KEY_BYTES + 1` bytes.
    let [start, end] = [start.max(FIRST_CALLER_KEY), end].map(|bound| &bound[..bound.len().min(MAX_KEY_BYTES + 1)]);
    (start < end).then_some(start..end)
}
