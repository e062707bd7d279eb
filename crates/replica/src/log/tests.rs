//! What recovery makes of damaged files.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use shardine_wire::Result;
use tempfile::TempDir;

use super::Record;
use super::archive::Archive;
use super::files::Files;
use crate::folder::Folder;

/// A header and a record of two bytes.
const FRAME_BYTES: usize = 14;

struct Disk {
    directory: TempDir,
    segment_bytes: u64,
}

impl Disk {
    /// A cleanly closed log with a frame for each of the numbers 1 to 3.
    fn new(segment_bytes: u64) -> Disk {
        let disk = Disk { directory: tempfile::tempdir().unwrap(), segment_bytes };
        let (mut files, _) = disk.recover().unwrap();
        for number in 1..=3 {
            files.append(&[Record::Truncate(number)]).unwrap();
            files.turn_over().unwrap();
        }
        files.close().unwrap();
        disk
    }

    fn recover(&self) -> Result<(Files, Vec<u64>)> {
        let (folder, mut numbers) = (Arc::new(Folder::open(self.directory.path(), "shard")?), Vec::new());
        let archive = Arc::new(Archive::new(folder.log()));
        let files = Files::recover(folder, archive, self.segment_bytes, |record| {
            let Record::Truncate(number) = record else { panic!("a record that was never written") };
            numbers.push(number);
        })?;
        Ok((files, numbers))
    }

    fn refusal(&self) -> String {
        self.recover().err().expect("the log opened").to_string()
    }

    fn segment(&self, number: u64) -> PathBuf {
        self.directory.path().join(format!("log/{number:012}.log"))
    }

    fn edit(&self, number: u64, edit: impl FnOnce(&mut Vec<u8>)) {
        let mut bytes = fs::read(self.segment(number)).unwrap();
        edit(&mut bytes);
        fs::write(self.segment(number), bytes).unwrap();
    }
}

/// Where the frame of a number starts in a segment that has them all, after the header and the opening frame.
fn frame_start(number: usize) -> usize {
    16 + 12 + (number - 1) * FRAME_BYTES
}

#[test]
fn torn_last_frame_is_cut_off_and_the_log_goes_on() {
    let tears: [fn(&mut Vec<u8>, usize); 3] = [
        |bytes, at| bytes.truncate(at),
        |bytes, at| bytes[at] ^= 0x40,
        |bytes, at| drop(bytes.splice(at.., [0xa5; 100])),
    ];
    let disk = Disk::new(u64::MAX);
    let sound = fs::read(disk.segment(1)).unwrap()[..frame_start(4)].to_vec();
    for at in frame_start(3)..frame_start(4) {
        for tear in tears {
            let mut torn = sound.clone();
            tear(&mut torn, at);
            fs::write(disk.segment(1), torn).unwrap();
            let (mut files, numbers) = disk.recover().unwrap();
            assert_eq!(numbers, [1, 2], "torn at {at}");
            files.append(&[Record::Truncate(4)]).unwrap();
            drop(files);
            assert_eq!(disk.recover().unwrap().1, [1, 2, 4]);
        }
    }
}

#[test]
fn damage_before_the_last_frame_is_corruption() {
    for number in 1..=3 {
        let disk = Disk::new(u64::MAX);
        disk.edit(1, |bytes| bytes[frame_start(number) + FRAME_BYTES - 1] ^= 1);
        assert!(disk.refusal().ends_with(&format!("the log is corrupt at byte {}", frame_start(number))));
    }
}

#[test]
fn earlier_segment_that_is_torn_or_missing_is_corruption() {
    let disk = Disk::new(1);
    assert_eq!(disk.recover().unwrap().1, [1, 2, 3]);
    disk.edit(2, |bytes| bytes.truncate(bytes.len() - 1));
    assert!(disk.refusal().contains("the log is corrupt at byte"));
    fs::remove_file(disk.segment(2)).unwrap();
    assert_eq!(disk.refusal(), "its log is corrupt: segment 2 is missing");
}

#[test]
fn segment_of_a_newer_format_is_refused() {
    let disk = Disk::new(u64::MAX);
    disk.edit(1, |bytes| bytes[8] += 1);
    assert!(disk.refusal().contains("the segment has a newer format: version 2"));
}
