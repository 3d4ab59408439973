//! The crate's one error type.

const BYTES_PER_MB: usize = 1_000_000;

/// Why a call failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A parameter, the data or a model file is unusable. The text names the cause.
    #[error("{0}")]
    Invalid(String),
    /// Reading or writing a file failed.
    #[error(transparent)]
    Io(#[from] std::io::Error),
    /// The job does not fit in the memory at hand. What it had allocated has been freed.
    #[error("out of memory: the job needs at least {} MB more, which is not available", needed.div_ceil(BYTES_PER_MB))]
    OutOfMemory {
        /// The bytes that the step which failed asked for. The whole job may need more.
        needed: usize,
    },
    /// Another worker of the fit cannot be reached.
    #[error("a worker was lost: {cause}")]
    WorkerLost {
        /// What the transport said.
        cause: String,
        /// The bytes of a model of the rounds that were finished, if any were.
        model: Option<Vec<u8>>,
    },
    /// The caller's own code (a callback, a loss or an interrupt check) ended the work.
    #[error(transparent)]
    Caller(Box<dyn std::error::Error + Send + Sync>),
}

/// The result of a call that can fail with an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An [`Error::Invalid`] with a formatted message.
macro_rules! invalid {
    ($($message:tt)+) => { $crate::error::Error::Invalid(format!($($message)+)) };
}

/// Returns [`Error::Invalid`] unless the condition holds. A comparison with NaN does not hold.
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        if $condition {} else { return Err($crate::error::invalid!($($message)+)); }
    };
}

pub(crate) use {ensure, invalid};
