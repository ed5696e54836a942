//! An interpreter for the PTX that Manylane writes.
//!
//! All state spaces lie in one range of addresses, so converting a pointer changes nothing. A
//! block's shared memory and a thread's stack each have a window there. Parameters are on the stack.

mod arithmetic;
mod block;
mod parse;
mod thread;

use std::collections::HashMap;
use std::ops::Range;

use manylane_ir::Type;

pub use self::block::Launch;

const SHARED_WINDOW: u64 = 0x1000_0000;
const STACK_WINDOW: u64 = 0x2000_0000;
const WINDOW_BYTES: u64 = 0x1000_0000;

/// Where dynamic shared memory starts, which is well past all that is static.
const DYNAMIC_SHARED_OFFSET: usize = 64 << 10;

/// A module with one kernel.
#[derive(Default)]
pub struct Program {
    pub functions: HashMap<String, Function>,
    pub entry: String,
    pub most_threads: u32,
    pub static_shared_bytes: usize,
}

#[derive(Default)]
pub struct Function {
    /// Where each lies in the frame.
    pub params: Vec<Range<usize>>,
    result: Range<usize>,
    frame_bytes: usize,
    register_count: usize,
    code: Vec<Instruction>,
    /// The places in `code` that each label or table of labels names.
    labels: HashMap<String, Vec<usize>>,
}

/// Such as `@!%p1 cvt.rn.f32.s16 %r5, %rs1;`.
struct Instruction {
    guard: Option<Guard>,
    /// `cvt`
    name: String,
    /// `rn`
    modifiers: Vec<String>,
    /// `f32` and `s16`
    types: Vec<Number>,
    operands: Vec<Operand>,
}

impl Instruction {
    fn has(&self, modifier: &str) -> bool {
        self.modifiers.iter().any(|it| it == modifier)
    }
}

struct Guard {
    predicate: Operand,
    wanted: bool,
}

/// One of PTX's types. A pair such as `f16x2` has two lanes.
#[derive(Clone, Copy)]
struct Number {
    ty: Type,
    is_signed: bool,
}

impl Number {
    /// The value as a register holds it.
    fn extend(self, bits: u64) -> u64 {
        let spare = 64 - self.ty.bits() * u32::from(self.ty.lanes);
        if self.is_signed {
            ((bits << spare) as i64 >> spare) as u64
        } else {
            bits << spare >> spare
        }
    }
}

#[derive(Clone)]
enum Operand {
    Register(usize),
    Constant(u64),
    /// A variable in the frame.
    Frame(Range<usize>),
    /// Such as `%tid.x`: the place of its name in [`SPECIAL_REGISTERS`], and an axis.
    Special {
        register: usize,
        axis: usize,
    },
    /// `[base+offset]`
    Address {
        base: Box<Operand>,
        offset: u64,
    },
    /// `{a, b}` or `(a, b)`
    List(Vec<Operand>),
    /// A label or a function.
    Name(String),
}

const SPECIAL_REGISTERS: [&str; 4] = ["%tid", "%ntid", "%ctaid", "%nctaid"];
