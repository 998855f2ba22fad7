//! The one error type: a CANN error number, a typed cause, and a sentence for people.

use std::fmt;

/// The result of every call that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// One of CANN's error numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ErrorCode(pub(crate) i32);

impl ErrorCode {
    /// A bad argument, setting or pointer.
    pub const INVALID_PARAM: Self = Self(100_000);
    /// A fault in this library.
    pub const INTERNAL: Self = Self(500_000);
    /// A failure with no number of its own.
    pub const FAILURE: Self = Self(500_001);
    /// An argument that the runtime or the driver refuses.
    pub const RT_PARAM_INVALID: Self = Self(107_000);
    /// A device number out of range.
    pub const INVALID_DEVICE: Self = Self(107_001);
    /// A destroyed or made-up stream or event.
    pub const INVALID_HANDLE: Self = Self(107_017);
    /// A caller's turn did not come in time.
    pub const WAIT_TIMEOUT: Self = Self(107_019);
    /// Something that the back end cannot do.
    pub const NOT_SUPPORTED: Self = Self(207_000);
    /// Out of memory, or over the limit.
    pub const OUT_OF_MEMORY: Self = Self(207_001);
    /// The back end that was asked for has no device.
    pub const NO_DEVICE: Self = Self(207_004);
    /// Any other failure of the driver.
    pub const DRIVER: Self = Self(507_899);

    pub(crate) const REPEAT_INITIALIZE: Self = Self(100_002);
    pub(crate) const INVALID_FILE: Self = Self(100_003);
    pub(crate) const PARSE_FILE: Self = Self(100_006);
    pub(crate) const REPEAT_FINALIZE: Self = Self(100_037);
    pub(crate) const NO_CONTEXT: Self = Self(107_002);
    pub(crate) const WRONG_CONTEXT: Self = Self(107_003);
    pub(crate) const NO_TIMESTAMP: Self = Self(107_006);
    pub(crate) const MISALIGNED: Self = Self(107_008);
    pub(crate) const INVALID_MEMORY_TYPE: Self = Self(107_016);
    pub(crate) const OPTION_UNSUPPORTED: Self = Self(200_006);
    pub(crate) const RT_INTERNAL: Self = Self(507_000);
    pub(crate) const NO_REFERENCE: Self = Self(507_007);
    pub(crate) const STREAM_TIMEOUT: Self = Self(507_046);
    pub(crate) const EVENT_TIMEOUT: Self = Self(507_047);
    pub(crate) const ALREADY_REGISTERED: Self = Self(507_910);
    pub(crate) const NOT_REGISTERED: Self = Self(507_911);

    /// The number that the C interface returns.
    pub const fn number(self) -> i32 {
        self.0
    }
}

/// What went wrong, where a caller has to tell apart failures that share a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    Other,
    /// The driver has shut down because the process is ending.
    Shutdown,
    OverBudget,
    /// The allocator has left its stream.
    NotAttached,
}

/// A failed call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    code: ErrorCode,
    message: String,
    cause: Cause,
    quiet: bool,
}

impl Error {
    /// An error with this number and this sentence.
    pub fn new(code: ErrorCode, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), cause: Cause::Other, quiet: false }
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorCode::INVALID_PARAM, message)
    }

    /// An argument that is well formed, but that the runtime cannot act on.
    pub(crate) fn refused(message: impl Into<String>) -> Self {
        Self::new(ErrorCode::RT_PARAM_INVALID, message)
    }

    pub(crate) fn out_of_memory(message: impl Into<String>) -> Self {
        Self::new(ErrorCode::OUT_OF_MEMORY, message)
    }

    pub(crate) fn not_supported(message: impl Into<String>) -> Self {
        Self::new(ErrorCode::NOT_SUPPORTED, message)
    }

    pub(crate) fn destroyed_by_reset(what: &str) -> Self {
        Self::new(ErrorCode::INVALID_HANDLE, format!("{what} was destroyed by a reset of its CUDA device"))
    }

    /// The driver has shut down because the process is ending. Such an error is never logged.
    pub(crate) fn shutdown() -> Self {
        Self::new(ErrorCode::DRIVER, "the CUDA driver has shut down").quiet().because(Cause::Shutdown)
    }

    pub(crate) fn because(self, cause: Cause) -> Self {
        Self { cause, ..self }
    }

    pub(crate) fn cause(&self) -> Cause {
        self.cause
    }

    /// Keeps the error out of the log. The caller still gets its number and text.
    pub(crate) fn quiet(self) -> Self {
        Self { quiet: true, ..self }
    }

    /// CANN's number for this failure.
    pub fn code(&self) -> ErrorCode {
        self.code
    }

    pub(crate) fn is_out_of_memory(&self) -> bool {
        self.code == ErrorCode::OUT_OF_MEMORY
    }

    pub(crate) fn is_shutdown(&self) -> bool {
        self.cause == Cause::Shutdown
    }

    pub(crate) fn is_quiet(&self) -> bool {
        self.quiet
    }
}

pub(crate) fn is_refusal<T>(outcome: &Result<T>) -> bool {
    outcome.as_ref().is_err_and(Error::is_out_of_memory)
}

/// If `outcome` is a refusal and `relieve` says that it has done anything, makes another attempt.
pub(crate) fn retry_after<T>(
    outcome: Result<T>,
    relieve: impl FnOnce() -> Result<bool>,
    attempt: impl FnOnce() -> Result<T>,
) -> Result<T> {
    if is_refusal(&outcome) && relieve()? { attempt() } else { outcome }
}

/// Cleaning up after the driver has shut down succeeds, since everything is gone with it.
pub(crate) fn unless_shutdown(outcome: Result<()>) -> Result<()> {
    outcome.or_else(|error| if error.is_shutdown() { Ok(()) } else { Err(error) })
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
