//! Brings a kernel its arguments and its constant data.
//!
//! The host lays the arguments out in one block. Push constants hold the words of it that the kernel
//! reads, as far as they fit. Only if more are needed, or one is found by an index, is the block copied
//! to the device.

use manylane_analysis::constant_offset;
use manylane_ir::abi::ArgumentLayout;
use manylane_ir::{
    AddressSpace, Builder, FuncId, Function, Module, Op, ParamKind, SecondaryMap, Type, Value,
};
use manylane_opt::{Replacements, move_globals, remove_dead_code};
use manylane_target::VulkanProfile;
use serde::{Deserialize, Serialize};

use crate::bits::{self, width};
use crate::expand;

/// `[position]`: a word of the push constants. The position is a constant.
pub const PUSHED: &str = "pure.pushed";

const POINTER: Type = Type::ptr(AddressSpace::Constant);

/// How the arguments reach a shader.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Arguments {
    /// Where each parameter lies in the block, as in an [`ArgumentLayout`].
    pub offsets: Vec<u32>,
    /// Where the block holds the address of the [`Constants`].
    pub constants_offset: u32,
    /// Where it holds its own address on the device, if it has to be copied there.
    pub own_offset: Option<u32>,
    /// A multiple of 4.
    pub size: u32,
    /// The word of the block that each push constant is.
    pub pushed: Vec<u32>,
}

/// The constant variables that a shader reads, which lie in one buffer.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Constants {
    pub bytes: Vec<u8>,
    pub align: u32,
    /// The places of the pointers among the bytes. The buffer's address is to be added to each.
    pub pointers: Vec<u64>,
}

impl Constants {
    /// The bytes, as they are to lie at this address.
    pub fn at(&self, address: u64) -> Vec<u8> {
        let mut bytes = self.bytes.clone();
        for &place in &self.pointers {
            let pointer = bytes[place as usize..].first_chunk_mut().expect("it lies within");
            *pointer = u64::from_le_bytes(*pointer).wrapping_add(address).to_le_bytes();
        }
        bytes
    }
}

pub fn pass(
    module: &mut Module,
    kernel: FuncId,
    profile: &VulkanProfile,
) -> (Arguments, Constants) {
    let function = &mut module.functions[kernel];
    let interface = function.kernel.take().expect("it is a kernel");
    let ArgumentLayout { offsets, size } = ArgumentLayout::of(&interface);
    let constants_offset = size.next_multiple_of(8);
    let own_offset = constants_offset + 8;

    // At first the block is the one parameter, and every argument is loaded from it.
    let params = std::mem::take(&mut function[Function::ENTRY].params);
    let block = function.add_param(Function::ENTRY, POINTER);
    let mut replacements = Replacements::default();
    prepend(function, |b| {
        for ((&param, described), &offset) in params.iter().zip(&interface.params).zip(&offsets) {
            let ty = b.ty(param);
            let value = match described.kind {
                ParamKind::Aggregate { .. } | ParamKind::Image(..) => {
                    b.ptr_add_imm(block, offset.into())
                }
                _ => {
                    let bytes = width(ty.element());
                    let offsets = (offset..).step_by(bytes as usize).take(ty.lanes.into());
                    let lanes: Vec<_> =
                        offsets.map(|it| load(b, block, it, ty.element())).collect();
                    b.concat(&lanes)
                }
            };
            replacements.insert(param, value);
        }
    });
    replacements.apply(function);
    let constants = gather_constants(module, |b| load(b, block, constants_offset, POINTER));
    let function = &mut module.functions[kernel];
    expand(function, |b, inst| {
        let [vector, lane] = b.function[inst].args[..] else { return None };
        let lane = b.function.as_constant(lane).filter(|_| b.function[inst].op == Op::Extract)?;
        let parts = &b.function[vector];
        let is_of_scalars = parts.op == Op::Concat && parts.args.len() == parts.ty.lanes.into();
        parts.args.get(lane as usize).copied().filter(|_| is_of_scalars)
    });
    remove_dead_code(function);

    let mut pushed = Pushed { words: Vec::new(), room: profile.push_constant_bytes / 4 - 2 };
    expand(function, |b, inst| {
        let ty = b.ty(inst);
        let &pointer = b.function[inst].args.first()?;
        let (base, offset) = constant_offset(b.function, pointer);
        let offset = u32::try_from(offset).ok().filter(|&offset| offset < own_offset)?;
        let is_read = matches!(b.function[inst].op, Op::Load(_)) && base == block;
        let is_aligned = is_read && !ty.is_vector() && offset.is_multiple_of(width(ty));
        (is_aligned && pushed.has_room(offset, ty)).then(|| pushed.read(b, offset, ty))
    });
    remove_dead_code(function);

    let blocks = manylane_ir::cfg::reverse_postorder(function);
    let is_copied = blocks.into_iter().any(|it| function.uses_in(it).any(|used| used == block));
    function[Function::ENTRY].params.clear();
    if is_copied {
        let address = prepend(function, |b| pushed.read(b, own_offset, POINTER));
        function.map_uses(|value| if value == block { address } else { value });
    }
    let own = is_copied.then_some(own_offset);
    let size = own_offset + 8;
    (
        Arguments { offsets, constants_offset, own_offset: own, size, pushed: pushed.words },
        constants,
    )
}

/// Writes instructions at the start of a function.
fn prepend<T>(function: &mut Function, write: impl FnOnce(&mut Builder) -> T) -> T {
    let rest = std::mem::take(&mut function[Function::ENTRY].insts);
    let written = write(&mut Builder::new(function, Function::ENTRY));
    function[Function::ENTRY].insts.extend(rest);
    written
}

fn load(b: &mut Builder, block: Value, offset: u32, ty: Type) -> Value {
    let place = b.ptr_add_imm(block, offset.into());
    b.load(ty, place, width(ty))
}

/// The words of the block that have been made push constants.
struct Pushed {
    words: Vec<u32>,
    /// How many there may be, before the block's own address.
    room: u32,
}

impl Pushed {
    fn has_room(&self, offset: u32, ty: Type) -> bool {
        let wanted = offset / 4..(offset + width(ty)).div_ceil(4);
        let new = wanted.filter(|word| !self.words.contains(word)).count();
        self.words.len() + new <= self.room as usize
    }

    fn read(&mut self, b: &mut Builder, offset: u32, ty: Type) -> Value {
        bits::from_words(b, offset, ty, |b, word| {
            let position = self.words.iter().position(|&it| it == word).unwrap_or_else(|| {
                self.words.push(word);
                self.words.len() - 1
            });
            let position = b.int(Type::I32, position as i64);
            b.emit(Op::Native(PUSHED.into()), Type::I32, &[position])
        })
    }
}

fn gather_constants(module: &mut Module, start: impl Fn(&mut Builder) -> Value) -> Constants {
    let mut constants = Constants { align: 1, ..Constants::default() };
    let mut offsets = SecondaryMap::new();
    for (id, global) in module.globals.iter().filter(|(_, it)| it.space != AddressSpace::Local) {
        let offset = constants.bytes.len().next_multiple_of(global.align as usize);
        offsets[id] = Some(offset as u64);
        constants.bytes.resize(offset, 0);
        constants.bytes.extend(&global.initial);
        constants.bytes.resize(offset + global.size.max(1) as usize, 0);
        constants.align = constants.align.max(global.align);
    }
    for (id, global) in &module.globals {
        for relocation in &global.relocations {
            let [own, target] =
                [id, relocation.target].map(|it| offsets[it].expect("both are constants"));
            let place = own + relocation.offset;
            let pointer = target.wrapping_add_signed(relocation.addend);
            constants.bytes[place as usize..][..8].copy_from_slice(&pointer.to_le_bytes());
            constants.pointers.push(place);
        }
    }
    move_globals(module, &offsets, start);
    constants
}
