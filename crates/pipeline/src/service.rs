//! What compiled code asks of its caller through [`runtime::SERVE`](crate::runtime::SERVE), and what
//! lowering tells of each function.

/// One kind of request. Each says which words come with it.
#[derive(Clone, Debug, PartialEq)]
pub enum Service {
    /// `key…, ticket`: looks for a memoized region. The key also includes the arguments at these
    /// positions. The `int32` at the address `ticket` is set to a number that stands for the key,
    /// which is positive if the region is known.
    Recall { images: Vec<usize> },
    /// `ticket, elements, address…`: fills some storage with a region that is known, or else keeps
    /// what the storage holds. Each buffer's elements have this many bytes.
    Exchange { bytes: Vec<u32> },
    /// `extent…`: this thread now works on the function with this number, or on none. With any
    /// words, it starts on a region of that size.
    Switch { func: Option<usize>, starts: bool },
    /// `extent…`: the size of all that a call needs of a function.
    Needs { func: usize },
    /// `elements`: a function is given storage, with this many bytes for each element.
    Allocates { func: usize, bytes: u32 },
}

/// How a function came to be computed.
#[derive(Clone, Debug, PartialEq)]
pub struct FuncSummary {
    pub name: String,
    /// The function whose time includes this one's, if it is computed too finely to be timed.
    pub within: Option<String>,
    pub stages: Vec<StageSummary>,
}

/// How one definition came to be computed.
#[derive(Clone, Debug, PartialEq)]
pub struct StageSummary {
    pub name: String,
    /// How many points a vector loop computes at once, or 1.
    pub lanes: u16,
    /// Why it is scalar, or what else slows it.
    pub remark: Option<String>,
}
