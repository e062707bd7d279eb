//! The members of a shard or of the config group. MongoDB has no such commands on its router.

use bson::raw::{CStr, RawArrayBuf, RawDocumentBuf, cstr};
use bson::rawdoc;
use shardine_wire::group::{ChangeMembers, Lane};

use super::Reply;
use crate::router::arguments::Arguments;
use crate::router::call::Call;
use crate::router::routing::persist;
use crate::router::views::members::{self, Member};

pub async fn list(mut call: Call<'_>) -> Reply {
    call.arguments.finish()?;
    call.router.routing.try_refresh().await;
    Ok(rawdoc! { "members": members::all(call.router).await.iter().map(describe).collect::<RawArrayBuf>() })
}

fn describe(member: &Member) -> RawDocumentBuf {
    let mut document =
        rawdoc! { "group": member.group.as_str(), "host": member.address.as_str(), "state": member.state_word() };
    member.id.inspect(|id| document.append(cstr!("id"), format!("{id:08x}")));
    member.lag().inspect(|lag| document.append(cstr!("lagMillis"), lag.as_millis() as i64));
    if let Some(status) = &member.status {
        let tags = status
            .tags
            .iter()
            .filter_map(|(name, value)| Some((<&CStr>::try_from(name.as_str()).ok()?, value.as_str())));
        document.append(cstr!("term"), status.term as i64);
        document.append(cstr!("diskFull"), status.is_disk_full);
        document.append(cstr!("httpPort"), i32::from(status.http_port));
        document.append(cstr!("tags"), tags.collect::<RawDocumentBuf>());
    }
    document
}

pub async fn add(mut call: Call<'_>) -> Reply {
    let address = call.arguments.required("host", Arguments::text)?;
    change(call, |leader_address| ChangeMembers::Add { address: address.to_owned(), leader_address }).await
}

pub async fn remove(mut call: Call<'_>) -> Reply {
    let address = call.arguments.required("host", Arguments::text)?;
    change(call, |_| ChangeMembers::Remove { address: address.to_owned() }).await
}

pub async fn transfer(mut call: Call<'_>) -> Reply {
    let address = call.arguments.text("to")?;
    change(call, |_| ChangeMembers::Transfer { address: address.map(str::to_owned) }).await
}

/// `request` is given the leader's address. The reply names the leader after the change.
async fn change(mut call: Call<'_>, request: impl Fn(String) -> ChangeMembers) -> Reply {
    call.arguments.finish()?;
    call.router.routing.try_refresh().await;
    let group = call.router.routing.group_named(call.subject_text()?)?;
    let send = || async { group.call(Lane::Quick, &request(group.leader().await?.0)).await };
    persist(send).await?;
    Ok(rawdoc! { "leader": group.leader().await?.0 })
}
