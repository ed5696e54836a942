//! Sums that loops carry. While a sum is being packed it should be one scalar, and when it runs it
//! should be a vector whose lanes are added up after the loop.

use manylane_analysis::{argument_edges, use_counts};
use manylane_ir::BinaryOp::{Add, Sub};
use manylane_ir::cfg::{Cfg, EdgeId, Loop};
use manylane_ir::{Builder, CastOp, EntitySet, Function, Op, SecondaryMap, Type, Value};
use rustc_hash::FxHashMap;

use super::elements::{Number, Reader};
use super::terms::Addend;
use crate::Context;
use crate::edit::{Replacements, loop_exits, make_preheaders, split_edge};

/// Vectors that are added to one another and passed from block to block: one variable of the source.
#[derive(Default)]
struct Accumulator {
    members: Vec<Value>,
    /// The other vectors that are added to it, or that it starts as.
    inputs: Vec<Value>,
}

/// Turns each vector into a scalar that a loop adds packable terms to, and whose lanes are then only
/// added up. Says whether there was one.
pub fn merge_lanes(function: &mut Function, context: &Context) -> bool {
    let cfg = Cfg::of(function);
    let params = cfg.order[1..].iter().flat_map(|&block| &function[block].params);
    let is_candidate = |ty: Type| ty.is_vector() && ty.is_int() && ty.bits() > 8;
    let params: Vec<Value> = params.copied().filter(|&it| is_candidate(function.ty(it))).collect();
    if params.is_empty() {
        return false;
    }
    let flow = Flow::new(function, &cfg);
    let mut reader = Reader::new(function, context, None);
    let mut seen = EntitySet::new();
    let mut merged = EntitySet::new();
    for param in params {
        let accumulator = flow.accumulator(function, param, &mut seen);
        if accumulator.inputs.iter().any(|&input| packs(&mut reader, input))
            && flow.is_only_totalled(&mut reader, &accumulator)
        {
            merged.extend(accumulator.members);
        }
    }
    drop(reader);
    if !merged.is_empty() {
        write_totals(function, &cfg, &merged);
    }
    !merged.is_empty()
}

/// Whether the lanes of a vector are a series of terms that fills a word.
fn packs(reader: &mut Reader, vector: Value) -> bool {
    let ty = reader.function.ty(vector);
    reader.sum_bits = ty.bits();
    let addend = |lane| Addend {
        number: reader.resolve(Number { value: vector, lane, signed: None }),
        negated: false,
    };
    let addends = (0..ty.lanes).map(addend).collect();
    reader.group(vector, addends).series.iter().any(|series| series.bytes() >= super::WORD_BYTES)
}

/// Where each value comes from and goes to. An argument of an edge is used by its parameter.
struct Flow {
    /// With `None` for a terminator's own operand.
    users: SecondaryMap<Value, Vec<Option<Value>>>,
    arguments: SecondaryMap<Value, Vec<Value>>,
    use_counts: SecondaryMap<Value, u32>,
}

impl Flow {
    fn new(function: &Function, cfg: &Cfg) -> Flow {
        let mut users = SecondaryMap::<Value, Vec<_>>::new();
        let mut arguments = SecondaryMap::<Value, Vec<_>>::new();
        for &block in &cfg.order {
            for &inst in &function[block].insts {
                function[inst].args.iter().for_each(|&arg| users[arg].push(Some(inst)));
            }
            let terminator = &function[block].terminator;
            terminator.operand().into_iter().for_each(|operand| users[operand].push(None));
            for edge in terminator.edges() {
                for (&param, &arg) in function[edge.block].params.iter().zip(&edge.args) {
                    users[arg].push(Some(param));
                    arguments[param].push(arg);
                }
            }
        }
        Flow { users, arguments, use_counts: use_counts(function) }
    }

    /// All that the vector flows into by sums and edges.
    fn accumulator(
        &self,
        function: &Function,
        start: Value,
        seen: &mut EntitySet<Value>,
    ) -> Accumulator {
        let mut found = Accumulator::default();
        let mut pending = vec![start];
        while let Some(member) = pending.pop() {
            if seen.insert(member) {
                found.members.push(member);
                let carries =
                    |&user: &Value| matches!(function[user].op, Op::Param | Op::Binary(Add | Sub));
                pending.extend(self.users[member].iter().flatten().copied().filter(carries));
            }
        }
        let sources = found
            .members
            .iter()
            .flat_map(|&it| function[it].args.iter().chain(&self.arguments[it]));
        found.inputs = sources.copied().filter(|&source| !seen.contains(source)).collect();
        found
    }

    /// Whether the lanes go nowhere but into one scalar sum, in which all count alike.
    fn is_only_totalled(&self, reader: &mut Reader, accumulator: &Accumulator) -> bool {
        let function = reader.function;
        let mut inside = EntitySet::new();
        inside.extend(accumulator.members.iter().copied());
        // What lies between the vector and the sum, which is the one scalar that goes any further.
        let mut roots = Vec::new();
        let mut pending = accumulator.members.clone();
        while let Some(value) = pending.pop() {
            let is_step = |user: Value| {
                let data = &function[user];
                let is_constant = |&index: &Value| function.as_constant(index).is_some();
                matches!(data.op, Op::Binary(Add | Sub) | Op::Shuffle(_))
                    || data.op == Op::Extract && is_constant(&data.args[1])
                    || data.op == Op::Param && inside.contains(user)
            };
            let is_partial = function.ty(value).is_vector() || self.users[value].len() == 1;
            if is_partial && self.users[value].iter().all(|user| user.is_some_and(is_step)) {
                let users = self.users[value].iter().flatten();
                pending.extend(users.filter(|&&user| inside.insert(user)));
            } else {
                roots.push(value);
            }
        }
        let [root] = roots[..] else { return false };
        if function.ty(root).is_vector() || accumulator.inputs.iter().any(|&it| inside.contains(it))
        {
            return false;
        }
        let mut counts = FxHashMap::<Value, Vec<i32>>::default();
        for Addend { number, negated } in
            reader.addends(root, &self.use_counts, &mut EntitySet::new())
        {
            if inside.contains(number.value) {
                let lanes = usize::from(function.ty(number.value).lanes);
                let counts = counts.entry(number.value).or_insert_with(|| vec![0; lanes]);
                counts[usize::from(number.lane)] += if negated { -1 } else { 1 };
            }
        }
        counts.iter().all(|(&value, counts)| {
            function[value].op == Op::Param && counts.iter().all(|&count| count == counts[0])
        })
    }
}

/// Gives each of these block parameters a scalar type, and puts that total in its first lane.
fn write_totals(function: &mut Function, cfg: &Cfg, merged: &EntitySet<Value>) {
    let edges = argument_edges(function, cfg);
    let mut replacements = Replacements::default();
    for &block in &cfg.order {
        for index in 0..function[block].params.len() {
            let vector = function[block].params[index];
            if !merged.contains(vector) {
                continue;
            }
            let ty = function.ty(vector);
            let total = function.add_value(Op::Param, ty.element(), &[], function[vector].span);
            function[block].params[index] = total;
            let mut lanes = vec![function.constant(ty.element(), 0); ty.lanes.into()];
            lanes[0] = total;
            let padded = function.add_value(Op::Concat, ty, &lanes, function[vector].span);
            function[block].insts.insert(0, padded);
            replacements.insert(vector, padded);
            for &edge in &edges[block] {
                let passed = function[edge].args[index];
                let mut b = Builder::new(function, edge.from);
                let passed = b.emit(Op::Reduce(Add), ty.element(), &[passed]);
                function[edge].args[index] = passed;
            }
        }
    }
    replacements.apply(function);
}

/// Makes each loop that adds up the lanes of a vector in every iteration add the vectors instead, and
/// their lanes once at its end. Says whether there was one.
pub fn sink_reductions(function: &mut Function) -> bool {
    let is_total = |inst: Value| function[inst].op == Op::Reduce(Add);
    if !function.instructions().any(is_total) {
        return false;
    }
    let (cfg, loops) = make_preheaders(function);
    let edges = argument_edges(function, &cfg);
    let uses = use_counts(function);
    // Each change moves an exit, so the loops that hold a changed one are left alone.
    let mut outer = EntitySet::<Loop>::new();
    loops.all.values().for_each(|data| outer.extend(data.parent));
    let mut replacements = Replacements::default();
    let mut kept = Vec::new();
    for (id, data) in loops.all.iter().filter(|&(id, _)| !outer.contains(id)) {
        let is_back = |edge: &&EdgeId| loops.contains(id, edge.from);
        let back_edges: Vec<EdgeId> = edges[data.header].iter().filter(is_back).copied().collect();
        let (&[back], &[exit]) = (&back_edges[..], &loop_exits(function, &loops, id)[..]) else {
            continue;
        };
        let mut after = None;
        for (index, sum) in function[data.header].params.clone().into_iter().enumerate() {
            let next = function[back].args[index];
            let Some((lanes, rest)) = as_sum_with_total(function, next, &uses) else { continue };
            let inner_uses = data.blocks.iter().flat_map(|&block| function.uses_in(block));
            let leaving = function[exit].args.iter().filter(|&&arg| arg == sum).count();
            if rest != sum || inner_uses.filter(|&it| it == sum).count() != 1 + leaving {
                continue;
            }
            let ty = function.ty(lanes);
            let carried = function.add_param(data.header, ty);
            let added = Builder::new(function, back.from).binary(Add, carried, lanes);
            let zero = function.constant(ty, 0);
            for &edge in &edges[data.header] {
                function[edge].args.push(if edge == back { added } else { zero });
            }
            let after = *after.get_or_insert_with(|| split_edge(function, exit));
            let mut b = Builder::new(function, after);
            let total = b.emit(Op::Reduce(Add), ty.element(), &[carried]);
            let total = b.resize(total, b.ty(sum), false);
            let whole = b.binary(Add, sum, total);
            replacements.insert(sum, whole);
            kept.push((sum, whole, back, index));
        }
    }
    let changed = replacements.apply(function);
    for (sum, whole, back, index) in kept {
        // The instruction that used the scalar within the loop is now dead, but must stay valid.
        let next = std::mem::replace(&mut function[back].args[index], sum);
        function[next].args.iter_mut().filter(|arg| **arg == whole).for_each(|arg| *arg = sum);
        function[whole].args[0] = sum;
    }
    changed
}

/// The vector and the scalar of `scalar + total of vector`, if that has one use.
fn as_sum_with_total(
    function: &Function,
    sum: Value,
    uses: &SecondaryMap<Value, u32>,
) -> Option<(Value, Value)> {
    let (Op::Binary(Add), &[x, y], 1) = (&function[sum].op, &function[sum].args[..], uses[sum])
    else {
        return None;
    };
    [(x, y), (y, x)].into_iter().find_map(|(mut total, rest)| {
        if function[total].op == Op::Cast(CastOp::Trunc) {
            total = function[total].args[0];
        }
        (function[total].op == Op::Reduce(Add)).then(|| (function[total].args[0], rest))
    })
}
