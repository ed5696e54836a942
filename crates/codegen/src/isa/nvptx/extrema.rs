//! Minima and maxima of floats. The machine's instruction orders two zeros by their signs, where the
//! IR takes the first. That costs a comparison, unless nothing can tell which zero won.

use manylane_ir::cfg::Cfg;
use manylane_ir::{
    Access, BinaryOp, CastOp, Comparison, EntitySet, Function, Op, SecondaryMap, Type, UnaryOp,
    Value,
};
use smallvec::{SmallVec, smallvec};

use crate::lower::{Lowering, Repr, Selector};
use crate::registers::{Emitter, Parts, Reg};

/// Holds the floats in which the sign of a zero may make a difference.
pub struct Extrema(EntitySet<Value>);

fn intrinsic(op: BinaryOp, ty: Type) -> Option<&'static str> {
    match (op, ty) {
        (BinaryOp::Fmin, Type::F32) => Some("minimumnum"),
        (BinaryOp::Fmax, Type::F32) => Some("maximumnum"),
        _ => None,
    }
}

/// `None` if `op` is no such operation.
pub fn exact<'a>(e: &Emitter<'a>, op: BinaryOp, x: Reg<'a>, y: Reg<'a>) -> Option<Reg<'a>> {
    let either = e.generic(intrinsic(op, x.ty)?, &[x, y]);
    Some(match y.constant {
        Some(raw) if f32::from_bits(raw as u32) != 0.0 => either,
        _ => e.select(e.compare(Comparison::Feq, x, y), x, either),
    })
}

impl Extrema {
    pub fn of(function: &Function) -> Extrema {
        // The values whose zeros each value may pass on.
        let mut sources = SecondaryMap::<Value, SmallVec<[Value; 2]>>::new();
        let mut pending = Vec::new();
        for &block in &Cfg::of(function).order {
            for &inst in &function[block].insts {
                let args = function[inst].args.iter().copied();
                match function[inst].op {
                    Op::Compare(_)
                    | Op::Unary(UnaryOp::Fabs)
                    | Op::Cast(CastOp::FloatToSigned | CastOp::FloatToUnsigned) => {}
                    Op::Select
                    | Op::Fma
                    | Op::Unary(UnaryOp::Fneg)
                    | Op::Binary(
                        BinaryOp::Fmin
                        | BinaryOp::Fmax
                        | BinaryOp::Fadd
                        | BinaryOp::Fsub
                        | BinaryOp::Fmul,
                    ) => sources[inst].extend(args),
                    _ => pending.extend(args),
                }
            }
            let terminator = &function[block].terminator;
            pending.extend(terminator.operand());
            for edge in terminator.edges() {
                for (&param, &arg) in function[edge.block].params.iter().zip(&edge.args) {
                    sources[param].push(arg);
                }
            }
        }
        let mut signed = EntitySet::new();
        while let Some(value) = pending.pop() {
            if signed.insert(value) {
                pending.extend_from_slice(&sources[value]);
            }
        }
        Extrema(signed)
    }
}

impl Selector for Extrema {
    fn instruction<'a>(&self, at: &Lowering<'a, '_>, value: Value, _: Repr) -> Option<Parts<'a>> {
        let inst = &at.function[value];
        let Op::Binary(op) = inst.op else { return None };
        let name = intrinsic(op, inst.ty).filter(|_| !self.0.contains(value))?;
        Some(smallvec![at.e.generic(name, &[0, 1].map(|index| at.scalar(inst.args[index])))])
    }

    fn improve(&self, _: Value, access: Access) -> Access {
        access
    }

    fn reorder<'a>(&self, _: &Lowering<'a, '_>, _: Value, _: Repr) -> Parts<'a> {
        unreachable!("lanes keep their order")
    }
}
