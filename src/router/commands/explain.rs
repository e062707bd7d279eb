//! `explain`: which shards a command reaches, how each would run it, and if asked what running it cost. Nothing is
//! written: for a write, the figures are those of finding its documents.

use std::time::Instant;

use bson::raw::{CStr, RawArrayBuf, RawDocumentBuf, cstr};
use bson::rawdoc;
use futures_util::future::try_join_all;
use shardine_catalog::{Shard, ShardId};
use shardine_protocol::read::{Examined, Explain};
use shardine_query::{Filter, SplitPipeline};
use shardine_wire::{Doc, Error, Result, bail, error, field, fields};

use super::{Reply, aggregate, find, number, writes};
use crate::router::arguments::Arguments;
use crate::router::call::{Call, Common};
use crate::router::read::{GivenHint, Read, Tally, ranges_for};
use crate::router::routing::{Lane, Patience, may_resend, route};
use crate::router::views::COMPATIBLE_VERSION;
use crate::router::write::Task;

pub async fn explain(mut outer: Call<'_>) -> Reply {
    let executes = match outer.arguments.text("verbosity")? {
        Some("queryPlanner") => false,
        None | Some("executionStats" | "allPlansExecution") => true,
        Some(other) => bail!(BadValue, "{other:?} is not a verbosity of explain"),
    };
    outer.arguments.finish()?;
    let body =
        outer.body.nested(outer.subject.as_document().ok_or_else(|| error!(TypeMismatch, "explain takes a command"))?);
    let (name, subject) =
        fields(&body).next().ok_or_else(|| error!(CommandNotFound, "the command to explain is empty"))?;
    let mut arguments = Arguments::new(name.as_str(), &body);
    arguments.take(name.as_str());
    Common::take_from(&mut arguments, outer.router)?;
    let mut call = Call { body: &body, subject, arguments, ..outer };

    let (read, is_write) = match name.as_str() {
        "aggregate" => {
            let read = aggregate::parse_aggregate(&mut call)?.read;
            return explain_aggregation(&call, read, executes).await;
        }
        "find" => (find::parse_find(&mut call)?.0, false),
        "count" => (find::parse_count(&mut call)?.0, false),
        "distinct" => (find::parse_distinct(&mut call)?, false),
        "findAndModify" | "findandmodify" => (selecting(writes::parse_find_and_modify(&mut call)?.1, &call)?, true),
        "update" | "delete" => match <[Task; 1]>::try_from(writes::parse_batch(&mut call)?.1) {
            Ok([task]) => (selecting(task, &call)?, true),
            Err(_) => bail!(InvalidLength, "only a batch of one write can be explained"),
        },
        other => return Err(Error::unsupported(format_args!("explain of the command '{other}'"))),
    };
    let read = read.resolved(call.router).await?;
    let report = Report::make(&call, &read, executes).await?;
    let stage = match report.shards.len() {
        _ if is_write => "SHARD_WRITE",
        0 | 1 => "SINGLE_SHARD",
        _ if read.plan.sort.is_some() || Filter::parse(&read.plan.filter, &read.context)?.has_near() => {
            "SHARD_MERGE_SORT"
        }
        _ => "SHARD_MERGE",
    };
    let plans: RawArrayBuf = report.shards.iter().map(|shard| shard.planner(&read)).collect();
    let mut reply = rawdoc! { "queryPlanner": { "winningPlan": { "stage": stage, "shards": plans } } };
    if let Some((returned, millis)) = report.execution {
        let examined = report.shards.iter().fold(Examined::default(), |total, shard| total + shard.examined);
        let mut statistics = figures(RawDocumentBuf::new(), returned, examined);
        let mut stages = figures(rawdoc! { "stage": stage }, returned, examined);
        stages.append(cstr!("shards"), report.shards.iter().map(ShardReport::execution).collect::<RawArrayBuf>());
        statistics.append(cstr!("executionTimeMillis"), number(millis));
        statistics.append(cstr!("executionStages"), stages);
        reply.append(cstr!("executionStats"), statistics);
    }
    Ok(signed(reply, &call))
}

pub async fn explain_aggregation(call: &Call<'_>, read: Read, executes: bool) -> Reply {
    let read = read.resolved(call.router).await?;
    let report = Report::make(call, &read, executes).await?;
    let SplitPipeline { filter, sort, limit, shard_stages, router_stages, .. } = &read.plan;
    let mut reply = rawdoc! { "splitPipeline": null };
    if report.shards.len() > 1 {
        let selecting = [
            (!filter.is_empty()).then(|| rawdoc! { "$match": filter }),
            sort.as_ref().map(|sort| rawdoc! { "$sort": sort }),
            limit.map(|limit| rawdoc! { "$limit": number(limit) }),
        ];
        let shards_part: Vec<Doc> =
            selecting.into_iter().flatten().map(Doc::from).chain(shard_stages.clone()).collect();
        let (shards_part, merger_part) = (RawArrayBuf::from_iter(&shards_part), RawArrayBuf::from_iter(router_stages));
        reply = rawdoc! { "mergeType": "router", "splitPipeline": { "shardsPart": shards_part, "mergerPart": merger_part } };
    }
    let mut shards = RawDocumentBuf::new();
    for shard in &report.shards {
        let mut entry = rawdoc! { "host": shard.shard.address(), "queryPlanner": shard.planner(&read) };
        if executes {
            entry.append(cstr!("executionStats"), shard.execution());
        }
        shards.append(<&CStr>::try_from(shard.shard.name.as_str())?, entry);
    }
    reply.append(cstr!("shards"), shards);
    Ok(signed(reply, call))
}

fn signed(mut reply: RawDocumentBuf, call: &Call) -> RawDocumentBuf {
    reply.append(
        cstr!("serverInfo"),
        rawdoc! { "host": call.router.info.address.as_str(), "version": COMPATIBLE_VERSION },
    );
    reply.append(cstr!("command"), call.body);
    reply
}

/// The read that finds a write's documents.
fn selecting(task: Task, call: &Call) -> Result<Read> {
    task.error.map_or(Ok(()), Err)?;
    let (mut selection, limit) = (task.statement.selection, (!task.statement.multi).then_some(1));
    let plan = SplitPipeline::find(selection.filter, selection.sort, None, 0, limit, &mut selection.context)?;
    Ok(Read::new(call.namespace()?, plan, task.hint, selection.context, Default::default()))
}

fn figures(mut document: RawDocumentBuf, returned: u64, examined: Examined) -> RawDocumentBuf {
    document.append(cstr!("nReturned"), number(returned));
    document.append(cstr!("totalKeysExamined"), number(examined.keys));
    document.append(cstr!("totalDocsExamined"), number(examined.documents));
    document
}

struct Report {
    shards: Vec<ShardReport>,
    /// The documents returned, and the milliseconds taken.
    execution: Option<(u64, u128)>,
}

struct ShardReport {
    shard: Shard,
    /// `{winningPlan, rejectedPlans}`.
    plans: Doc,
    returned: u64,
    examined: Examined,
}

impl Report {
    async fn make(call: &Call<'_>, read: &Read, executes: bool) -> Result<Report> {
        let plans = plans(call, read).await?;
        let (tally, started, mut execution) = (Tally::default(), Instant::now(), None);
        if executes {
            let (deadline, mut returned) = (call.common.deadline, 0);
            let mut cursor = read.open(call.router, u32::MAX, deadline, Some(tally.clone())).await?;
            while cursor.next(u32::MAX, deadline).await?.is_some() {
                returned += 1;
            }
            execution = Some((returned, started.elapsed().as_millis()));
        }
        let catalog = call.router.routing.cached();
        let report = |(id, plans)| {
            let (returned, examined) = tally.lock().get(&id).copied().unwrap_or_default();
            Ok(ShardReport { shard: catalog.cluster.shard(id)?.clone(), plans, returned, examined })
        };
        Ok(Report { shards: plans.into_iter().map(report).collect::<Result<_>>()?, execution })
    }
}

/// Each targeted shard's plan. Tools expect at least one shard, so one stands in when none is asked.
async fn plans(call: &Call<'_>, read: &Read) -> Result<Vec<(ShardId, Doc)>> {
    let (routing, filter) = (&call.router.routing, Filter::parse(&read.plan.filter, &read.context)?);
    let mut patience = Patience::default();
    loop {
        let (catalog, mut plans) = (routing.fresh_with_shards().await?, Vec::new());
        if let Some(collection) = catalog.collections.get(&read.namespace).filter(|_| read.plan.source.is_none()) {
            let work = read.work(call.router, collection).await?;
            let ask = |(shard, scope)| {
                let request = Explain { scope, work: work.clone() };
                async move { routing.ask_shard(shard, Lane::Quick, &request).await.map(|plan| (shard, plan)) }
            };
            match try_join_all(route(collection, ranges_for(collection, &filter)).into_iter().map(ask)).await {
                Err(error) if may_resend(&error, true) => {
                    patience.wait(routing, error).await?;
                    continue;
                }
                answers => plans = answers?,
            }
        }
        if plans.is_empty() {
            let primary = catalog.cluster.databases.get(read.namespace.database()).map(|database| &database.primary);
            let stand_in = primary.or(catalog.cluster.shards.keys().next());
            plans.extend(
                stand_in
                    .map(|shard| (*shard, rawdoc! { "winningPlan": { "stage": "EOF" }, "rejectedPlans": [] }.into())),
            );
        }
        return Ok(plans);
    }
}

impl ShardReport {
    fn planner(&self, read: &Read) -> RawDocumentBuf {
        let mut planner = rawdoc! {
            "shardName": self.shard.name.as_str(),
            "connectionString": self.shard.host(),
            "serverInfo": { "host": self.shard.address(), "version": COMPATIBLE_VERSION },
            "namespace": read.namespace.as_str(),
            "parsedQuery": &read.plan.filter,
            "indexFilterSet": matches!(read.hint, Some(GivenHint::Among(_))),
        };
        fields(&self.plans).for_each(|(name, plans)| planner.append(name, plans));
        planner
    }

    fn execution(&self) -> RawDocumentBuf {
        let mut named = rawdoc! { "shardName": self.shard.name.as_str(), "executionSuccess": true };
        field(&self.plans, "winningPlan").inspect(|plan| named.append(cstr!("executionStages"), *plan));
        figures(named, self.returned, self.examined)
    }
}
