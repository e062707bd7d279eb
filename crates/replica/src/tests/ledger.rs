//! Numbered batches, after any number of which the whole state is known.

use crate::{Commit, View, Writer};

const KEYS: u32 = 100;

fn value(number: u32) -> Vec<u8> {
    number.to_be_bytes().repeat(200)
}

/// They are numbered from 1.
pub fn write(writer: &mut Writer, number: u32) -> Commit {
    writer.put("count", number.to_be_bytes());
    writer.put([b'k', (number % KEYS) as u8], value(number));
    writer.delete([b'k', ((number + KEYS / 4) % KEYS) as u8]);
    writer.propose()
}

/// How many batches `view` has, having checked that it has those and nothing else.
pub fn count(view: &impl View) -> u32 {
    let count = view.get(b"count").unwrap().map_or(0, |count| u32::from_be_bytes(count[..].try_into().unwrap()));
    let mut expected: Vec<_> = (1..=count).rev().take((KEYS - KEYS / 4) as usize).collect();
    expected.sort_by_key(|number| number % KEYS);
    let found: Vec<_> = view.scan(b"k", b"l").map(|row| row.unwrap().1.to_vec()).collect();
    assert!(found == expected.into_iter().map(value).collect::<Vec<_>>(), "not the state after {count} batches");
    count
}
