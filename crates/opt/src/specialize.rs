//! Writes what is known of a launch's arguments into its kernel.

use manylane_ir::abi::ImageDescriptor;
use manylane_ir::cfg::Cfg;
use manylane_ir::{
    Access, AddressSpace, ArgumentFacts, FuncId, Function, GlobalData, ImageField, LaunchFacts,
    Module, Op, ParamKind, PointerFacts, Span, Type, Value,
};
use rustc_hash::FxHashMap;

use crate::edit::{Replacements, rewrite};
use crate::fold::constant_from_bytes;
use crate::{Context, Folder};

/// Replaces the uses of constant arguments, and notes what is known of pointers. The signature
/// stays. Facts about sizes and images fold later, through the [`Context`].
pub fn specialize(module: &mut Module, kernel: FuncId, facts: &LaunchFacts) {
    let function = &mut module.functions[kernel];
    let Some(interface) = function.kernel.clone() else { return };
    let mut replacements = Replacements::default();
    let params = function.params().to_vec().into_iter().zip(&interface.params);
    for ((param, declared), known) in params.zip(&facts.arguments) {
        let ty = function.ty(param);
        match (known, declared.kind) {
            (ArgumentFacts::Constant(bytes), ParamKind::Aggregate { size, align }) => {
                let name = format!("{}.argument.{param}", function.name);
                let blank = GlobalData::new(name, AddressSpace::Constant, size.into(), align);
                let global = module.globals.push(GlobalData { initial: bytes.clone(), ..blank });
                let address = function.add_value(Op::GlobalAddress(global), ty, &[], Span::NONE);
                function[Function::ENTRY].insts.insert(0, address);
                replacements.insert(param, address);
            }
            (ArgumentFacts::Constant(bytes), ParamKind::Value { .. } | ParamKind::Sampler) => {
                replacements
                    .insert(param, constant_from_bytes(function, ty, module.address_bits, bytes));
            }
            (&ArgumentFacts::Pointer(new), _) => {
                let old = function.pointer_facts[param];
                function.pointer_facts[param] = PointerFacts {
                    align_log2: old.align_log2.max(new.align_log2),
                    distinct: old.distinct || new.distinct,
                    near: old.near || new.near,
                    size: new.size.or(old.size),
                };
            }
            _ => {}
        }
    }
    replacements.apply(function);
}

/// Replaces each [`Op::Image`] with a constant, if the facts give one, or else with a load from the
/// image's descriptor. For a parameter, that load is made once, on entry, and the address of its
/// pixels gets their [`PointerFacts`].
pub fn lower_images(function: &mut Function, context: &Context) {
    let is_image = |function: &Function, inst: Value| matches!(function[inst].op, Op::Image(_));
    if !function.instructions().any(|inst| is_image(function, inst)) {
        return;
    }
    let cfg = Cfg::of(function);
    let mut on_entry = Vec::new();
    let mut loaded = FxHashMap::default();

    rewrite(function, &cfg, context, |folder, inst, _| {
        let Op::Image(field) = folder.function[inst].op else { return None };
        let ty = folder.ty(inst);
        let image = folder.function[inst].args[0];
        if let Some(known) = folder.fold_image(field, ty, image) {
            return Some(known);
        }
        if !folder.function.params().contains(&image) {
            return Some(load_field(folder, image, field, ty));
        }
        Some(*loaded.entry((image, field)).or_insert_with(|| {
            let mut apart = Folder::new(folder.function, context);
            let rest = apart.restart(Function::ENTRY);
            let value = load_field(&mut apart, image, field, ty);
            on_entry.extend(std::mem::replace(&mut apart.function[Function::ENTRY].insts, rest));
            value
        }))
    });
    function[Function::ENTRY].insts.splice(0..0, on_entry);
    for ((image, field), value) in loaded {
        if let (ImageField::Data, Some(&ArgumentFacts::Image { data, .. })) =
            (field, context.argument(function, image))
        {
            function.pointer_facts[value] = data;
        }
    }
}

fn load_field(folder: &mut Folder, image: Value, field: ImageField, ty: Type) -> Value {
    let address = folder.ptr_add_imm(image, ImageDescriptor::offset_of(field) as i64);
    folder.emit(Op::Load(Access::aligned(folder.context().bytes(ty))), ty, &[address])
}
