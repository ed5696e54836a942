//! Moves variables into one block of memory.

use manylane_ir::{Builder, CastOp, Function, Global, Module, Op, SecondaryMap, Type, Value};

/// Makes each function find the variables that have `offsets` in the block whose address `start`
/// yields.
pub fn move_globals(
    module: &mut Module,
    offsets: &SecondaryMap<Global, Option<u64>>,
    start: impl Fn(&mut Builder) -> Value,
) {
    for function in module.functions.values_mut() {
        let mut moved = SecondaryMap::new();
        let addresses = function.instructions().filter_map(|value| match function[value].op {
            Op::GlobalAddress(global) => Some((value, function.ty(value), offsets[global]?)),
            _ => None,
        });
        let addresses: Vec<_> = addresses.collect();
        let rest = std::mem::take(&mut function[Function::ENTRY].insts);
        for (value, ty, offset) in addresses {
            let mut b = Builder::new(function, Function::ENTRY);
            let start = start(&mut b);
            let offset = b.int(Type::int(module.address_bits), offset as i64);
            let address = b.ptr_add(start, offset);
            let is_in_space = ty == b.ty(address);
            moved[value] =
                Some(if is_in_space { address } else { b.cast(CastOp::Space, address, ty) });
        }
        function[Function::ENTRY].insts.extend(rest);
        for block in function.blocks.values_mut() {
            block.insts.retain(|&value| moved[value].is_none());
        }
        function.map_uses(|value| moved[value].unwrap_or(value));
    }
}
