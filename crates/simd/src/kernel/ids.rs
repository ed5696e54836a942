//! Work-items' ids, in terms of a gang's position and the place within it.

use manylane_ir::{BinaryOp, Builder, Comparison, Function, Op, Query, Terminator, Type, Value};

use super::plan::{Domain, Plan};
use crate::Gang;
use crate::edit::{rewrite, split_block};
use crate::gang::Setting;

/// Along a dimension in which groups hold one work-item, the group's id is the global one. A kernel
/// that asks for no other group can then be run without regard to groups.
pub fn simplify_single_item_groups(function: &mut Function, setting: &Setting) {
    let Some(local_size) = setting.facts.local_size else { return };
    rewrite(function, |b, inst| {
        let (Op::Query(query, dimension), ty) = (b.function[inst].op.clone(), b.ty(inst)) else {
            return None;
        };
        match query {
            _ if local_size[usize::from(dimension)] != 1 => None,
            Query::LocalId => Some(b.int(ty, 0)),
            Query::LocalSize => Some(b.int(ty, 1)),
            Query::GroupId => {
                let [id, offset] = [Query::GlobalId, Query::GlobalOffset]
                    .map(|query| setting.ask(b, query, dimension, ty));
                Some(b.binary(BinaryOp::Sub, id, offset))
            }
            _ => None,
        }
    });
}

/// Computes the ids from four new parameters. Three give the gang's position along the plan's axes:
/// its first lane divided by `gang.lanes`, its first row, and its plane. The fourth is how many
/// lanes lie within the range; with `has_tail`, the others do nothing.
pub fn bind(function: &mut Function, plan: &Plan, gang: Gang, has_tail: bool, setting: &Setting) {
    let index = plan.position_type();
    let [unit, first_row, plane] = [(); 3].map(|()| function.add_param(Function::ENTRY, index));
    let left = function.add_param(Function::ENTRY, Type::I32);
    let rest = split_block(function, Function::ENTRY, 0);
    let mut b = Builder::new(function, Function::ENTRY);

    let [lane, row] = [0, 1].map(|axis| b.emit(Op::Query(Query::Lane, axis), Type::I32, &[]));
    let row = if gang.rows == 1 { b.int(Type::I32, 0) } else { row };
    let lane = if gang.lanes == 1 { b.int(Type::I32, 0) } else { lane };
    let in_gang = mul_add(&mut b, row, gang.lanes.into(), lane);
    let [across, down] =
        if plan.rows_in_line { [in_gang, b.int(Type::I32, 0)] } else { [lane, row] };
    let [across, down] = [across, down].map(|offset| b.resize(offset, index, false));
    let x = mul_add(&mut b, unit, gang.lanes.into(), across);
    let along_axes = [x, b.binary(BinaryOp::Add, first_row, down), plane];
    let mut position = along_axes;
    plan.axes.iter().zip(along_axes).for_each(|(&axis, value)| position[usize::from(axis)] = value);

    let mut item = in_gang;
    if plan.domain != Domain::Grid {
        let [width, height] = [0, 1].map(|d| setting.ask(&mut b, Query::LocalSize, d, Type::I32));
        let linear = if plan.domain == Domain::FlatGroup {
            let line = b.binary(BinaryOp::Udiv, x, width);
            let column = b.binary(BinaryOp::Urem, x, width);
            let row = b.binary(BinaryOp::Urem, line, height);
            position = [column, row, b.binary(BinaryOp::Udiv, line, height)];
            x
        } else {
            let planes = b.binary(BinaryOp::Mul, position[2], height);
            let line = b.binary(BinaryOp::Add, planes, position[1]);
            let lines = b.binary(BinaryOp::Mul, line, width);
            b.binary(BinaryOp::Add, lines, position[0])
        };
        item = if plan.has_barriers { linear } else { in_gang };
    }
    let size = setting.module.size_type();
    let ids = [0, 1, 2].map(|dimension| {
        let own = position[usize::from(dimension)];
        let mut global = b.resize(own, plan.index, false);
        if plan.domain != Domain::Grid {
            let [group, length] = [Query::GroupId, Query::EnqueuedLocalSize]
                .map(|query| setting.ask(&mut b, query, dimension, plan.index));
            let start = b.binary(BinaryOp::Mul, group, length);
            global = b.binary(BinaryOp::Add, start, global);
        }
        let global = b.resize(global, size, false);
        let offset = setting.ask(&mut b, Query::GlobalOffset, dimension, size);
        [b.resize(own, size, false), b.binary(BinaryOp::Add, offset, global)]
    });
    if has_tail {
        let is_on = b.compare(Comparison::Slt, lane, left);
        let idle = b.function.add_block();
        b.function[idle].terminator = Terminator::Return(None);
        b.branch(is_on, rest, idle);
    }
    rewrite(function, |b, inst| match b.function[inst].op {
        Op::Query(Query::LocalId, dimension) => Some(ids[usize::from(dimension)][0]),
        Op::Query(Query::GlobalId, dimension) => Some(ids[usize::from(dimension)][1]),
        Op::Query(Query::Lane, 2) => Some(item),
        _ => None,
    });
}

fn mul_add(b: &mut Builder, x: Value, factor: i64, y: Value) -> Value {
    let product = b.binary_imm(BinaryOp::Mul, x, factor);
    b.binary(BinaryOp::Add, product, y)
}
