//! Manylane's intermediate representation: typed SSA over a control-flow graph.
//!
//! This page and the comments on [`Op`] are the definition of what a program means. The
//! interpreter enacts them, and every pass and back end must preserve them.
//!
//! # Structure
//!
//! A [`Module`] holds [`Function`]s and [`Global`]s. A function is a graph of [`Block`]s of any
//! shape, reducible or not. A block takes parameters in place of phis, runs its instructions in
//! order, and leaves by its [`Terminator`]. The entry block's parameters are the function's, and no
//! edge leads to it.
//!
//! An instruction is the [`Value`] that it yields; one that yields nothing has [`Type::VOID`].
//! A value may be used wherever its definition dominates. Constants and `undef` stand in no block
//! and may be used anywhere. There are no aggregates: structs and arrays live in memory.
//!
//! # Values
//!
//! A [`Type`] is a scalar and a number of lanes. Unless an operation says otherwise, it works on
//! each lane apart. Integers have no sign: operations have.
//!
//! *Unspecified* means some value of the type, perhaps another at each use. It is never poison: it
//! does not spread through `select`, `and` with zero, or a branch that is not taken.
//!
//! - Integer arithmetic wraps. Shift and rotate counts are taken modulo the width.
//! - Division never traps. `x / 0` is 0 and `x % 0` is `x`, and `MIN / -1` wraps to `MIN`.
//! - Floats follow IEEE 754, rounding to nearest even, with denormals. Nothing is reassociated or
//!   contracted: a front end that wants a fused operation writes [`Op::Fma`]. The sign and payload
//!   of a NaN that arithmetic yields are unspecified.
//! - So every pure operation may be run for a lane that is switched off, or on a path that would
//!   not have run it.
//!
//! # Memory
//!
//! Memory is untyped little-endian bytes. A vector's lanes lie in order without padding. Booleans
//! are never in memory. A pointer stays within the object that it came from, and only an access
//! outside that object, a misaligned access or a data race is undefined. Fresh slots and local
//! memory hold unspecified bytes.
//!
//! # Work-items
//!
//! A kernel describes one work-item. Work-items run in no set order and with no promise of
//! progress against one another, except at barriers and collectives. A sub-group is a run of
//! consecutive local linear ids; its size is the device's, and only the last may be short.
//!
//! All work-items of a group that have not returned must reach the same work-group barrier or
//! collective. A sub-group collective acts on the work-items that reach it together: those that
//! took the same path since the last point that post-dominates their parting. No pass may change
//! which work-items those are (see [`Op::is_convergent`]).

pub mod abi;
mod builder;
pub mod cfg;
pub mod debug;
pub mod eval;
mod facts;
mod function;
pub mod link;
mod module;
mod op;
pub mod passes;
mod shorthands;
pub mod text;
mod types;
mod verify;

pub use builder::Builder;
pub use cranelift_entity::{EntityRef, EntitySet, PrimaryMap, SecondaryMap};
pub use facts::{ArgumentFacts, ImageFormat, LaunchFacts, NEAR_LIMIT, PointerFacts};
pub use function::{
    Args, Block, BlockData, Edge, Function, Inlining, Inst, Slot, SlotData, Terminator, Unroll,
    Value,
};
pub use link::{LinkError, link};
pub use module::{
    FuncId, Global, GlobalData, ImageAccess, ImageKind, Kernel, KernelParam, Module, ParamKind,
    Relocation, Span,
};
pub use op::{
    Access, Atomic, AtomicOp, BinaryOp, CastOp, Collective, Comparison, ImageField, Op, Ordering,
    PackedOp, Query, Scope, UnaryOp,
};
pub use text::ParseError;
pub use types::{AddressSpace, Scalar, Type};
pub use verify::{Verified, VerifyError, verify, verify_function};
