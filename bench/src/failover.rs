//! Kills and freezes each member of a cluster under `shardine up` while it leads, and measures what clients notice.

use std::cell::Cell;
use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bson::{Document, doc};
use rustix::process::{Pid, Signal, kill_process};
use tokio::time::sleep;

use crate::cluster::Cluster;
use crate::measure::{as_long_as, for_each};
use crate::orders::{self, Totals};
use crate::workloads::fill;

const DOCUMENTS: i64 = 10_000;
const WRITERS: usize = 8;
const BEFORE_FAULT: Duration = Duration::from_millis(300);
/// Longer than any wait should be, so that it is never the member's return that ends one.
const FAULT_DURATION: Duration = Duration::from_millis(2500);

/// A process that is stopped for as long as this lives.
struct Frozen(Pid);

impl Frozen {
    fn new(process: Pid) -> Result<Frozen> {
        kill_process(process, Signal::STOP)?;
        Ok(Frozen(process))
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        _ = kill_process(self.0, Signal::CONT);
    }
}

/// Returns a Markdown table.
pub async fn run(cluster: &Cluster, folder: &Path) -> Result<String> {
    let collection = cluster.shard("failover", doc! {"customer": "hashed"}).await?;
    fill(cluster, &collection, DOCUMENTS).await?;
    let edits = Cell::new(0);
    let mut table = "| Leader | Trials | Longest wait, median of the trials, ms | Longest of all, ms |\n| --- | ---: | ---: | ---: |\n".to_owned();
    for (fault, is_killed) in [("killed", true), ("frozen", false)] {
        let (mut of_shards, mut of_config) = (Vec::new(), Vec::new());
        for member in members_once_well(cluster).await? {
            let (group, process) = (member.get_str("group")?, process_of(folder, member.get_str("id")?)?);
            members_once_well(cluster).await?;
            cluster.admin(doc! {"transferLeadership": group, "to": member.get_str("host")?}).await?;
            let is_over = Cell::new(false);
            let operate = async |()| {
                edits.update(|count| count + 1);
                // Writes do not need the config group, so its clients read the catalog as well.
                if group == "config" {
                    cluster.admin(doc! {"listShards": 1}).await?;
                }
                orders::edit_one(&collection, 0..DOCUMENTS).await
            };
            let strike = async {
                sleep(BEFORE_FAULT).await;
                // The supervisor would start a killed member again at once.
                let frozen = Frozen::new(if is_killed { parent_of(process)? } else { process })?;
                if is_killed {
                    kill_process(process, Signal::KILL)?;
                }
                sleep(FAULT_DURATION).await;
                drop(frozen);
                sleep(BEFORE_FAULT).await;
                is_over.set(true);
                anyhow::Ok(())
            };
            let (waits, ()) =
                tokio::try_join!(for_each(cluster, WRITERS, as_long_as(|| !is_over.get()), operate), strike)?;
            if group == "config" { &mut of_config } else { &mut of_shards }.push(waits.latency_millis(1.0));
        }
        for (whose, mut waits) in [("A shard's", of_shards), ("The config group's", of_config)] {
            waits.sort_by(f64::total_cmp);
            let (trials, median, longest) = (waits.len(), waits[waits.len() / 2], waits[waits.len() - 1]);
            table += &format!("| {whose}, {fault} | {trials} | {median:.0} | {longest:.0} |\n");
        }
    }
    Totals { orders: DOCUMENTS, edits: edits.get() }.check(&collection).await?;
    Ok(table)
}

async fn members_once_well(cluster: &Cluster) -> Result<Vec<Document>> {
    for _ in 0..300 {
        let listed = cluster.admin(doc! {"listMembers": 1}).await?;
        let members: Vec<_> =
            listed.get_array("members")?.iter().filter_map(|one| one.as_document().cloned()).collect();
        ensure!(members.len() >= 3 * (cluster.shards.len() + 1), "a failover needs `shardine up --replicas 3`");
        if members.iter().all(|member| member.get_i64("lagMillis").is_ok_and(|lag| lag < 250)) {
            return Ok(members);
        }
        sleep(Duration::from_millis(100)).await;
    }
    anyhow::bail!("a member does not catch up")
}

fn process_of(folder: &Path, member_id: &str) -> Result<Pid> {
    let is_its = |path: &Path| {
        fs::read_to_string(path.join("FORMAT")).is_ok_and(|format| format.trim_end().ends_with(member_id))
    };
    let own = fs::read_dir(folder)?.flatten().map(|found| found.path()).find(|path| is_its(path));
    let own = own.with_context(|| format!("the member {member_id} has no folder in {}", folder.display()))?;
    Pid::from_raw(fs::read_to_string(own.with_extension("pid"))?.trim().parse()?).context("a pid file is damaged")
}

fn parent_of(process: Pid) -> Result<Pid> {
    let status = fs::read_to_string(format!("/proc/{}/status", process.as_raw_nonzero()))?;
    let parent = status.lines().find_map(|line| line.strip_prefix("PPid:")?.trim().parse().ok());
    parent.and_then(Pid::from_raw).context("a member has no supervisor")
}
