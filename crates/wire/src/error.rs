//! The one error type that reaches clients. It crosses links between nodes intact.

use std::borrow::Cow;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Doc;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// MongoDB's number for a kind of error. Those without a constant are written out, as in `Code(16020)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Code(pub i32);

macro_rules! codes {
    ($($name:ident = $number:literal,)*) => {
        #[expect(non_upper_case_globals, reason = "the constants are spelled as MongoDB's code names")]
        impl Code {
            $(pub const $name: Code = Code($number);)*

            pub fn name(self) -> Cow<'static, str> {
                match self.0 {
                    $($number => stringify!($name).into(),)*
                    number => format!("Location{number}").into(),
                }
            }
        }
    };
}

codes! {
    InternalError = 1,
    BadValue = 2,
    NoSuchKey = 4,
    GraphContainsCycle = 5,
    HostUnreachable = 6,
    UnknownError = 8,
    FailedToParse = 9,
    UnsupportedFormat = 12,
    Unauthorized = 13,
    TypeMismatch = 14,
    Overflow = 15,
    InvalidLength = 16,
    ProtocolError = 17,
    IllegalOperation = 20,
    InvalidBSON = 22,
    AlreadyInitialized = 23,
    NamespaceNotFound = 26,
    IndexNotFound = 27,
    PathNotViable = 28,
    ConflictingUpdateOperators = 40,
    CursorNotFound = 43,
    LockBusy = 46,
    NoMatchingDocument = 47,
    NamespaceExists = 48,
    MaxTimeMSExpired = 50,
    DollarPrefixedFieldName = 52,
    InvalidIdField = 53,
    NotSingleValueField = 54,
    EmptyFieldName = 56,
    DottedFieldName = 57,
    CommandNotFound = 59,
    ShardKeyNotFound = 61,
    WriteConcernTimeout = 64,
    ImmutableField = 66,
    CannotCreateIndex = 67,
    IndexAlreadyExists = 68,
    ShardNotFound = 70,
    InvalidOptions = 72,
    InvalidNamespace = 73,
    NodeNotFound = 74,
    UnknownReplWriteConcern = 79,
    IndexOptionsConflict = 85,
    IndexKeySpecsConflict = 86,
    NetworkTimeout = 89,
    ShutdownInProgress = 91,
    OperationFailed = 96,
    UnsatisfiableWriteConcern = 100,
    WriteConflict = 112,
    CommandNotSupported = 115,
    ConflictingOperationInProgress = 117,
    NamespaceNotSharded = 118,
    DocumentValidationFailure = 121,
    CommandFailed = 125,
    FailedToSatisfyReadPreference = 133,
    CappedPositionLost = 136,
    CursorInUse = 143,
    ExceededMemoryLimit = 146,
    MaxStalenessOutOfRange = 160,
    IncompatibleCollationVersion = 161,
    ZoneStillInUse = 163,
    ViewDepthLimitExceeded = 165,
    CommandNotSupportedOnView = 166,
    OptionNotSupportedOnView = 167,
    InvalidPipelineOperator = 168,
    CannotIndexParallelArrays = 171,
    QueryPlanKilled = 175,
    ZoneNotFound = 177,
    RangeOverlapConflict = 178,
    AmbiguousIndexKeyPattern = 181,
    ViewPipelineMaxSizeExceeded = 195,
    InvalidIndexSpecificationOption = 197,
    InvalidUUID = 207,
    ClusterTimeFailsRateLimiter = 209,
    QueryFeatureNotAllowed = 224,
    TransactionTooOld = 225,
    MaxSubPipelineDepthExceeded = 232,
    CursorKilled = 237,
    NotImplemented = 238,
    SnapshotTooOld = 239,
    ConversionFailure = 241,
    NoSuchTransaction = 251,
    TooManyLogicalSessions = 261,
    ExceededTimeLimit = 262,
    OperationNotSupportedInTransaction = 263,
    IndexBuildAborted = 276,
    NoQueryExecutionPlans = 291,
    QueryExceededMemoryLimitNoDiskUseAllowed = 292,
    APIVersionError = 322,
    APIStrictError = 323,
    UnsupportedOpQueryCommand = 352,
    CannotConvertIndexToUnique = 359,
    CollectionUUIDMismatch = 361,
    CannotDropShardKeyIndex = 370,
    SocketException = 9001,
    NotWritablePrimary = 10107,
    BSONObjectTooLarge = 10334,
    DuplicateKey = 11000,
    Interrupted = 11601,
    InterruptedDueToReplStateChange = 11602,
    MergeStageNoMatchingDocument = 13113,
    DatabaseDifferCase = 13297,
    ShardKeyTooBig = 13334,
    StaleConfig = 13388,
    OutOfDiskSpace = 14031,
    IDLDuplicateField = 40413,
    IDLFailedToParse = 40414,
    IDLUnknownField = 40415,
    NotARetryableWriteCommand = 50768,
    NoSuchChunk = 656452,
}

/// Boxed, so that a `Result` on a hot path stays small.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Error(Box<Contents>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Contents {
    code: Code,
    message: String,
    details: Option<Doc>,
}

impl Error {
    #[cold]
    pub fn new(code: Code, message: impl Into<String>) -> Error {
        Error(Box::new(Contents { code, message: message.into(), details: None }))
    }

    /// Refuses, by name, something that MongoDB has and Shardine does not.
    pub fn unsupported(what: impl fmt::Display) -> Error {
        Error::new(Code::NotImplemented, format!("Shardine does not support {what}"))
    }

    /// Adds fields that the reply carries beside the code, such as the `keyValue` of a duplicate key.
    pub fn with_details(mut self, details: impl Into<Doc>) -> Error {
        self.0.details = Some(details.into());
        self
    }

    /// Says what was being done, and keeps the code.
    pub fn context(mut self, context: impl fmt::Display) -> Error {
        self.0.message = format!("{context}: {}", self.0.message);
        self
    }

    pub fn code(&self) -> Code {
        self.0.code
    }

    pub fn message(&self) -> &str {
        &self.0.message
    }

    pub fn details(&self) -> Option<&Doc> {
        self.0.details.as_ref()
    }
}

/// Makes an [`Error`]: `error!(BadValue, "no {name}")`, or `error!(16020, "...")` for a code without a name.
#[macro_export]
macro_rules! error {
    ($code:ident, $($message:tt)+) => { $crate::Error::new($crate::Code::$code, format!($($message)+)) };
    ($code:literal, $($message:tt)+) => { $crate::Error::new($crate::Code($code), format!($($message)+)) };
}

/// Returns an [`error!`].
#[macro_export]
macro_rules! bail {
    ($($arguments:tt)+) => { return Err($crate::error!($($arguments)+)) };
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.message())
    }
}

impl std::error::Error for Error {}

impl From<bson::error::Error> for Error {
    fn from(error: bson::error::Error) -> Error {
        Error::new(Code::InvalidBSON, error.to_string())
    }
}

type DecodeError = postcard::DeserializerError<postcard::UnexpectedEnd, std::convert::Infallible>;

impl From<DecodeError> for Error {
    fn from(error: DecodeError) -> Error {
        Error::new(Code::InternalError, format!("undecodable data: {error}"))
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Error {
        let full = matches!(error.kind(), std::io::ErrorKind::StorageFull | std::io::ErrorKind::QuotaExceeded);
        Error::new(if full { Code::OutOfDiskSpace } else { Code::InternalError }, error.to_string())
    }
}
