//! Keeps what the built-in library knows and then forgets, by marks that outlast inlining.

use manylane_ir::cfg::reverse_postorder;
use manylane_ir::debug::as_stop;
use manylane_ir::{Block, Function, Module, Op, Span, Terminator, Type, Value};

/// `[flags]`: those of the next barrier. On this device every barrier orders all memory.
pub(crate) const FLAGS: &str = "flags";

/// `[is_inside, image, coordinates]` of a pixel that is to be written. One outside is dropped.
pub(crate) const PIXEL: &str = "pixel";

/// `[number]`: what a private variable holds before it is written.
pub(crate) const UNWRITTEN: &str = "pure.unwritten";

/// `[is_written]` of a value that is about to matter.
pub(crate) const WRITTEN: &str = "written";

/// A debugger's stops would hide from the checks where each variable's address goes.
pub(crate) fn drop_stops(module: &mut Module) {
    for Function { blocks, values, .. } in module.functions.values_mut() {
        for block in blocks.values_mut() {
            block.insts.retain(|&inst| as_stop(&values[inst].op).is_none());
        }
    }
    module.debug = None;
}

pub(crate) fn mark_library(module: &mut Module) {
    for function in module.functions.values_mut() {
        let Some(name) = function.name.strip_prefix("__builtin_") else { continue };
        let is_one_of = |names: &[&str]| names.iter().any(|start| name.starts_with(start));
        if is_one_of(&["barrier", "work_group_barrier", "sub_group_barrier"]) {
            mark_barriers(function);
        } else if is_one_of(&["write_image"]) {
            mark_pixel(function);
        }
    }
}

fn mark_barriers(function: &mut Function) {
    for block in reverse_postorder(function) {
        let is_barrier = |&inst: &Value| matches!(function[inst].op, Op::Barrier(_));
        if let Some(index) = function[block].insts.iter().position(is_barrier) {
            insert(function, block, index, FLAGS, &[function.params()[0]]);
        }
    }
}

fn mark_pixel(function: &mut Function) {
    let entry = &function[Function::ENTRY];
    if let Terminator::Branch { condition, .. } = entry.terminator {
        let args = [condition, entry.params[0], entry.params[1]];
        insert(function, Function::ENTRY, entry.insts.len(), PIXEL, &args);
    }
}

fn insert(function: &mut Function, block: Block, index: usize, name: &str, args: &[Value]) {
    let mark = function.add_value(Op::Native(name.into()), Type::VOID, args, Span::NONE);
    function[block].insts.insert(index, mark);
}
