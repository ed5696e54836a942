//! Appending instructions. Those whose operands are all constant are folded.

use std::ffi::c_char;

use llvm_sys::core::*;
use llvm_sys::{LLVMAtomicOrdering, LLVMGEPNoWrapFlags};
pub use llvm_sys::{
    LLVMAtomicRMWBinOp as Rmw, LLVMIntPredicate as IntPredicate, LLVMOpcode as Opcode,
    LLVMRealPredicate as FloatPredicate,
};
use manylane_ir::{Access, Ordering};

use super::{Label, Ty, UNNAMED, Unit, Val, array};

/// How an atomic access or a fence is ordered.
#[derive(Clone, Copy)]
pub struct Atomicity {
    pub ordering: Ordering,
    /// LLVM's name for the threads concerned; empty for all.
    pub scope: &'static str,
}

fn ordering(ordering: Ordering) -> LLVMAtomicOrdering {
    use LLVMAtomicOrdering::*;
    match ordering {
        Ordering::Relaxed => LLVMAtomicOrderingMonotonic,
        Ordering::Acquire => LLVMAtomicOrderingAcquire,
        Ordering::Release => LLVMAtomicOrderingRelease,
        Ordering::AcqRel => LLVMAtomicOrderingAcquireRelease,
        Ordering::SeqCst => LLVMAtomicOrderingSequentiallyConsistent,
    }
}

impl Atomicity {
    /// The ordering of an access that only reads, which cannot release.
    fn of_read(self) -> LLVMAtomicOrdering {
        ordering(match self.ordering {
            Ordering::Release => Ordering::Relaxed,
            Ordering::AcqRel => Ordering::Acquire,
            other => other,
        })
    }

    fn of_write(self) -> LLVMAtomicOrdering {
        ordering(match self.ordering {
            Ordering::Acquire => Ordering::Relaxed,
            Ordering::AcqRel => Ordering::Release,
            other => other,
        })
    }
}

/// Blocks and control flow.
impl Unit {
    pub fn append_block(&self, function: Val) -> Label<'_> {
        Label::new(ffi!(LLVMAppendBasicBlockInContext(self.context, function.0, UNNAMED)))
    }

    /// A new block that is laid out after the current one.
    pub fn insert_block(&self) -> Label<'_> {
        let block = ffi!(LLVMCreateBasicBlockInContext(self.context, UNNAMED));
        ffi!(LLVMInsertExistingBasicBlockAfterInsertBlock(self.builder, block));
        Label::new(block)
    }

    pub fn current_block(&self) -> Label<'_> {
        Label::new(ffi!(LLVMGetInsertBlock(self.builder)))
    }

    pub fn switch_to(&self, block: Label) {
        ffi!(LLVMPositionBuilderAtEnd(self.builder, block.0));
    }

    pub fn jump(&self, to: Label) {
        ffi!(LLVMBuildBr(self.builder, to.0));
    }

    pub fn branch(&self, condition: Val, then: Label, otherwise: Label) -> Val<'_> {
        Val::new(ffi!(LLVMBuildCondBr(self.builder, condition.0, then.0, otherwise.0)))
    }

    pub fn switch(&self, value: Val, cases: &[u64], targets: &[Label], default: Label) {
        let switch = ffi!(LLVMBuildSwitch(self.builder, value.0, default.0, cases.len() as u32));
        for (&case, target) in cases.iter().zip(targets) {
            ffi!(LLVMAddCase(switch, value.ty().int(case).0, target.0));
        }
    }

    pub fn ret(&self, value: Option<Val>) {
        match value {
            Some(value) => ffi!(LLVMBuildRet(self.builder, value.0)),
            None => ffi!(LLVMBuildRetVoid(self.builder)),
        };
    }

    pub fn unreachable(&self) {
        ffi!(LLVMBuildUnreachable(self.builder));
    }

    pub fn phi(&self, ty: Ty) -> Val<'_> {
        Val::new(ffi!(LLVMBuildPhi(self.builder, ty.0, UNNAMED)))
    }

    pub fn add_incoming(&self, phi: Val, value: Val, from: Label) {
        ffi!(LLVMAddIncoming(phi.0, array(&[value]), array(&[from]), 1));
    }

    pub fn call(&self, signature: Ty, callee: Val, args: &[Val]) -> Val<'_> {
        let count = args.len() as u32;
        let args = array(args);
        Val::new(ffi!(LLVMBuildCall2(self.builder, signature.0, callee.0, args, count, UNNAMED)))
    }

    fn assembly(
        &self,
        text: &str,
        constraints: &str,
        has_effects: bool,
        result: Ty,
        args: &[Val],
    ) -> Val<'_> {
        let signature = result.function_of(&args.iter().map(|arg| arg.ty()).collect::<Vec<_>>());
        let callee = ffi!(LLVMGetInlineAsm(
            signature.0,
            text.as_ptr().cast(),
            text.len(),
            constraints.as_ptr().cast(),
            constraints.len(),
            has_effects.into(),
            0,
            llvm_sys::LLVMInlineAsmDialect::LLVMInlineAsmDialectATT,
            0
        ));
        self.call(signature, Val::new(callee), args)
    }

    /// Emits no code, but LLVM takes it to read and write all memory.
    pub fn touch_all_memory(&self) {
        self.assembly("", "~{memory}", true, self.void_type(), &[]);
    }

    /// Runs assembly text that only reads its operands, and may be moved or dropped.
    pub fn pure_assembly(
        &self,
        text: &str,
        constraints: &str,
        result: Ty,
        args: &[Val],
    ) -> Val<'_> {
        let call = self.assembly(text, constraints, false, result, args);
        let [returns, no_unwind] = ["willreturn", "nounwind"].map(super::Attribute::Flag);
        for attribute in [super::Attribute::Int("memory", 0), returns, no_unwind] {
            self.add_attribute(call, None, attribute);
        }
        call
    }

    /// Calls `llvm.NAME`.
    pub fn intrinsic(&self, name: &str, overloads: &[Ty], args: &[Val]) -> Val<'_> {
        let callee = self.declare_intrinsic(name, overloads);
        self.call(callee.value_type(), callee, args)
    }
}

/// Arithmetic and lanes.
impl Unit {
    pub fn binary(&self, opcode: Opcode, x: Val, y: Val) -> Val<'_> {
        Val::new(ffi!(LLVMBuildBinOp(self.builder, opcode, x.0, y.0, UNNAMED)))
    }

    pub fn fneg(&self, x: Val) -> Val<'_> {
        Val::new(ffi!(LLVMBuildFNeg(self.builder, x.0, UNNAMED)))
    }

    pub fn cast(&self, opcode: Opcode, x: Val, to: Ty) -> Val<'_> {
        Val::new(ffi!(LLVMBuildCast(self.builder, opcode, x.0, to.0, UNNAMED)))
    }

    pub fn bitcast(&self, x: Val, to: Ty) -> Val<'_> {
        self.cast(Opcode::LLVMBitCast, x, to)
    }

    pub fn freeze(&self, x: Val) -> Val<'_> {
        Val::new(ffi!(LLVMBuildFreeze(self.builder, x.0, UNNAMED)))
    }

    pub fn icmp(&self, predicate: IntPredicate, x: Val, y: Val) -> Val<'_> {
        Val::new(ffi!(LLVMBuildICmp(self.builder, predicate, x.0, y.0, UNNAMED)))
    }

    pub fn fcmp(&self, predicate: FloatPredicate, x: Val, y: Val) -> Val<'_> {
        Val::new(ffi!(LLVMBuildFCmp(self.builder, predicate, x.0, y.0, UNNAMED)))
    }

    pub fn select(&self, condition: Val, then: Val, otherwise: Val) -> Val<'_> {
        Val::new(ffi!(LLVMBuildSelect(self.builder, condition.0, then.0, otherwise.0, UNNAMED)))
    }

    pub fn extract(&self, vector: Val, index: Val) -> Val<'_> {
        Val::new(ffi!(LLVMBuildExtractElement(self.builder, vector.0, index.0, UNNAMED)))
    }

    pub fn insert(&self, vector: Val, index: Val, scalar: Val) -> Val<'_> {
        Val::new(ffi!(LLVMBuildInsertElement(self.builder, vector.0, scalar.0, index.0, UNNAMED)))
    }

    /// Lanes of `a` followed by `b`. Those without a pick are poison.
    pub fn shuffle(&self, a: Val, b: Val, picks: impl Iterator<Item = Option<u32>>) -> Val<'_> {
        let index = self.int_type(32);
        let picks = picks.map(|pick| pick.map_or(index.poison(), |pick| index.int(pick.into())));
        let picks = self.const_vector(&picks.collect::<Vec<_>>());
        Val::new(ffi!(LLVMBuildShuffleVector(self.builder, a.0, b.0, picks.0, UNNAMED)))
    }
}

/// Memory.
impl Unit {
    /// Room in the frame of the current function.
    pub fn stack_slot(&self, size: u64, align: u32) -> Val<'_> {
        let current = self.current_block();
        let entry = ffi!(LLVMGetEntryBasicBlock(LLVMGetBasicBlockParent(current.0)));
        // Moving to an instruction takes on its place in the source.
        let place = ffi!(LLVMGetCurrentDebugLocation2(self.builder));
        ffi!(LLVMPositionBuilder(self.builder, entry, LLVMGetFirstInstruction(entry)));
        let slot = ffi!(LLVMBuildAlloca(self.builder, self.bytes_type(size).0, UNNAMED));
        self.switch_to(current);
        ffi!(LLVMSetCurrentDebugLocation2(self.builder, place));
        Val::new(slot).aligned(align)
    }

    /// Moves a pointer by a signed number of bytes, which may wrap.
    pub fn offset(&self, pointer: Val, bytes: Val) -> Val<'_> {
        const MAY_WRAP: LLVMGEPNoWrapFlags = 0;
        let byte = self.int_type(8).0;
        let indices = [bytes];
        Val::new(ffi!(LLVMBuildGEPWithNoWrapFlags(
            self.builder,
            byte,
            pointer.0,
            array(&indices),
            1,
            UNNAMED,
            MAY_WRAP
        )))
    }

    pub fn load(&self, ty: Ty, pointer: Val, access: Access) -> Val<'_> {
        self.describe(
            Val::new(ffi!(LLVMBuildLoad2(self.builder, ty.0, pointer.0, UNNAMED))),
            access,
        )
    }

    pub fn store(&self, pointer: Val, value: Val, access: Access) -> Val<'_> {
        self.describe(Val::new(ffi!(LLVMBuildStore(self.builder, value.0, pointer.0))), access)
    }

    fn describe<'a>(&self, instruction: Val<'a>, access: Access) -> Val<'a> {
        ffi!(LLVMSetVolatile(instruction.0, access.volatile.into()));
        if access.streaming {
            self.add_metadata(instruction, "nontemporal", None, &[1]);
        }
        instruction.aligned(access.align)
    }

    fn scope(&self, Atomicity { scope, .. }: Atomicity) -> u32 {
        ffi!(LLVMGetSyncScopeID(self.context, scope.as_ptr().cast::<c_char>(), scope.len()))
    }

    pub fn atomic_load(&self, ty: Ty, pointer: Val, size: u32, how: Atomicity) -> Val<'_> {
        let load = self.load(ty, pointer, Access::aligned(size));
        ffi!(LLVMSetOrdering(load.0, how.of_read()));
        ffi!(LLVMSetAtomicSyncScopeID(load.0, self.scope(how)));
        load
    }

    pub fn atomic_store(&self, pointer: Val, value: Val, size: u32, how: Atomicity) {
        let store = self.store(pointer, value, Access::aligned(size));
        ffi!(LLVMSetOrdering(store.0, how.of_write()));
        ffi!(LLVMSetAtomicSyncScopeID(store.0, self.scope(how)));
    }

    pub fn atomic_update(&self, op: Rmw, pointer: Val, value: Val, how: Atomicity) -> Val<'_> {
        let order = ordering(how.ordering);
        let scope = self.scope(how);
        Val::new(ffi!(LLVMBuildAtomicRMWSyncScope(
            self.builder,
            op,
            pointer.0,
            value.0,
            order,
            scope
        )))
    }

    /// Yields the old value.
    pub fn compare_exchange(&self, pointer: Val, old: Val, new: Val, how: Atomicity) -> Val<'_> {
        let pair = ffi!(LLVMBuildAtomicCmpXchgSyncScope(
            self.builder,
            pointer.0,
            old.0,
            new.0,
            ordering(how.ordering),
            how.of_read(),
            self.scope(how)
        ));
        self.field(Val::new(pair), 0)
    }

    pub fn field(&self, record: Val, index: u32) -> Val<'_> {
        Val::new(ffi!(LLVMBuildExtractValue(self.builder, record.0, index, UNNAMED)))
    }

    pub fn fence(&self, how: Atomicity) {
        if how.ordering != Ordering::Relaxed {
            let order = ordering(how.ordering);
            ffi!(LLVMBuildFenceSyncScope(self.builder, order, self.scope(how), UNNAMED));
        }
    }
}
