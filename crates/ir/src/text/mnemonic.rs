//! The single words that spell types and operations, in both directions.

use std::fmt::{self, Formatter};
use std::str::FromStr;

use crate::{Access, Atomic, AtomicOp, Collective, Op, Query, Scalar, Type};

const SCALARS: [(&str, Scalar); 9] = [
    ("void", Scalar::Void),
    ("bool", Scalar::Bool),
    ("i8", Scalar::I8),
    ("i16", Scalar::I16),
    ("i32", Scalar::I32),
    ("i64", Scalar::I64),
    ("f16", Scalar::F16),
    ("f32", Scalar::F32),
    ("f64", Scalar::F64),
];

/// The operations that are a bare word.
const PLAIN: [(&str, Op); 14] = [
    ("param", Op::Param),
    ("undef", Op::Undef),
    ("fma", Op::Fma),
    ("select", Op::Select),
    ("splat", Op::Splat),
    ("concat", Op::Concat),
    ("extract", Op::Extract),
    ("insert", Op::Insert),
    ("permute", Op::Permute),
    ("mask_bits", Op::MaskBits),
    ("ptr_add", Op::PtrAdd),
    ("prefetch", Op::Prefetch),
    ("call_indirect", Op::CallIndirect),
    ("print", Op::Print),
];

type AccessOp = fn(Access) -> Op;

const ACCESSES: [(&str, AccessOp); 8] = [
    ("load", Op::Load),
    ("store", Op::Store),
    ("masked_load", Op::MaskedLoad),
    ("masked_store", Op::MaskedStore),
    ("gather", Op::Gather),
    ("scatter", Op::Scatter),
    ("copy", Op::Copy),
    ("fill", Op::Fill),
];

const ATOMICS: [(&str, AtomicOp); 4] = [
    ("load", AtomicOp::Load),
    ("store", AtomicOp::Store),
    ("exchange", AtomicOp::Exchange),
    ("compare_exchange", AtomicOp::CompareExchange),
];

fn name_in<T: PartialEq>(table: &[(&'static str, T)], item: &T) -> &'static str {
    table.iter().find_map(|(name, it)| (it == item).then_some(*name)).expect("the table has all")
}

fn entry_in<T: Clone>(table: &[(&str, T)], name: &str) -> Option<T> {
    table.iter().find(|(entry, _)| *entry == name).map(|(_, item)| item.clone())
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.write_str(if self.is_ptr() { "ptr" } else { name_in(&SCALARS, &self.scalar) })?;
        if self.lanes != 1 {
            write!(f, "x{}", self.lanes)?;
        }
        self.space().map_or(Ok(()), |space| write!(f, ".{space}"))
    }
}

impl FromStr for Type {
    type Err = strum::ParseError;

    fn from_str(word: &str) -> Result<Type, Self::Err> {
        let unknown = strum::ParseError::VariantNotFound;
        let (head, space) = word.split_once('.').unwrap_or((word, ""));
        let (name, lanes) = head.split_once('x').unwrap_or((head, "1"));
        let scalar = match (name, space) {
            ("ptr", _) => Scalar::Ptr(space.parse()?),
            (_, "") => entry_in(&SCALARS, name).ok_or(unknown)?,
            _ => return Err(unknown),
        };
        Ok(Type { scalar, lanes: lanes.parse().map_err(|_| unknown)? })
    }
}

pub(super) fn has_dimension(query: Query) -> bool {
    query <= Query::GlobalOffset
}

/// The operation's word, without the picks, slot, global or function that may follow it.
impl fmt::Display for Op {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        if let Some(access) = self.access() {
            let name = name_in(&ACCESSES.map(|(name, op)| (name, op(access))), self);
            let volatile = if access.volatile { ".volatile" } else { "" };
            let streaming = if access.streaming { ".streaming" } else { "" };
            return write!(f, "{name}.{}{volatile}{streaming}", access.align);
        }
        match self {
            Op::Const(_) | Op::ConstLanes(_) => write!(f, "const"),
            Op::Unary(op) => write!(f, "{op}"),
            Op::Binary(op) => write!(f, "{op}"),
            Op::Compare(comparison) => write!(f, "{comparison}"),
            Op::Cast(op) => write!(f, "{op}"),
            Op::Shuffle(_) => write!(f, "shuffle"),
            Op::Reduce(op) => write!(f, "reduce.{op}"),
            Op::PackedSum(op) => write!(f, "packed_sum.{op}"),
            Op::SlotAddress(_) => write!(f, "slot_address"),
            Op::GlobalAddress(_) => write!(f, "global_address"),
            Op::FunctionAddress(_) => write!(f, "function_address"),
            Op::Atomic(Atomic { op: AtomicOp::Update(op), ordering, scope }) => {
                write!(f, "atomic.{op}.{ordering}.{scope}")
            }
            Op::Atomic(Atomic { op, ordering, scope }) => {
                write!(f, "atomic.{}.{ordering}.{scope}", name_in(&ATOMICS, op))
            }
            Op::Fence(ordering, scope) => write!(f, "fence.{ordering}.{scope}"),
            Op::Clock(scope) => write!(f, "clock.{scope}"),
            Op::Call(_) => write!(f, "call"),
            Op::CallLanes { lanes, .. } => write!(f, "call_lanes.{lanes}"),
            Op::Query(query, 0) if !has_dimension(*query) => write!(f, "{query}"),
            Op::Query(query, dimension) => write!(f, "{query}.{dimension}"),
            Op::Native(name) => write!(f, "native.{name}"),
            Op::Image(field) => write!(f, "image.{field}"),
            Op::PointsInto(space) => write!(f, "points_into.{space}"),
            Op::Barrier(scope) => write!(f, "barrier.{scope}"),
            Op::Collective(collective, scope) => match collective {
                Collective::Reduce(op) => write!(f, "{scope}.reduce.{op}"),
                Collective::ScanInclusive(op) => write!(f, "{scope}.scan_inclusive.{op}"),
                Collective::ScanExclusive(op) => write!(f, "{scope}.scan_exclusive.{op}"),
                Collective::Broadcast => write!(f, "{scope}.broadcast"),
                Collective::Shuffle => write!(f, "{scope}.shuffle"),
                Collective::Ballot => write!(f, "{scope}.ballot"),
            },
            _ => f.write_str(name_in(&PLAIN, self)),
        }
    }
}

/// Reads an operation that its word describes in full.
impl FromStr for Op {
    type Err = strum::ParseError;

    fn from_str(word: &str) -> Result<Op, Self::Err> {
        parse_op(word).ok_or(strum::ParseError::VariantNotFound)
    }
}

fn parse_op(word: &str) -> Option<Op> {
    fn read<T: FromStr>(part: &str) -> Option<T> {
        part.parse().ok()
    }
    let parts: Vec<&str> = word.split('.').collect();
    if let ([_, align, flags @ ..], Some(op)) = (&parts[..], entry_in(&ACCESSES, parts[0])) {
        let volatile = flags.contains(&"volatile");
        let streaming = flags.contains(&"streaming");
        let known = usize::from(volatile) + usize::from(streaming) == flags.len();
        return known.then_some(op(Access { align: read(align)?, volatile, streaming }));
    }
    Some(match parts[..] {
        [name] => entry_in(&PLAIN[2..], name)
            .or_else(|| read(name).map(Op::Unary))
            .or_else(|| read(name).map(Op::Binary))
            .or_else(|| read(name).map(Op::Compare))
            .or_else(|| read(name).map(Op::Cast))
            .or_else(|| read(name).map(|query| Op::Query(query, 0)))?,
        ["reduce", op] => Op::Reduce(read(op)?),
        ["packed_sum", op] => Op::PackedSum(read(op)?),
        ["atomic", op, ordering, scope] => Op::Atomic(Atomic {
            op: entry_in(&ATOMICS, op).or_else(|| read(op).map(AtomicOp::Update))?,
            ordering: read(ordering)?,
            scope: read(scope)?,
        }),
        ["fence", ordering, scope] => Op::Fence(read(ordering)?, read(scope)?),
        ["native", _, ..] => Op::Native(parts[1..].join(".").into()),
        ["image", field] => Op::Image(read(field)?),
        ["points_into", space] => Op::PointsInto(read(space)?),
        ["clock", scope] => Op::Clock(read(scope)?),
        ["barrier", scope] => Op::Barrier(read(scope)?),
        [scope, "broadcast"] => Op::Collective(Collective::Broadcast, read(scope)?),
        [scope, "shuffle"] => Op::Collective(Collective::Shuffle, read(scope)?),
        [scope, "ballot"] => Op::Collective(Collective::Ballot, read(scope)?),
        [scope, "reduce", op] => Op::Collective(Collective::Reduce(read(op)?), read(scope)?),
        [scope, "scan_inclusive", op] => {
            Op::Collective(Collective::ScanInclusive(read(op)?), read(scope)?)
        }
        [scope, "scan_exclusive", op] => {
            Op::Collective(Collective::ScanExclusive(read(op)?), read(scope)?)
        }
        [query, dimension] => Op::Query(read(query)?, read(dimension)?),
        _ => return None,
    })
}
