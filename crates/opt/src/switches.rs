//! Turns switches into branches.

use manylane_ir::cfg::reverse_postorder;
use manylane_ir::{BinaryOp, Block, Builder, Comparison, Edge, Function, Terminator, Value};

/// Up to this many runs of cases are tested in turn. More are first split by size.
const MAX_CHAIN: usize = 6;

/// Consecutive cases with one edge.
struct CaseRange {
    first: u64,
    last: u64,
    edge: Edge,
}

/// Replaces each `Switch` with a search made of branches.
pub fn lower_switches(function: &mut Function) {
    for block in reverse_postorder(function) {
        let Terminator::Switch { value, cases, edges } = &function[block].terminator else {
            continue;
        };
        let value = *value;
        let default = edges[cases.len()].clone();
        let mut sorted: Vec<(u64, &Edge)> = cases.iter().copied().zip(edges).collect();
        sorted.sort_by_key(|&(case, _)| case);
        let mut ranges: Vec<CaseRange> = Vec::new();
        for (case, edge) in sorted.into_iter().filter(|&(_, edge)| *edge != default) {
            match ranges.last_mut() {
                Some(range) if range.last + 1 == case && range.edge == *edge => range.last = case,
                _ => ranges.push(CaseRange { first: case, last: case, edge: edge.clone() }),
            }
        }
        let mut builder = Builder::new(function, block);
        builder.span = builder.function[block].span;
        search(&mut builder, value, &ranges, &default);
    }
}

fn search(builder: &mut Builder, value: Value, ranges: &[CaseRange], default: &Edge) {
    if ranges.len() > MAX_CHAIN {
        let (low, high) = ranges.split_at(ranges.len() / 2);
        let halves = [add_block(builder), add_block(builder)];
        let is_low = builder.compare_imm(Comparison::Ult, value, high[0].first as i64);
        builder.branch(is_low, halves[0], halves[1]);
        for (block, ranges) in halves.into_iter().zip([low, high]) {
            builder.block = block;
            search(builder, value, ranges, default);
        }
        return;
    }
    if ranges.is_empty() {
        builder.terminate(Terminator::Jump(default.clone()));
    }
    for (index, range) in ranges.iter().enumerate() {
        let matches = if range.first == range.last {
            builder.compare_imm(Comparison::Eq, value, range.first as i64)
        } else {
            let within = builder.binary_imm(BinaryOp::Sub, value, range.first as i64);
            builder.compare_imm(Comparison::Ule, within, (range.last - range.first) as i64)
        };
        let rest =
            if index + 1 == ranges.len() { default.clone() } else { add_block(builder).into() };
        builder.branch(matches, range.edge.clone(), rest.clone());
        builder.block = rest.block;
    }
}

fn add_block(builder: &mut Builder) -> Block {
    let block = builder.function.add_block();
    builder.function[block].cold = builder.function[builder.block].cold;
    block
}
