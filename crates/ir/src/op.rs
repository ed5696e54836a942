//! The operations, each with its operands and meaning.

use std::sync::Arc;

use strum::{Display, EnumIter, EnumString};

use crate::{FuncId, Global, Slot};

/// Declares a plain enum whose variants are spelled in snake case in the text form.
macro_rules! keywords {
    ($($(#[$meta:meta])* pub enum $name:ident $body:tt)*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[derive(Display, EnumString, EnumIter)]
        #[strum(serialize_all = "snake_case")]
        pub enum $name $body
    )*};
}

/// What an instruction does. Operands are listed in brackets.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// A block parameter.
    Param,
    /// These bits in every lane.
    Const(u64),
    /// A vector constant whose lanes differ.
    ConstLanes(Arc<[u64]>),
    /// An unspecified value.
    Undef,

    /// `[x]`
    Unary(UnaryOp),
    /// `[x, y]`, both of the result's type.
    Binary(BinaryOp),
    /// `[x, y]`, yielding one boolean a lane. Pointers and booleans compare as integers.
    Compare(Comparison),
    /// `[x, y, z]`: `x * y + z`, rounded once.
    Fma,
    /// `[x, y, sum]`, all `i32`s: `sum` plus a term for each pair of the bytes that are packed in
    /// `x` and `y`. [`PackedOp::AbsDiff`] also takes `i64`s.
    PackedSum(PackedOp),
    /// `[condition, if_true, if_false]`. The condition has one lane, or as many as the result.
    Select,
    /// `[x]`
    Cast(CastOp),

    /// `[scalar]` in every lane.
    Splat,
    /// `[parts…]`: the lanes of the parts, which may be scalars or vectors, in order.
    Concat,
    /// `[vector, index]`: one lane. The index is an `i32`; out of range, the result is unspecified.
    Extract,
    /// `[vector, index, scalar]`: the vector with one lane replaced; the index is as for `Extract`.
    Insert,
    /// `[a]` or `[a, b]`, vectors of one type: lane `i` is lane `picks[i]` of `a` followed by `b`.
    /// The result has two lanes or more.
    Shuffle(Arc<[u16]>),
    /// `[vector, indices]`, with equal lane counts: lane `i` is `vector[indices[i] mod lanes]`.
    /// The indices are `i32`s and the count is a power of two.
    Permute,
    /// `[vector]`: all lanes combined by an associative integer or boolean operation.
    Reduce(BinaryOp),
    /// `[booleans]`: an integer whose bit `i` is lane `i`, and whose other bits are 0.
    MaskBits,

    /// The address of a stack slot, in private space.
    SlotAddress(Slot),
    /// The address of a global, in its space.
    GlobalAddress(Global),
    /// The address of a function, in global space.
    FunctionAddress(FuncId),
    /// `[pointer, offset]`: the offset is in bytes, and is as wide as a pointer or is an `i32`,
    /// which counts as signed. A scalar pointer with a vector of offsets yields a vector.
    PtrAdd,
    /// `[pointer]`, a scalar.
    Load(Access),
    /// `[pointer, value]`
    Store(Access),
    /// `[pointer, mask]`: lanes that are off touch no memory and yield unspecified values.
    MaskedLoad(Access),
    /// `[pointer, value, mask]`: lanes that are off touch no memory.
    MaskedStore(Access),
    /// `[pointers, mask]`: a `MaskedLoad` with an address for each lane.
    Gather(Access),
    /// `[pointers, value, mask]`: a `MaskedStore` with an address for each lane, lowest lane first.
    Scatter(Access),
    /// `[destination, source, bytes]`: the ranges may overlap. The alignment holds for both, and
    /// `bytes` is as wide as a pointer.
    Copy(Access),
    /// `[destination, byte, bytes]`
    Fill(Access),
    /// `[pointer]`: a hint that touches no memory, so any address will do.
    Prefetch,
    /// `[pointer]` for `Load`, `[pointer, expected, new]` for `CompareExchange`, and
    /// `[pointer, value]` for the rest. Yields the old scalar, except that `Store` yields nothing.
    Atomic(Atomic),
    /// Orders this work-item's accesses as the C11 fence does.
    Fence(Ordering, Scope),

    /// `[arguments…]`
    Call(FuncId),
    /// `[function address, arguments…]`, by the C convention.
    CallIndirect,
    /// `[count, arguments…]`: calls a function that returns nothing once for each lane below
    /// `count`, an `i32` of at most `lanes`. The function's first parameter is the lane's number,
    /// an `i32`, and the arguments fill the rest. The calls must be independent of one another.
    CallLanes { callee: FuncId, lanes: u16 },

    /// A fact about this work-item, along dimension 0, 1 or 2 (0 where it has no dimension).
    Query(Query, u8),
    /// `[image]`: one field of an image. See [`ImageDescriptor`](crate::abi::ImageDescriptor).
    Image(ImageField),
    /// `[generic pointer]`: whether it points into this space.
    PointsInto(crate::AddressSpace),
    /// Waits for the work-group or sub-group, and makes each one's earlier writes visible to all.
    Barrier(Scope),
    /// Combines one scalar from each work-item of the work-group or sub-group.
    Collective(Collective, Scope),
    /// The time, as an `i64` of ticks of some length, by a clock that the work-items of this scope
    /// have in common. It never runs backward.
    Clock(Scope),
    /// `[format, arguments…]`: OpenCL's `printf`, yielding an `i32`. The format is a constant
    /// pointer. Scalar arguments have had C's default promotions, and vectors have not.
    Print,
    /// `[arguments…]`: an instruction that one target defines, with any effect. Only that target's
    /// overrides of the built-in library write it, and only its back end reads it. The interpreter
    /// takes one without a result for a hint, and skips it. One whose name starts with `pure.` has no
    /// effect, and reads only its operands.
    Native(Arc<str>),
}

/// How memory is accessed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Access {
    /// A power of two that divides the address (for a gather or scatter, each address).
    pub align: u32,
    /// The access is made exactly as often as written.
    pub volatile: bool,
    /// A hint that the data is not wanted in the cache. Another thread may not see a streaming
    /// store until this one has run a sequentially consistent fence.
    pub streaming: bool,
}

impl Access {
    pub const fn aligned(align: u32) -> Access {
        Access { align, volatile: false, streaming: false }
    }

    /// The same kind of access, to an address so many bytes further on.
    pub const fn at_offset(self, offset: u32) -> Access {
        Access { align: 1 << (self.align | offset).trailing_zeros(), ..self }
    }
}

/// An atomic access to a naturally aligned scalar.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Atomic {
    pub op: AtomicOp,
    pub ordering: Ordering,
    pub scope: Scope,
}

/// What an atomic access does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AtomicOp {
    Load,
    Store,
    Exchange,
    /// Strong, on integers.
    CompareExchange,
    /// Stores `old op value`: add, sub, and, or, xor, an integer minimum or maximum, or `Fadd`.
    Update(BinaryOp),
}

/// An exchange among work-items.
///
/// Reductions and scans use an operation with an [`identity`](crate::eval::identity). Floats are
/// combined in an unspecified order that depends on the device and the local size alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Collective {
    /// `[x]`: all values combined.
    Reduce(BinaryOp),
    /// `[x]`: the values up to and including this work-item's, by local linear id.
    ScanInclusive(BinaryOp),
    /// `[x]`: the values before this work-item's, or the identity.
    ScanExclusive(BinaryOp),
    /// `[x, id]`: `x` of the work-item whose linear id within the scope is `id`, an `i32` that is
    /// the same for all. If that work-item takes no part, the result is unspecified.
    Broadcast,
    /// `[x, id]`: like `Broadcast`, but each names its own id. Sub-groups only.
    Shuffle,
    /// `[boolean]`: an `i64` with a bit for each work-item that takes part and says yes.
    /// Sub-groups only.
    Ballot,
}

keywords! {
    /// An operation on one value.
    pub enum UnaryOp {
        /// Flips each bit of an integer or boolean.
        Not,
        /// The magnitude of a signed integer, read as unsigned.
        Abs,
        /// Leading zero bits; the width for 0.
        Clz,
        /// Trailing zero bits; the width for 0.
        Ctz,
        Popcount,
        Fneg,
        Fabs,
        Sqrt,
        Floor,
        Ceil,
        RoundToZero,
        RoundEven,
        /// `1 / sqrt(x)` for `f32`, within a relative 1.5 × 2⁻¹², where a denormal may count as
        /// zero. One device gives the same bits at every width, so no pass folds it.
        RsqrtEstimate,
        /// `1 / x`, on the same terms; a denormal result may be zero too.
        RecipEstimate,
    }

    /// An operation on two values. `And`, `Or` and `Xor` also take booleans.
    pub enum BinaryOp {
        Add,
        Sub,
        Mul,
        /// Rounds toward zero.
        Sdiv,
        Udiv,
        /// Has the sign of the dividend.
        Srem,
        Urem,
        And,
        Or,
        Xor,
        Shl,
        Lshr,
        Ashr,
        RotateLeft,
        Smin,
        Smax,
        Umin,
        Umax,
        SaddSat,
        UaddSat,
        SsubSat,
        UsubSat,
        /// The upper half of the full product.
        SmulHigh,
        UmulHigh,
        /// `(x + y) >> 1` without overflow.
        SavgDown,
        UavgDown,
        /// `(x + y + 1) >> 1` without overflow.
        SavgUp,
        UavgUp,
        /// `|x - y|` without overflow, read as unsigned.
        SabsDiff,
        UabsDiff,
        Fadd,
        Fsub,
        Fmul,
        Fdiv,
        /// The lesser, or the other if one is NaN. Of two equal values (zeros too), `x`.
        Fmin,
        /// The greater, on the same terms.
        Fmax,
        CopySign,
    }

    /// The term that a byte of `x` and a byte of `y` add to an [`Op::PackedSum`].
    pub enum PackedOp {
        /// `|x - y|`, for unsigned bytes.
        AbsDiff,
        /// `(x - y)²`, for unsigned bytes.
        SquaredDiff,
        /// `x * y`, for unsigned bytes.
        UnsignedDot,
        /// `x * y`, for signed bytes.
        SignedDot,
        /// `x * y`, where only `y` is signed.
        MixedDot,
        /// The same, but unspecified unless `x` is below 128.
        SmallDot,
        /// `x * y`, for signed 16-bit elements in place of bytes.
        ShortDot,
    }

    /// A relation. For greater-than, swap the operands.
    pub enum Comparison {
        Eq,
        Ne,
        Slt,
        Sle,
        Ult,
        Ule,
        /// This, `Flt` and `Fle` are false if either is NaN.
        Feq,
        /// The negation of `Feq`.
        Fne,
        Flt,
        Fle,
    }

    /// A conversion to the result's type. All but `Bitcast` keep the number of lanes.
    pub enum CastOp {
        /// To a narrower integer (not to a boolean).
        Trunc,
        /// To a wider integer, from an integer or a boolean (true is -1).
        Sext,
        /// To a wider integer, from an integer or a boolean (true is 1).
        Zext,
        /// To a narrower integer, clamping a signed value to the signed range.
        SatSigned,
        /// To a narrower integer, clamping an unsigned value to the unsigned range.
        SatUnsigned,
        /// To a narrower integer, clamping a signed value to the unsigned range.
        SatSignedToUnsigned,
        /// To another float type, rounded once.
        FloatResize,
        /// Toward zero. Unspecified if that is out of range, or for NaN.
        FloatToSigned,
        FloatToUnsigned,
        SignedToFloat,
        UnsignedToFloat,
        /// The same bytes, between integer and float types of one total size.
        Bitcast,
        /// To the integer as wide as a pointer.
        PtrToInt,
        IntToPtr,
        /// To or from the generic space, or between global and constant. Null stays null.
        Space,
    }

    /// What a work-item can ask. Ids and sizes with a dimension are as wide as a pointer; in a
    /// dimension that the launch lacks, ids are 0 and sizes are 1.
    pub enum Query {
        GlobalId,
        LocalId,
        GroupId,
        GlobalSize,
        /// The size of this group, which may be a short one at the edge.
        LocalSize,
        EnqueuedLocalSize,
        GroupCount,
        GlobalOffset,
        /// The launch's number of dimensions, an `i32`.
        Dimensions,
        /// The device's sub-group size, an `i32` and a power of two.
        SubGroupCapacity,
        /// A global pointer to the launch's `printf` buffer.
        PrintBuffer,
        /// A global pointer to the memory that holds the program's variables.
        ProgramData,
        /// A work-item's place in its gang, an `i32`: its lane (0), its row (1), or its number
        /// among those that share scratch memory (2). Only the vectorizer, and the pass that deals
        /// work-items to a GPU's threads, write this, between their own steps.
        Lane,
    }

    /// A field of an image. `Data` is a global pointer, pitches are as wide as a pointer, and the
    /// rest are `i32`s.
    pub enum ImageField {
        Data,
        RowPitch,
        SlicePitch,
        Width,
        Height,
        /// The depth of a 3D image, or the number of layers in an array.
        Depth,
        ChannelOrder,
        ChannelType,
    }

    /// A C11 memory order.
    pub enum Ordering {
        Relaxed,
        Acquire,
        Release,
        AcqRel,
        SeqCst,
    }

    /// The work-items that an operation concerns.
    pub enum Scope {
        WorkItem,
        SubGroup,
        /// Those that share one run of vector code. Only the vectorizer writes this, between its
        /// own steps.
        Gang,
        WorkGroup,
        Device,
        /// The host as well.
        System,
    }
}

impl BinaryOp {
    #[inline]
    pub fn is_float(self) -> bool {
        use BinaryOp::*;
        matches!(self, Fadd | Fsub | Fmul | Fdiv | Fmin | Fmax | CopySign)
    }

    /// Whether the operation may be regrouped and reordered without changing a bit.
    #[inline]
    pub fn is_associative(self) -> bool {
        use BinaryOp::*;
        matches!(self, Add | Mul | And | Or | Xor | Smin | Smax | Umin | Umax)
    }

    #[inline]
    pub fn is_commutative(self) -> bool {
        use BinaryOp::*;
        self.is_associative()
            || matches!(self, SaddSat | UaddSat | SmulHigh | UmulHigh | SabsDiff | UabsDiff)
            || matches!(self, SavgDown | UavgDown | SavgUp | UavgUp | Fadd | Fmul)
    }
}

impl Op {
    /// Whether this is a constant or `undef`, which stand in no block.
    #[inline]
    pub fn is_floating(&self) -> bool {
        matches!(self, Op::Const(_) | Op::ConstLanes(_) | Op::Undef)
    }

    /// The description of a plain (not atomic) memory access.
    #[inline]
    pub fn access(&self) -> Option<Access> {
        match *self {
            Op::Load(access)
            | Op::Store(access)
            | Op::MaskedLoad(access)
            | Op::MaskedStore(access)
            | Op::Gather(access)
            | Op::Scatter(access)
            | Op::Copy(access)
            | Op::Fill(access) => Some(access),
            _ => None,
        }
    }

    /// Whether this only reads memory, so that it can go if its result is unused.
    #[inline]
    pub fn is_plain_read(&self) -> bool {
        matches!(self, Op::Load(a) | Op::MaskedLoad(a) | Op::Gather(a) if !a.volatile)
    }

    /// Whether the effect depends on which work-items run this together. Such an instruction is
    /// never moved to another block, merged with its twin, or copied into the arms of a branch.
    /// A call is convergent too if its callee holds one.
    #[inline]
    pub fn is_convergent(&self) -> bool {
        matches!(self, Op::Barrier(_) | Op::Collective(..))
    }

    /// Whether all work-items of the group wait here for one another.
    #[inline]
    pub fn is_group_sync(&self) -> bool {
        matches!(self, Op::Barrier(Scope::WorkGroup) | Op::Collective(_, Scope::WorkGroup))
    }

    /// Whether the instruction must stay even if its result is unused.
    #[inline]
    pub fn has_effect(&self) -> bool {
        match self {
            Op::Prefetch | Op::Atomic(_) | Op::Fence(..) | Op::Barrier(_) | Op::Print => true,
            Op::Call(_) | Op::CallIndirect | Op::CallLanes { .. } | Op::Clock(_) => true,
            Op::Native(name) => !name.starts_with("pure."),
            _ => self.access().is_some() && !self.is_plain_read(),
        }
    }

    /// Whether the result depends on the operands (and the work-item) alone, so that the
    /// instruction may be moved, repeated, merged or run speculatively.
    #[inline]
    pub fn is_pure(&self) -> bool {
        !(self.has_effect()
            || self.is_plain_read()
            || self.is_convergent()
            || matches!(self, Op::Param))
    }
}
