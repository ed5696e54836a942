//! From a module of IR to a module of LLVM's.

mod atomics;
mod function;
mod hoisting;
pub mod hvx;
mod instructions;
mod masked;
mod memory;
pub mod neon;
mod places;
mod repr;
mod scheduling_barriers;
mod selector;
mod values;
pub mod x86;

use manylane_ir::{
    AddressSpace, FuncId, Function, Global, GlobalData, Module, Op, Ordering, PrimaryMap, Type,
};
use manylane_target::Arch;

pub use self::function::Lowering;
use self::places::Places;
pub use self::repr::{Repr, Reprs};
pub use self::selector::Selector;
use crate::Error;
use crate::llvm::{Attribute, DebugBuilder, Linkage, Ty, Val};
use crate::registers::Emitter;

/// What a module's functions and globals became.
pub struct Symbols<'a> {
    functions: PrimaryMap<FuncId, Val<'a>>,
    globals: PrimaryMap<Global, Val<'a>>,
}

pub fn module<'a>(module: &Module, e: &Emitter<'a>) -> Result<(), Error> {
    let functions = module.functions.values().map(|function| declare(e, function)).collect();
    let globals = module.globals.values().map(|global| {
        let fields = pieces(e, global).into_iter().map(|piece| piece.ty(e, module));
        let ty = e.llvm.struct_type(&fields.collect::<Vec<_>>());
        let (name, linkage) = symbol(&global.name, global.exported || global.imported);
        e.llvm
            .add_global(&name, ty, e.isa.storage_space(global.space), linkage)
            .aligned(global.align)
    });
    let symbols = Symbols { functions, globals: globals.collect() };

    for (id, global) in module.globals.iter().filter(|(_, global)| !global.imported) {
        let fields = pieces(e, global).into_iter().map(|piece| piece.value(e, module, &symbols));
        let contents = match global.space {
            AddressSpace::Local => symbols.globals[id].value_type().poison(),
            _ => e.llvm.const_struct(&fields.collect::<Vec<_>>()),
        };
        symbols.globals[id].define(contents, global.space == AddressSpace::Constant);
    }
    if let Some(bytes) = e.isa.stack_alignment(e.target) {
        align_stack(module, e, &symbols, bytes);
    }
    let is_solitary = !module.functions.values().any(may_synchronize);
    let info = module
        .debug
        .as_deref()
        .filter(|_| matches!(e.target.arch, Arch::X86 | Arch::Arm | Arch::Arm32));
    let debug = info.map(|info| (DebugBuilder::new(e.llvm, module, info), info));
    for (id, function) in module.functions.iter().filter(|(_, function)| !function.imported) {
        describe_pointers(e, function, symbols.functions[id], is_solitary);
        let places = debug
            .as_ref()
            .map(|(builder, info)| Places::new(builder, info, function, symbols.functions[id]));
        Lowering::run(e, module, &symbols, id, places)?;
    }
    Ok(())
}

/// LLVM gives meaning to names such as `memcpy` and `llvm.…`, so private ones get a prefix.
fn symbol(name: &str, is_external: bool) -> (String, Linkage) {
    if is_external {
        (name.to_owned(), Linkage::External)
    } else {
        (format!("ml_{name}"), Linkage::Internal)
    }
}

fn signature<'a>(e: &Emitter<'a>, params: impl Iterator<Item = Type>, result: Type) -> Ty<'a> {
    let whole = |ty| e.ty(repr::Repr::standard(e, ty).held);
    whole(result).function_of(&params.map(whole).collect::<Vec<_>>())
}

fn entry_point_signature<'a>(e: &Emitter<'a>, params: impl Iterator<Item = Type>) -> Ty<'a> {
    let passed = |ty: Type| match ty.space() {
        Some(space) => e.llvm.pointer_type(e.isa.parameter_space(space)),
        None => e.ty(ty),
    };
    e.llvm.void_type().function_of(&params.map(passed).collect::<Vec<_>>())
}

fn declare<'a>(e: &Emitter<'a>, function: &Function) -> Val<'a> {
    let params = function.params().iter().map(|&param| function.ty(param));
    let (name, linkage) = symbol(&function.name, function.exported || function.imported);
    let is_entry_point = e.target.is_gpu() && function.kernel.is_some();
    let ty = match is_entry_point {
        true => entry_point_signature(e, params),
        false => signature(e, params, function.result),
    };
    let declared = e.llvm.add_function(&name, ty, linkage);
    if is_entry_point {
        e.isa.prepare_kernel(e, function, declared);
    }
    e.llvm.add_attribute(declared, None, Attribute::Flag("nounwind"));
    if !function.imported {
        e.isa.prepare_function(e, declared);
    }
    declared
}

/// Only the functions that other code may call realign the stack, since that takes a register.
fn align_stack(module: &Module, e: &Emitter, symbols: &Symbols, bytes: u32) {
    e.llvm.set_flag("override-stack-alignment", bytes);
    let realign = |id| {
        e.llvm.add_attribute(symbols.functions[id], None, Attribute::Text("stackrealign", ""));
    };
    for (id, function) in module.functions.iter() {
        if function.exported {
            realign(id);
        }
        for inst in function.instructions() {
            if let Op::FunctionAddress(target) = function[inst].op {
                realign(target);
            }
        }
    }
}

/// Whether another thread's writes may rightly become visible while this function runs.
fn may_synchronize(function: &Function) -> bool {
    function.imported
        || function.instructions().any(|value| match function[value].op {
            Op::Barrier(_) | Op::Collective(..) | Op::Fence(..) | Op::CallIndirect => true,
            Op::Atomic(atomic) => atomic.ordering != Ordering::Relaxed,
            ref op => op.access().is_some_and(|access| access.volatile),
        })
}

/// `noalias` also promises that no other thread changes what the function reads, which a distinct
/// pointer only does where nothing synchronizes.
fn describe_pointers(e: &Emitter, function: &Function, declared: Val, is_solitary: bool) {
    for (index, &param) in function.params().iter().enumerate() {
        let ty = function.ty(param);
        let facts = function.pointer_facts[param];
        if !ty.is_ptr() || ty.is_vector() {
            continue;
        }
        if facts.distinct && is_solitary {
            e.llvm.add_attribute(declared, Some(index), Attribute::Flag("noalias"));
        }
        if facts.align_log2 > 0 {
            let align = 1 << facts.align_log2.min(12);
            e.llvm.add_attribute(declared, Some(index), Attribute::Int("align", align));
        }
    }
}

/// A stretch of a global's first contents.
enum Piece<'m> {
    Bytes(&'m [u8]),
    Zeros(u64),
    Address(Global, i64),
}

fn pieces<'m>(e: &Emitter, global: &'m GlobalData) -> Vec<Piece<'m>> {
    let mut pieces = Vec::new();
    let data = |pieces: &mut Vec<_>, start: u64, end: u64| {
        let given = |offset: u64| global.initial.len().min(offset as usize);
        let bytes = &global.initial[given(start)..given(end)];
        pieces.extend([Piece::Bytes(bytes), Piece::Zeros(end - start - bytes.len() as u64)]);
    };
    let mut relocations = global.relocations.clone();
    relocations.sort_by_key(|relocation| relocation.offset);
    let mut done = 0;
    for relocation in relocations {
        data(&mut pieces, done, relocation.offset);
        pieces.push(Piece::Address(relocation.target, relocation.addend));
        done = relocation.offset + u64::from(e.target.address_bits() / 8);
    }
    // To a GPU, imported local memory without a size is that whose size the launch decides.
    data(&mut pieces, done, global.size.max(u64::from(!global.imported)));
    pieces.retain(|piece| !matches!(piece, Piece::Bytes([]) | Piece::Zeros(0)));
    pieces
}

impl Piece<'_> {
    fn ty<'a>(&self, e: &Emitter<'a>, module: &Module) -> Ty<'a> {
        match *self {
            Piece::Bytes(bytes) => e.llvm.bytes_type(bytes.len() as u64),
            Piece::Zeros(size) => e.llvm.bytes_type(size),
            Piece::Address(target, _) => e.ty(Type::ptr(module.globals[target].space)),
        }
    }

    fn value<'a>(&self, e: &Emitter<'a>, module: &Module, symbols: &Symbols<'a>) -> Val<'a> {
        match *self {
            Piece::Bytes(bytes) => e.llvm.const_bytes(bytes),
            Piece::Zeros(size) => e.llvm.bytes_type(size).zero(),
            Piece::Address(target, addend) => {
                let start =
                    e.held(symbols.globals[target], Type::ptr(module.globals[target].space));
                e.llvm.offset(start, e.int(e.size_type(), addend).val)
            }
        }
    }
}
