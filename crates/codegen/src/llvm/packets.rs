//! Keeps a scalar store out of the packet of an HVX store that it may overwrite.
//!
//! LLVM puts two such stores in one packet, trusting their slots to order them. But an HVX store
//! has only the slot that writes last. An empty assembly statement between them ends the packet.

use std::collections::HashMap;

use llvm_sys::core::*;
use llvm_sys::prelude::*;
use llvm_sys::{LLVMInlineAsmDialect, LLVMOpcode, LLVMTypeKind};

use super::{Unit, Val};

/// What is stored to: a variable or a distinct parameter, or if `None`, anything.
type Object = Option<LLVMValueRef>;

enum Store {
    Scalar(Object),
    Vector(Object),
}

/// A list that LLVM links.
fn linked<T>(
    first: *mut T,
    next: unsafe extern "C" fn(*mut T) -> *mut T,
) -> impl Iterator<Item = *mut T> {
    let some = |item: *mut T| (!item.is_null()).then_some(item);
    std::iter::successors(some(first), move |&item| some(ffi!(next(item))))
}

impl Unit {
    pub fn order_stores(&self, function: Val) {
        // For each block, what vectors may have been stored to since the last end of a packet.
        let mut entering: HashMap<LLVMBasicBlockRef, Vec<Object>> = HashMap::new();
        // Blocks are in reverse postorder, and the start of a loop is the start of a packet.
        for block in linked(ffi!(LLVMGetFirstBasicBlock(function.0)), LLVMGetNextBasicBlock) {
            let end = ffi!(LLVMGetBasicBlockTerminator(block));
            let successors =
                (0..ffi!(LLVMGetNumSuccessors(end))).map(|at| ffi!(LLVMGetSuccessor(end, at)));
            let is_loop = successors.clone().any(|next| next == block);
            let mut pending = entering.remove(&block).filter(|_| !is_loop).unwrap_or_default();
            for inst in linked(ffi!(LLVMGetFirstInstruction(block)), LLVMGetNextInstruction) {
                match as_store(function.0, inst) {
                    Some(Store::Vector(object)) if !pending.contains(&object) => {
                        pending.push(object)
                    }
                    Some(Store::Scalar(own))
                        if pending
                            .iter()
                            .any(|&other| other.zip(own).is_none_or(|(a, b)| a == b)) =>
                    {
                        self.end_packet_before(inst);
                        pending.clear();
                    }
                    _ => {}
                }
            }
            for next in successors {
                let known = entering.entry(next).or_default();
                let new: Vec<_> =
                    pending.iter().filter(|it| !known.contains(it)).copied().collect();
                known.extend(new);
            }
        }
    }

    fn end_packet_before(&self, inst: LLVMValueRef) {
        let signature = self.void_type().function_of(&[]);
        let clobbers = "~{memory}";
        let text = clobbers.as_ptr().cast();
        let dialect = LLVMInlineAsmDialect::LLVMInlineAsmDialectATT;
        let empty =
            ffi!(LLVMGetInlineAsm(signature.0, text, 0, text, clobbers.len(), 1, 0, dialect, 0));
        ffi!(LLVMPositionBuilderBefore(self.builder, inst));
        self.call(signature, Val::new(empty), &[]);
    }
}

fn as_store(function: LLVMValueRef, inst: LLVMValueRef) -> Option<Store> {
    let operand = |at| ffi!(LLVMGetOperand(inst, at));
    let calls = |prefix: &str| {
        let mut length = 0;
        let name = ffi!(LLVMGetValueName2(LLVMGetCalledValue(inst), &mut length));
        length > 0
            && ffi!(std::slice::from_raw_parts(name.cast::<u8>(), length))
                .starts_with(prefix.as_bytes())
    };
    match ffi!(LLVMGetInstructionOpcode(inst)) {
        LLVMOpcode::LLVMStore => {
            let is_vector =
                ffi!(LLVMGetTypeKind(LLVMTypeOf(operand(0)))) == LLVMTypeKind::LLVMVectorTypeKind;
            Some(if is_vector { Store::Vector } else { Store::Scalar }(object(
                function,
                operand(1),
            )))
        }
        LLVMOpcode::LLVMCall if calls("llvm.masked.store") => {
            Some(Store::Vector(object(function, operand(1))))
        }
        LLVMOpcode::LLVMCall if calls("llvm.mem") => {
            Some(Store::Scalar(object(function, operand(0))))
        }
        _ => None,
    }
}

fn object(function: LLVMValueRef, mut pointer: LLVMValueRef) -> Object {
    while !ffi!(LLVMIsAGetElementPtrInst(pointer)).is_null() {
        pointer = ffi!(LLVMGetOperand(pointer, 0));
    }
    let is_distinct = |at: usize| {
        let kind = ffi!(LLVMGetEnumAttributeKindForName(c"noalias".as_ptr(), 7));
        !ffi!(LLVMGetEnumAttributeAtIndex(function, at as u32 + 1, kind)).is_null()
    };
    let is_variable = !ffi!(LLVMIsAAllocaInst(pointer)).is_null();
    let position = || {
        linked(ffi!(LLVMGetFirstParam(function)), LLVMGetNextParam)
            .position(|param| param == pointer)
    };
    (is_variable || position().is_some_and(is_distinct)).then_some(pointer)
}
