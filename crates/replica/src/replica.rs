//! Opening a member, its tenures as leader, and closing it.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use shardine_wire::group::{Introduce, Tags};
use shardine_wire::{Clock, Error, Result, bail};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::engine::Generations;
use crate::folder::Folder;
use crate::health::Health;
use crate::log::{Log, LogThread};
use crate::raft::Member;
use crate::reserve::Reserve;
use crate::{Limits, Snapshot, Tenure, Writer, blocking};

pub struct Settings {
    /// `shard` or `config`.
    pub role: &'static str,
    /// Where the group's members are, this one among them. A new node founds the group with them, or joins it.
    pub members: Vec<String>,
    /// A new node with no `members` founds a group alone, rather than wait to be added to one.
    pub founds_alone: bool,
    pub tags: Tags,
    pub http_port: u16,
    pub limits: Limits,
}

/// One member of a Raft group, with its data.
pub struct Replica {
    pub clock: Arc<Clock>,
    pub(crate) settings: Settings,
    pub(crate) member: Member,
    pub(crate) introduction: watch::Sender<Introduce>,
    /// Held by whatever changes the group's members or its leader.
    pub(crate) rearranging: tokio::sync::Mutex<()>,
    /// The latest tenure that has been ready for requests.
    pub(crate) serving: Mutex<Option<Arc<Tenure>>>,
    pub(crate) leaders_seen: AtomicU64,
    pub(crate) is_stopping: AtomicBool,
    driving: Mutex<Option<JoinHandle<()>>>,
    closed: CancellationToken,
    log_thread: Mutex<Option<LogThread>>,
}

impl Replica {
    /// Creates or locks the folder, checks its format version and role, and takes this member's place in its group.
    pub async fn open(folder: &Path, settings: Settings) -> Result<Arc<Replica>> {
        let opened = Replica::start(folder, settings).await;
        opened.map_err(|error| error.context(format_args!("cannot open the folder {}", folder.display())))
    }

    pub(crate) async fn start(folder: &Path, settings: Settings) -> Result<Arc<Replica>> {
        let (folder, role, limits, clock) =
            (folder.to_owned(), settings.role, settings.limits, Arc::<Clock>::default());
        let Storage { id, engines, log, health, log_thread } =
            blocking(move || Storage::open(&folder, role, limits)).await?;
        let member = match Member::start(id, log, engines.clone(), health.clone(), clock.clone()).await {
            Ok(member) => member,
            Err(error) => {
                return Err(stop_threads(engines, Some(log_thread)).await.and(health.check()).err().unwrap_or(error));
            }
        };
        let introduction = watch::Sender::new(Introduce { addresses: settings.members.clone(), may_form: true });
        let (rearranging, serving, leaders_seen, is_stopping, driving, closed) = Default::default();
        let log_thread = Mutex::new(Some(log_thread));
        let replica = Arc::new(Replica {
            clock,
            settings,
            member,
            introduction,
            rearranging,
            serving,
            leaders_seen,
            is_stopping,
            driving,
            closed,
            log_thread,
        });
        let running = replica.clone();
        tokio::spawn(async move {
            tokio::select! {
                biased;
                () = running.closed.cancelled() => {}
                error = running.member.keep_up(limits) => drop(running.member.health.fail(error)),
                Err(error) = running.form_group() => drop(running.member.health.fail(error)),
                () = running.count_leaders() => {}
            }
        });
        Ok(replica)
    }

    /// Waits until this member leads, with all that is committed applied and the clock past every stored time.
    pub(crate) async fn lead(self: &Arc<Self>) -> Result<Writer> {
        let earlier = self.driving.lock().take();
        if let Some(earlier) = earlier {
            _ = earlier.await;
        }
        let Member { engines, health, .. } = &self.member;
        let tenure = loop {
            let leader = self.member.take_lead().await.map_err(|error| health.fail(error))?;
            health.check()?;
            let is_first = self.leaders_seen.load(Relaxed) <= 1 && self.serving.lock().is_none();
            if let Some(tenure) = Tenure::begin(engines.current(), health.clone(), leader, is_first) {
                break Arc::new(tenure);
            }
        };
        let (replica, driven) = (self.clone(), tenure.clone());
        *self.driving.lock() = Some(tokio::spawn(async move { driven.drive(&replica.member).await }));
        Ok(Writer::new(tenure, self.clock.clone()))
    }

    /// The tenure, while it takes requests.
    pub(crate) fn tenure(&self) -> Option<Arc<Tenure>> {
        self.serving.lock().clone().filter(|tenure| tenure.check().is_ok())
    }

    /// What this member has applied, which on a follower may be behind.
    pub fn snapshot(&self) -> Snapshot {
        self.member.engines.current().snapshot()
    }

    pub fn disk_bytes(&self) -> u64 {
        self.member.engines.current().disk_bytes() + self.member.log.disk_bytes()
    }

    /// Resolves when a failure leaves the store unable to write. A clean close is not one.
    pub(crate) async fn failed(&self) -> Error {
        self.member.health.failed().await
    }

    /// Ends any tenure, flushes so that the next start replays nothing, and unlocks the folder.
    pub(crate) async fn close(&self) -> Result<()> {
        self.closed.cancel();
        let flushed = tokio::select! {
            flushed = self.member.flush(self.settings.limits) => flushed,
            error = self.failed() => Err(error),
        };
        self.member.stop().await;
        let log_thread = self.log_thread.lock().take();
        stop_threads(self.member.engines.clone(), log_thread).await.and(self.member.health.check()).and(flushed)
    }
}

/// The folder is unlocked when the last of them ends. Dropping them ends them too, without waiting.
async fn stop_threads(engines: Arc<Generations>, log_thread: Option<LogThread>) -> Result<()> {
    blocking(move || {
        engines.stop();
        log_thread.into_iter().for_each(LogThread::join);
        Ok(())
    })
    .await
}

/// Everything beneath Raft.
pub(crate) struct Storage {
    pub id: shardine_wire::group::MemberId,
    pub engines: Arc<Generations>,
    pub log: Log,
    pub health: Arc<Health>,
    pub log_thread: LogThread,
}

impl Storage {
    pub fn open(folder: &Path, role: &str, limits: Limits) -> Result<Storage> {
        let folder = Arc::new(Folder::open(folder, role)?);
        let health = Arc::new(Health::new(Reserve::open(folder.reserve())));
        let engines = Arc::new(Generations::open(&folder, limits, &health)?);
        let flushed = engines.current().flushed().log_id;
        let (log, log_thread) = Log::open(folder.clone(), flushed.map_or(0, |flushed| flushed.index), limits, &health)?;
        if flushed.is_some() && !log.has_vote() {
            bail!(InternalError, "its log is missing");
        }
        Ok(Storage { id: folder.member, engines, log, health, log_thread })
    }
}
