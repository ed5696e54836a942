//! The fields of images become parameters, so that pixels are as well known as any buffer.

use manylane_ir::abi::ArgumentLayout;
use manylane_ir::{Function, Kernel, Op, ParamKind};

use crate::edit::rewrite;

/// Replaces each load from an image's descriptor with a new parameter. Returns where each of those
/// lies in the argument block.
pub fn take_fields(function: &mut Function, interface: &Kernel) -> Vec<u32> {
    let descriptors: Vec<_> = (interface.params.iter().zip(ArgumentLayout::of(interface).offsets))
        .zip(function.params().to_vec())
        .filter(|((param, _), _)| matches!(param.kind, ParamKind::Image(..)))
        .map(|((_, offset), value)| (value, offset))
        .collect();
    let mut offsets = Vec::new();
    if descriptors.is_empty() {
        return offsets;
    }
    rewrite(function, |b, inst| {
        let function = &mut *b.function;
        let (Op::Load(_), &[address]) = (&function[inst].op, &function[inst].args[..]) else {
            return None;
        };
        let (image, field) = match (&function[address].op, &function[address].args[..]) {
            (Op::PtrAdd, &[image, field]) => (image, function.as_constant(field)? as u32),
            _ => (address, 0),
        };
        let &(_, start) = descriptors.iter().find(|&&(descriptor, _)| descriptor == image)?;
        offsets.push(start + field);
        let param = function.add_param(Function::ENTRY, function.ty(inst));
        function.pointer_facts[param] = function.pointer_facts[inst];
        Some(param)
    });
    offsets
}
