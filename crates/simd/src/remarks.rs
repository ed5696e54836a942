//! What the vectorizer tells users about their code.

use std::fmt;

use manylane_ir::{Function, Op, Span, Value};

/// What became of one place in the source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Remark {
    pub span: Span,
    pub kind: RemarkKind,
}

/// The subject of a [`Remark`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RemarkKind {
    Memory(Direction, MemoryForm),
    DivergentBranch(Cause),
    DivergentLoop(Cause),
    /// A test or clamp that gangs away from the edge do without.
    Interior,
    /// A loop whose lanes take other work while some are still in it.
    Refilled,
    /// An arm whose work-items are packed into as few registers as they need.
    Packed,
    /// A loop whose lanes wait for one another, so as to share its counter.
    SharedCounter,
    VectorCall,
    CombinedAtomic,
    /// A loop whose passes run as lanes.
    Batched,
    OneLaneAtATime,
    /// A read by which a loop may wait for another work-item.
    MayWait,
    /// A pointer that is made from memory or from a number.
    UnknownPointer,
    /// So many vectors are live at once, which is more than there are registers.
    Spills(u32),
}

/// Which way data moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Direction {
    Load,
    Store,
}

/// How a gang reaches memory, from cheapest to dearest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum MemoryForm {
    /// One access serves all lanes.
    Scalar,
    Vector,
    /// A vector access where a test finds the addresses in a row, and otherwise one a lane.
    TestedVector,
    /// Vector accesses and shuffles.
    Shuffled,
    /// A gather or a scatter.
    PerLane(Spread),
}

/// Why the addresses of a gang's lanes do not lie together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Spread {
    /// Neighbours are so many bytes apart, or a number that is not known until the code runs.
    Stride(Option<i64>),
    /// The term of the address that has no stride.
    Term(Cause),
}

/// Why work-items disagree.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    Id,
    /// Each loaded its own value here.
    Load(Span),
    /// Each has its own result here, as of an atomic, a call or a collective.
    Result(Span),
    /// They came by different paths, or ran a loop for different numbers of iterations.
    Paths,
}

impl Cause {
    /// For a value that differs between work-items though its operands do not.
    pub(crate) fn of(function: &Function, source: Value) -> Cause {
        match function[source].op {
            Op::Param => Cause::Paths,
            Op::Query(..) => Cause::Id,
            // A refilled lane gets its work-item from a counter.
            Op::Atomic(_) if function[source].span.line == 0 => Cause::Id,
            Op::Load(_) => Cause::Load(function[source].span),
            _ => Cause::Result(function[source].span),
        }
    }
}

impl fmt::Display for Remark {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.kind.fmt(f)
    }
}

impl fmt::Display for RemarkKind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            RemarkKind::Memory(direction, form) => {
                let (access, per_lane) = match direction {
                    Direction::Load => ("load", "gather"),
                    Direction::Store => ("store", "scatter"),
                };
                match form {
                    MemoryForm::Scalar => write!(f, "one {access} for all lanes"),
                    MemoryForm::Vector => write!(f, "vector {access}"),
                    MemoryForm::TestedVector => {
                        write!(f, "vector {access} where the addresses allow, else a {per_lane}")
                    }
                    MemoryForm::Shuffled => write!(f, "vector {access}s and shuffles"),
                    MemoryForm::PerLane(Spread::Stride(Some(bytes))) => {
                        write!(f, "{per_lane}: neighbours are {bytes} bytes apart")
                    }
                    MemoryForm::PerLane(Spread::Stride(None)) => {
                        write!(f, "{per_lane}: the step between neighbours is not a constant")
                    }
                    MemoryForm::PerLane(Spread::Term(cause)) => {
                        write!(f, "{per_lane}: the address depends on {cause}")
                    }
                }
            }
            RemarkKind::DivergentBranch(cause) => {
                write!(f, "branch diverges: it depends on {cause}")
            }
            RemarkKind::DivergentLoop(cause) => {
                write!(f, "loop diverges: its end depends on {cause}")
            }
            RemarkKind::Batched => f.write_str("the passes of this loop run as lanes"),
            RemarkKind::Interior => f.write_str("settled once a gang, away from the edges"),
            RemarkKind::Refilled => f.write_str("lanes that leave this loop early take new work"),
            RemarkKind::Packed => f.write_str("the lanes that come here are packed together"),
            RemarkKind::SharedCounter => {
                f.write_str("lanes wait for one another, to share this loop's counter")
            }
            RemarkKind::VectorCall => f.write_str("one call for all lanes"),
            RemarkKind::CombinedAtomic => f.write_str("one atomic for all lanes"),
            RemarkKind::OneLaneAtATime => f.write_str("runs one lane at a time"),
            RemarkKind::MayWait => {
                f.write_str("a loop may wait here for another work-item, so each runs alone")
            }
            RemarkKind::Spills(vectors) => {
                write!(f, "{vectors} vectors are live here, more than fit in registers")
            }
            RemarkKind::UnknownPointer => {
                f.write_str("this pointer may lead anywhere, so any two buffers may overlap")
            }
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Cause::Id => f.write_str("the work-item's id"),
            Cause::Load(span) if span.line == 0 => {
                f.write_str("a value from before a barrier or a call")
            }
            Cause::Load(span) => write!(f, "the load on line {}", span.line),
            Cause::Result(span) => write!(f, "the result on line {}", span.line),
            Cause::Paths => f.write_str("a variable that work-items set differently"),
        }
    }
}

/// Puts remarks in source order, and drops repeats and those on code that users did not write.
pub(crate) fn tidy(mut remarks: Vec<Remark>) -> Vec<Remark> {
    remarks.retain(|remark| remark.span.line != 0);
    remarks.sort_unstable();
    remarks.dedup();
    remarks
}
