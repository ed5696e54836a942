//! What can go wrong with a pipeline.

/// Why a pipeline could not be defined, compiled or run. The text names the function and the cause.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// What a caller would have to change to be rid of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A definition is wrong, or the arguments of a call are not what the pipeline takes.
    Usage,
    /// The schedule is illegal, or does not suit the target.
    Schedule,
    /// A coordinate has no bounds, or lies outside a buffer or a `bound`.
    Bounds,
    /// A `require`, a promise about an argument or a `specialize_fail` stopped the call.
    Requirement,
    /// The pipeline or its storage is too large, or memory ran out.
    Limit,
    /// A GPU, a DSP or its driver is missing or has failed.
    Device,
    /// The call is too large for code that assumes small indices. Run
    /// [`Program::without_assumptions`](crate::Program::without_assumptions) in its place, as
    /// `Pipeline` does by itself.
    Assumption,
    /// A fault in Manylane.
    Internal,
}

impl ErrorKind {
    pub fn error(self, message: impl Into<String>) -> Error {
        Error { kind: self, message: message.into() }
    }
}

impl Error {
    /// An error of the kind [`ErrorKind::Usage`].
    pub fn new(message: impl Into<String>) -> Error {
        ErrorKind::Usage.error(message)
    }

    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Like [`bail`], unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($error:tt)*) => {
        if !$condition {
            $crate::bail!($($error)*);
        }
    };
}

/// Returns an [`Error`] with a formatted message. The name of an [`ErrorKind`] may come first, as in
/// `bail!(Schedule, "{name} is computed inline")`. Without one, it is `Usage`.
#[macro_export]
macro_rules! bail {
    ($kind:ident, $($message:tt)*) => {
        return Err($crate::ErrorKind::$kind.error(format!($($message)*)))
    };
    ($($message:tt)*) => {
        $crate::bail!(Usage, $($message)*)
    };
}
