//! The host's side of a call, in an object that is linked with Qualcomm's `libcdsprpc.so`.

use manylane_ir::{
    AddressSpace, Atomic, AtomicOp, BinaryOp, Builder, CastOp, Comparison, Edge, Function,
    GlobalData, Module, Op, Ordering, Scope, SlotData, Type,
};

use crate::emit::{CLOSURE, call};
use crate::runtime;

/// Gives [`runtime::OFFLOAD`] a body, if the module calls it. Its first call opens
/// `libNAME_skel.so` on the DSP, which stays open.
pub(crate) fn define_offload(module: &mut Module, name: &str) {
    let Some(declared) = module.find_function(runtime::OFFLOAD) else { return };
    let mut function = Function::new(runtime::OFFLOAD, &[Type::I32, CLOSURE], Type::I32);
    let [scalars, buffers] = [0, 1].map(|at| function.params()[at]);
    let [open, keep, fail, invoke] = [(); 4].map(|()| function.add_block());
    let handle = function.add_param(invoke, Type::I64);
    let slot = function.slots.push(SlotData { size: 4, align: 4 });
    let mut b = Builder::new(&mut function, Function::ENTRY);
    let mut global = |suffix: &str, space, initial: Vec<u8>| {
        let (name, size, relocations) =
            (format!("{name}.{suffix}"), initial.len() as u64, Vec::new());
        let data = GlobalData {
            name,
            space,
            size,
            align: 8,
            initial,
            relocations,
            exported: false,
            imported: false,
        };
        b.emit(Op::GlobalAddress(module.globals.push(data)), Type::ptr(space), &[])
    };
    // The handle, with bit 32 set once there is one. Two threads may both open it, harmlessly.
    let kept = global("handle", AddressSpace::Global, vec![0; 8]);
    let library = global("library", AddressSpace::Constant, format!("{name}\0").into_bytes());
    let atomic = |op| Op::Atomic(Atomic { op, ordering: Ordering::SeqCst, scope: Scope::System });

    let known = b.emit(atomic(AtomicOp::Load), Type::I64, &[kept]);
    let is_open = b.compare_imm(Comparison::Ne, known, 0);
    b.branch(is_open, Edge::new(invoke, &[known]), open);

    b.block = open;
    let opened = b.slot_address(slot);
    let status = call(module, &mut b, "remote_handle_open", Type::I32, &[library, opened]);
    let succeeded = b.compare_imm(Comparison::Eq, status, 0);
    b.branch(succeeded, keep, fail);
    b.block = fail;
    b.ret(Some(status));

    b.block = keep;
    let fresh = b.load(Type::I32, opened, 4);
    let fresh = b.cast(CastOp::Zext, fresh, Type::I64);
    let fresh = b.binary_imm(BinaryOp::Or, fresh, 1 << 32);
    b.effect(atomic(AtomicOp::Store), &[kept, fresh]);
    b.jump(invoke, &[fresh]);

    b.block = invoke;
    let handle = b.cast(CastOp::Trunc, handle, Type::I32);
    let status =
        call(module, &mut b, "remote_handle_invoke", Type::I32, &[handle, scalars, buffers]);
    b.ret(Some(status));
    module.functions[declared] = function;
}
