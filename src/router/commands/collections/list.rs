//! `listCollections`.

use bson::raw::RawDocumentBuf;
use shardine_catalog::check_database_name;
use shardine_query::{Context, Filter, Pipeline};
use shardine_wire::{Result, fields};

use crate::router::arguments::Arguments;
use crate::router::call::Call;
use crate::router::commands::Reply;
use crate::router::read::{Cursor, CursorOptions};
use crate::router::views::listing;

/// A list is sent whole unless the client asks for batches.
pub fn list_options(arguments: &mut Arguments) -> Result<CursorOptions> {
    let size = arguments.nested("cursor", |cursor| cursor.count("batchSize"))?.flatten();
    Ok(CursorOptions::with_batch_size(size.or(Some(u64::MAX))))
}

pub async fn list_collections(mut call: Call<'_>) -> Reply {
    let (database, arguments) = (call.common.database, &mut call.arguments);
    check_database_name(database)?;
    let (filter, is_brief) = (arguments.document("filter")?.unwrap_or_default(), arguments.strict_flag("nameOnly")?);
    let options = list_options(arguments)?;
    arguments.strict_flag("authorizedCollections")?;
    arguments.finish_refusing(&["rawData"])?;

    let context = Context::default();
    let (filter, mut entries) = (Filter::parse(&filter, &context)?, Vec::new());
    filter.check_self_contained()?;
    for mut entry in listing::entries(call.router, database).await? {
        if is_brief {
            entry = fields(&entry).take(2).collect::<RawDocumentBuf>().into();
        }
        if filter.matches(&entry)? {
            entries.push(entry);
        }
    }
    let cursor = Cursor::over(entries, Pipeline::new(&[], &context)?)?;
    call.router.cursors.open(&format!("{database}.$cmd.listCollections"), cursor, options, &call.common).await
}
