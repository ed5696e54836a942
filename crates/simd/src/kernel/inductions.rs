//! Counters that start at an id and advance alike in the whole group, in loops with barriers.
//!
//! ```text
//! for (i = id; i < n; i += 64)    =>    for (d = 0; id + d < n; d += 64)
//!     { f(a[i]); barrier(); }               { f(a[id + d]); barrier(); }
//! ```
//!
//! Saved for each work-item, such a counter would come back as a vector of unknown values, and its
//! accesses would be gathers. As `start + distance`, the start is recomputed and the distance is
//! kept once.

use manylane_ir::{BinaryOp, Block, Builder, EntitySet, Function, Op, SecondaryMap, Type, Value};
use rustc_hash::FxHashMap;

use super::regions::group_shapes;
use crate::analysis::{Divergence, Order};
use crate::gang::Setting;

/// Each attempt rules out the parameters that it finds with two starts.
const MOST_ATTEMPTS: usize = 4;

/// For each value of the form `start + something uniform`, its start.
type Starts = SecondaryMap<Value, Option<Value>>;

/// The kernel must be in normal form. Says whether it changed.
pub fn separate_distances(kernel: &mut Function, setting: &Setting) -> bool {
    let order = Order::new(kernel);
    let holds_cut =
        |&block: &Block| kernel[block].insts.iter().any(|&i| kernel[i].op.is_group_sync());
    let mut blocks = EntitySet::new();
    for data in order.loops.all.values().filter(|data| data.blocks.iter().any(holds_cut)) {
        blocks.extend(data.blocks.iter().copied());
    }
    if blocks.is_empty() {
        return false;
    }
    let shapes = group_shapes(kernel, &order, setting);
    let mut counters = EntitySet::new();
    for block in blocks.iter().filter(|&block| !shapes.join_diverges(block)) {
        counters.extend(kernel[block].params.iter().copied().filter(|&param| {
            matches!(kernel.ty(param), Type::I32 | Type::I64) && !shapes.shape(param).is_uniform()
        }));
    }
    let starts =
        (0..MOST_ATTEMPTS).find_map(|_| find_starts(kernel, &order, &shapes, &mut counters));
    let Some(starts) = starts.filter(|_| !counters.is_empty()) else { return false };

    // Each counter gets a parameter for its distance, and each increment of it is repeated on that.
    let mut distances: FxHashMap<Value, Value> = FxHashMap::default();
    let mut sums = FxHashMap::default();
    for &block in &order.blocks {
        let own = kernel[block].params.iter().copied().filter(|&param| counters.contains(param));
        let own: Vec<Value> = own.collect();
        let insts = std::mem::take(&mut kernel[block].insts);
        let mut b = Builder::new(kernel, block);
        for param in own {
            let distance = b.function.add_param(block, b.ty(param));
            let start = starts[param].expect("a counter has a start");
            distances.insert(param, distance);
            sums.insert(param, b.binary(BinaryOp::Add, start, distance));
        }
        for inst in insts {
            b.function[block].insts.push(inst);
            if let Some(Increment { op, base, amount }) = as_increment(b.function, &shapes, inst) {
                let so_far = distances.get(&base).copied();
                let so_far = so_far.unwrap_or_else(|| b.int(b.ty(inst), 0));
                distances.insert(inst, b.binary(op, so_far, amount));
            }
        }
    }
    for &block in &order.blocks {
        let mut terminator = std::mem::take(&mut kernel[block].terminator);
        for edge in terminator.edges_mut() {
            for (param, arg) in kernel[edge.block].params.clone().into_iter().zip(edge.args.clone())
            {
                if counters.contains(param) {
                    let none = kernel.constant(kernel.ty(arg), 0);
                    edge.args.push(distances.get(&arg).copied().unwrap_or(none));
                }
            }
        }
        kernel[block].terminator = terminator;
    }
    kernel.map_uses(|value| sums.get(&value).copied().unwrap_or(value));
    true
}

/// `base + amount` or `base - amount`, where only the amount is uniform.
struct Increment {
    op: BinaryOp,
    base: Value,
    amount: Value,
}

fn as_increment(kernel: &Function, shapes: &Divergence, inst: Value) -> Option<Increment> {
    let (&Op::Binary(op), &[x, y]) = (&kernel[inst].op, &kernel[inst].args[..]) else {
        return None;
    };
    match (op, [x, y].map(|operand| shapes.shape(operand).is_uniform())) {
        (BinaryOp::Add | BinaryOp::Sub, [false, true]) => {
            Some(Increment { op, base: x, amount: y })
        }
        (BinaryOp::Add, [true, false]) => Some(Increment { op, base: y, amount: x }),
        _ => None,
    }
}

/// Fails if some of `counters` are passed values with different starts, and drops those.
fn find_starts(
    kernel: &Function,
    order: &Order,
    shapes: &Divergence,
    counters: &mut EntitySet<Value>,
) -> Option<Starts> {
    let mut starts = Starts::new();
    let mut conflicts = Vec::new();
    for &block in &order.blocks {
        for &inst in &kernel[block].insts {
            let base = as_increment(kernel, shapes, inst).map(|it| it.base);
            starts[inst] = base.map(|base| starts[base].unwrap_or(base));
        }
        for edge in kernel[block].terminator.edges() {
            let pairs = kernel[edge.block].params.iter().zip(&edge.args);
            for (&param, &arg) in pairs.filter(|&(&param, _)| counters.contains(param)) {
                let start = starts[arg].unwrap_or(arg);
                conflicts.extend((*starts[param].get_or_insert(start) != start).then_some(param));
            }
        }
    }
    conflicts.iter().for_each(|&param| _ = counters.remove(param));
    conflicts.is_empty().then_some(starts)
}
