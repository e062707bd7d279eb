//! openraft's suite for storage, apart from the cases that need a snapshot on demand or its transfer. Our snapshot is
//! whatever the engine has flushed, and a lone member sends none.

use std::sync::Arc;

use openraft::StorageError;
use openraft::testing::log::{StoreBuilder, Suite};
use tempfile::TempDir;

use super::{ROLE, SMALL};
use crate::log::Log;
use crate::raft::{StateMachine, Types};
use crate::replica::{Storage, Threads};

struct Builder;

impl StoreBuilder<Types, Log, StateMachine, (Threads, TempDir)> for Builder {
    async fn build(&self) -> Result<((Threads, TempDir), Log, StateMachine), StorageError<Types>> {
        let folder = tempfile::tempdir().unwrap();
        let Storage { engine, log, threads, .. } = Storage::open(folder.path(), ROLE, SMALL).unwrap();
        Ok(((threads, folder), log, StateMachine::new(engine, Arc::default())))
    }
}

macro_rules! cases {
    ($($case:ident)*) => {$(
        #[tokio::test]
        async fn $case() {
            let (_guard, log, state_machine) = Builder.build().await.unwrap();
            Suite::<Types, Log, StateMachine, Builder, _>::$case(log, state_machine).await.unwrap();
        }
    )*};
}

cases! {
    last_membership_in_log_initial last_membership_in_log last_membership_in_log_multi_step get_membership_initial
    get_membership_from_log_and_empty_sm get_membership_from_empty_log_and_sm get_membership_from_log_le_sm_last_applied
    get_membership_from_log_gt_sm_last_applied_1 get_membership_from_log_gt_sm_last_applied_2
    get_initial_state_without_init get_initial_state_membership_from_empty_log_and_sm
    get_initial_state_membership_from_sm_inlog_is_smaller get_initial_state_membership_from_log_insm_is_smaller
    get_initial_state_with_state get_initial_state_last_log_gt_sm get_initial_state_last_log_lt_sm
    get_initial_state_sm_lt_purged get_initial_state_inverted_log_order get_initial_state_conflict_at_same_index
    get_initial_state_log_ids get_initial_state_re_apply_committed save_vote get_log_entries limited_get_log_entries
    leader_bounded_stream entries_stream try_get_log_entry log_reader_reads_new_entries initial_logs get_log_state
    get_log_id last_id_in_log last_applied_state purge_logs_upto_0 purge_logs_upto_5 purge_logs_upto_20
    delete_logs_after_11 delete_logs_after_5 delete_logs_after_0 delete_logs_after_none append_to_log
    snapshot_meta_optional apply_single apply_multiple
}
