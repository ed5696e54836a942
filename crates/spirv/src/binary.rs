//! The framing of a module: its header, and its stream of instructions.

use rustc_hash::FxHashMap;
use spirv::{AddressingModel, Decoration, MemoryModel, Op};

use crate::{Error, Result, ensure, error};

const HEADER_WORDS: usize = 5;
/// The largest module, in bytes.
const MAX_BYTES: usize = 64 << 20;
const LAST_VERSION: u32 = 0x0001_0600;

/// A name for a type, value or anything else.
pub type Id = u32;

/// A module that splits into whole instructions, and is meant for OpenCL.
#[derive(Clone, Debug)]
pub struct Binary {
    words: Vec<u32>,
    /// The opcode and first word of each instruction.
    starts: Vec<(Op, u32)>,
    address_bits: u32,
}

/// One instruction.
#[derive(Clone, Copy)]
pub struct Instruction<'a> {
    pub op: Op,
    pub operands: &'a [u32],
    word: u32,
}

impl Instruction<'_> {
    /// Says where an error arose.
    pub fn locate(self, error: Error) -> Error {
        error!("Op{:?} at byte {:#x}: {error}", self.op, self.word * 4)
    }
}

/// The error for an instruction that no rule matches.
pub fn unknown_form() -> Error {
    error!("this instruction is not supported, or has the wrong operands")
}

/// A literal string, and the operands after it.
pub fn string(words: &[u32]) -> Result<(String, &[u32])> {
    let bytes = words.iter().flat_map(|word| word.to_le_bytes());
    let bytes: Vec<_> = bytes.take_while(|&byte| byte != 0).collect();
    let rest = words.get(bytes.len() / 4 + 1..).ok_or_else(|| error!("a string has no end"))?;
    Ok((String::from_utf8_lossy(&bytes).into(), rest))
}

/// Whether some bytes start as SPIR-V does, which no source text can.
pub fn is_spirv(bytes: &[u8]) -> bool {
    let magic = spirv::MAGIC_NUMBER;
    bytes.starts_with(&magic.to_le_bytes()) || bytes.starts_with(&magic.to_be_bytes())
}

impl Binary {
    /// Reads a module of either byte order.
    pub fn parse(bytes: &[u8]) -> Result<Binary> {
        let (chunks, ragged) = bytes.as_chunks();
        ensure!(is_spirv(bytes), "this is not a SPIR-V binary");
        let little_endian = chunks[0] == spirv::MAGIC_NUMBER.to_le_bytes();
        let read = if little_endian { u32::from_le_bytes } else { u32::from_be_bytes };
        ensure!(ragged.is_empty() && chunks.len() > HEADER_WORDS, "the module is cut short");
        ensure!(bytes.len() <= MAX_BYTES, "the module is over {} MiB", MAX_BYTES >> 20);
        let words: Vec<_> = chunks.iter().map(|&chunk| read(chunk)).collect();
        let [_, major, minor, _] = words[1].to_be_bytes();
        ensure!(major == 1 && words[1] <= LAST_VERSION, "SPIR-V {major}.{minor} is not supported");

        let mut starts = Vec::new();
        let mut at = HEADER_WORDS;
        while let Some(&first) = words.get(at) {
            let length = (first >> 16) as usize;
            let code = first & 0xffff;
            let byte = at * 4;
            let op = Op::from_u32(code).filter(|_| length > 0);
            starts.push((
                op.ok_or_else(|| error!("byte {byte:#x} starts no instruction"))?,
                at as u32,
            ));
            at += length;
        }
        ensure!(at == words.len(), "the module is cut short");
        let mut binary = Binary { words, starts, address_bits: 0 };
        binary.address_bits = binary.read_memory_model()?;
        Ok(binary)
    }

    fn read_memory_model(&self) -> Result<u32> {
        let Some(&[addressing, model]) = self.find(Op::MemoryModel).next() else {
            return Err(error!("the module has no memory model"));
        };
        ensure!(
            model == MemoryModel::OpenCL as u32,
            "the module is a shader, not an OpenCL kernel"
        );
        match AddressingModel::from_u32(addressing) {
            Some(AddressingModel::Physical32) => Ok(32),
            Some(AddressingModel::Physical64) => Ok(64),
            _ => Err(error!("the addressing model must be Physical32 or Physical64")),
        }
    }

    /// The width of the module's pointers.
    pub fn address_bits(&self) -> u32 {
        self.address_bits
    }

    /// The size in bytes of the specialization constant with this `SpecId`, if there is one.
    pub fn specialization_size(&self, number: u32) -> Option<usize> {
        let wanted = [Decoration::SpecId as u32, number];
        let id = self.find(Op::Decorate).find(|operands| operands.get(1..) == Some(&wanted))?[0];
        let mut widths = FxHashMap::default();
        self.instructions().find_map(|instruction| match (instruction.op, instruction.operands) {
            (Op::TypeInt | Op::TypeFloat, &[ty, bits, ..]) => widths.insert(ty, bits).and(None),
            (Op::SpecConstantTrue | Op::SpecConstantFalse, &[_, result]) if result == id => Some(1),
            (Op::SpecConstant, &[ty, result, ..]) if result == id => {
                widths.get(&ty).map(|bits| *bits as usize / 8)
            }
            _ => None,
        })
    }

    fn find(&self, op: Op) -> impl Iterator<Item = &[u32]> {
        self.instructions().filter(move |found| found.op == op).map(|found| found.operands)
    }

    pub(crate) fn instructions(&self) -> impl Iterator<Item = Instruction<'_>> {
        self.starts.iter().map(|&(op, word)| {
            let words = &self.words[word as usize..];
            Instruction { op, operands: &words[1..(words[0] >> 16) as usize], word }
        })
    }
}
