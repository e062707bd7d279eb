//! openraft's suite for storage.

use openraft::StorageError;
use openraft::testing::log::{StoreBuilder, Suite};
use tempfile::TempDir;

use super::{ROLE, SMALL};
use crate::log::{Log, LogThread};
use crate::raft::{StateMachine, Types};
use crate::replica::Storage;

struct Builder;

impl StoreBuilder<Types, Log, StateMachine, (LogThread, TempDir)> for Builder {
    async fn build(&self) -> Result<((LogThread, TempDir), Log, StateMachine), StorageError<Types>> {
        let folder = tempfile::tempdir().unwrap();
        let Storage { engines, log, log_thread, .. } = Storage::open(folder.path(), ROLE, SMALL).unwrap();
        Ok(((log_thread, folder), log, StateMachine::new(engines, Default::default())))
    }
}

#[tokio::test]
async fn log_and_state_machine_pass_every_case() {
    Suite::test_all(Builder).await.unwrap();
}
