//! What QuRT asks of code that uses HVX: a thread must hold one of the vector units meanwhile, and
//! is given its stack by whoever starts it.

use manylane_ir::{
    Builder, Comparison, FuncId, Function, Inlining, Module, Op, Type, Verified, abi,
};

/// `QURT_HVX_MODE_128B`
const MODE: i64 = 1;

/// Stack for the system's own functions, and for aligning frames.
const SPARE_STACK_BYTES: u64 = 64 << 10;

/// If the module starts threads whose stacks are too small for its frames, the same with larger
/// ones. Nothing recurses, so all the frames together are as much as a thread can need.
pub fn with_larger_stacks(module: Verified, frame_bytes: u64) -> Option<Verified> {
    let mut module = module.into_inner();
    let size = module.globals.values_mut().find(|it| it.name == abi::THREAD_STACK_BYTES)?;
    size.initial.resize(4, 0);
    let given = u32::from_le_bytes(*size.initial.first_chunk()?);
    let needed =
        (frame_bytes + SPARE_STACK_BYTES).next_multiple_of(4096).try_into().unwrap_or(u32::MAX);
    size.initial = u32::to_le_bytes(needed).into();
    (needed > given).then(|| manylane_ir::verify(module).expect("only a number has changed"))
}

/// Has each exported function run between `qurt_hvx_lock` and `qurt_hvx_unlock`.
///
/// The lock waits for a unit, and fails if the thread holds one already. The function then runs
/// all the same, and leaves the unlocking to whoever locked.
pub fn lock_hvx(module: &mut Module) {
    let exported =
        module.functions.iter().filter(|(_, function)| function.exported && !function.imported);
    let exported: Vec<FuncId> = exported.map(|(id, _)| id).collect();
    let [lock, unlock] =
        [("qurt_hvx_lock", &[Type::I32][..]), ("qurt_hvx_unlock", &[])].map(|(name, params)| {
            module.find_function(name).unwrap_or_else(|| {
                let mut declaration = Function::new(name, params, Type::I32);
                declaration.imported = true;
                module.functions.push(declaration)
            })
        });
    for id in exported {
        let inner = &mut module.functions[id];
        let params: Vec<Type> = inner.params().iter().map(|&param| inner.ty(param)).collect();
        let mut outer = Function::new(inner.name.clone(), &params, inner.result);
        (outer.exported, inner.exported, inner.inlining) = (true, false, Inlining::Never);
        inner.name += ".locked";

        let [release, done] = [(); 2].map(|()| outer.add_block());
        let args = outer.params().to_vec();
        let mut b = Builder::new(&mut outer, Function::ENTRY);
        let mode = b.int(Type::I32, MODE);
        let status = b.emit(Op::Call(lock), Type::I32, &[mode]);
        let result = b.emit(Op::Call(id), inner.result, &args);
        let has_locked = b.compare_imm(Comparison::Eq, status, 0);
        b.branch(has_locked, release, done);
        b.block = release;
        b.emit(Op::Call(unlock), Type::I32, &[]);
        b.jump(done, &[]);
        b.block = done;
        b.ret((inner.result != Type::VOID).then_some(result));
        module.functions.push(outer);
    }
}
