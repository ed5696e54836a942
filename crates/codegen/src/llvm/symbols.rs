//! Functions, globals and their attributes.

use llvm_sys::core::*;
use llvm_sys::debuginfo::{LLVMMetadataReplaceAllUsesWith, LLVMTemporaryMDNode};
use llvm_sys::prelude::*;
use llvm_sys::{LLVMAttributeFunctionIndex, LLVMLinkage, LLVMModuleFlagBehavior, LLVMUnnamedAddr};

use super::{Label, Ty, UNNAMED, Unit, Val, array};

/// Who sees a symbol.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Linkage {
    Internal,
    External,
}

/// An attribute of a function, parameter or call.
#[derive(Clone, Copy)]
pub enum Attribute<'s> {
    Flag(&'s str),
    Int(&'s str, u64),
    Text(&'s str, &'s str),
    Type(&'s str, Ty<'s>),
}

fn attribute_kind(name: &str) -> u32 {
    let kind = ffi!(LLVMGetEnumAttributeKindForName(name.as_ptr().cast(), name.len()));
    assert_ne!(kind, 0, "LLVM has no attribute `{name}`");
    kind
}

impl Unit {
    pub fn add_function(&self, name: &str, ty: Ty, linkage: Linkage) -> Val<'_> {
        let function = Val::new(ffi!(LLVMAddFunction(self.module, UNNAMED, ty.0)));
        function.declare(name, linkage);
        function
    }

    pub fn add_global(&self, name: &str, ty: Ty, address_space: u32, linkage: Linkage) -> Val<'_> {
        let global = ffi!(LLVMAddGlobalInAddressSpace(self.module, ty.0, UNNAMED, address_space));
        Val::new(global).declare(name, linkage);
        Val::new(global)
    }

    /// Sets one of the module's flags.
    pub fn set_flag(&self, name: &str, value: u32) {
        let value = ffi!(LLVMValueAsMetadata(self.int_type(32).int(value.into()).0));
        let on_conflict = LLVMModuleFlagBehavior::LLVMModuleFlagBehaviorError;
        ffi!(LLVMAddModuleFlag(self.module, on_conflict, name.as_ptr().cast(), name.len(), value));
    }

    /// Gives an attribute to a function or call, or to one of its parameters.
    pub fn add_attribute(&self, to: Val, param: Option<usize>, attribute: Attribute) {
        let index = param.map_or(LLVMAttributeFunctionIndex, |param| param as u32 + 1);
        let attribute = self.attribute(attribute);
        if ffi!(LLVMIsACallInst(to.0)).is_null() {
            ffi!(LLVMAddAttributeAtIndex(to.0, index, attribute));
        } else {
            ffi!(LLVMAddCallSiteAttribute(to.0, index, attribute));
        }
    }

    fn attribute(&self, attribute: Attribute) -> LLVMAttributeRef {
        match attribute {
            Attribute::Flag(name) => self.attribute(Attribute::Int(name, 0)),
            Attribute::Int(name, value) => {
                ffi!(LLVMCreateEnumAttribute(self.context, attribute_kind(name), value))
            }
            Attribute::Type(name, ty) => {
                ffi!(LLVMCreateTypeAttribute(self.context, attribute_kind(name), ty.0))
            }
            Attribute::Text(key, value) => ffi!(LLVMCreateStringAttribute(
                self.context,
                key.as_ptr().cast(),
                key.len() as u32,
                value.as_ptr().cast(),
                value.len() as u32
            )),
        }
    }

    /// Attaches `!kind !{!"tag", values…}` to an instruction.
    pub fn add_metadata(&self, to: Val, kind: &str, tag: Option<&str>, values: &[u32]) {
        let context = self.context;
        let tag =
            tag.map(|tag| ffi!(LLVMMDStringInContext2(context, tag.as_ptr().cast(), tag.len())));
        let values = values.iter().map(|&value| self.int_type(32).int(value.into()));
        let values = values.map(|value| ffi!(LLVMValueAsMetadata(value.0)));
        let operands: Vec<_> = tag.into_iter().chain(values).collect();
        let node = ffi!(LLVMMDNodeInContext2(context, array(&operands), operands.len()));
        let kind = ffi!(LLVMGetMDKindIDInContext(context, kind.as_ptr().cast(), kind.len() as u32));
        match ffi!(LLVMIsAFunction(to.0)).is_null() {
            true => ffi!(LLVMSetMetadata(to.0, kind, LLVMMetadataAsValue(context, node))),
            false => ffi!(LLVMGlobalSetMetadata(to.0, kind, node)),
        }
    }

    /// Gives a hint such as `llvm.licm.disable` to the loop that this block ends, its only latch.
    pub fn add_loop_hint(&self, latch: Label, hint: &str) {
        let context = self.context;
        let name = ffi!(LLVMMDStringInContext2(context, hint.as_ptr().cast(), hint.len()));
        let hint = ffi!(LLVMMDNodeInContext2(context, array(&[name]), 1));
        // A loop's node starts with itself.
        let itself = ffi!(LLVMTemporaryMDNode(context, std::ptr::null_mut(), 0));
        let node = ffi!(LLVMMDNodeInContext2(context, array(&[itself, hint]), 2));
        let node_value = ffi!(LLVMMetadataAsValue(context, node));
        let kind = ffi!(LLVMGetMDKindIDInContext(context, c"llvm.loop".as_ptr(), 9));
        ffi!(LLVMSetMetadata(LLVMGetBasicBlockTerminator(latch.0), kind, node_value));
        ffi!(LLVMMetadataReplaceAllUsesWith(itself, node));
    }

    /// Declares `llvm.NAME` for these overloaded types.
    pub(super) fn declare_intrinsic(&self, name: &str, overloads: &[Ty]) -> Val<'_> {
        let name = format!("llvm.{name}");
        let id = ffi!(LLVMLookupIntrinsicID(name.as_ptr().cast(), name.len()));
        assert_ne!(id, 0, "LLVM has no intrinsic `{name}`");
        let count = overloads.len();
        Val::new(ffi!(LLVMGetIntrinsicDeclaration(self.module, id, array(overloads), count)))
    }
}

impl<'a> Val<'a> {
    fn declare(self, name: &str, linkage: Linkage) {
        ffi!(LLVMSetValueName2(self.0, name.as_ptr().cast(), name.len()));
        if linkage == Linkage::Internal {
            ffi!(LLVMSetLinkage(self.0, LLVMLinkage::LLVMInternalLinkage));
            ffi!(LLVMSetUnnamedAddress(self.0, LLVMUnnamedAddr::LLVMLocalUnnamedAddr));
        }
    }

    /// The type of this function, or of what this global holds.
    pub fn value_type(self) -> Ty<'a> {
        Ty::new(ffi!(LLVMGlobalGetValueType(self.0)))
    }

    /// A parameter of this function.
    pub fn param(self, index: usize) -> Val<'a> {
        assert!(index < ffi!(LLVMCountParams(self.0)) as usize);
        Val::new(ffi!(LLVMGetParam(self.0, index as u32)))
    }

    /// Gives this function the calling convention that LLVM knows by this number.
    pub fn set_convention(self, number: u32) {
        ffi!(LLVMSetFunctionCallConv(self.0, number));
    }

    /// Gives this global its contents.
    pub fn define(self, contents: Val, is_constant: bool) {
        ffi!(LLVMSetInitializer(self.0, contents.0));
        ffi!(LLVMSetGlobalConstant(self.0, is_constant.into()));
    }

    /// Aligns this global, stack slot or access.
    pub fn aligned(self, bytes: u32) -> Val<'a> {
        ffi!(LLVMSetAlignment(self.0, bytes));
        self
    }
}
