//! Operations on constants, and on vectors whose lanes are all alike.

use manylane_ir::{Args, BinaryOp, CastOp, Function, Op, Type, UnaryOp, Value, eval};

use super::Folder;

/// Whether each lane of the result depends on that lane of the operands alone. A scalar operand of
/// a vector operation counts for every lane.
pub(crate) fn is_lanewise(function: &Function, op: &Op, ty: Type, args: &[Value]) -> bool {
    match op {
        Op::Unary(_) | Op::Binary(_) | Op::Compare(_) | Op::Fma | Op::Select | Op::PtrAdd => true,
        Op::PackedSum(_) => true,
        Op::Cast(_) => function.ty(args[0]).lanes == ty.lanes,
        _ => false,
    }
}

/// The constant that loading `ty` from `bytes` gives. Bytes past the end are zero.
pub(crate) fn constant_from_bytes(
    function: &mut Function,
    ty: Type,
    address_bits: u32,
    bytes: &[u8],
) -> Value {
    let lanes: Vec<u64> =
        eval::read_lanes(bytes, ty.element().bytes(address_bits), ty.lanes).collect();
    function.constant_lanes(ty, &lanes)
}

/// Like [`eval::lane`], but not for a float that is out of an integer's range. Each machine has its
/// own answer to that, and a result must not depend on whether the operand was known.
pub(crate) fn specified_lane(op: &Op, from: Type, to: Type, args: &[u64]) -> Option<u64> {
    let values = 2f64.powi(to.lane_bits(64) as i32);
    let range = match op {
        Op::Cast(CastOp::FloatToSigned) => Some(-values / 2.0..values / 2.0),
        Op::Cast(CastOp::FloatToUnsigned) => Some(0.0..values),
        _ => None,
    };
    let fits = range.is_none_or(|it| it.contains(&eval::float_from_bits(from, args[0]).trunc()));
    eval::lane(op, from, to, args).filter(|_| fits)
}

impl Folder<'_> {
    pub(super) fn fold_constants(&mut self, op: &Op, ty: Type, args: &[Value]) -> Option<Value> {
        // With one operand unspecified, these can give any value at all.
        let passes_undef = matches!(
            op,
            Op::Binary(BinaryOp::Add | BinaryOp::Sub | BinaryOp::Xor)
                | Op::Unary(UnaryOp::Not | UnaryOp::Fneg)
                | Op::Cast(CastOp::Trunc | CastOp::Bitcast | CastOp::IntToPtr | CastOp::PtrToInt)
                | Op::Cast(CastOp::Space)
        );
        // Programs clear a variable that was never set with `x ^= x`.
        let cancels = matches!(args, [x, y] if x == y);
        if passes_undef && !cancels && args.iter().any(|&arg| self.is_undef(arg)) {
            return Some(self.function.undef(ty));
        }
        if !args.iter().all(|&arg| self.is_floating(arg)) || *op == Op::Select && !ty.is_vector() {
            return None;
        }
        let function = &*self.function;
        let from = function.ty(args[0]).element();
        let lane = |index: usize| {
            let mut raws = [0; 3];
            for (raw, &arg) in raws.iter_mut().zip(args) {
                *raw = function.constant_lane(arg, index).unwrap_or(0);
            }
            specified_lane(op, from, ty.element(), &raws)
        };
        if !args.iter().any(|&arg| matches!(function[arg].op, Op::ConstLanes(_))) {
            let raw = lane(0)?;
            return Some(self.constant(ty, raw));
        }
        let lanes = (0..usize::from(ty.lanes)).map(lane).collect::<Option<Vec<u64>>>()?;
        Some(self.function.constant_lanes(ty, &lanes))
    }

    /// A `Bitcast` of a constant to another number of lanes.
    pub(super) fn regroup_constant(&mut self, x: Value, to: Type) -> Option<Value> {
        let from = self.ty(x);
        let lanes = (0..from.lanes.into()).map(|lane| self.function.constant_lane(x, lane));
        let bytes: Vec<u8> =
            eval::lane_bytes(lanes.collect::<Option<Vec<_>>>()?, from.bits() / 8).collect();
        Some(constant_from_bytes(self.function, to, self.context.address_bits, &bytes))
    }

    /// Does once what would be done alike in every lane.
    pub(super) fn fold_splats(&mut self, op: &Op, ty: Type, args: &[Value]) -> Option<Value> {
        let is_alike = |&arg: &Value| {
            !self.ty(arg).is_vector() || matches!(self.function[arg].op, Op::Splat | Op::Const(_))
        };
        // Vector code holds booleans as masks, and a mask is dear to make from a scalar.
        if !ty.is_vector() || matches!(op, Op::Compare(_)) || !args.iter().all(is_alike) {
            return None;
        }
        let scalars: Args = args.iter().map(|&arg| self.extract(arg, 0)).collect();
        let scalar = self.emit(op.clone(), ty.element(), &scalars);
        Some(self.splat(scalar, ty.lanes))
    }
}
