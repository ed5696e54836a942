//! Finds the address space that each generic pointer really points into.

use manylane_ir::cfg::Cfg;
use manylane_ir::{
    AddressSpace, CastOp, Comparison, Function, Op, SecondaryMap, Terminator, Type, Value,
};

use crate::{Context, Folder};

const GENERIC: Type = Type::ptr(AddressSpace::Generic);

/// The space of each generic pointer: `None` while only null has been seen, and `Generic` if there
/// are several or it is unknown.
type Spaces = SecondaryMap<Value, Option<AddressSpace>>;

/// Gives each generic pointer that has one origin the type of that space, and answers
/// [`Op::PointsInto`] for it. Says whether there was one.
pub fn infer_address_spaces(function: &mut Function, context: &Context) -> bool {
    if !function.instructions().any(|inst| function.ty(inst) == GENERIC) {
        return false;
    }
    let cfg = Cfg::of(function);
    let spaces = infer(function, &cfg);
    let mut changed = false;
    for (value, &space) in spaces.iter() {
        if let Some(space) = space.filter(|&space| space != AddressSpace::Generic) {
            function[value].ty = Type::ptr(space);
            changed = true;
        }
    }
    if !changed {
        return false;
    }

    let mut folder = Folder::new(function, context);
    // An operand that was generic, as the type that its user now wants.
    let convert = |folder: &mut Folder, value: Value, ty: Type| match folder.ty(value) {
        same if same == ty => value,
        _ if spaces[value].is_none() && ty != GENERIC => folder.constant(ty, 0),
        _ => folder.cast(CastOp::Space, value, ty),
    };
    let was_generic =
        |folder: &Folder, value: Value| spaces[value].is_some() || folder.ty(value) == GENERIC;
    for &block in &cfg.order {
        for inst in folder.restart(block) {
            let mut data = folder.function[inst].clone();
            folder.span = data.span;
            let first = data.args.first().map(|&arg| folder.ty(arg));
            if let (Op::PointsInto(space), Some(ty)) =
                (&data.op, first.filter(|&ty| ty != GENERIC && !ty.is_vector()))
            {
                let null = folder.constant(ty, 0);
                let pointer = if ty.space() == Some(*space) { data.args[0] } else { null };
                (data.op, data.args) = (Op::Compare(Comparison::Ne), [pointer, null][..].into());
            }
            let shared = data.args.iter().map(|&arg| folder.ty(arg)).all(|ty| Some(ty) == first);
            for index in 0..data.args.len() {
                let arg = data.args[index];
                let wanted = match data.op {
                    _ if !was_generic(&folder, arg) => continue,
                    Op::Load(_) | Op::Store(_) | Op::Atomic(_) | Op::Prefetch | Op::Fill(_)
                        if index == 0 =>
                    {
                        continue;
                    }
                    Op::Copy(_) => continue,
                    Op::Compare(_) if shared => continue,
                    Op::Cast(CastOp::Space) if data.ty == folder.ty(arg) => continue,
                    Op::PtrAdd | Op::Select if !data.ty.is_vector() => data.ty,
                    _ => GENERIC,
                };
                data.args[index] = convert(&mut folder, arg, wanted);
            }
            // A cast that has lost its purpose becomes a step of nothing, which later folds.
            if data.op == Op::Cast(CastOp::Space) && folder.ty(data.args[0]) == data.ty {
                data.op = Op::PtrAdd;
                data.args.push(folder.constant(Type::I32, 0));
            }
            folder.function[inst] = data;
            folder.function[block].insts.push(inst);
        }
        let mut terminator = folder.function[block].terminator.clone();
        if let Terminator::Return(Some(value)) = &mut terminator {
            let result = folder.function.result;
            *value = convert(&mut folder, *value, result);
        }
        for edge in terminator.edges_mut() {
            for (index, arg) in edge.args.iter_mut().enumerate() {
                let ty = folder.ty(folder.function[edge.block].params[index]);
                *arg = convert(&mut folder, *arg, ty);
            }
        }
        folder.function[block].terminator = terminator;
    }
    true
}

fn infer(function: &Function, cfg: &Cfg) -> Spaces {
    let mut spaces = Spaces::new();
    let mut users = SecondaryMap::<Value, Vec<Value>>::new();
    let mut pending = Vec::new();
    let mut flow = |from: Value, to: Value, pending: &mut Vec<_>| match function[from].op {
        Op::Const(0) | Op::Undef => {}
        Op::Const(_) => pending.push((to, AddressSpace::Generic)),
        _ => users[from].push(to),
    };
    let is_generic = |&value: &Value| function.ty(value) == GENERIC;
    let params = function.params().iter().copied().filter(is_generic);
    pending.extend(params.map(|param| (param, AddressSpace::Generic)));
    for &block in &cfg.order {
        for inst in function[block].insts.iter().copied().filter(is_generic) {
            let args = &function[inst].args;
            match function[inst].op {
                Op::Cast(CastOp::Space) => {
                    pending.extend(function.ty(args[0]).space().map(|space| (inst, space)))
                }
                Op::PtrAdd if !function[args[0]].op.is_floating() => {
                    flow(args[0], inst, &mut pending)
                }
                Op::Select => args[1..].iter().for_each(|&arm| flow(arm, inst, &mut pending)),
                _ => pending.push((inst, AddressSpace::Generic)),
            }
        }
        for edge in function[block].terminator.edges() {
            let pairs = edge.args.iter().zip(&function[edge.block].params);
            pairs
                .filter(|(arg, _)| is_generic(arg))
                .for_each(|(&arg, &param)| flow(arg, param, &mut pending));
        }
    }
    while let Some((value, space)) = pending.pop() {
        let agrees = spaces[value].is_none_or(|old| old == space);
        let merged = if agrees { space } else { AddressSpace::Generic };
        if spaces[value].replace(merged) != Some(merged) {
            pending.extend(users[value].iter().map(|&user| (user, merged)));
        }
    }
    spaces
}
