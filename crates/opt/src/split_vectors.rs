//! Turns operations on vectors into operations on their lanes.

use manylane_ir::cfg::reverse_postorder;
use manylane_ir::{Args, BinaryOp, CastOp, Comparison, Function, Inst, Op, Type, Value};

use crate::edit::Replacements;
use crate::fold::is_lanewise;
use crate::{Context, Folder, remove_dead_code};

/// Replaces each vector value, load and store with one for each lane. The accesses of one vector
/// stay adjacent and in order, but a lane that is loaded and never used is dropped.
///
/// Vectors remain only where they cross a border: as the function's parameters and result, in
/// calls, and in masked accesses. There `Extract` takes them apart and `Concat` makes them.
pub fn split_vectors(function: &mut Function, context: &Context) {
    let order = reverse_postorder(function);
    let mut folder = Folder::new(function, context);
    // A vector stands for its lanes as their `Concat`, which extracting a lane sees through.
    let mut replacements = Replacements::default();
    for block in order {
        let insts = folder.restart(block);
        if block != Function::ENTRY {
            for param in std::mem::take(&mut folder.function[block].params) {
                let ty = folder.ty(param);
                if !ty.is_vector() {
                    folder.function[block].params.push(param);
                    continue;
                }
                let lanes: Args =
                    (0..ty.lanes).map(|_| folder.function.add_param(block, ty.element())).collect();
                replacements.insert(param, folder.concat(&lanes));
            }
        }
        for inst in insts {
            folder.function[inst].args.iter_mut().for_each(|arg| *arg = replacements.resolve(*arg));
            let data = folder.function[inst].clone();
            folder.span = data.span;
            let has_vector =
                data.ty.is_vector() || data.args.iter().any(|&arg| folder.ty(arg).is_vector());
            let value = match has_vector.then(|| split(&mut folder, &data)).flatten() {
                Some(lanes) if lanes.is_empty() => continue,
                Some(lanes) => folder.concat(&lanes),
                None => folder.place(inst),
            };
            replacements.insert(inst, value);
        }
        let mut terminator = std::mem::take(&mut folder.function[block].terminator);
        terminator.values_mut().for_each(|value| *value = replacements.resolve(*value));
        for edge in terminator.edges_mut() {
            edge.args = edge.args.iter().flat_map(|&arg| lanes_of(&mut folder, arg)).collect();
        }
        folder.function[block].terminator = terminator;
    }
    remove_dead_code(function);
}

fn lanes_of(folder: &mut Folder, value: Value) -> Args {
    (0..folder.ty(value).lanes).map(|lane| folder.extract(value, lane)).collect()
}

/// The lanes of the result, unless the instruction must stay as it is.
fn split(folder: &mut Folder, inst: &Inst) -> Option<Args> {
    let Inst { op, ty, args, .. } = inst;
    let element = ty.element();
    if is_lanewise(folder.function, op, *ty, args) {
        let lane = |lane| {
            let args: Args = args.iter().map(|&arg| folder.extract(arg, lane)).collect();
            folder.emit(op.clone(), element, &args)
        };
        return Some((0..ty.lanes).map(lane).collect());
    }
    Some(match *op {
        Op::Cast(CastOp::Bitcast) => regroup(folder, args[0], *ty),
        Op::Extract if folder.as_constant(args[1]).is_none() => {
            let lanes = lanes_of(folder, args[0]);
            Args::from_slice(&[choose(folder, &lanes, args[1])])
        }
        Op::Insert => {
            let lane = |lane: u16| {
                let is_replaced = folder.compare_imm(Comparison::Eq, args[1], lane.into());
                let old = folder.extract(args[0], lane);
                folder.select(is_replaced, args[2], old)
            };
            (0..ty.lanes).map(lane).collect()
        }
        Op::Permute => {
            let lanes = lanes_of(folder, args[0]);
            let indices = lanes_of(folder, args[1]);
            indices.iter().map(|&index| choose(folder, &lanes, index)).collect()
        }
        Op::Reduce(op) => lanes_of(folder, args[0])
            .into_iter()
            .reduce(|a, b| folder.binary(op, a, b))
            .into_iter()
            .collect(),
        Op::MaskBits => {
            let lanes = lanes_of(folder, args[0]);
            Args::from_slice(&[pack(folder, &lanes, 1, *ty)])
        }
        Op::Load(access) => {
            let bytes = folder.context().bytes(element);
            let lane = |lane| folder.load_at(args[0], access, u32::from(lane) * bytes, element);
            (0..ty.lanes).map(lane).collect()
        }
        Op::Store(access) => {
            for (lane, value) in (0..).zip(lanes_of(folder, args[1])) {
                let bytes = folder.context().bytes(folder.ty(value));
                folder.store_at(args[0], access, lane * bytes, value);
            }
            Args::new()
        }
        _ => return None,
    })
}

/// The lane that the low bits of `index` name, by a tree of selects.
fn choose(folder: &mut Folder, lanes: &[Value], index: Value) -> Value {
    let mut lanes = Args::from_slice(lanes);
    let mut bit = 1;
    while lanes.len() > 1 {
        let masked = folder.binary_imm(BinaryOp::And, index, bit);
        let is_even = folder.compare_imm(Comparison::Eq, masked, 0);
        lanes = lanes
            .chunks(2)
            .map(|pair| folder.select(is_even, pair[0], pair[pair.len() - 1]))
            .collect();
        bit <<= 1;
    }
    lanes[0]
}

/// One integer of type `ty` made of parts that are `bits` wide, the lowest first.
fn pack(folder: &mut Folder, parts: &[Value], bits: u32, ty: Type) -> Value {
    let mut packed = folder.constant(ty, 0);
    for (index, &part) in (0..).zip(parts) {
        let wide = folder.resize(part, ty, false);
        let shifted = folder.binary_imm(BinaryOp::Shl, wide, u64::from(index * bits));
        packed = folder.binary(BinaryOp::Or, packed, shifted);
    }
    packed
}

/// The lanes of a `Bitcast` that changes their number.
fn regroup(folder: &mut Folder, value: Value, to: Type) -> Args {
    let old = folder.ty(value).bits();
    let new = to.bits();
    let lanes = lanes_of(folder, value);
    let lanes: Args = lanes.iter().map(|&lane| folder.reinterpret(lane, Type::int(old))).collect();
    let lane = |index: u32| {
        let int = if new > old {
            let count = (new / old) as usize;
            pack(folder, &lanes[index as usize * count..][..count], old, Type::int(new))
        } else {
            let whole = lanes[(index * new / old) as usize];
            let shifted = folder.binary_imm(BinaryOp::Lshr, whole, u64::from(index * new % old));
            folder.resize(shifted, Type::int(new), false)
        };
        folder.reinterpret(int, to.element())
    };
    (0..to.lanes.into()).map(lane).collect()
}
