//! Runs one thread until it needs the others.

use std::ops::Range;

use cudarc::driver::sys::CUresult::{self, *};

use manylane_ir::Type;

use super::arithmetic::evaluate;
use super::{
    DYNAMIC_SHARED_OFFSET, Function, Instruction, Operand, Program, SHARED_WINDOW, STACK_WINDOW,
    WINDOW_BYTES,
};
use crate::memory::Memory;
use crate::{Result, require};

/// No variable is aligned further.
const FRAME_ALIGN: usize = 256;

/// A thread lets others run after so many instructions, since it may be waiting for one.
const TIME_SLICE: u32 = 1000;

/// What a register or a stack holds before it is written.
const JUNK: u64 = 0xcdcd_cdcd_cdcd_cdcd;

/// What the threads of a block have in common.
pub struct Surroundings<'a> {
    pub program: &'a Program,
    pub memory: &'a mut Memory,
    pub shared: Vec<u8>,
    /// How many instructions they have run.
    pub steps: u64,
}

pub struct Thread<'a> {
    /// The values of [`SPECIAL_REGISTERS`](super::SPECIAL_REGISTERS).
    special: [[u32; 3]; 4],
    /// Empty once it has ended.
    frames: Vec<Frame<'a>>,
    stack: Vec<u8>,
    /// The carry or borrow of the last instruction that kept one.
    carry: bool,
    /// The instruction for which it needs other threads.
    pub waits_at: Option<&'a Instruction>,
    /// A hash of the way that it has come since a barrier. Threads with equal ones are together.
    pub path: u64,
}

struct Frame<'a> {
    function: &'a Function,
    next: usize,
    registers: Vec<u64>,
    start: usize,
    /// Where on the stack the caller wants the result.
    result: usize,
}

pub fn unknown(instruction: &Instruction) -> CUresult {
    eprintln!("the stand-in lacks `{}` with {:?}", instruction.name, instruction.modifiers);
    CUDA_ERROR_ILLEGAL_INSTRUCTION
}

impl<'a> Thread<'a> {
    pub fn new(kernel: &'a Function, arguments: &[Vec<u8>], special: [[u32; 3]; 4]) -> Thread<'a> {
        let mut thread = Thread {
            special,
            frames: Vec::new(),
            stack: Vec::new(),
            carry: false,
            waits_at: None,
            path: 0,
        };
        thread.enter(kernel, arguments, 0);
        thread
    }

    pub fn has_ended(&self) -> bool {
        self.frames.is_empty()
    }

    fn frame(&mut self) -> &mut Frame<'a> {
        self.frames.last_mut().expect("the thread runs")
    }

    fn enter(&mut self, function: &'a Function, arguments: &[Vec<u8>], result: usize) {
        let start = self.stack.len().next_multiple_of(FRAME_ALIGN);
        self.stack.resize(start + function.frame_bytes, JUNK as u8);
        for (param, bytes) in function.params.iter().zip(arguments) {
            self.stack[start..][param.clone()].copy_from_slice(bytes);
        }
        let registers = vec![JUNK; function.register_count];
        self.frames.push(Frame { function, next: 0, registers, start, result });
    }

    pub fn read(&self, operand: &Operand) -> u64 {
        let frame = self.frames.last().expect("the thread runs");
        match *operand {
            Operand::Register(number) => frame.registers[number],
            Operand::Constant(value) => value,
            Operand::Frame(ref place) => STACK_WINDOW + (frame.start + place.start) as u64,
            Operand::Special { register, axis } => self.special[register][axis].into(),
            Operand::Address { ref base, offset } => self.read(base).wrapping_add(offset),
            Operand::List(_) | Operand::Name(_) => panic!("the operand is not one value"),
        }
    }

    pub fn write(&mut self, operand: &Operand, value: u64) {
        let Operand::Register(number) = *operand else { panic!("only a register is written") };
        self.frame().registers[number] = value;
    }

    /// Runs until it ends or waits, or its time is up.
    pub fn run(&mut self, around: &mut Surroundings<'a>) -> Result {
        for _ in 0..TIME_SLICE {
            if self.has_ended() || self.waits_at.is_some() {
                break;
            }
            let frame = self.frame();
            let instruction = &frame.function.code[frame.next];
            frame.next += 1;
            around.steps += 1;
            let guard = instruction.guard.as_ref();
            if guard.is_none_or(|guard| (self.read(&guard.predicate) & 1 == 1) == guard.wanted) {
                self.execute(instruction, around)?;
            }
        }
        Ok(())
    }

    fn execute(&mut self, instruction: &'a Instruction, around: &mut Surroundings<'a>) -> Result {
        use Operand::{List, Name};
        match (&*instruction.name, &instruction.operands[..]) {
            ("bra", [Name(label)]) => self.jump(label, 0),
            ("brx", [index, Name(table)]) => self.jump(table, self.read(index) as u32 as usize),
            ("call", [Name(callee), List(arguments)]) => self.call(around, callee, arguments, &[]),
            ("call", [List(result), Name(callee), List(arguments)]) => {
                self.call(around, callee, arguments, result)
            }
            ("ret", []) => {
                let Frame { function, start, result, .. } = self.frames.pop().expect("it runs");
                let Range { start: first, end } = function.result;
                self.stack.copy_within(start + first..start + end, result);
                self.stack.truncate(start);
            }
            ("exit", []) => self.frames.clear(),
            ("trap", []) => return Err(CUDA_ERROR_LAUNCH_FAILED),
            ("bar" | "barrier" | "activemask" | "shfl" | "vote", _) => {
                self.waits_at = Some(instruction)
            }
            // Threads take turns, so every access is in order already.
            ("fence" | "membar" | "prefetch", _) => {}
            ("isspacep", [result, address]) => {
                let is_in = instruction.has(space_of(self.read(address)));
                self.write(result, is_in.into());
            }
            ("ld", [results, address]) => self.load(instruction, around, results, address)?,
            ("st", [address, values]) => self.store(instruction, around, address, values)?,
            ("atom", [result, address, sources @ ..]) => {
                self.atomic(instruction, around, result, address, sources)?
            }
            ("mov", [List(parts), whole]) => {
                let width = instruction.types[0].ty.bits() as usize / parts.len();
                let whole = self.read(whole);
                parts
                    .iter()
                    .enumerate()
                    .for_each(|(at, part)| self.write(part, whole >> (at * width)));
            }
            ("mov", [whole, List(parts)]) => {
                let width = instruction.types[0].ty.bits() as usize / parts.len();
                let join = |high: u64, part| high << width | self.read(part) & ((1 << width) - 1);
                self.write(whole, parts.iter().rev().fold(0, join));
            }
            (name, [result, a, b]) if instruction.has("cc") || matches!(name, "addc" | "subc") => {
                let ty = instruction.types[0].ty;
                let [a, b] = [a, b].map(|operand| i128::from(ty.wrap(self.read(operand))));
                let b = b + i128::from(self.carry && name.ends_with('c'));
                let exact = if name.starts_with("add") { a + b } else { a - b };
                self.carry = exact >> ty.bits() != 0;
                self.write(result, exact as u64);
            }
            (_, [result, sources @ ..]) => {
                let values =
                    std::array::from_fn(|at| sources.get(at).map_or(0, |it| self.read(it)));
                let value = evaluate(instruction, values).ok_or_else(|| unknown(instruction))?;
                self.write(result, value);
            }
            _ => return Err(unknown(instruction)),
        }
        Ok(())
    }

    fn jump(&mut self, label: &str, index: usize) {
        let frame = self.frame();
        let step = (frame.next as u64) << 32 | frame.function.labels[label][index] as u64;
        frame.next = step as u32 as usize;
        self.path = (self.path ^ step).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29);
    }

    fn call(
        &mut self,
        around: &Surroundings<'a>,
        name: &str,
        args: &[Operand],
        result: &[Operand],
    ) {
        let start = self.frame().start;
        let place = |operand: &Operand| match operand {
            Operand::Frame(place) => start + place.start..start + place.end,
            _ => panic!("arguments are passed as parameters"),
        };
        let arguments: Vec<_> = args.iter().map(|arg| self.stack[place(arg)].to_vec()).collect();
        let result = result.first().map_or(0, |result| place(result).start);
        self.enter(&around.program.functions[name], &arguments, result);
    }

    /// The memory that an instruction reaches for so many values.
    fn bytes<'b>(
        &'b mut self,
        instruction: &Instruction,
        around: &'b mut Surroundings,
        address: &Operand,
        count: usize,
    ) -> Result<&'b mut [u8]> {
        let address = self.read(address);
        let size = count * instruction.types[0].ty.bytes(64) as usize;
        require(address.is_multiple_of(size as u64), CUDA_ERROR_MISALIGNED_ADDRESS)?;
        let space = space_of(address);
        let is_other = |&other: &&str| other != space && instruction.has(other);
        require(
            !["global", "shared", "local"].iter().any(is_other),
            CUDA_ERROR_INVALID_ADDRESS_SPACE,
        )?;
        let offset = (address % WINDOW_BYTES) as usize;
        let unused = around.program.static_shared_bytes.next_multiple_of(16)..DYNAMIC_SHARED_OFFSET;
        let window = match space {
            "local" => &mut self.stack,
            "shared" if unused.contains(&offset) => return Err(CUDA_ERROR_ILLEGAL_ADDRESS),
            "shared" => &mut around.shared,
            _ => return around.memory.bytes(address, size),
        };
        window.get_mut(offset..offset + size).ok_or(CUDA_ERROR_ILLEGAL_ADDRESS)
    }

    fn load(
        &mut self,
        instruction: &Instruction,
        around: &mut Surroundings,
        results: &Operand,
        address: &Operand,
    ) -> Result {
        let results = each(results);
        let bytes = self.bytes(instruction, around, address, results.len())?.to_vec();
        for (result, bytes) in results.iter().zip(bytes.chunks(bytes.len() / results.len())) {
            self.write(result, instruction.types[0].extend(from_bytes(bytes)));
        }
        Ok(())
    }

    fn store(
        &mut self,
        instruction: &Instruction,
        around: &mut Surroundings,
        address: &Operand,
        values: &Operand,
    ) -> Result {
        let values: Vec<_> = each(values).iter().map(|value| self.read(value)).collect();
        let bytes = self.bytes(instruction, around, address, values.len())?;
        let width = bytes.len() / values.len();
        for (bytes, value) in bytes.chunks_mut(width).zip(values) {
            bytes.copy_from_slice(&value.to_le_bytes()[..width]);
        }
        Ok(())
    }

    fn atomic(
        &mut self,
        instruction: &Instruction,
        around: &mut Surroundings,
        result: &Operand,
        address: &Operand,
        sources: &[Operand],
    ) -> Result {
        let number = instruction.types[0];
        let old = number.extend(from_bytes(self.bytes(instruction, around, address, 1)?));
        let operand = number.extend(self.read(&sources[0]));
        let operation =
            ["add", "and", "or", "xor", "min", "max"].into_iter().find(|it| instruction.has(it));
        let new = match operation {
            None if instruction.has("exch") => Some(operand),
            None if instruction.has("cas") && old == operand => Some(self.read(&sources[1])),
            None => instruction.has("cas").then_some(old),
            Some(name) => {
                let plain = Instruction {
                    guard: None,
                    name: name.to_owned(),
                    // This instruction flushes subnormal singles unasked.
                    modifiers: Vec::from_iter((number.ty == Type::F32).then(|| "ftz".to_owned())),
                    types: vec![number],
                    operands: Vec::new(),
                };
                evaluate(&plain, [old, operand, 0, 0])
            }
        };
        let new = Operand::Constant(new.ok_or_else(|| unknown(instruction))?);
        self.store(instruction, around, address, &new)?;
        self.write(result, old);
        Ok(())
    }
}

fn space_of(address: u64) -> &'static str {
    match address - address % WINDOW_BYTES {
        SHARED_WINDOW => "shared",
        STACK_WINDOW => "local",
        _ => "global",
    }
}

fn each(operand: &Operand) -> &[Operand] {
    match operand {
        Operand::List(operands) => operands,
        _ => std::slice::from_ref(operand),
    }
}

fn from_bytes(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |high, &byte| high << 8 | u64::from(byte))
}
