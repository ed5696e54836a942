//! Gives every cycle a single entry.
//!
//! ```text
//! if (c) goto b;           =>    next = c ? 1 : 0;
//! a: ...;  b: ...; goto a;       head: if (next == 0) { a: ... }  b: ...; next = 0; goto head;
//! ```

use manylane_ir::cfg::{Cfg, reverse_postorder};
use manylane_ir::{
    Block, Builder, Comparison, Edge, EntitySet, Function, SecondaryMap, Type, Value,
};
use rustc_hash::FxHashSet;

use crate::repair_ssa;

/// Routes all edges to the entries of a cycle that has several through one new header, which is
/// told where to go on. No code is copied, so convergent operations are safe.
pub fn make_reducible(function: &mut Function) {
    if Cfg::of(function).is_reducible() {
        return;
    }
    let order = reverse_postorder(function);
    let mut sources = sources(function, &order);
    let mut subgraphs = vec![order];
    while let Some(subgraph) = subgraphs.pop() {
        for mut cycle in cycles(function, &sources, &subgraph) {
            let entries = entries(&sources, &cycle);
            // What is left without the header holds the inner cycles.
            match *entries {
                [header] => cycle.retain(|&block| block != header),
                _ => add_header(function, &mut sources, &entries),
            }
            subgraphs.push(cycle);
        }
    }
    repair_ssa(function);
}

/// Whether more than `most` cycles lie one within another. The time is linear for a given `most`.
pub(crate) fn nests_deeper(function: &Function, most: usize) -> bool {
    if function.blocks.len() <= most {
        return false;
    }
    let order = reverse_postorder(function);
    let sources = sources(function, &order);
    let mut subgraphs = vec![(order, 0)];
    while let Some((subgraph, depth)) = subgraphs.pop() {
        if depth > most {
            return true;
        }
        for mut cycle in cycles(function, &sources, &subgraph) {
            let entries = FxHashSet::from_iter(entries(&sources, &cycle));
            cycle.retain(|block| !entries.contains(block));
            subgraphs.push((cycle, depth + 1));
        }
    }
    false
}

fn sources(function: &Function, order: &[Block]) -> SecondaryMap<Block, Vec<Block>> {
    let mut sources = SecondaryMap::<Block, Vec<Block>>::new();
    for &block in order {
        function.successors(block).for_each(|next| sources[next].push(block));
    }
    sources
}

fn entries(sources: &SecondaryMap<Block, Vec<Block>>, cycle: &[Block]) -> Vec<Block> {
    let inside: FxHashSet<Block> = cycle.iter().copied().collect();
    let is_entry = |&block: &Block| sources[block].iter().any(|from| !inside.contains(from));
    cycle.iter().copied().filter(is_entry).collect()
}

/// The strongly connected parts of `subgraph` with more than one block, by Kosaraju's method.
fn cycles(
    function: &Function,
    sources: &SecondaryMap<Block, Vec<Block>>,
    subgraph: &[Block],
) -> Vec<Vec<Block>> {
    let mut unvisited: FxHashSet<Block> = subgraph.iter().copied().collect();
    let mut unassigned = unvisited.clone();
    let mut finished = Vec::new();
    for &root in subgraph {
        if !unvisited.remove(&root) {
            continue;
        }
        let mut stack = vec![(root, function.successors(root))];
        while let Some((block, successors)) = stack.last_mut() {
            match successors.find(|next| unvisited.remove(next)) {
                Some(next) => stack.push((next, function.successors(next))),
                None => {
                    finished.push(*block);
                    stack.pop();
                }
            }
        }
    }
    let mut cycles = Vec::new();
    for &root in finished.iter().rev() {
        if !unassigned.remove(&root) {
            continue;
        }
        let mut cycle = vec![root];
        let mut next = 0;
        while let Some(&block) = cycle.get(next) {
            cycle.extend(sources[block].iter().filter(|from| unassigned.remove(from)));
            next += 1;
        }
        if cycle.len() > 1 {
            cycles.push(cycle);
        }
    }
    cycles
}

fn add_header(
    function: &mut Function,
    sources: &mut SecondaryMap<Block, Vec<Block>>,
    entries: &[Block],
) {
    let header = function.add_block();
    let selector = function.add_param(header, Type::I32);
    let onward: Vec<Edge> = entries
        .iter()
        .map(|&entry| {
            let params = function[entry].params.clone();
            let args = params.iter().map(|&param| function.add_param(header, function.ty(param)));
            Edge { block: entry, args: args.collect() }
        })
        .collect();
    let params = function[header].params.clone();
    let blanks: Vec<Value> =
        params.iter().map(|&param| function.undef(function.ty(param))).collect();

    let mut first_arg = 1;
    for (index, &entry) in entries.iter().enumerate() {
        let number = function.constant(Type::I32, index as u64);
        let mut redirected = EntitySet::new();
        for from in
            std::mem::take(&mut sources[entry]).into_iter().filter(|&b| redirected.insert(b))
        {
            for edge in
                function[from].terminator.edges_mut().iter_mut().filter(|e| e.block == entry)
            {
                let mut routed = Edge::new(header, &blanks);
                routed.args[0] = number;
                routed.args[first_arg..][..edge.args.len()].copy_from_slice(&edge.args);
                *edge = routed;
            }
        }
        first_arg += onward[index].args.len();
        sources[entry] = vec![header];
    }

    let mut builder = Builder::new(function, header);
    builder.span = builder.function[entries[0]].span;
    let (last, others) = onward.split_last().expect("the cycle has several entries");
    for (index, edge) in others.iter().enumerate() {
        let rest = if index + 1 == others.len() {
            last.clone()
        } else {
            builder.function.add_block().into()
        };
        let is_chosen = builder.compare_imm(Comparison::Eq, selector, index as i64);
        builder.branch(is_chosen, edge.clone(), rest.clone());
        builder.block = rest.block;
    }
}
