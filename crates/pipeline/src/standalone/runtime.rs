//! The threads and the allocator that an object brings with it, which are written in OpenCL C.
//!
//! In this process, a pipeline shares the CPU device's threads and a heap that is written in Rust.
//! An object cannot, because it is for any target and may need nothing but the C library.
//!
//! OpenCL C has no pointers to functions, so two kinds of prototype stand in for them:
//! `address_of_NAME()` is the address of `NAME`, and `call_ANYTHING(address, …)` calls an address.
//! All that the source defines gets the prefix `manylane_`.

use manylane_clc::{Dialect, Flavour, NoIncludes, Options, Output};
use manylane_ir::{Builder, FuncId, Module, Op, Type, Value};
use manylane_target::{Features, Os, Target};

use crate::emit::{POINTER, call};

const PREFIX: &str = "manylane_";

pub(super) fn has_posix(target: &Target) -> bool {
    matches!(target.os, Os::Linux | Os::Android) && !target.is_dsp()
}

pub(super) fn has_qurt_threads(target: &Target) -> bool {
    target.os == Os::Qurt && target.has(Features::HVX)
}

/// A module that exports the parallel loop of the target's system.
pub(crate) fn for_system(target: &Target) -> Module {
    let system = if has_qurt_threads(target) {
        include_str!("qurt.cl")
    } else if has_posix(target) {
        concat!(
            include_str!("unload.cl"),
            include_str!("posix.cl"),
            include_str!("pool.cl"),
            include_str!("heap.cl")
        )
    } else {
        return compile(include_str!("serial.cl"), target.address_bits());
    };
    let source = [include_str!("job.cl"), system, include_str!("threads.cl")].concat();
    compile(&source, target.address_bits())
}

/// Calls `int task(closure, argument)` on a stack that its frames fit in, on QuRT. Yields its
/// result, or `if_refused` if the system has no room for a thread.
pub(crate) fn call_on_own_stack(
    module: &mut Module,
    b: &mut Builder,
    task: FuncId,
    [closure, argument]: [Value; 2],
    if_refused: i32,
) -> Value {
    let task = b.emit(Op::FunctionAddress(task), POINTER, &[]);
    let if_refused = b.int(Type::I32, if_refused.into());
    call(module, b, "manylane_on_own_stack", Type::I32, &[task, closure, argument, if_refused])
}

/// Compiles a part of the runtime. Its functions that are not `static` are exported.
pub(crate) fn compile(source: &str, address_bits: u32) -> Module {
    let features =
        ["atomic_order_seq_cst", "atomic_scope_device", "program_scope_global_variables"];
    let dialect = Dialect {
        address_bits,
        extensions: Vec::new(),
        features: features.map(|name| format!("__opencl_c_{name}")).into(),
        has_fma: false,
        sub_group_size: None,
        flavour: Flavour::Cpu,
    };
    let options = Options::parse("-cl-std=CL3.0").expect("the option is valid");
    let source = [include_str!("prelude.cl"), source].concat();
    let tokens = manylane_clc::preprocess(source.as_bytes(), &options, &dialect, &NoIncludes);
    let mut module = match manylane_clc::compile(tokens, &options, &dialect, Output::Object) {
        Ok(compiled) => compiled.module,
        Err(failure) => panic!("the runtime does not compile:\n{failure}"),
    };
    resolve_function_pointers(&mut module);
    for function in module.functions.values_mut().filter(|it| !it.imported) {
        function.name.insert_str(0, PREFIX);
    }
    for global in module.globals.values_mut().filter(|it| !it.imported) {
        global.name.insert_str(0, PREFIX);
        global.exported = false;
    }
    manylane_opt::drop_unreached(&mut module);
    module
}

/// Adds what a module imports from a library, and exports no more than before.
pub(crate) fn with_library(module: Module, library: Module) -> Module {
    let exported = library.functions.values().filter(|it| it.exported && !it.imported);
    let names: Vec<String> = exported.map(|function| function.name.clone()).collect();
    let mut linked = manylane_ir::link(vec![module, library]).expect("their functions agree");
    for function in linked.functions.values_mut().filter(|it| names.contains(&it.name)) {
        function.exported = false;
    }
    manylane_opt::drop_unreached(&mut linked);
    linked
}

fn resolve_function_pointers(module: &mut Module) {
    let meaning = |name: &str| match name.strip_prefix("address_of_") {
        Some(function) => module.find_function(function).map(Op::FunctionAddress),
        None => name.starts_with("call_").then_some(Op::CallIndirect),
    };
    let meanings: Vec<Option<Op>> = module.functions.values().map(|it| meaning(&it.name)).collect();
    for inst in module.functions.values_mut().flat_map(|function| function.values.values_mut()) {
        if let Op::Call(callee) = inst.op
            && let Some(op) = &meanings[callee.as_u32() as usize]
        {
            inst.op = op.clone();
        }
    }
}
