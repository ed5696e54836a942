//! Expressions. Each has a value for all operands, and shows nothing of a NaN's bits.

use crate::draft::reducible;
use crate::grid::{COORDINATES, EXTENTS, LOCAL_IDS};
use crate::types::{Scalar, Type, Typed};
use crate::writer::{Writer, expand};

/// `$a`, `$b` and `$c` are operands, `$k` is a constant, `$s` a shift count, `$d` a positive
/// divisor, `$q` a condition and `$T` the type.
const COMMON_OPERATIONS: [&str; 10] = [
    "$a + $b",
    "$a + $b",
    "$a - $b",
    "$a * $b",
    "$a * $k + $b",
    "$a + $k * $b + $c",
    "$a < $b ? $c : $a",
    "$a > $k ? $b : ($T)0",
    "$q ? $a : $b",
    "-$a",
];

const INTEGER_OPERATIONS: [&str; 26] = [
    "$a & $k",
    "$a & $b",
    "$a | $b",
    "$a ^ $b",
    "$a >> $s",
    "$a >> $b",
    "$a << $s | $b",
    "($a + $b + ($T)1) >> ($T)1",
    "($a * $k + $k) >> $s",
    "($a * $b) >> $s",
    "$a / $d",
    "($a + $b) / $d",
    "$a % $d",
    "$a / (($b & ($T)31) + ($T)1)",
    "min($a, $b)",
    "max($a, $b)",
    "clamp($a, ($T)0, ($T)127)",
    "convert_$T(abs(($T)($a - $b)))",
    "convert_$T(abs_diff($a, $b))",
    "add_sat($a, $b)",
    "sub_sat($a, $b)",
    "rhadd($a, $b)",
    "mul_hi($a, $b)",
    "rotate($a, $s)",
    "popcount($a)",
    "clz($a)",
];

/// The exponential comes last.
const FLOAT_OPERATIONS: [&str; 12] = [
    "$a * $b + $c",
    "$a / $d",
    "$a / (fabs($b) + 1)",
    "fmin($a, $b)",
    "fmax($a, $k)",
    "clamp($a, ($T)0, ($T)255)",
    "fabs($a - $b)",
    "floor($a)",
    "$a - rint($a)",
    "sqrt(fabs($a))",
    "mix($a, $b, ($T)0.25f)",
    "exp(-fabs($a) / 64)",
];

const RELATIONS: [&str; 6] = ["<", "<", ">", ">=", "==", "!="];

impl Writer {
    /// An expression that binds as tightly as a cast does.
    pub fn value(&mut self, ty: Type, depth: u32) -> String {
        if depth == 0 || self.spare_leaves == 0 || self.one_in(6) {
            return self.leaf(ty);
        }
        if self.one_in(5) {
            let other = self.pick(self.palette.computed).times(ty.lanes);
            let value = other.of(self.value(other, depth));
            return self.convert(value, ty);
        }
        let operation = match self.one_in(2) {
            true => self.pick(&COMMON_OPERATIONS),
            false if ty.scalar.is_float() => {
                let count = FLOAT_OPERATIONS.len() - usize::from(!self.config.exponentials);
                self.pick(&FLOAT_OPERATIONS[..count])
            }
            false => self.pick(&INTEGER_OPERATIONS),
        };
        let mut operands = Vec::new();
        let text = expand(operation, |letter| match letter {
            'T' => ty.to_string(),
            'k' => self.constant(ty),
            's' => format!("({ty}){}", self.rng.u32(1..ty.scalar.bits().min(17))),
            'd' => {
                format!("({ty}){}", self.pick(&["2", "3", "9", "16", "25", "127", "(radius + 1)"]))
            }
            'q' => format!("({})", self.condition()),
            _ => operands.push_mut(self.value(ty, depth - 1)).clone(),
        });
        let is_promoted = ty.lanes == 1 && ty.bytes() < 4;
        let text = if is_promoted { format!("({ty})({text})") } else { format!("({text})") };
        reducible(&text, &self.pick(&operands))
    }

    pub fn constant(&mut self, ty: Type) -> String {
        let number = match ty.scalar.is_float() {
            true => self.pick(&["0", "1", "2", "-3", "0.5f", "0.299f", "0.0625f", "100"]),
            false => {
                self.pick(&["1", "2", "3", "4", "15", "77", "128", "255", "-1", "-6", "40503"])
            }
        };
        format!("({ty}){number}")
    }

    /// A load, a variable, an id or a constant.
    pub fn leaf(&mut self, ty: Type) -> String {
        self.spare_leaves = self.spare_leaves.saturating_sub(1);
        let variable = self.recent(self.scope.variables.clone());
        let readable = self.recent(self.scope.readable.clone());
        let array = self.recent(self.scope.arrays.clone());
        let tile = self.recent(self.scope.tiles.clone());
        let found = if let Some(tile) = tile.filter(|_| !self.one_in(3)) {
            self.read_tile(&tile)
        } else if let Some(readable) = readable.filter(|_| self.one_in(2)) {
            readable
        } else if let Some(array) = array.filter(|_| self.one_in(2)) {
            self.read_array(&array, Writer::below)
        } else if let Some(variable) = variable.filter(|_| self.one_in(5)) {
            variable
        } else {
            match self.rng.u8(..32) {
                0 | 1 => Type::INT.of(self.pick(&self.scope.numbers.clone()).text),
                2 => Type::INT.of("bias"),
                3 => ty.of(self.constant(ty)),
                4..7 => self.look_up(),
                7 => self.read_field(),
                8 if self.may_use_images() => self.read_image(),
                9..12 => self.nested(|w| {
                    let test = w.assume_nearby_inside();
                    let Typed { text, ty } = w.load(ty.lanes);
                    ty.of(format!("({test} ? {text} : ({ty})0)"))
                }),
                _ => self.load(ty.lanes),
            }
        };
        reducible(&self.convert(found, ty), &format!("({ty})1"))
    }

    pub fn convert(&mut self, value: Typed, to: Type) -> String {
        let from = value.ty.scalar;
        let text = self.with_lanes(value, to.lanes);
        let plain = |text: &str| match to.lanes {
            1 => format!("({to}){text}"),
            _ => format!("convert_{to}({text})"),
        };
        let is_narrowing = to.scalar.bytes() < from.bytes();
        let from_type = from.times(to.lanes);
        match self.rng.u8(..4) {
            _ if from == to.scalar => text,
            _ if to.scalar.is_float() => plain(&text),
            0 if from.is_float() => plain(&format!("clamp({text}, ({from})0, ({from})127)")),
            1 if from.is_float() => format!("convert_{to}_sat_rte({text})"),
            _ if from.is_float() => format!("convert_{to}_sat({text})"),
            0 if is_narrowing => format!("convert_{to}_sat({text})"),
            1 if is_narrowing => plain(&format!("clamp({text}, ({from_type})0, ({from_type})255)")),
            _ => plain(&text),
        }
    }

    fn with_lanes(&mut self, Typed { text, ty }: Typed, lanes: usize) -> String {
        let to = ty.scalar.times(lanes);
        match self.rng.u8(..6) {
            _ if ty.lanes == 1 && lanes == 1 => text,
            0 if ty.lanes == 1 && lanes <= 4 => {
                let rest: Vec<String> = (1..lanes).map(|_| self.leaf(ty)).collect();
                format!("(({to})({text}, {}))", rest.join(", "))
            }
            _ if ty.lanes == 1 => format!("({to})({text})"),
            0..5 if ty.lanes == lanes => text,
            0..4 if ty.lanes == 2 * lanes => {
                format!("({text}).{}", self.pick(&["lo", "hi", "even", "odd"]))
            }
            0 | 1 if lanes == 1 && ty.lanes <= 4 && ty.scalar == Scalar::Float => {
                format!("dot({text}, {})", self.constant(ty))
            }
            _ => {
                let digits = (0..lanes).map(|_| format!("{:x}", self.rng.usize(..ty.lanes)));
                format!("({text}).s{}", digits.collect::<String>())
            }
        }
    }

    /// A test of ids, counters and parameters. Most are about one axis alone.
    pub fn id_condition(&mut self) -> String {
        let axis = self.rng.usize(self.grid.axes());
        let pattern = self.pick(&[
            "$p $r $k",
            "$p $r $k",
            "$p & 1",
            "$p % 3 $r 1",
            "$p > 0 && $p < $n - 1",
            "$p == 0 || $p == $n - 1",
            "$p + radius < $n",
            "$p < $n / 2",
            "($p ^ $i) & 1",
            "$p $r $i",
            "$i $r $k",
            "bias $r $k",
        ]);
        let is_local = self.grid.has_groups && self.one_in(3);
        let text = expand(pattern, |letter| match letter {
            'p' if is_local => LOCAL_IDS[axis].into(),
            'p' => COORDINATES[axis].into(),
            'n' => EXTENTS[axis].into(),
            'r' => self.pick(&RELATIONS).into(),
            'i' => self.recent(self.scope.numbers.clone()).expect("there are ids").text,
            _ => self
                .rng
                .usize(..=self.grid.extent[axis].min(self.grid.local_size()[axis] + 2))
                .to_string(),
        });
        format!("({text})")
    }

    pub fn condition(&mut self) -> String {
        match self.rng.u8(..8) {
            0 => {
                let first = self.condition();
                let joint = self.pick(&["&&", "||"]);
                reducible(&format!("({first} {joint} {})", self.condition()), &first)
            }
            1..5 => self.id_condition(),
            _ => {
                let ty = self.computed_type().scalar.times(1);
                let left = self.leaf(ty);
                let right = if self.one_in(2) { self.leaf(ty) } else { self.constant(ty) };
                format!("{left} {} {right}", self.pick(&RELATIONS[..4]))
            }
        }
    }
}
