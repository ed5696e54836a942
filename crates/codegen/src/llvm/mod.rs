//! The part of LLVM's C API that we use.
//!
//! Handles borrow the [`Unit`] that owns them. LLVM trusts its callers to combine handles of the
//! right types; ours come from verified IR, and LLVM's verifier checks the result before any pass
//! reads it.
#![allow(unsafe_code)]

/// Calls LLVM.
macro_rules! ffi {
    ($call:expr) => {
        // SAFETY: each handle is kept alive by the unit or machine that it borrows, neither of
        // which is shared between threads. Strings and slices outlive the call, and LLVM copies
        // what it keeps of them.
        unsafe { $call }
    };
}

mod debug;
mod instructions;
mod machine;
mod packets;
mod symbols;

use std::ffi::{CStr, c_char};
use std::marker::PhantomData;

use llvm_sys::core::*;
use llvm_sys::prelude::*;

pub use self::debug::{DebugBuilder, Scope};
pub use self::instructions::{Atomicity, FloatPredicate, IntPredicate, Opcode, Rmw};
pub use self::machine::{Description, Machine};
pub use self::symbols::{Attribute, Linkage};

macro_rules! handles {
    ($($(#[$meta:meta])* $name:ident($raw:ty);)*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, PartialEq, Eq)]
        #[repr(transparent)]
        pub struct $name<'a>($raw, PhantomData<&'a Unit>);

        impl $name<'_> {
            fn new(raw: $raw) -> Self {
                Self(raw, PhantomData)
            }
        }
    )*};
}

handles! {
    /// An instruction, argument, constant, global or function.
    Val(LLVMValueRef);
    Ty(LLVMTypeRef);
    /// A basic block.
    Label(LLVMBasicBlockRef);
}

/// The name of every instruction and block.
const UNNAMED: *const c_char = c"".as_ptr();

/// Handles as the array that the C API reads. They are transparent wrappers.
fn array<Handle, Raw>(handles: &[Handle]) -> *mut Raw {
    handles.as_ptr().cast_mut().cast()
}

/// Takes over a message that LLVM allocated.
fn take_message(message: *mut c_char) -> String {
    if message.is_null() {
        return String::new();
    }
    let text = ffi!(CStr::from_ptr(message)).to_string_lossy().into_owned();
    ffi!(LLVMDisposeMessage(message));
    text
}

/// A module under construction, with a context and a builder of its own.
pub struct Unit {
    context: LLVMContextRef,
    module: LLVMModuleRef,
    builder: LLVMBuilderRef,
}

impl Unit {
    pub fn new(machine: &Machine) -> Unit {
        let context = ffi!(LLVMContextCreate());
        let module = ffi!(LLVMModuleCreateWithNameInContext(c"manylane".as_ptr(), context));
        machine.configure(module);
        Unit { context, module, builder: ffi!(LLVMCreateBuilderInContext(context)) }
    }

    pub fn void_type(&self) -> Ty<'_> {
        Ty::new(ffi!(LLVMVoidTypeInContext(self.context)))
    }

    pub fn int_type(&self, bits: u32) -> Ty<'_> {
        Ty::new(ffi!(LLVMIntTypeInContext(self.context, bits)))
    }

    pub fn float_type(&self, bits: u32) -> Ty<'_> {
        Ty::new(match bits {
            16 => ffi!(LLVMHalfTypeInContext(self.context)),
            32 => ffi!(LLVMFloatTypeInContext(self.context)),
            _ => ffi!(LLVMDoubleTypeInContext(self.context)),
        })
    }

    pub fn pointer_type(&self, address_space: u32) -> Ty<'_> {
        Ty::new(ffi!(LLVMPointerTypeInContext(self.context, address_space)))
    }

    pub fn bytes_type(&self, size: u64) -> Ty<'_> {
        Ty::new(ffi!(LLVMArrayType2(self.int_type(8).0, size)))
    }

    /// A packed struct.
    pub fn struct_type(&self, fields: &[Ty]) -> Ty<'_> {
        Ty::new(ffi!(LLVMStructTypeInContext(self.context, array(fields), fields.len() as u32, 1)))
    }

    /// A packed struct.
    pub fn const_struct(&self, fields: &[Val]) -> Val<'_> {
        let count = fields.len() as u32;
        Val::new(ffi!(LLVMConstStructInContext(self.context, array(fields), count, 1)))
    }

    pub fn const_bytes(&self, bytes: &[u8]) -> Val<'_> {
        Val::new(ffi!(LLVMConstStringInContext2(self.context, array(bytes), bytes.len(), 1)))
    }

    pub fn const_vector(&self, lanes: &[Val]) -> Val<'_> {
        Val::new(ffi!(LLVMConstVector(array(lanes), lanes.len() as u32)))
    }

    /// Adds assembly text, outside any function.
    pub fn add_assembly(&self, text: &str) {
        ffi!(LLVMAppendModuleInlineAsm(self.module, text.as_ptr().cast(), text.len()));
    }

    fn text(&self) -> String {
        take_message(ffi!(LLVMPrintModuleToString(self.module)))
    }
}

impl Drop for Unit {
    fn drop(&mut self) {
        ffi!(LLVMDisposeBuilder(self.builder));
        ffi!(LLVMContextDispose(self.context));
    }
}

impl<'a> Ty<'a> {
    /// A vector of this scalar type, or for one lane the scalar itself.
    pub fn times(self, lanes: u16) -> Ty<'a> {
        if lanes == 1 { self } else { Ty::new(ffi!(LLVMVectorType(self.0, lanes.into()))) }
    }

    pub fn function_of(self, params: &[Ty]) -> Ty<'a> {
        Ty::new(ffi!(LLVMFunctionType(self.0, array(params), params.len() as u32, 0)))
    }

    pub fn zero(self) -> Val<'a> {
        Val::new(ffi!(LLVMConstNull(self.0)))
    }

    pub fn poison(self) -> Val<'a> {
        Val::new(ffi!(LLVMGetPoison(self.0)))
    }

    /// A constant of this scalar integer type, which `value` fits.
    pub fn int(self, value: u64) -> Val<'a> {
        Val::new(ffi!(LLVMConstInt(self.0, value, 0)))
    }
}

impl<'a> Val<'a> {
    pub fn ty(self) -> Ty<'a> {
        Ty::new(ffi!(LLVMTypeOf(self.0)))
    }

    pub fn is_constant(self) -> bool {
        ffi!(LLVMIsConstant(self.0)) != 0
    }
}
