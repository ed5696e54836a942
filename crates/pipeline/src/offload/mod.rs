//! The part of a pipeline that runs on a Hexagon DSP.
//!
//! Each stage that is marked `hexagon()` is emitted as a function of the host's module, and then
//! moved to a module of its own. The host calls it by FastRPC's convention, whatever carries the
//! call: a word that counts the buffers, and an address and a length for each. They are:
//!
//! | Buffers | Contents |
//! |---|---|
//! | In, first | The stage's number, and the scalars that it captures, in 8 bytes each |
//! | In, the rest | Each array that the stage uses |
//! | Out, first | The stage's status |
//! | Out, the rest | Each array that it writes, again |

mod pointers;

use manylane_ir::{
    Access, Builder, Comparison, Edge, FuncId, Function, Module, Op, Terminator, Type, Value,
};
use manylane_target::{Arch, Features, Os, Target};

use crate::emit::{CAPTURE_BYTES, POINTER, load_at};
use crate::runtime;
use crate::standalone::runtime::{call_on_own_stack, compile, for_system, with_library};

/// FastRPC counts buffers in a byte, and one goes to the scalars.
pub(crate) const MAX_ARRAYS: usize = 254;

/// The stages that have been emitted.
pub(crate) struct Stages {
    pub all: Vec<Stage>,
    /// Each buffer of a call is sure to start at a multiple of 128 bytes.
    pub are_aligned: bool,
}

/// A function `int stage(closure, arrays…)`.
pub(crate) struct Stage {
    pub function: FuncId,
    /// For each array, whether the stage writes it.
    pub writes: Vec<bool>,
    /// The positions of the pipeline's arguments among the arrays.
    pub parameters: Vec<usize>,
}

/// The stack on which the stages run.
#[derive(Clone, Copy)]
pub(crate) enum Stack {
    /// That of the transport's thread. The simulator's has 64 MiB.
    Callers,
    /// One that fits their frames, because FastRPC's has 16 KiB.
    Own,
}

/// FastRPC's word for a call of method 0 with these numbers of buffers.
pub(crate) fn scalars(inputs: usize, outputs: usize) -> u32 {
    (inputs << 16 | outputs << 8) as u32
}

/// The numbers of input and of output buffers in a call.
pub fn buffer_counts(scalars: u32) -> [usize; 2] {
    [16, 8].map(|shift| (scalars >> shift & 0xff) as usize)
}

/// The function that FastRPC calls in the DSP's library.
pub fn skeleton_name(pipeline: &str) -> String {
    format!("{pipeline}_skel_invoke")
}

/// Moves the stages, if there are any, out of the host's module.
pub(crate) fn split(
    host: &mut Module,
    name: &str,
    stages: &[Stage],
    stack: Stack,
) -> Option<Module> {
    if stages.is_empty() {
        return None;
    }
    let mut dsp = host.clone();
    manylane_opt::drop_unreached(host);
    dsp.functions.values_mut().for_each(|function| function.exported = false);
    pointers::narrow(&mut dsp);
    add_skeleton(&mut dsp, name, stages, stack);
    if let Some(id) = dsp.find_function(runtime::PARALLEL_FOR) {
        // The host's threads are no use here.
        let types = [POINTER, crate::emit::CLOSURE, Type::I32];
        dsp.functions[id] = Function::new(runtime::PARALLEL_FOR, &types, Type::I32);
        dsp.functions[id].imported = true;
    }
    manylane_opt::drop_unreached(&mut dsp);
    Some(with_library(dsp, for_system(&Target::new(Arch::Hexagon, Os::Qurt, Features::HVX))))
}

/// Has the host's module call the DSP through FastRPC, if it calls it at all.
pub(crate) fn with_fastrpc(host: Module, name: &str) -> Module {
    if host.find_function(runtime::OFFLOAD).is_none() {
        return host;
    }
    // The name is a C identifier.
    let source = format!("#define PIPELINE \"{name}\"\n{}", include_str!("fastrpc.cl"));
    let library = compile(&source, host.address_bits);
    with_library(host, library)
}

/// Adds `int NAME_skel_invoke(uint32_t scalars, remote_arg *buffers)`.
fn add_skeleton(dsp: &mut Module, name: &str, stages: &[Stage], stack: Stack) {
    /// FastRPC's `AEE_ENOMEMORY`.
    const NO_MEMORY: i32 = 2;
    let dispatcher = dsp.functions.push(dispatcher(name, stages));
    let mut function = Function::new(skeleton_name(name), &[Type::I32, POINTER], Type::I32);
    function.exported = true;
    let arguments = [1, 0].map(|at| function.params()[at]);
    let mut b = Builder::new(&mut function, Function::ENTRY);
    let error = match stack {
        Stack::Callers => b.emit(Op::Call(dispatcher), Type::I32, &arguments),
        Stack::Own => call_on_own_stack(dsp, &mut b, dispatcher, arguments, NO_MEMORY),
    };
    b.ret(Some(error));
    dsp.functions.push(function);
}

/// `int dispatch(remote_arg *buffers, uint32_t scalars)`, which runs the stage that a call asks for.
fn dispatcher(name: &str, stages: &[Stage]) -> Function {
    /// FastRPC's `AEE_EUNSUPPORTED`, for a host object that does not match.
    const UNSUPPORTED: i64 = 20;
    let mut function = Function::new(format!("{name}.dispatch"), &[POINTER, Type::I32], Type::I32);
    let [buffers, given] = [0, 1].map(|at| function.params()[at]);
    let [dispatch, refuse] = [(); 2].map(|()| function.add_block());
    let blocks: Vec<_> = stages.iter().map(|_| function.add_block()).collect();
    let address = |b: &mut Builder, at: usize| load_at(b, POINTER, buffers, 8 * at as i64, 32);

    let mut b = Builder::new(&mut function, Function::ENTRY);
    let has_input = b.binary_imm(manylane_ir::BinaryOp::And, given, scalars(0xff, 0).into());
    let has_input = b.compare_imm(Comparison::Ne, has_input, 0);
    b.branch(has_input, dispatch, refuse);
    b.block = refuse;
    let unsupported = b.int(Type::I32, UNSUPPORTED);
    b.ret(Some(unsupported));
    b.block = dispatch;
    let first = address(&mut b, 0);
    let value = b.load(Type::I32, first, 4);
    let closure = b.ptr_add_imm(first, CAPTURE_BYTES.into());
    let edges = blocks.iter().copied().chain([refuse]).map(Edge::from).collect();
    b.terminate(Terminator::Switch { value, cases: (0..stages.len() as u64).collect(), edges });

    for (stage, block) in stages.iter().zip(blocks) {
        let inputs = 1 + stage.writes.len();
        let written = stage.writes.iter().filter(|&&it| it).count();
        let run = b.function.add_block();
        b.block = block;
        let matches = b.compare_imm(Comparison::Eq, given, scalars(inputs, 1 + written).into());
        b.branch(matches, run, refuse);
        b.block = run;
        let mut args = vec![closure];
        let mut output = inputs;
        for (&is_written, input) in stage.writes.iter().zip(1..) {
            args.push(address(&mut b, input));
            if is_written {
                output += 1;
                let from = args[input];
                let to = address(&mut b, output);
                let size = load_at(&mut b, Type::I32, buffers, 8 * input as i64 + 4, 32);
                copy_unless_same(&mut b, to, from, size);
                args[input] = to;
            }
        }
        let status = b.emit(Op::Call(stage.function), Type::I32, &args);
        let place = address(&mut b, inputs);
        b.store(place, status, 4);
        let delivered = b.int(Type::I32, 0);
        b.ret(Some(delivered));
    }
    function
}

/// A transport need not notice that an input and an output are one array.
fn copy_unless_same(b: &mut Builder, to: Value, from: Value, size: Value) {
    let [copy, after] = [(); 2].map(|()| b.function.add_block());
    let is_same = b.compare(Comparison::Eq, to, from);
    b.branch(is_same, after, copy);
    b.block = copy;
    b.effect(Op::Copy(Access::aligned(1)), &[to, from, size]);
    b.jump(after, &[]);
    b.block = after;
}
