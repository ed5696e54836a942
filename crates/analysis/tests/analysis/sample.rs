//! Random functions of integers and pointers, with one loop, and their evaluation.

use fastrand::Rng;
use manylane_ir::{
    AddressSpace, BinaryOp, Builder, CastOp, Comparison, Edge, Function, Op, SecondaryMap,
    Terminator, Type, UnaryOp, Value, eval,
};
use strum::IntoEnumIterator;

/// How far apart the objects lie. No offset leads from one to the next.
pub const OBJECT_SPACING: u64 = 1 << 48;

const POINTER: Type = Type::ptr(AddressSpace::Global);
const INTEGERS: [Type; 4] = [Type::I32, Type::I64, Type::I8, Type::I16];

pub struct Sample {
    pub function: Function,
    random: Rng,
}

fn number(random: &mut Rng) -> u64 {
    let power = 1u64 << random.u32(..64);
    random
        .choice([
            random.clone().u64(..9),
            power,
            power - 1,
            power.wrapping_neg(),
            random.clone().u64(..),
        ])
        .unwrap()
}

struct Writer<'a> {
    b: Builder<'a>,
    random: &'a mut Rng,
    values: Vec<Value>,
}

impl Writer<'_> {
    /// One of the last few values of a type.
    fn recent(&mut self, ty: Type) -> Value {
        let found = self.values.iter().rev().copied().filter(|&it| self.b.ty(it) == ty).take(4);
        self.random.choice(found.collect::<Vec<_>>()).unwrap()
    }

    fn operand(&mut self, ty: Type) -> Value {
        if self.random.bool() {
            self.recent(ty)
        } else {
            self.b.int(ty, number(self.random) as i64)
        }
    }

    fn instruction(&mut self) -> Value {
        use BinaryOp::*;
        let [ty, other] = [(); 2].map(|()| self.random.choice(INTEGERS).unwrap());
        let x = self.recent(ty);
        let y = self.operand(ty);
        match self.random.u8(..12) {
            0..4 => self.b.binary(self.random.choice([Add, Sub, Mul, Shl, And]).unwrap(), x, y),
            4..7 => {
                let any = BinaryOp::iter().filter(|op| !op.is_float()).collect::<Vec<_>>();
                let op = self.random.choice(any).unwrap();
                // Division by 0 is unspecified, as is that of the least number by -1.
                let is_division = matches!(op, Sdiv | Udiv | Srem | Urem);
                let y = if is_division { self.b.int(ty, self.random.i64(1..100)) } else { y };
                self.b.binary(op, x, y)
            }
            7 => self
                .b
                .unary(self.random.choice([UnaryOp::Not, UnaryOp::Abs, UnaryOp::Clz]).unwrap(), x),
            8 if other != ty => self.b.resize(x, other, self.random.bool()),
            9 => {
                let pointer = self.recent(POINTER);
                let offset = self.recent(Type::I32);
                self.b.ptr_add(pointer, offset)
            }
            10 if self.random.bool() => {
                let number = self.recent(Type::I64);
                self.b.cast(CastOp::IntToPtr, number, POINTER)
            }
            _ => {
                let relations = [Comparison::Eq, Comparison::Ne, Comparison::Slt, Comparison::Ule];
                let test = self.b.compare(self.random.choice(relations).unwrap(), x, y);
                let arms = if self.random.bool() { ty } else { POINTER };
                let [then, otherwise] = [(); 2].map(|()| self.recent(arms));
                self.b.select(test, then, otherwise)
            }
        }
    }

    fn instructions(&mut self) {
        for _ in 0..20 {
            let value = self.instruction();
            self.values.push(value);
        }
    }
}

impl Sample {
    pub fn new(seed: u64) -> Sample {
        let mut random = Rng::with_seed(seed);
        let types = [&INTEGERS[..], &[POINTER; 2]].concat();
        let mut function = Function::new("sample", &types, Type::VOID);
        let [body, done] = [(); 2].map(|()| function.add_block());
        let values = function.params().to_vec();
        let mut writer =
            Writer { b: Builder::new(&mut function, Function::ENTRY), random: &mut random, values };
        let carried = |writer: &mut Writer, count| {
            let values = types.iter().map(|&ty| writer.recent(ty));
            values.chain([count]).collect::<Vec<_>>()
        };
        writer.instructions();
        let zero = writer.b.int(Type::I32, 0);
        let first = carried(&mut writer, zero);
        writer.b.jump(body, &first);
        writer.b.block = body;
        writer
            .values
            .extend(first.iter().map(|&it| writer.b.function.add_param(body, writer.b.ty(it))));
        let count = *writer.values.last().unwrap();
        writer.instructions();
        let count = writer.b.binary_imm(BinaryOp::Add, count, 1);
        let more = writer.b.compare_imm(Comparison::Slt, count, 5);
        let next = carried(&mut writer, count);
        writer.b.branch(more, Edge::new(body, &next), done);
        function[done].terminator = Terminator::Return(None);
        Sample { function, random }
    }

    pub fn inputs(&mut self) -> Vec<u64> {
        let integers = INTEGERS.map(|ty| ty.wrap(number(&mut self.random)));
        [&integers[..], &[OBJECT_SPACING, 2 * OBJECT_SPACING]].concat()
    }

    /// Each value, every time that it is computed.
    pub fn trace(&self, inputs: &[u64]) -> Vec<(Value, u64)> {
        let function = &self.function;
        let mut trace = Vec::new();
        let mut now = SecondaryMap::<Value, u64>::new();
        let get =
            |now: &SecondaryMap<_, _>, value| function.as_constant(value).unwrap_or(now[value]);
        let mut block = &function[Function::ENTRY];
        let mut passed = inputs.to_vec();
        loop {
            block.params.iter().zip(passed).for_each(|(&param, raw)| now[param] = raw);
            for &value in &block.insts {
                let inst = &function[value];
                let args: Vec<u64> = inst.args.iter().map(|&arg| get(&now, arg)).collect();
                now[value] = match inst.op {
                    Op::PtrAdd => args[0].wrapping_add_signed(Type::I32.signed(args[1])),
                    _ => eval::lane(&inst.op, function.ty(inst.args[0]), inst.ty, &args).unwrap(),
                };
            }
            trace.extend(block.params.iter().chain(&block.insts).map(|&value| (value, now[value])));
            let leaves = block.terminator.operand().is_some_and(|test| now[test] == 0);
            let Some(edge) = block.terminator.edges().get(usize::from(leaves)) else {
                return trace;
            };
            (block, passed) =
                (&function[edge.block], edge.args.iter().map(|&arg| get(&now, arg)).collect());
        }
    }
}
