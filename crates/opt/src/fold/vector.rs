//! Rules for the operations that move values between lanes.

use manylane_ir::{Args, BinaryOp, Function, Op, Type, Value, eval};

use super::Folder;

/// The most lanes of a vector that is rebuilt from scalars: the most that OpenCL C has.
const MAX_REBUILT_LANES: u16 = 16;

impl Folder<'_> {
    pub(super) fn fold_lanes(&mut self, op: &Op, ty: Type, args: &[Value]) -> Option<Value> {
        let x = args[0];
        let lanes = usize::from(self.ty(x).lanes);
        let constants = |this: &Self, value: Value| {
            (0..lanes)
                .map(|lane| this.function.constant_lane(value, lane))
                .collect::<Option<Vec<u64>>>()
        };
        match op {
            Op::Splat if !ty.is_vector() => Some(x),
            Op::Splat if self.is_floating(x) => {
                Some(self.emit(self.function[x].op.clone(), ty, &[]))
            }
            Op::Concat => self.fold_concat(ty, args),
            Op::Extract => self.fold_extract(ty, x, args[1]),
            Op::Insert => self.fold_insert(x, args[1], args[2]),
            Op::Shuffle(picks) => self.fold_shuffle(ty, args, picks),
            Op::Permute if self.is_alike(x) => Some(x),
            Op::Permute => {
                let picks =
                    constants(self, args[1])?.into_iter().map(|pick| (pick % lanes as u64) as u16);
                Some(self.emit(Op::Shuffle(picks.collect()), ty, &[x]))
            }
            Op::Reduce(op)
                if self.is_alike(x)
                    && !matches!(op, BinaryOp::Add | BinaryOp::Mul | BinaryOp::Xor) =>
            {
                Some(self.extract(x, 0))
            }
            Op::Reduce(op @ (BinaryOp::And | BinaryOp::Or))
                if let Some((flags, signed)) = self.as_flag(x) =>
            {
                let flag = self.emit(Op::Reduce(*op), Type::BOOL, &[flags]);
                Some(self.resize(flag, ty, signed))
            }
            Op::Reduce(op)
                if self.function[x].op == Op::Concat
                    && let [first, ref rest @ ..] = self.function[x].args[..]
                    && !self.ty(first).is_vector()
                    && rest.iter().all(|&it| self.as_constant(it) == eval::identity(*op, ty)) =>
            {
                Some(first)
            }
            Op::Reduce(op) => {
                let all =
                    constants(self, x)?.into_iter().reduce(|a, b| eval::binary(*op, ty, a, b))?;
                Some(self.constant(ty, all))
            }
            Op::MaskBits => {
                let bits =
                    constants(self, x)?.into_iter().rev().fold(0, |bits, lane| bits << 1 | lane);
                Some(self.constant(ty, bits))
            }
            _ => None,
        }
    }

    /// Whether all lanes are plainly the same.
    fn is_alike(&self, value: Value) -> bool {
        matches!(self.function[value].op, Op::Splat | Op::Const(_) | Op::Undef)
    }

    fn fold_extract(&mut self, ty: Type, vector: Value, index: Value) -> Option<Value> {
        match self.function[vector].op {
            Op::Splat => return Some(self.function[vector].args[0]),
            ref op @ (Op::Const(_) | Op::Undef) => return Some(self.emit(op.clone(), ty, &[])),
            _ => {}
        }
        let lane = self.as_constant(index)?;
        if lane >= self.ty(vector).lanes.into() {
            return Some(self.function.undef(ty));
        }
        let (source, lane) = trace_lane(self.function, vector, lane as u16);
        match self.function.constant_lane(source, lane.into()) {
            Some(raw) => Some(self.constant(ty, raw)),
            None => (source != vector).then(|| self.extract(source, lane)),
        }
    }

    fn fold_insert(&mut self, vector: Value, index: Value, scalar: Value) -> Option<Value> {
        let ty = self.ty(vector);
        let inst = &self.function[scalar];
        if inst.op == Op::Undef || inst.op == Op::Extract && inst.args[..] == [vector, index] {
            return Some(vector);
        }
        let lane = self.as_constant(index)?;
        if lane >= ty.lanes.into() {
            return Some(self.function.undef(ty));
        }
        let is_scalar = |lane| {
            let (source, _) = trace_lane(self.function, vector, lane);
            !self.ty(source).is_vector() || self.is_floating(source)
        };
        if ty.lanes > MAX_REBUILT_LANES
            || !(0..ty.lanes).filter(|&l| l != lane as u16).all(is_scalar)
        {
            return None;
        }
        let part = |l| if l == lane as u16 { scalar } else { self.extract(vector, l) };
        let parts: Args = (0..ty.lanes).map(part).collect();
        Some(self.concat(&parts))
    }

    fn fold_concat(&mut self, ty: Type, parts: &[Value]) -> Option<Value> {
        let first = parts[0];
        if parts.len() == 1 {
            return Some(first);
        }
        if parts.iter().all(|&part| part == first)
            && (self.is_alike(first) || !self.ty(first).is_vector())
        {
            let scalar = self.extract(first, 0);
            return Some(self.splat(scalar, ty.lanes));
        }
        if parts.iter().all(|&part| self.is_floating(part)) {
            let lanes = parts
                .iter()
                .flat_map(|&part| (0..self.ty(part).lanes).map(move |lane| (part, lane)));
            let lanes: Vec<u64> = lanes
                .map(|(part, lane)| self.function.constant_lane(part, lane.into()).unwrap_or(0))
                .collect();
            return Some(self.function.constant_lanes(ty, &lanes));
        }
        // Pieces of one vector.
        let source = *self.function[first].args.first()?;
        let mut picks = Vec::new();
        for &part in parts {
            let inst = &self.function[part];
            match &inst.op {
                Op::Extract if inst.args[0] == source => {
                    let lane = self
                        .as_constant(inst.args[1])
                        .filter(|&lane| lane < self.ty(source).lanes.into())?;
                    picks.push(lane as u16);
                }
                Op::Shuffle(lanes) if inst.args[..] == [source] => picks.extend_from_slice(lanes),
                _ => return None,
            }
        }
        Some(self.emit(Op::Shuffle(picks.into()), ty, &[source]))
    }

    fn fold_shuffle(&mut self, ty: Type, sources: &[Value], picks: &[u16]) -> Option<Value> {
        let lanes = self.ty(sources[0]).lanes;
        let is_run = picks.windows(2).all(|pair| pair[0] + 1 == pair[1]);
        if sources.iter().all(|&source| self.is_floating(source))
            && !sources.iter().all(|&s| self.is_undef(s))
        {
            let lane = |&pick: &u16| {
                let (source, lane) = locate(self.function, sources, pick);
                self.function.constant_lane(source, lane.into()).unwrap_or(0)
            };
            let raws: Vec<u64> = picks.iter().map(lane).collect();
            return Some(self.function.constant_lanes(ty, &raws));
        }
        if let [a, b] = *sources {
            let only = match picks.iter().filter(|&&pick| pick < lanes).count() {
                0 => b,
                count if count == picks.len() || a == b => a,
                _ => return None,
            };
            let picks = picks.iter().map(|pick| pick % lanes).collect();
            return Some(self.emit(Op::Shuffle(picks), ty, &[only]));
        }
        let source = sources[0];
        if is_run && ty.lanes == lanes {
            return Some(source);
        }
        if self.is_alike(source) {
            let scalar = self.extract(source, 0);
            return Some(self.splat(scalar, ty.lanes));
        }
        let inst = self.function[source].clone();
        match &inst.op {
            // Shuffles of two vectors are left in the stages that their author chose.
            Op::Shuffle(first) if inst.args.len() == 1 || is_run => {
                let picks = picks.iter().map(|&pick| first[usize::from(pick)]).collect();
                Some(self.emit(Op::Shuffle(picks), ty, &inst.args))
            }
            Op::Concat => {
                let places: Vec<(Value, u16)> =
                    picks.iter().map(|&pick| locate(self.function, &inst.args, pick)).collect();
                let (part, _) = places[0];
                if self.ty(part).is_vector() && places.iter().all(|&(other, _)| other == part) {
                    let picks = places.iter().map(|&(_, lane)| lane).collect();
                    return Some(self.emit(Op::Shuffle(picks), ty, &[part]));
                }
                let parts: Args = places.iter().map(|&(part, _)| part).collect();
                let are_scalars = parts.iter().all(|&part| !self.ty(part).is_vector());
                (are_scalars && ty.lanes <= lanes).then(|| self.concat(&parts))
            }
            _ => None,
        }
    }
}

/// Follows a lane back through the operations that only move it.
pub(crate) fn trace_lane(function: &Function, mut vector: Value, mut lane: u16) -> (Value, u16) {
    for _ in 0..4 * MAX_REBUILT_LANES {
        let inst = &function[vector];
        (vector, lane) = match &inst.op {
            Op::Insert => match function.as_constant(inst.args[1]) {
                Some(index) if index == u64::from(lane) => (inst.args[2], 0),
                Some(_) => (inst.args[0], lane),
                None => break,
            },
            Op::Shuffle(picks) => locate(function, &inst.args, picks[usize::from(lane)]),
            Op::Concat => locate(function, &inst.args, lane),
            Op::Splat => (inst.args[0], 0),
            _ => break,
        };
        if !function.ty(vector).is_vector() {
            break;
        }
    }
    (vector, lane)
}

/// The part that holds a lane of `parts` laid end to end, and the lane within it.
fn locate(function: &Function, parts: &[Value], mut lane: u16) -> (Value, u16) {
    for &part in parts {
        match lane.checked_sub(function.ty(part).lanes) {
            Some(rest) => lane = rest,
            None => return (part, lane),
        }
    }
    unreachable!("the lane lies in one of the parts")
}
