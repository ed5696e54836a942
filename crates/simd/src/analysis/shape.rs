//! How a value changes from one work-item of a gang to the next.

use manylane_analysis::LowBits;
use manylane_ir::Type;

/// The difference between neighbours along one axis, in the value's own wrapping arithmetic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    By(i64),
    /// The same between all neighbours, but not known until the code runs.
    Affine,
    Varying,
}

impl Step {
    pub const UNIFORM: Step = Step::By(0);

    pub fn is_uniform(self) -> bool {
        self == Step::UNIFORM
    }

    /// The step, if it is known and not zero.
    pub fn stride(self) -> Option<i64> {
        match self {
            Step::By(stride) if stride != 0 => Some(stride),
            _ => None,
        }
    }

    /// The step of addresses that rise so gently that several lanes share each cache line.
    pub fn close_stride(self) -> Option<i64> {
        self.stride().filter(|stride| (1..=16).contains(stride))
    }

    /// The step of a value that is `self` on some runs and `other` on the rest.
    pub fn join(self, other: Step) -> Step {
        match (self, other) {
            _ if self == other => self,
            (Step::Varying, _) | (_, Step::Varying) => Step::Varying,
            _ => Step::Affine,
        }
    }

    pub fn plus(self, other: Step, ty: Type) -> Step {
        match (self, other) {
            (Step::By(a), Step::By(b)) => Step::By(a.wrapping_add(b)).times(1, ty),
            _ => self.join(other).join(Step::Affine),
        }
    }

    pub fn times(self, factor: i64, ty: Type) -> Step {
        match self {
            Step::By(step) => Step::By(ty.signed(step.wrapping_mul(factor) as u64)),
            _ => self,
        }
    }

    /// The step after an arbitrary pure operation: uniform stays uniform, and all else varies.
    pub fn scrambled(self) -> Step {
        if self.is_uniform() { self } else { Step::Varying }
    }
}

/// A value's steps along the lanes and the rows of a gang.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    pub lanes: Step,
    pub rows: Step,
    /// The low bits of the first lane of every row.
    pub low: LowBits,
}

impl Shape {
    pub const UNIFORM: Shape =
        Shape { lanes: Step::UNIFORM, rows: Step::UNIFORM, low: LowBits::UNKNOWN };
    pub const VARYING: Shape =
        Shape { lanes: Step::Varying, rows: Step::Varying, low: LowBits::UNKNOWN };

    pub fn is_uniform(self) -> bool {
        self.lanes.is_uniform() && self.rows.is_uniform()
    }

    pub fn join(self, other: Shape) -> Shape {
        let low = self.low.union(other.low);
        Shape { lanes: self.lanes.join(other.lanes), rows: self.rows.join(other.rows), low }
    }

    /// How many low bits count the lanes, if those bits are zero in the first lane and the higher
    /// ones are the same in all. For `8 * gang + lane` with 8 lanes, it is 3.
    pub fn counting_bits(self, lanes: u16) -> Option<u32> {
        let stride = u64::try_from(self.lanes.stride()?).ok()?;
        let bits = 64 - stride.checked_mul(u64::from(lanes - 1))?.leading_zeros();
        (bits <= self.low.zeros()).then_some(bits)
    }
}
