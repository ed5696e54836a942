//! Turns switches into branches.

use manylane_ir::cfg::reverse_postorder;
use manylane_ir::{BinaryOp, Block, Builder, Comparison, Edge, Function, Terminator, Value};

/// Up to this many runs of cases are tested in turn. More are first split by size.
const MAX_CHAIN: usize = 6;

/// Consecutive cases with one edge.
struct Run {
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
        let (value, default) = (*value, edges[cases.len()].clone());
        let mut sorted: Vec<(u64, &Edge)> = cases.iter().copied().zip(edges).collect();
        sorted.sort_by_key(|&(case, _)| case);
        let mut runs: Vec<Run> = Vec::new();
        for (case, edge) in sorted.into_iter().filter(|&(_, edge)| *edge != default) {
            match runs.last_mut() {
                Some(run) if run.last + 1 == case && run.edge == *edge => run.last = case,
                _ => runs.push(Run { first: case, last: case, edge: edge.clone() }),
            }
        }
        let mut builder = Builder::new(function, block);
        builder.span = builder.function[block].span;
        search(&mut builder, value, &runs, &default);
    }
}

fn search(builder: &mut Builder, value: Value, runs: &[Run], default: &Edge) {
    if runs.len() > MAX_CHAIN {
        let (low, high) = runs.split_at(runs.len() / 2);
        let halves = [add_block(builder), add_block(builder)];
        let is_low = builder.compare_imm(Comparison::Ult, value, high[0].first as i64);
        builder.branch(is_low, halves[0], halves[1]);
        for (block, runs) in halves.into_iter().zip([low, high]) {
            builder.block = block;
            search(builder, value, runs, default);
        }
        return;
    }
    if runs.is_empty() {
        builder.terminate(Terminator::Jump(default.clone()));
    }
    for (index, run) in runs.iter().enumerate() {
        let matches = if run.first == run.last {
            builder.compare_imm(Comparison::Eq, value, run.first as i64)
        } else {
            let within = builder.binary_imm(BinaryOp::Sub, value, run.first as i64);
            builder.compare_imm(Comparison::Ule, within, (run.last - run.first) as i64)
        };
        let rest =
            if index + 1 == runs.len() { default.clone() } else { add_block(builder).into() };
        builder.branch(matches, run.edge.clone(), rest.clone());
        builder.block = rest.block;
    }
}

fn add_block(builder: &mut Builder) -> Block {
    let block = builder.function.add_block();
    builder.function[block].cold = builder.function[builder.block].cold;
    block
}
