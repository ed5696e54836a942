//! Divides a loop into what depends on the values that it carries, and what does not.

use manylane_ir::cfg::LoopData;
use manylane_ir::{Block, EntitySet, Function, Op, Value};
use rustc_hash::FxHashMap;

/// The vector part must have so many times the instructions that the rest costs.
const WORTHWHILE: usize = 2;

/// A loop without inner loops.
pub struct SplitLoop {
    /// In reverse postorder, from the header.
    pub blocks: Vec<Block>,
    pub counters: Vec<(Value, i64)>,
    /// The header's other parameters, and all that depends on them. None of it has an effect.
    pub carried: EntitySet<Value>,
    /// The loop's other values that the carried ones, or its branches, need.
    pub crossing: Vec<Value>,
    /// A pass that goes through none of these blocks leaves what is carried as it was.
    pub changing: EntitySet<Block>,
}

impl SplitLoop {
    /// `None` if what the loop carries decides a branch or an access, or is most of its work.
    pub fn new(
        function: &Function,
        data: &LoopData,
        counters: Vec<(Value, i64)>,
    ) -> Option<SplitLoop> {
        let is_counter = |param: &Value| counters.iter().any(|(counter, _)| counter == param);
        let accumulators = function[data.header].params.iter().filter(|param| !is_counter(param));
        // For a parameter that may be an unchanged copy of one of the header's, that one.
        let mut originals: FxHashMap<Value, Value> = accumulators.map(|&it| (it, it)).collect();
        let mut carried = EntitySet::new();
        carried.extend(originals.keys().copied());
        let mut own = EntitySet::new();
        own.extend(
            data.blocks
                .iter()
                .flat_map(|&it| function[it].params.iter().chain(&function[it].insts))
                .copied(),
        );
        let mut is_inner = EntitySet::new();
        is_inner.extend(data.blocks.iter().copied());
        let passed_in = |block: Block| {
            let edges = function[block].terminator.edges().iter();
            let inner = edges.filter(|edge| is_inner.contains(edge.block));
            inner.flat_map(|edge| {
                edge.args.iter().copied().zip(function[edge.block].params.iter().copied())
            })
        };

        let mut needed = Vec::new();
        let mut changing = EntitySet::new();
        let mut instructions = [0; 2];
        for &block in &data.blocks {
            for &inst in &function[block].insts {
                let is_carried = function[inst].args.iter().any(|&arg| carried.contains(arg));
                instructions[usize::from(is_carried)] +=
                    usize::from(function[inst].op != Op::PtrAdd);
                if function.ty(inst).is_vector() || is_carried && !function[inst].op.is_pure() {
                    return None;
                }
                if is_carried {
                    carried.insert(inst);
                    changing.insert(block);
                    needed.extend(&function[inst].args);
                }
            }
            let condition = function[block].terminator.operand();
            if condition.is_some_and(|condition| carried.contains(condition)) {
                return None;
            }
            needed.extend(condition);
            for (arg, param) in passed_in(block) {
                carried.extend(carried.contains(arg).then_some(param));
                if let Some(&original) = originals.get(&arg) {
                    originals.entry(param).or_insert(original);
                }
            }
        }
        for &block in &data.blocks {
            for (arg, param) in passed_in(block).filter(|&(_, param)| carried.contains(param)) {
                needed.push(arg);
                if originals
                    .get(&arg)
                    .is_none_or(|original| originals.get(&param) != Some(original))
                {
                    changing.insert(block);
                }
            }
        }

        needed.retain(|&value| own.contains(value) && !carried.contains(value));
        needed.sort();
        needed.dedup();
        let is_storable =
            |&value: &Value| !function.ty(value).is_ptr() && !function.ty(value).is_vector();
        let is_changed = data.blocks.iter().any(|&block| changing.contains(block));
        let crossing = if is_changed { needed } else { Vec::new() };
        let [free, serial] = instructions;
        (crossing.iter().all(is_storable) && free >= WORTHWHILE * (serial + crossing.len())).then(
            || SplitLoop { blocks: data.blocks.clone(), counters, carried, crossing, changing },
        )
    }
}
