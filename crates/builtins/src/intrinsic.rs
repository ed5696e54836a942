//! The IR operations that the library reaches by `= …;`.

use manylane_ir::{Access, Atomic, AtomicOp, CastOp, Collective, Op};

use crate::Type;

/// Reads a spelling such as `binary smin` or `atomic add relaxed device`.
pub fn parse(text: &str) -> Option<Op> {
    let words: Vec<_> = text.trim_end_matches(';').split_ascii_whitespace().collect();
    Some(match words[..] {
        ["unary", op] => Op::Unary(op.parse().ok()?),
        ["binary", op] => Op::Binary(arithmetic(op)?),
        ["cast", op] => Op::Cast(op.parse().ok()?),
        ["fma"] => Op::Fma,
        ["select"] => Op::Select,
        ["extract"] => Op::Extract,
        ["permute"] => Op::Permute,
        ["reduce", op] => Op::Reduce(arithmetic(op)?),
        ["load", align] => Op::Load(Access::aligned(align.parse().ok()?)),
        ["store", align] => Op::Store(Access::aligned(align.parse().ok()?)),
        ["native", name] => Op::Native(name.into()),
        ["query", query] => Op::Query(query.parse().ok()?, 0),
        ["query", query, dimension] => Op::Query(query.parse().ok()?, dimension.parse().ok()?),
        ["image", field] => Op::Image(field.parse().ok()?),
        ["points_into", space] => Op::PointsInto(space.parse().ok()?),
        ["barrier", scope] => Op::Barrier(scope.parse().ok()?),
        ["fence", ordering, scope] => Op::Fence(ordering.parse().ok()?, scope.parse().ok()?),
        ["atomic", op, ordering, scope] => {
            let op = match op {
                "load" => AtomicOp::Load,
                "store" => AtomicOp::Store,
                "exchange" => AtomicOp::Exchange,
                "compare_exchange" => AtomicOp::CompareExchange,
                _ => AtomicOp::Update(arithmetic(op)?),
            };
            Op::Atomic(Atomic { op, ordering: ordering.parse().ok()?, scope: scope.parse().ok()? })
        }
        ["collective", scope, ref kind @ ..] => {
            let collective = match *kind {
                ["reduce", op] => Collective::Reduce(arithmetic(op)?),
                ["scan_inclusive", op] => Collective::ScanInclusive(arithmetic(op)?),
                ["scan_exclusive", op] => Collective::ScanExclusive(arithmetic(op)?),
                ["broadcast"] => Collective::Broadcast,
                ["shuffle"] => Collective::Shuffle,
                ["ballot"] => Collective::Ballot,
                _ => return None,
            };
            Op::Collective(collective, scope.parse().ok()?)
        }
        _ => return None,
    })
}

/// Also reads `sadd` and `uxor`, so that `${T.kind}$OP` names an operation that has no sign.
fn arithmetic(name: &str) -> Option<manylane_ir::BinaryOp> {
    name.parse().ok().or_else(|| name.strip_prefix(['s', 'u'])?.parse().ok())
}

/// The cast between two numbers of equal lane counts, or `None` if the bits stay as they are.
pub fn conversion(from: Type, to: Type) -> Option<CastOp> {
    let (Type::Number(from), Type::Number(to)) = (from, to) else { return None };
    let (from, to) = (from.element, to.element);
    Some(match (from.is_float(), to.is_float()) {
        (true, false) if to.is_signed() => CastOp::FloatToSigned,
        (true, false) => CastOp::FloatToUnsigned,
        (false, true) if from.is_signed() => CastOp::SignedToFloat,
        (false, true) => CastOp::UnsignedToFloat,
        _ if from.bits() == to.bits() => return None,
        (true, true) => CastOp::FloatResize,
        _ if to.bits() < from.bits() => CastOp::Trunc,
        _ if from.is_signed() => CastOp::Sext,
        _ => CastOp::Zext,
    })
}
