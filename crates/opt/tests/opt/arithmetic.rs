//! Random expressions, dense in the shapes that folding, ranges and narrowing look for, keep their
//! values. Random kernels seldom make those shapes.

use fastrand::Rng;
use manylane_interp::Machine;
use manylane_ir::BinaryOp::*;
use manylane_ir::Comparison::*;
use manylane_ir::{
    BinaryOp, Builder, CastOp, Edge, Function, LaunchFacts, Module, Type, UnaryOp, Value, verify,
};
use manylane_opt::{Context, Options, divide_small_data, optimize};

const TYPES: [Type; 4] = [Type::I8, Type::I16, Type::I32, Type::I64];
const COMMON: &[BinaryOp] =
    &[Add, Add, Add, Sub, Sub, Mul, And, Or, Xor, Shl, Lshr, Ashr, Smin, Smax, Umin, Umax];
const RARE: &[BinaryOp] = &[
    Sdiv, Udiv, Srem, Urem, RotateLeft, SaddSat, UaddSat, SsubSat, UsubSat, SmulHigh, UmulHigh,
    SavgDown, UavgDown, SavgUp, UavgUp, SabsDiff, UabsDiff,
];

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

fn edge_case(random: &mut Rng) -> i64 {
    let power = 1i64 << pick(random, &[0, 1, 2, 3, 4, 7, 7, 8, 8, 15, 16, 31, 32, 63]);
    let other = random.i64(..);
    pick(
        random,
        &[
            0,
            1,
            power,
            power.wrapping_sub(1),
            power.wrapping_sub(1),
            power.wrapping_neg(),
            other % 20,
            other,
        ],
    )
}

struct Generator<'a> {
    b: Builder<'a>,
    random: Rng,
    pool: Vec<Value>,
    /// The type that most arithmetic is done in.
    usual: Type,
}

impl Generator<'_> {
    fn value(&mut self, ty: Type) -> Value {
        let back = self.random.usize(..self.pool.len()).min(self.random.usize(..self.pool.len()));
        let value = self.pool[self.pool.len() - 1 - back];
        self.b.resize(value, ty, self.random.u8(..3) == 0)
    }

    fn operand(&mut self, ty: Type) -> Value {
        if self.random.bool() {
            self.value(ty)
        } else {
            self.b.int(ty, edge_case(&mut self.random))
        }
    }

    fn condition(&mut self, mut x: Value, mut y: Value) -> Value {
        if self.random.bool() {
            (x, y) = (y, x);
        }
        self.b.compare(pick(&mut self.random, &[Eq, Ne, Slt, Slt, Sle, Ult, Ult, Ule]), x, y)
    }

    fn binary(&mut self, op: BinaryOp, x: Value, mut y: Value) -> Value {
        if matches!(op, Sdiv | Udiv | Srem | Urem) {
            y = self.b.binary_imm(Smax, y, 1);
        }
        self.b.binary(op, x, y)
    }

    fn step(&mut self) {
        let ty = if self.random.u8(..5) == 0 { pick(&mut self.random, &TYPES) } else { self.usual };
        let x = self.value(ty);
        let y = self.operand(ty);
        let common = pick(&mut self.random, COMMON);
        let rare = pick(&mut self.random, RARE);
        let narrow = pick(&mut self.random, &TYPES);
        let value = match self.random.u8(..24) {
            0..3 => self.binary(rare, x, y),
            3 => self.b.unary(
                pick(&mut self.random, &[UnaryOp::Not, UnaryOp::Abs, UnaryOp::Abs, UnaryOp::Clz]),
                x,
            ),
            4 | 5 => self.b.resize(x, narrow, self.random.bool()),
            6 if narrow.bits() < ty.bits() => {
                let casts = [CastOp::SatSigned, CastOp::SatUnsigned, CastOp::SatSignedToUnsigned];
                self.b.cast(pick(&mut self.random, &casts), x, narrow)
            }
            7 => self.condition(x, y),
            8..11 => {
                let zero = self.b.int(ty, 0);
                let y = pick(&mut self.random, &[y, y, zero]);
                let arms = [
                    x,
                    x,
                    y,
                    y,
                    zero,
                    self.b.binary(Sub, x, y),
                    self.b.binary(Sub, y, x),
                    self.operand(ty),
                ];
                let condition = self.condition(x, y);
                self.b.select(
                    condition,
                    pick(&mut self.random, &arms),
                    pick(&mut self.random, &arms),
                )
            }
            11 => {
                let (low, high) =
                    pick(&mut self.random, &[(0, 255), (-128, 127), (0, 65535), (-32768, 32767)]);
                let sum = self.b.binary(pick(&mut self.random, &[Add, Sub]), x, y);
                let raised = self.b.binary_imm(Smax, sum, low);
                let raised = pick(&mut self.random, &[raised, raised, sum]);
                let clamped =
                    self.b.binary_imm(pick(&mut self.random, &[Smin, Smin, Umin]), raised, high);
                self.b.resize(clamped, pick(&mut self.random, &TYPES[..2]), false)
            }
            12 => {
                let (op, count) = pick(&mut self.random, &[(Add, 1), (Mul, 16), (Mul, 32)]);
                let wide = self.b.binary(op, x, y);
                let rounded = self.b.binary_imm(Add, wide, self.random.i64(0..2));
                self.b.binary_imm(pick(&mut self.random, &[Lshr, Ashr]), rounded, count)
            }
            13 => {
                let width = self.b.int(ty, ty.bits().into());
                let rest = self.b.binary(Sub, width, y);
                let high = self.b.binary(Shl, x, y);
                let low = self.b.binary(Lshr, x, rest);
                self.b.binary(pick(&mut self.random, &[Or, Xor, Add, And]), high, low)
            }
            14 => return self.guard(x, y),
            15 => self.repeat(x, y, common),
            16 => self.count(x, y),
            _ => self.binary(common, x, y),
        };
        self.pool.push(value);
    }

    /// Returns early unless a comparison holds, so that what follows may rely on it.
    fn guard(&mut self, x: Value, y: Value) {
        let condition = self.condition(x, y);
        let result = self.value(Type::I64);
        let leave = self.b.function.add_block();
        let stay = self.b.function.add_block();
        self.b.branch(condition, leave, stay);
        self.b.block = leave;
        self.b.ret(Some(result));
        self.b.block = stay;
    }

    /// Counts over a window around `centre`, perhaps cut off at `edge`, and hashes the counts.
    fn count(&mut self, centre: Value, edge: Value) -> Value {
        let ty = self.b.ty(centre);
        let step = pick(&mut self.random, &[1, 1, 2, -1, -3]);
        let (min, max, relations) =
            pick(&mut self.random, &[(Smin, Smax, [Slt, Sle]), (Umin, Umax, [Ult, Ule])]);
        // Bytes come round again soon enough, wherever they start.
        let [centre, edge] = [centre, edge].map(|value| self.b.resize(value, Type::I8, false));
        let small = self.b.binary_imm(And, centre, 63);
        let centre = pick(&mut self.random, &[centre, small]);
        let [low, high] = [(-2..=1, max), (0..=3, min)].map(|(reach, op)| {
            let end = self.b.binary_imm(Add, centre, self.random.i64(reach));
            if self.random.bool() { self.b.binary(op, end, edge) } else { end }
        });
        let (start, bound) = if step > 0 { (low, high) } else { (high, low) };
        let shifted = self.b.binary_imm(Add, bound, 4);
        let from_limit = self.b.binary_imm(And, shifted, 127);
        let is_endless = self.b.compare_imm(Ult, from_limit, 8);
        let [header, after] = [(); 2].map(|()| self.b.function.add_block());
        let [counter, hash, result] = [(header, Type::I8), (header, ty), (after, ty)]
            .map(|(block, ty)| self.b.function.add_param(block, ty));
        let zero = self.b.int(ty, 0);
        self.b.branch(is_endless, Edge::new(after, &[zero]), Edge::new(header, &[start, zero]));
        self.b.block = header;
        let next = self.b.binary_imm(Add, counter, step);
        let wide = self.b.resize(counter, ty, false);
        let scaled = self.b.binary_imm(Mul, hash, 31);
        let mixed = self.b.binary(Add, scaled, wide);
        let tested = pick(&mut self.random, &[counter, next]);
        let (x, y) = if step > 0 { (tested, bound) } else { (bound, tested) };
        let more = self.b.compare(pick(&mut self.random, &relations), x, y);
        self.b.branch(more, Edge::new(header, &[next, mixed]), Edge::new(after, &[mixed]));
        self.b.block = after;
        result
    }

    /// Applies `op` up to a few times, until the value passes a test.
    fn repeat(&mut self, start: Value, operand: Value, op: BinaryOp) -> Value {
        let ty = self.b.ty(start);
        let header = self.b.function.add_block();
        let after = self.b.function.add_block();
        let x = self.b.function.add_param(header, ty);
        let count = self.b.function.add_param(header, Type::I8);
        let limit = self.operand(ty);
        let trips = self.value(Type::I8);
        let trips = self.b.binary_imm(And, trips, 7);
        self.b.jump(header, &[start, trips]);
        self.b.block = header;
        let next = self.binary(op, x, operand);
        let left = self.b.binary_imm(Sub, count, 1);
        let goes_on = self.condition(next, limit);
        let has_trips = self.b.compare_imm(Ne, count, 0);
        let again = self.b.binary(And, goes_on, has_trips);
        self.b.branch(again, Edge::new(header, &[next, left]), after);
        self.b.block = after;
        x
    }
}

fn generate(seed: u64) -> Function {
    let mut random = Rng::with_seed(seed);
    let input = pick(&mut random, &TYPES);
    let mut function = Function::new("f", &[input, input, pick(&mut random, &TYPES)], Type::I64);
    function.exported = true;
    let pool = function.params().to_vec();
    let steps = random.usize(2..14);
    let usual = pick(&mut random, &[Type::I32, Type::I32, Type::I64]);
    let mut generator =
        Generator { b: Builder::new(&mut function, Function::ENTRY), random, pool, usual };
    (0..steps).for_each(|_| generator.step());
    let last = generator.pool[generator.pool.len() - 1];
    let other = generator.value(Type::I64);
    let last = generator.b.resize(last, Type::I64, true);
    let result = generator.b.binary(Xor, last, other);
    generator.b.ret(Some(result));
    function
}

#[test]
fn expressions_keep_their_values() {
    let count = std::env::var("MANYLANE_EXPRESSIONS").map_or(2500, |count| count.parse().unwrap());
    for seed in 0..count {
        let mut module = Module::new(64);
        let id = module.functions.push(generate(seed));
        let before = verify(module.clone()).unwrap();
        optimize(&mut module, None, &LaunchFacts::default(), &Options::default()).unwrap();
        let after =
            verify(module).unwrap_or_else(|error| panic!("seed {seed}: {}{error:?}", *before));
        let mut old = Machine::new(&before);
        let mut new = Machine::new(&after);
        let function = &before.functions[id];
        let mut random = Rng::with_seed(seed);
        for _ in 0..24 {
            let arguments: Vec<u64> = function
                .params()
                .iter()
                .map(|&param| function.ty(param).wrap(edge_case(&mut random) as u64))
                .collect();
            assert_eq!(
                old.call_scalars(id, &arguments).unwrap(),
                new.call_scalars(id, &arguments).unwrap(),
                "seed {seed}, arguments {arguments:x?}\n{}\n{}",
                *before,
                *after
            );
        }
    }
}

#[test]
fn small_data_is_divided_exactly() {
    for (bits, divisor) in
        [(9, 3), (15, 7), (17, 255), (20, 9), (21, 3), (21, 1000), (21, 65535), (21, 2097151)]
    {
        let text = format!(
            "export fn @f(p: ptr.global, high: i32) -> i32 {{
            start:
                byte: i8 = load.1 p
                low: i32 = zext byte
                sum = add low, high
                x = and sum, i32 {}
                quotient = udiv x, i32 {divisor}
                return quotient
            }}",
            (1 << bits) - 1
        );
        let mut module: Module =
            format!("global @zero global size 1 align 1\n{text}").parse().unwrap();
        let id = module.find_function("f").unwrap();
        let facts = LaunchFacts::default();
        assert!(divide_small_data(&mut module.functions[id], &Context::new(64, &facts)));
        let module = verify(module).unwrap();
        let mut machine = Machine::new(&module);
        let zero = machine.global_address(module.globals.keys().next().unwrap());
        // A wrong quotient would show on one side of a multiple, and first among the largest.
        let multiples = (0..=((1u64 << bits) - 1) / divisor).rev().take(300).map(|q| q * divisor);
        for x in multiples.flat_map(|multiple| [multiple, multiple.saturating_sub(1)]) {
            assert_eq!(
                machine.call_scalars(id, &[zero, x]).unwrap(),
                x / divisor,
                "{x} / {divisor}"
            );
        }
    }
}
