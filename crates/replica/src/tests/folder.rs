use std::fs;
use std::path::Path;

use shardine_wire::Code;
use tempfile::TempDir;

use super::Store;
use crate::View;

fn filled_folder() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let mut store = Store::open(folder.path()).unwrap();
    store.writer.put("key", "value");
    store.commit();
    store.close();
    folder
}

fn refusal(folder: &Path) -> String {
    Store::open(folder).err().expect("the folder opened").to_string()
}

#[test]
fn folder_is_locked_until_its_store_closes() {
    let folder = filled_folder();
    let mut first = Store::open(folder.path()).unwrap();
    assert_eq!(refusal(folder.path()), "it is locked by another process");

    first.wait(first.replica.close()).unwrap();
    first.writer.delete("key");
    let late = first.writer.propose();
    assert_eq!(first.wait(late).unwrap_err().code(), Code::InterruptedDueToReplStateChange);
    assert_eq!(Store::open(folder.path()).unwrap().writer.get(b"key").unwrap().unwrap(), b"value");
}

#[test]
fn folder_of_another_format_or_role_is_refused() {
    let folder = filled_folder();
    for (format, expected) in [
        ("shardine 2 shard", "it has a newer format: version 2, and this release reads version 1"),
        ("shardine 1 config", "it belongs to a config node, not a shard node"),
        ("something else", "its FORMAT file is not Shardine's"),
    ] {
        fs::write(folder.path().join("FORMAT"), format).unwrap();
        assert_eq!(refusal(folder.path()), expected);
    }
}

#[test]
fn folder_with_a_part_missing_is_not_taken_for_a_new_one() {
    for (part, expected) in [
        ("FORMAT", "it has data but no FORMAT file"),
        ("engine", "its engine has no manifest"),
        ("log", "its log is missing"),
    ] {
        let folder = filled_folder();
        fs::rename(folder.path().join(part), folder.path().join("elsewhere")).unwrap();
        assert_eq!(refusal(folder.path()), expected);
    }
}

#[test]
fn folder_that_cannot_be_created_is_refused() {
    let file = tempfile::NamedTempFile::new().unwrap();
    assert!(refusal(&file.path().join("data")).starts_with("it is not writable: "));
}

#[test]
fn corrupt_block_is_reported_and_never_served() {
    let folder = tempfile::tempdir().unwrap();
    let mut store = Store::open(folder.path()).unwrap();
    // Large enough that the last key is in another block than the store's own.
    store.writer.put("a", [1; 10_000]);
    store.writer.put("key", "a value to damage");
    store.commit();
    store.close();
    let tables = folder.path().join("engine/1/tables");
    let table = tables.join(&super::file_names(&tables)[0]);
    let mut bytes = fs::read(&table).unwrap();
    let place = bytes.windows(6).position(|window| window == b"damage").unwrap();
    bytes[place] ^= 1;
    fs::write(table, bytes).unwrap();

    let store = Store::open(folder.path()).unwrap();
    let snapshot = store.replica.snapshot();
    for error in [snapshot.get(b"key").unwrap_err(), snapshot.scan(b"a", b"z").find_map(Result::err).unwrap()] {
        assert!(error.message().contains("a block on disk is corrupt"), "{error}");
    }
    assert_eq!(snapshot.get(b"a").unwrap().unwrap(), [1; 10_000]);
}
