//! Pieces that many replies share.

use bson::raw::{RawDocumentBuf, cstr};
pub use shardine_wire::number;
use shardine_wire::{Error, fields};

/// A message may quote a user's value, which must not make the reply too large to send.
const ERROR_MESSAGE_BYTES_MAX: usize = 16 * 1024;

/// Adds the fields by which clients know an error.
pub fn describe(mut reply: RawDocumentBuf, error: &Error) -> RawDocumentBuf {
    reply.append(cstr!("errmsg"), &error.message()[..error.message().floor_char_boundary(ERROR_MESSAGE_BYTES_MAX)]);
    reply.append(cstr!("code"), error.code().0);
    reply.append(cstr!("codeName"), &*error.code().name());
    error.details().into_iter().flat_map(|details| fields(details)).for_each(|(name, value)| reply.append(name, value));
    reply
}
