//! Where a kernel meets the runtime's [`abi`](manylane_ir::abi).

use std::mem::offset_of;

use manylane_ir::abi::{ArgumentLayout, Launch, Tile};
use manylane_ir::{
    AddressSpace, Args, BinaryOp, Builder, CastOp, FuncId, Function, Kernel, Module, Op, ParamKind,
    Query, Type, Value,
};
use rustc_hash::FxHashMap;

use super::gang_loops::Bounds;
use super::scratch::ScratchLayout;
use crate::edit::{as_pointer, rewrite, split_block};
use crate::gang::Setting;

const CONSTANT: Type = Type::ptr(AddressSpace::Constant);

/// The last parameters of the function that runs a tile.
#[derive(Clone, Copy)]
pub struct LaunchParams {
    launch: Value,
    tile: Value,
}

pub fn add_launch_params(body: &mut Function) -> LaunchParams {
    let [launch, tile] = [(); 2].map(|()| body.add_param(Function::ENTRY, CONSTANT));
    LaunchParams { launch, tile }
}

/// Loads the low part of a 64-bit field.
fn field(b: &mut Builder, record: Value, offset: usize, ty: Type) -> Value {
    let address = b.ptr_add_imm(record, offset as i64);
    b.load(ty, address, 8)
}

pub fn tile_bounds(
    b: &mut Builder,
    params: LaunchParams,
    index: Type,
    setting: &Setting,
) -> Bounds {
    let sides = [offset_of!(Tile, start), offset_of!(Tile, end)];
    [0, 1, 2].map(|dimension| {
        let size = setting.ask(b, Query::GlobalSize, dimension, index);
        if b.function.as_constant(size) == Some(1) {
            return [b.int(index, 0), size];
        }
        sides.map(|side| field(b, params.tile, side + 8 * usize::from(dimension), index))
    })
}

/// Replaces the queries that are left, which are all the same for a work-group.
pub fn answer_queries(
    body: &mut Function,
    params: LaunchParams,
    group_ids: Option<[Value; 3]>,
    setting: &Setting,
) {
    let size = setting.module.size_type();
    rewrite(body, |b, inst| {
        let Op::Query(Query::LocalSize, dimension) = b.function[inst].op else { return None };
        let [group, local, global] = [Query::GroupId, Query::EnqueuedLocalSize, Query::GlobalSize]
            .map(|query| setting.ask(b, query, dimension, size));
        let start = b.binary(BinaryOp::Mul, group, local);
        let left = b.binary(BinaryOp::Sub, global, start);
        Some(b.binary(BinaryOp::Umin, local, left))
    });
    split_block(body, Function::ENTRY, 0);
    let mut loaded = FxHashMap::default();
    rewrite(body, |b, inst| {
        let (Op::Query(query, dimension), ty) = (b.function[inst].op.clone(), b.ty(inst)) else {
            return None;
        };
        let offset = match query {
            Query::GroupId => {
                let ids = group_ids.expect("a kernel that asks for groups is run by groups");
                return Some(b.resize(ids[usize::from(dimension)], size, false));
            }
            Query::SubGroupCapacity => {
                return Some(b.int(ty, setting.sub_group_size.into()));
            }
            Query::GlobalSize => offset_of!(Launch, global_size),
            Query::GlobalOffset => offset_of!(Launch, global_offset),
            Query::EnqueuedLocalSize => offset_of!(Launch, local_size),
            Query::GroupCount => offset_of!(Launch, group_count),
            Query::Dimensions => offset_of!(Launch, dimensions),
            Query::PrintBuffer => offset_of!(Launch, print_buffer),
            Query::ProgramData => offset_of!(Launch, program_data),
            Query::GlobalId | Query::LocalId | Query::LocalSize | Query::Lane => {
                unreachable!("{query} has been replaced")
            }
        };
        let mut on_entry = Builder::new(b.function, Function::ENTRY);
        let offset = offset + 8 * usize::from(dimension);
        let load = || field(&mut on_entry, params.launch, offset, ty);
        Some(*loaded.entry(offset).or_insert_with(load))
    });
}

/// The exported function, which unpacks the arguments for `body`. The two stay apart so that the
/// back end can see what is known of each pointer.
pub fn build(
    module: &Module,
    kernel: FuncId,
    body: FuncId,
    interface: &Kernel,
    image_fields: &[u32],
    layout: &ScratchLayout,
) -> Function {
    let size = module.size_type();
    let callee = &module.functions[body];
    let params = [CONSTANT, CONSTANT, CONSTANT, Type::ptr(AddressSpace::Generic)];
    let mut entry = Function::new(module.functions[kernel].name.clone(), &params, Type::VOID);
    (entry.exported, entry.span) = (true, callee.span);
    let &[arguments, launch, tile, scratch] = entry.params() else { unreachable!("it has four") };
    let mut b = Builder::new(&mut entry, Function::ENTRY);
    let mut types = callee.params().iter().map(|&param| callee.ty(param));
    let mut args = Args::new();

    let offsets = ArgumentLayout::of(interface).offsets;
    for ((param, offset), ty) in interface.params.iter().zip(offsets).zip(&mut types) {
        let address = b.ptr_add_imm(arguments, offset.into());
        args.push(match param.kind {
            ParamKind::Aggregate { .. } | ParamKind::Image(..) => address,
            ParamKind::Local => {
                let offset = b.load(size, address, 8);
                let pointer = b.ptr_add(scratch, offset);
                as_pointer(&mut b, pointer, ty)
            }
            _ => b.load(ty, address, ty.element().bytes(module.address_bits)),
        });
    }
    for (&offset, ty) in image_fields.iter().zip(&mut types) {
        let address = b.ptr_add_imm(arguments, offset.into());
        args.push(b.load(ty, address, 4));
    }
    for ((offset, realign), ty) in layout.offsets.iter().zip(&layout.realign).zip(&mut types) {
        let offset = match *offset {
            Some(offset) => b.int(size, offset as i64),
            None => field(&mut b, launch, offset_of!(Launch, scratch_size), size),
        };
        let mut pointer = b.ptr_add(scratch, offset);
        if let Some(align) = *realign {
            let address = b.cast(CastOp::PtrToInt, pointer, size);
            let negated = b.binary_imm(BinaryOp::Mul, address, -1);
            let padding = b.binary_imm(BinaryOp::And, negated, i64::from(align - 1));
            pointer = b.ptr_add(pointer, padding);
        }
        args.push(as_pointer(&mut b, pointer, ty));
    }
    args.extend([launch, tile]);
    b.effect(Op::Call(body), &args);
    b.ret(None);
    entry
}
