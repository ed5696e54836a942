//! DWARF: line tables, and the variables at each stop.

use std::ptr::null_mut;

use llvm_sys::core::*;
use llvm_sys::debuginfo::*;
use llvm_sys::prelude::*;
use manylane_ir::debug::{DebugInfo, Named, SourceType};
use manylane_ir::{Module, Span};

use super::{Unit, Val, array};

const DW_TAG_STRUCTURE_TYPE: u32 = 0x13;
const DW_OP_DEREF: u64 = 0x06;
const DEBUG_METADATA_VERSION: u32 = 3;

/// A function, or a part of one that has variables of its own.
#[derive(Clone, Copy)]
pub struct Scope(LLVMMetadataRef);

/// Describes the source of a unit. The description is complete once this is dropped.
pub struct DebugBuilder<'a> {
    unit: &'a Unit,
    raw: LLVMDIBuilderRef,
    files: Vec<LLVMMetadataRef>,
    types: Vec<LLVMMetadataRef>,
}

impl<'a> DebugBuilder<'a> {
    pub fn new(unit: &'a Unit, module: &Module, info: &DebugInfo) -> DebugBuilder<'a> {
        unit.set_flag("Debug Info Version", DEBUG_METADATA_VERSION);
        unit.set_flag("Dwarf Version", 4);
        let raw = ffi!(LLVMCreateDIBuilder(unit.module));
        let nothing = c"".as_ptr();
        let file = |name: &str| {
            ffi!(LLVMDIBuilderCreateFile(raw, name.as_ptr().cast(), name.len(), nothing, 0))
        };
        // A module with no places in any source has no files either.
        let names = module.files.iter().map(String::as_str).chain(["manylane"]);
        let files: Vec<_> = names.map(file).collect();
        let language = LLVMDWARFSourceLanguage::LLVMDWARFSourceLanguageC99;
        let kind = LLVMDWARFEmissionKind::LLVMDWARFEmissionKindFull;
        ffi!(LLVMDIBuilderCreateCompileUnit(
            raw, language, files[0], nothing, 0, 0, nothing, 0, 0, nothing, 0, kind, 0, 0, 0,
            nothing, 0, nothing, 0
        ));
        let mut builder = DebugBuilder { unit, raw, files, types: Vec::new() };
        for ty in &info.types {
            builder.types.push(builder.describe(ty, module.address_bits.into()));
        }
        builder
    }

    fn describe(&self, ty: &SourceType, address_bits: u64) -> LLVMMetadataRef {
        let (raw, file, nothing) = (self.raw, self.files[0], c"".as_ptr());
        match ty {
            SourceType::Void => null_mut(),
            SourceType::Scalar { name, size, encoding } => {
                let (text, length) = (name.as_ptr().cast(), name.len());
                ffi!(LLVMDIBuilderCreateBasicType(raw, text, length, 8 * size, *encoding as u32, 0))
            }
            &SourceType::Pointer(pointee) => {
                let pointee = self.types[pointee];
                ffi!(LLVMDIBuilderCreatePointerType(raw, pointee, address_bits, 0, 0, nothing, 0))
            }
            &SourceType::Array { element, length, size } => {
                let range = [ffi!(LLVMDIBuilderGetOrCreateSubrange(raw, 0, length as i64))];
                let element = self.types[element];
                ffi!(LLVMDIBuilderCreateArrayType(raw, 8 * size, 0, element, array(&range), 1))
            }
            SourceType::Record { name, size, members } => {
                let member = |(offset, Named { name, ty }): &(u64, Named)| {
                    let (text, length, ty) = (name.as_ptr().cast(), name.len(), self.types[*ty]);
                    let bits = ffi!(LLVMDITypeGetSizeInBits(ty));
                    ffi!(LLVMDIBuilderCreateMemberType(
                        raw,
                        file,
                        text,
                        length,
                        file,
                        0,
                        bits,
                        0,
                        8 * offset,
                        0,
                        ty
                    ))
                };
                let members: Vec<_> = members.iter().map(member).collect();
                let (text, length, count) =
                    (name.as_ptr().cast(), name.len(), members.len() as u32);
                let (members, none) = (array(&members), null_mut());
                ffi!(LLVMDIBuilderCreateStructType(
                    raw,
                    file,
                    text,
                    length,
                    file,
                    0,
                    8 * size,
                    0,
                    0,
                    none,
                    members,
                    count,
                    0,
                    none,
                    nothing,
                    0
                ))
            }
            SourceType::Declared(name) => {
                let (tag, text, length) = (DW_TAG_STRUCTURE_TYPE, name.as_ptr().cast(), name.len());
                ffi!(LLVMDIBuilderCreateForwardDecl(
                    raw, tag, text, length, file, file, 0, 0, 0, 0, nothing, 0
                ))
            }
        }
    }

    fn file(&self, span: Span) -> LLVMMetadataRef {
        self.files[usize::from(span.file)]
    }

    pub fn function(&self, function: Val, name: &str, span: Span) -> Scope {
        let (raw, file, line) = (self.raw, self.file(span), span.line);
        let ty = ffi!(LLVMDIBuilderCreateSubroutineType(raw, file, null_mut(), 0, 0));
        let (text, length, nothing) = (name.as_ptr().cast(), name.len(), c"".as_ptr());
        let described = ffi!(LLVMDIBuilderCreateFunction(
            raw, file, text, length, nothing, 0, file, line, ty, 1, 1, line, 0, 0
        ));
        ffi!(LLVMSetSubprogram(function.0, described));
        Scope(described)
    }

    /// A new part of a function.
    pub fn block(&self, function: Scope, span: Span) -> Scope {
        let (file, column) = (self.file(span), span.column.into());
        Scope(ffi!(LLVMDIBuilderCreateLexicalBlock(self.raw, function.0, file, span.line, column)))
    }

    /// The same scope, for a place that may lie in another file.
    pub fn in_file_of(&self, scope: Scope, span: Span) -> Scope {
        Scope(ffi!(LLVMDIBuilderCreateLexicalBlockFile(self.raw, scope.0, self.file(span), 0)))
    }

    fn location(&self, scope: Scope, Span { line, column, .. }: Span) -> LLVMMetadataRef {
        let context = self.unit.context;
        ffi!(LLVMDIBuilderCreateDebugLocation(context, line, column.into(), scope.0, null_mut()))
    }

    /// Gives a place to the instructions that follow.
    pub fn locate(&self, scope: Scope, span: Span) {
        ffi!(LLVMSetCurrentDebugLocation2(self.unit.builder, self.location(scope, span)));
    }

    /// Says that, within `scope`, the stack slot `cell` holds the address of a variable.
    pub fn variable(&self, scope: Scope, span: Span, Named { name, ty }: &Named, cell: Val) {
        let (raw, file, ty) = (self.raw, self.file(span), self.types[*ty]);
        let (text, length) = (name.as_ptr().cast(), name.len());
        let variable = ffi!(LLVMDIBuilderCreateAutoVariable(
            raw, scope.0, text, length, file, span.line, ty, 0, 0, 0
        ));
        let indirect = ffi!(LLVMDIBuilderCreateExpression(raw, array(&[DW_OP_DEREF]), 1));
        let (location, block) = (self.location(scope, span), self.unit.current_block().0);
        ffi!(LLVMDIBuilderInsertDeclareRecordAtEnd(
            raw, cell.0, variable, indirect, location, block
        ));
    }
}

impl Drop for DebugBuilder<'_> {
    fn drop(&mut self) {
        ffi!(LLVMDIBuilderFinalize(self.raw));
        ffi!(LLVMDisposeDIBuilder(self.raw));
    }
}
