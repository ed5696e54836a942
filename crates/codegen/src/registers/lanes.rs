//! Moving lanes within and between registers.

use manylane_ir::{BinaryOp, Comparison, Type};
use smallvec::SmallVec;

use super::{Emitter, Parts, Reg};
use crate::llvm::Opcode;

/// A lane of one of several registers.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pick {
    pub part: usize,
    pub lane: u32,
}

impl<'a> Emitter<'a> {
    pub fn splat(&self, scalar: Reg<'a>, lanes: u16) -> Reg<'a> {
        let ty = scalar.ty.with_lanes(lanes);
        match scalar.constant {
            _ if lanes == 1 => scalar,
            Some(raw) => self.constant(ty, raw),
            None => {
                let first = self.insert(Reg::new(self.ty(ty).poison(), ty), 0, scalar);
                let all = self.shuffle(first, first, (0..lanes).map(|_| Some(0)));
                Reg { splat_of: Some(scalar.val), ..all }
            }
        }
    }

    /// Applies a lane-wise function, to one lane only if all are known to be alike.
    pub fn map_uniformly(&self, x: Reg<'a>, apply: impl FnOnce(Reg<'a>) -> Reg<'a>) -> Reg<'a> {
        match x.splat_of {
            Some(_) => self.splat(apply(self.extract(x, 0)), x.lanes()),
            None => apply(x),
        }
    }

    pub fn extract(&self, x: Reg<'a>, lane: u32) -> Reg<'a> {
        let val = match x.splat_of {
            _ if x.lanes() == 1 => x.val,
            Some(scalar) => scalar,
            None => self.llvm.extract(x.val, self.llvm.int_type(32).int(lane.into())),
        };
        Reg { val, ty: x.ty.element(), ..x }
    }

    pub fn insert(&self, x: Reg<'a>, lane: u32, scalar: Reg<'a>) -> Reg<'a> {
        if x.lanes() == 1 {
            return scalar;
        }
        x.like(self.llvm.insert(x.val, self.llvm.int_type(32).int(lane.into()), scalar.val))
    }

    /// Two or more lanes of two vectors of one type. Those without a pick must never be used.
    pub fn shuffle(
        &self,
        a: Reg<'a>,
        b: Reg<'a>,
        picks: impl ExactSizeIterator<Item = Option<u32>>,
    ) -> Reg<'a> {
        let ty = a.ty.with_lanes(picks.len() as u16);
        Reg::new(self.llvm.shuffle(a.val, b.val, picks), ty)
    }

    /// The first `lanes` lanes, or all of them and then repeats.
    pub fn fit(&self, x: Reg<'a>, lanes: u16) -> Reg<'a> {
        self.pick(&[x], (0..lanes).map(|lane| u32::from(lane % x.lanes())))
    }

    /// All the parts as one value, however wide.
    pub fn join(&self, parts: &[Reg<'a>]) -> Reg<'a> {
        self.pick(parts, 0..parts.iter().map(|part| u32::from(part.lanes())).sum())
    }

    /// The same lanes in parts of `lanes` each, but for the last.
    pub fn regroup(&self, parts: &[Reg<'a>], lanes: u16) -> Parts<'a> {
        let (last, full) = parts.split_last().expect("a value has lanes");
        if last.lanes() <= lanes && full.iter().all(|part| part.lanes() == lanes) {
            return parts.into();
        }
        let total: u32 = parts.iter().map(|part| u32::from(part.lanes())).sum();
        if lanes == 1 {
            let each = |&part: &Reg<'a>| {
                (0..part.lanes().into()).map(move |lane| self.extract(part, lane))
            };
            return parts.iter().flat_map(each).collect();
        }
        let starts = (0..total).step_by(lanes.into());
        starts.map(|start| self.pick(parts, start..total.min(start + u32::from(lanes)))).collect()
    }

    /// Lanes of the parts, which are numbered as if the parts were one vector.
    pub fn pick(&self, parts: &[Reg<'a>], lanes: impl Iterator<Item = u32>) -> Reg<'a> {
        let mut total = 0;
        let ends = parts.iter().map(|part| {
            total += u32::from(part.lanes());
            total
        });
        let ends: SmallVec<[u32; 8]> = ends.collect();
        let picks = lanes.map(|lane| {
            let part = ends.partition_point(|&end| end <= lane);
            Pick { part, lane: lane + u32::from(parts[part].lanes()) - ends[part] }
        });
        let picks: Vec<_> = picks.collect();
        let mut used: SmallVec<[usize; 8]> = picks.iter().map(|pick| pick.part).collect();
        used.sort_unstable();
        used.dedup();
        let first = parts[used[0]];
        if first.splat_of.is_some()
            && used.iter().all(|&part| parts[part].splat_of == first.splat_of)
        {
            return self.splat(self.extract(first, 0), picks.len() as u16);
        }
        let special = (picks.len() > 1).then(|| self.isa.pick(self, parts, &picks)).flatten();
        special.unwrap_or_else(|| {
            self.gather_picks(parts, &used, &picks.into_iter().map(Some).collect::<Vec<_>>())
        })
    }

    /// Fills the lanes that have a pick, all of which come from the parts in `used`.
    fn gather_picks(&self, parts: &[Reg<'a>], used: &[usize], picks: &[Option<Pick>]) -> Reg<'a> {
        let first = parts[used[0]];
        let last = parts[used[used.len() - 1]];
        let lanes = picks.len() as u32;
        if let [Some(only)] = picks {
            return self.extract(first, only.lane);
        }
        if used.iter().all(|&part| parts[part].lanes() == 1) {
            let ty = first.ty.with_lanes(lanes as u16);
            let placed = (0..).zip(picks).filter_map(|(lane, pick)| Some((lane, (*pick)?)));
            return placed.fold(Reg::new(self.ty(ty).poison(), ty), |vector, (lane, pick)| {
                self.insert(vector, lane, parts[pick.part])
            });
        }
        if used.len() <= 2 && first.ty == last.ty {
            let number =
                |pick: Pick| pick.lane + u32::from(pick.part != used[0]) * u32::from(first.lanes());
            let numbers = picks.iter().map(|pick| pick.map(number));
            if lanes == first.lanes().into() && numbers.clone().eq((0..lanes).map(Some)) {
                return first;
            }
            return self.shuffle(first, last, numbers);
        }

        let (left, right) = used.split_at(used.len().div_ceil(2));
        let is_left = |pick: &Pick| pick.part < right[0];
        let (front, back) = picks.split_at(picks.len() / 2);
        // A concatenation stays one, so that LLVM sees through it.
        if front.len() == back.len()
            && front.len() >= first.lanes().max(2).into()
            && front.iter().flatten().all(is_left)
            && !back.iter().flatten().any(is_left)
        {
            let a = self.gather_picks(parts, left, front);
            let b = self.gather_picks(parts, right, back);
            return self.shuffle(a, b, (0..lanes).map(Some));
        }
        let side = |used, wanted| {
            let own = picks.iter().map(|pick| pick.filter(|pick| is_left(pick) == wanted));
            self.gather_picks(parts, used, &own.collect::<Vec<_>>())
        };
        let blend = (0..lanes).zip(picks);
        let blend =
            blend.map(|(lane, pick)| pick.map(|pick| lane + lanes * u32::from(!is_left(&pick))));
        self.shuffle(side(left, true), side(right, false), blend)
    }

    /// Combines all lanes by an associative operation.
    pub fn reduce(&self, op: BinaryOp, x: Reg<'a>) -> Reg<'a> {
        if x.lanes() == 1 {
            return x;
        }
        if let Some(result) = self.isa.reduce(self, op, x) {
            return result;
        }
        let name = format!("vector.reduce.{op}");
        Reg::new(self.llvm.intrinsic(&name, &[x.val.ty()], &[x.val]), x.ty.element())
    }

    /// The booleans that a mask stands for.
    pub fn truth(&self, mask: Reg<'a>) -> Reg<'a> {
        if mask.ty.is_bool() { mask } else { self.compare_imm(Comparison::Slt, mask, 0) }
    }

    /// An integer of type `to` with a bit for each lane of a mask.
    pub fn mask_bits(&self, mask: Reg<'a>, to: Type) -> Reg<'a> {
        if let Some(result) = self.isa.mask_bits(self, mask, to) {
            return result;
        }
        let bits = self.llvm.bitcast(self.truth(mask).val, self.llvm.int_type(mask.lanes().into()));
        Reg::new(self.llvm.cast(Opcode::LLVMZExt, bits, self.ty(to)), to)
    }
}
