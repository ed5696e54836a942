//! The one error type of the runtime.

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A refused request or a failed command.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Error {
        Error { kind, message: message.into() }
    }

    /// For machine code that a launch needs. A build reports more, with codes of its own.
    pub(crate) fn of_compiler(error: manylane_compiler::Error) -> Error {
        let kind = match error {
            manylane_compiler::Error::OutOfMemory => ErrorKind::OutOfHostMemory,
            _ => ErrorKind::OutOfResources,
        };
        Error::new(kind, error.to_string())
    }
}

/// What went wrong. Each discriminant is OpenCL's code for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(i32)]
pub enum ErrorKind {
    DeviceNotFound = -1,
    DeviceNotAvailable = -2,
    AllocationFailure = -4,
    /// The device could not compile or run a kernel, or the kernel faulted.
    OutOfResources = -5,
    OutOfHostMemory = -6,
    ProfilingInfoNotAvailable = -7,
    CopyOverlap = -8,
    ImageFormatMismatch = -9,
    ImageFormatNotSupported = -10,
    BuildFailure = -11,
    MisalignedSubBuffer = -13,
    /// An event that was waited for has failed.
    DependencyFailed = -14,
    CompileFailure = -15,
    LinkFailure = -17,
    PartitionFailed = -18,
    ArgumentInfoNotAvailable = -19,
    InvalidValue = -30,
    InvalidDeviceType = -31,
    InvalidPlatform = -32,
    InvalidDevice = -33,
    InvalidContext = -34,
    InvalidQueueProperties = -35,
    InvalidQueue = -36,
    InvalidHostPointer = -37,
    InvalidMemoryObject = -38,
    InvalidImageFormat = -39,
    InvalidImageSize = -40,
    InvalidSampler = -41,
    InvalidBinary = -42,
    InvalidBuildOptions = -43,
    InvalidProgram = -44,
    InvalidExecutable = -45,
    InvalidKernelName = -46,
    InvalidKernelDefinition = -47,
    InvalidKernel = -48,
    InvalidArgumentIndex = -49,
    InvalidArgumentValue = -50,
    InvalidArgumentSize = -51,
    MissingArguments = -52,
    InvalidWorkDimension = -53,
    InvalidWorkGroupSize = -54,
    InvalidWorkItemSize = -55,
    InvalidGlobalOffset = -56,
    InvalidWaitList = -57,
    InvalidEvent = -58,
    InvalidOperation = -59,
    InvalidBufferSize = -61,
    InvalidGlobalSize = -63,
    InvalidProperty = -64,
    InvalidImageDescriptor = -65,
    InvalidCompilerOptions = -66,
    InvalidLinkerOptions = -67,
    InvalidPartitionCount = -68,
    InvalidSpecializationId = -71,
    InvalidCommandBuffer = -1138,
    InvalidSyncPoints = -1139,
    InvalidMutableCommand = -1141,
}

/// Returns an [`Error`] of this kind, with a formatted message.
#[macro_export]
macro_rules! bail {
    ($kind:ident, $($message:tt)+) => {
        return Err($crate::Error::new($crate::ErrorKind::$kind, format!($($message)+)))
    };
}

/// Calls [`bail!`] unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $kind:ident, $($message:tt)+) => {
        if !$condition {
            $crate::bail!($kind, $($message)+);
        }
    };
}
