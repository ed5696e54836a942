//! Lays out a block's local memory.
//!
//! Variables are *static*: the GPU's assembler places them. The rest is one *pool*, whose size the
//! launch gives. It holds the `local` arguments, and before them any variables that did not fit.

use manylane_ir::abi::BLOCK_ALIGN;
use manylane_ir::{
    AddressSpace, ArgumentFacts, BinaryOp, Builder, FuncId, Function, Global, GlobalData,
    LaunchFacts, Module, Op, ParamKind, PrimaryMap, SecondaryMap, Type, Value,
};
use manylane_opt::{Replacements, drop_unreached, move_globals};

use crate::Hardware;
use crate::offsets::ACCESS_BYTES;

/// The most static local memory that a kernel may have.
pub const STATIC_LOCAL_BYTES: u64 = 48 << 10;

fn pool(globals: &mut PrimaryMap<Global, GlobalData>) -> Global {
    let pool = GlobalData::new("__local_pool", AddressSpace::Local, 0, BLOCK_ALIGN);
    let known = globals.iter().find(|(_, data)| data.imported && data.name == pool.name);
    known.map(|(id, _)| id).unwrap_or_else(|| globals.push(GlobalData { imported: true, ..pool }))
}

/// The bytes of local memory that a kernel's arguments take, if that is known.
pub fn argument_bytes(kernel: &Function) -> Option<u64> {
    let is_local = |&&param: &&Value| kernel.param_kind(param) == Some(ParamKind::Local);
    let sizes = kernel.params().iter().filter(is_local).map(|&it| kernel.pointer_facts[it].size);
    sizes.map(|size| Some(size?.next_multiple_of(BLOCK_ALIGN.into()))).sum()
}

/// How much more local memory a block can be given, beside its `argument_bytes`.
pub fn spare_bytes(module: &Module, argument_bytes: Option<u64>, hardware: &Hardware) -> u64 {
    let variables = module.globals.values().filter(|data| data.space == AddressSpace::Local);
    let taken: u64 = variables.map(|data| data.size.next_multiple_of(ACCESS_BYTES.into())).sum();
    argument_bytes.map_or(0, |bytes| hardware.local_bytes.saturating_sub(taken + bytes))
}

/// Adds a variable of so many bytes, if they fit in what is left of some spare `room`.
pub fn take_room(
    globals: &mut PrimaryMap<Global, GlobalData>,
    room: &mut u64,
    bytes: u64,
) -> Option<Global> {
    let bytes = bytes.next_multiple_of(ACCESS_BYTES.into());
    *room = room.checked_sub(bytes)?;
    let name = format!("__spare_{}", globals.len());
    Some(globals.push(GlobalData::new(name, AddressSpace::Local, bytes, ACCESS_BYTES)))
}

/// Turns each parameter that points to local memory into a 32-bit offset into the pool, in units of
/// [`BLOCK_ALIGN`].
pub fn pool_parameters(module: &mut Module, kernel: FuncId, facts: &mut LaunchFacts) {
    let function = &mut module.functions[kernel];
    let mut interface = function.kernel.take().expect("it is a kernel");
    let body = std::mem::take(&mut function[Function::ENTRY].insts);
    let mut replacements = Replacements::default();
    for (index, param) in interface.params.iter_mut().enumerate() {
        if param.kind != ParamKind::Local {
            continue;
        }
        param.kind = ParamKind::Value { size: 4 };
        if let Some(known) = facts.arguments.get_mut(index) {
            *known = ArgumentFacts::Unknown;
        }
        let pool = pool(&mut module.globals);
        let units = function.add_value(Op::Param, Type::I32, &[], function.span);
        let pointer = std::mem::replace(&mut function[Function::ENTRY].params[index], units);
        let mut b = Builder::new(function, Function::ENTRY);
        let start = b.emit(Op::GlobalAddress(pool), b.ty(pointer), &[]);
        let offset = b.binary_imm(BinaryOp::Mul, units, BLOCK_ALIGN.into());
        replacements.insert(pointer, b.ptr_add(start, offset));
    }
    function[Function::ENTRY].insts.extend(body);
    function.kernel = Some(interface);
    replacements.apply(function);
}

/// Moves all local variables to the start of the pool if they are too large to be static, and
/// returns their bytes there. A kernel that keeps to the limit may pass it by our padding, and by
/// the memory of its collectives.
pub fn pool_variables(module: &mut Module) -> u32 {
    let mut offsets = SecondaryMap::<Global, Option<u64>>::new();
    let mut end = 0_u64;
    for (id, data) in &module.globals {
        if data.space == AddressSpace::Local && !data.imported {
            end = end.next_multiple_of(data.align.into());
            offsets[id] = Some(end);
            end += data.size.max(1);
        }
    }
    if end <= STATIC_LOCAL_BYTES {
        return 0;
    }
    let pool = pool(&mut module.globals);
    move_globals(module, &offsets, |b| {
        b.emit(Op::GlobalAddress(pool), Type::ptr(AddressSpace::Local), &[])
    });
    drop_unreached(module);
    end.try_into().unwrap_or(u32::MAX)
}
