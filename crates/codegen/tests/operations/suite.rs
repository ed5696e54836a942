//! A module of many small functions, which read their operands from one global and write their
//! results to it.

use manylane_interp::Machine;
use manylane_ir::{
    AddressSpace, Builder, CastOp, Comparison, EntityRef, FuncId, Function, Global, GlobalData,
    Module, Op, Type, Value, Verified, eval,
};

pub const INTS: [Type; 4] = [Type::I8, Type::I16, Type::I32, Type::I64];
pub const FLOATS: [Type; 3] = [Type::F16, Type::F32, Type::F64];
const GLOBAL: Type = Type::ptr(AddressSpace::Global);

/// A vector that a case leaves in memory.
struct Outcome {
    function: FuncId,
    offset: usize,
    ty: Type,
    /// The relative error that a float may have.
    tolerance: f64,
}

pub struct Suite {
    pub random: fastrand::Rng,
    module: Module,
    memory: Vec<u8>,
    outcomes: Vec<Outcome>,
}

/// The function of one case, as it is written.
pub struct Case<'a> {
    pub b: Builder<'a>,
    pub random: &'a mut fastrand::Rng,
    pub tolerance: f64,
    suite_memory: &'a mut Vec<u8>,
    outcomes: &'a mut Vec<Outcome>,
    id: FuncId,
}

impl Suite {
    pub fn new(address_bits: u32, seed: u64) -> Suite {
        let module = Module::new(address_bits);
        let random = fastrand::Rng::with_seed(seed);
        Suite { random, module, memory: Vec::new(), outcomes: Vec::new() }
    }

    /// Adds a case, which is given `element` at some number of lanes that is `least` or more.
    pub fn add(&mut self, element: Type, least: u16, write: impl FnOnce(&mut Case, Type)) {
        let counts = [1, 2, 3, 4, 8, 16, 24, 32, 64, 128, 256].into_iter();
        let counts =
            counts.filter(|&lanes| lanes >= least && u32::from(lanes) * element.bits() <= 2048);
        let ty = element.with_lanes(self.random.choice(counts.collect::<Vec<_>>()).unwrap());
        let id = self.module.functions.next_key();
        let mut function = Function::new(id.to_string(), &[], Type::VOID);
        let b = Builder::new(&mut function, Function::ENTRY);
        let Suite { random, memory: suite_memory, outcomes, .. } = self;
        let mut case = Case { b, random, tolerance: 0.0, suite_memory, outcomes, id };
        write(&mut case, ty);
        case.b.ret(None);
        self.module.functions.push(function);
    }

    pub fn finish(mut self) -> (Verified, Expectation) {
        let mut run = Function::new("run", &[], GLOBAL);
        run.exported = true;
        let mut b = Builder::new(&mut run, Function::ENTRY);
        self.module.functions.keys().for_each(|id| b.effect(Op::Call(id), &[]));
        let memory = b.emit(Op::GlobalAddress(Global::new(0)), GLOBAL, &[]);
        b.ret(Some(memory));
        let run = self.module.functions.push(run);
        let size = self.memory.len();
        let memory = self.module.globals.push(GlobalData {
            name: "memory".to_owned(),
            space: AddressSpace::Global,
            size: size as u64,
            align: 128,
            initial: self.memory,
            relocations: Vec::new(),
            exported: true,
            link_once: false,
            imported: false,
        });
        let module = manylane_ir::verify(self.module).unwrap();
        let mut machine = Machine::new(&module);
        machine.call(run, &[]).unwrap();
        let memory = machine.memory.read(machine.global_address(memory), size).unwrap().to_vec();
        drop(machine);
        (module, Expectation { memory, outcomes: self.outcomes })
    }
}

impl Case<'_> {
    /// Random bits, or a value near where behaviour changes.
    pub fn lane(&mut self, ty: Type) -> u64 {
        let random = &mut *self.random;
        let bits = ty.bits();
        let near =
            |random: &mut fastrand::Rng, raw: u64| raw.wrapping_add_signed(random.i64(-1..=1));
        ty.wrap(match random.u8(0..4) {
            0 => random.u64(..),
            1 if ty.is_float() => {
                let edges =
                    [0.0, 0.5, 1.0, 2.5, 65520.0, 2f64.powi(-14), 2f64.powi(-25), f64::INFINITY];
                let edge = random.choice(edges).unwrap() * random.choice([1.0, -1.0]).unwrap();
                near(random, eval::float_to_bits(ty, edge))
            }
            _ if ty.is_float() => {
                let value =
                    f64::from(random.i32(-4100..4100)) / random.choice([2.0, 7.0, 2048.0]).unwrap();
                near(random, eval::float_to_bits(ty, value))
            }
            1 => {
                let power =
                    random.choice([0, 1u64 << (bits - 1), 1 << (bits / 2), 1 << 7]).unwrap();
                near(random, power)
            }
            _ => (random.i64(..) >> random.u32(64 - bits..64)) as u64,
        })
    }

    pub fn lanes(&mut self, ty: Type, is_fit: impl Fn(u64) -> bool) -> Vec<u64> {
        std::iter::repeat_with(|| self.lane(ty))
            .filter(|&raw| is_fit(raw))
            .take(ty.lanes.into())
            .collect()
    }

    /// Puts lanes in memory, aligned only as each one must be, and yields their address.
    pub fn place(&mut self, element: Type, lanes: &[u64]) -> Value {
        let size = element.bits() as usize / 8;
        let offset = self.suite_memory.len().next_multiple_of(size);
        self.suite_memory.resize(offset, 0);
        self.suite_memory
            .extend(lanes.iter().flat_map(|raw| raw.to_le_bytes().into_iter().take(size)));
        let base = self.b.emit(Op::GlobalAddress(Global::new(0)), GLOBAL, &[]);
        self.b.ptr_add_imm(base, offset as i64)
    }

    /// These lanes, unknown to the compiler. Booleans come from a comparison of any width.
    pub fn opaque(&mut self, element: Type, lanes: &[u64]) -> Value {
        if element.is_bool() {
            let width = self.random.choice(INTS).unwrap();
            let ints = self.opaque(width, lanes);
            let mask = self.b.compare_imm(Comparison::Ne, ints, 0);
            return self.through_a_block(mask);
        }
        let address = self.place(element, lanes);
        self.b.load(element.with_lanes(lanes.len() as u16), address, element.bits() / 8)
    }

    fn through_a_block(&mut self, value: Value) -> Value {
        let block = self.b.function.add_block();
        let ty = self.b.ty(value);
        self.b.jump(block, &[value]);
        self.b.block = block;
        self.b.function.add_param(block, ty)
    }

    /// An operand whose lanes all fit: unknown, a splat or a constant.
    pub fn operand_where(&mut self, ty: Type, is_fit: impl Fn(u64) -> bool) -> Value {
        let lanes = self.lanes(ty, is_fit);
        match self.random.u8(0..12) {
            0 => self.b.function.constant(ty, lanes[0]),
            1 => self.b.function.constant_lanes(ty, &lanes),
            2 | 3 => {
                let scalar = self.opaque(ty, &lanes[..1]);
                self.b.splat(scalar, ty.lanes)
            }
            _ => self.opaque(ty, &lanes),
        }
    }

    pub fn operand(&mut self, ty: Type) -> Value {
        self.operand_where(ty, |_| true)
    }

    /// Memory, full of random lanes at first, whose last contents are checked.
    pub fn watched(&mut self, ty: Type) -> Value {
        let lanes = self.lanes(ty, |_| true);
        let address = self.place(ty, &lanes);
        let offset = self.suite_memory.len() - ty.bytes(64) as usize;
        self.outcomes.push(Outcome { function: self.id, offset, ty, tolerance: self.tolerance });
        address
    }

    pub fn keep(&mut self, mut value: Value) {
        let ty = self.b.ty(value);
        if ty.is_bool() {
            let op = self.random.choice([CastOp::Sext, CastOp::Zext]).unwrap();
            value = self.b.cast(op, value, ty.with_element(self.random.choice(INTS).unwrap()));
        }
        let address = self.watched(self.b.ty(value));
        self.b.store(address, value, self.b.ty(value).bits() / 8);
    }

    /// Keeps the result of one instruction.
    pub fn keep_op(&mut self, op: Op, ty: Type, args: &[Value]) {
        let result = self.b.emit(op, ty, args);
        self.keep(result);
    }
}

/// What the interpreter left in memory.
pub struct Expectation {
    memory: Vec<u8>,
    outcomes: Vec<Outcome>,
}

impl Expectation {
    pub fn size(&self) -> usize {
        self.memory.len()
    }

    pub fn check(&self, module: &Module, memory: &[u8], seed: u64) {
        let mut report = String::new();
        for &Outcome { function, offset, ty, tolerance } in &self.outcomes {
            let lanes = |memory: &[u8]| -> Vec<u64> {
                let lanes =
                    memory[offset..][..ty.bytes(64) as usize].chunks(ty.bits() as usize / 8);
                lanes
                    .map(|bytes| bytes.iter().rfold(0, |raw, &byte| raw << 8 | u64::from(byte)))
                    .collect()
            };
            let agree = |(&expected, &actual): (&u64, &u64)| {
                let [a, b] = [expected, actual].map(|raw| eval::float_from_bits(ty, raw));
                expected == actual
                    || ty.is_float()
                        && (a.is_nan() && b.is_nan() || (a - b).abs() < tolerance * a.abs())
            };
            let expected = lanes(&self.memory);
            let actual = lanes(memory);
            if let Some(lane) = expected.iter().zip(&actual).position(|pair| !agree(pair)) {
                let expected = expected[lane];
                let actual = actual[lane];
                let function = &module.functions[function];
                report +=
                    &format!("lane {lane} is {actual:#x}, not {expected:#x}, in {function}\n");
            }
        }
        assert!(report.is_empty(), "seed {seed}:\n{report}");
    }
}
