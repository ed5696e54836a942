//! Turns a load of `array[id ^ distance]`, the step of sorting networks and FFTs, into a load of
//! consecutive elements and a shuffle.

use manylane_ir::{BinaryOp, CastOp, Collective, Function, Op, Query, Scope, Type, Value};
use rustc_hash::FxHashMap;

use crate::Gang;
use crate::analysis::{Divergence, Order, Step};
use crate::edit::{copy_expression, rewrite};

const LONGEST_PATH: usize = 12;

pub fn permute_exchanges(function: &mut Function, order: &Order, shapes: &Divergence, gang: Gang) {
    // With all lanes on, the gang reads the same elements either way.
    let full = order.blocks.iter().filter(|&&block| shapes.is_full(block));
    let insts = full.flat_map(|&block| function[block].insts.iter().copied());
    let paths: FxHashMap<Value, Vec<Value>> =
        insts.filter_map(|inst| Some((inst, path_to_xor(function, shapes, gang, inst)?))).collect();
    if paths.is_empty() {
        return;
    }
    let mut rewritten = FxHashMap::default();
    rewrite(function, |b, load| {
        let path = paths.get(&load)?;
        let xor = path[path.len() - 1];
        let mut operands = [0, 1].map(|index| b.function[xor].args[index]);
        operands.sort_by_key(|&operand| shapes.shape(operand).lanes.stride().is_none());
        let ([id, distance], within) = (operands, i64::from(gang.lanes - 1));
        let whole_gangs = b.binary_imm(BinaryOp::And, distance, !within);
        rewritten.clear();
        rewritten.insert(xor, b.binary(BinaryOp::Xor, id, whole_gangs));
        let on_path =
            |function: &Function, value| path.contains(&value).then(|| function[value].clone());
        let consecutive = copy_expression(b, load, &mut rewritten, &on_path);

        let lane = b.emit(Op::Query(Query::Lane, 0), Type::I32, &[]);
        let distance = b.resize(distance, Type::I32, false);
        let distance = b.binary_imm(BinaryOp::And, distance, within);
        let partner = b.binary(BinaryOp::Xor, lane, distance);
        let shuffle = Op::Collective(Collective::Shuffle, Scope::Gang);
        Some(b.emit(shuffle, b.ty(load), &[consecutive, partner]))
    });
}

/// The instructions from such a load down to its `xor`.
fn path_to_xor(
    function: &Function,
    shapes: &Divergence,
    gang: Gang,
    load: Value,
) -> Option<Vec<Value>> {
    let ty = function.ty(load);
    if !function[load].op.is_plain_read() || ty.is_vector() || ty.is_ptr() {
        return None;
    }
    let (mut path, mut scale) = (vec![load], 1i64);
    while path.len() < LONGEST_PATH {
        let inst = &function[path[path.len() - 1]];
        let mut moving = inst.args.iter().filter(|&&arg| !shapes.shape(arg).lanes.is_uniform());
        let (&operand, None) = (moving.next()?, moving.next()) else { return None };
        let constant = || function.as_signed(inst.args[1]);
        match inst.op {
            Op::Load(_) if path.len() == 1 => {}
            Op::PtrAdd | Op::Binary(BinaryOp::Add) => {}
            Op::Cast(CastOp::Sext | CastOp::Zext | CastOp::Trunc) => {}
            Op::Binary(BinaryOp::Mul) => scale = scale.checked_mul(constant()?)?,
            Op::Binary(BinaryOp::Shl) => scale = scale.checked_mul(1 << (constant()? & 31))?,
            Op::Binary(BinaryOp::Xor) => {
                let id = shapes.shape(operand);
                let counts = id.lanes == Step::By(1) && id.counting_bits(gang.lanes).is_some();
                let is_scattered = shapes.shape(path[path.len() - 1]).lanes == Step::Varying;
                return (counts && is_scattered && scale == ty.bytes(64).into()).then_some(path);
            }
            _ => return None,
        }
        path.push(operand);
    }
    None
}
