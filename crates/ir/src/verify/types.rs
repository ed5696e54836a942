//! The types that each operation takes and yields.

use smallvec::SmallVec;

use super::{Outcome, require};
use crate::{
    AddressSpace, AtomicOp, BinaryOp, CastOp, Collective, FuncId, Function, ImageField, Inst,
    Module, Op, Query, Scalar, Scope, Type, UnaryOp, eval,
};

const GLOBAL: Type = Type::ptr(AddressSpace::Global);
const CONSTANT: Type = Type::ptr(AddressSpace::Constant);

pub(super) fn is_value(ty: Type) -> bool {
    ty.scalar != Scalar::Void && ty.lanes > 0
}

fn is_address(ty: Type) -> bool {
    ty.is_ptr() && !ty.is_vector()
}

fn is_storable(ty: Type) -> bool {
    is_value(ty) && !ty.is_bool()
}

fn mask_of(ty: Type) -> Type {
    ty.with_element(Type::BOOL)
}

pub(super) fn check(module: &Module, function: &Function, inst: &Inst) -> Outcome {
    require!(inst.ty == Type::VOID || is_value(inst.ty), "{} is not a type", inst.ty);
    require!(inst.op != Op::Param && !inst.op.is_floating(), "this is not an instruction");
    if let Some(access) = inst.op.access() {
        require!(access.align.is_power_of_two(), "the alignment is not a power of two");
    }
    if let Op::SlotAddress(slot) = inst.op {
        let sound = function.slots.get(slot).is_some_and(|slot| slot.align.is_power_of_two());
        require!(sound, "{slot} does not exist, or has no alignment");
    }
    let args: SmallVec<[Type; 4]> = inst.args.iter().map(|&arg| function.ty(arg)).collect();
    require!(
        fits(module, &inst.op, &args, inst.ty),
        "{} does not take ({}) and yield {}",
        inst.op,
        args.iter().map(Type::to_string).collect::<Vec<_>>().join(", "),
        inst.ty
    );
    Ok(())
}

fn fits(module: &Module, op: &Op, args: &[Type], ty: Type) -> bool {
    let size = module.size_type();
    let void = ty == Type::VOID;
    match (op, args) {
        (Op::Unary(op), &[x]) => x == ty && unary_fits(*op, ty),
        (Op::Binary(op), &[x, y]) => x == ty && y == ty && binary_fits(*op, ty),
        (Op::Compare(comparison), &[x, y]) => {
            x == y && ty == mask_of(x) && x.is_float() == (*comparison >= crate::Comparison::Feq)
        }
        (Op::Fma, &[x, y, z]) => ty.is_float() && [x, y, z] == [ty; 3],
        (Op::PackedSum(op), &[x, y, sum]) => {
            let is_long = *op == crate::PackedOp::AbsDiff && ty.element() == Type::I64;
            (is_long || ty.element() == Type::I32) && [x, y, sum] == [ty; 3]
        }
        (Op::Select, &[condition, x, y]) => {
            x == ty && y == ty && (condition == Type::BOOL || condition == mask_of(ty))
        }
        (Op::Cast(op), &[from]) => cast_fits(*op, from, ty, size),

        (Op::Splat, &[x]) => ty.is_vector() && x == ty.element(),
        (Op::Concat, [_, ..]) => {
            let lanes: usize = args.iter().map(|part| usize::from(part.lanes)).sum();
            args.iter().all(|part| part.scalar == ty.scalar) && lanes == usize::from(ty.lanes)
        }
        (Op::Extract, &[vector, Type::I32]) => vector.is_vector() && ty == vector.element(),
        (Op::Insert, &[vector, Type::I32, x]) => {
            ty.is_vector() && vector == ty && x == ty.element()
        }
        (Op::Shuffle(picks), &[source] | &[source, _]) => {
            let lanes = usize::from(source.lanes) * args.len();
            source.is_vector()
                && args.last() == Some(&source)
                && (ty.is_vector() && ty.scalar == source.scalar)
                && picks.len() == usize::from(ty.lanes)
                && picks.iter().all(|&pick| usize::from(pick) < lanes)
        }
        (Op::Permute, &[vector, indices]) => {
            let sized = ty.is_vector() && ty.lanes.is_power_of_two();
            sized && vector == ty && indices == ty.with_element(Type::I32)
        }
        (Op::Reduce(op), &[x]) => {
            x.is_vector() && ty == x.element() && op.is_associative() && binary_fits(*op, ty)
        }
        (Op::MaskBits, &[x]) => {
            x.is_bool() && ty.is_int() && !ty.is_vector() && u32::from(x.lanes) <= ty.bits()
        }

        (Op::Call(callee), _) => call_fits(module, *callee, args, ty),
        (Op::CallIndirect, [callee, ..]) => is_address(*callee),
        (Op::CallLanes { callee, lanes }, [Type::I32, ..]) => {
            void && *lanes > 0 && call_fits(module, *callee, args, ty)
        }

        (Op::Query(query, dimension), []) => match query {
            Query::Dimensions | Query::SubGroupCapacity => *dimension == 0 && ty == Type::I32,
            Query::PrintBuffer | Query::ProgramData => *dimension == 0 && ty == GLOBAL,
            Query::Lane => *dimension < 3 && ty == Type::I32,
            _ => *dimension < 3 && ty == size,
        },
        (Op::Image(field), &[CONSTANT]) => match field {
            ImageField::Data => ty == GLOBAL,
            ImageField::RowPitch | ImageField::SlicePitch => ty == size,
            _ => ty == Type::I32,
        },
        (Op::PointsInto(_), &[pointer]) => {
            pointer.space() == Some(AddressSpace::Generic) && ty == mask_of(pointer)
        }
        (Op::Barrier(scope), []) => void && is_group(*scope),
        (Op::Collective(collective, scope), _) => {
            is_group(*scope) && !ty.is_vector() && collective_fits(*collective, *scope, args, ty)
        }
        (Op::Native(_), _) => true,
        (Op::Print, [CONSTANT, ..]) => ty == Type::I32,
        _ => memory_fits(module, op, args, ty),
    }
}

fn memory_fits(module: &Module, op: &Op, args: &[Type], ty: Type) -> bool {
    let size = module.size_type();
    let void = ty == Type::VOID;
    match (op, args) {
        (Op::SlotAddress(_), []) => ty == Type::ptr(AddressSpace::Private),
        (Op::GlobalAddress(global), []) => {
            module.globals.get(*global).is_some_and(|global| ty == Type::ptr(global.space))
        }
        (Op::FunctionAddress(callee), []) => module.functions.is_valid(*callee) && ty == GLOBAL,
        (Op::PtrAdd, &[pointer, offset]) => {
            pointer.is_ptr()
                && (offset.element() == size || offset.element() == Type::I32)
                && (!pointer.is_vector() || pointer.lanes == offset.lanes)
                && ty == offset.with_element(pointer)
        }
        (Op::Load(_), &[pointer]) => is_address(pointer) && is_storable(ty),
        (Op::Store(_), &[pointer, x]) => void && is_address(pointer) && is_storable(x),
        (Op::MaskedLoad(_), &[pointer, mask]) => {
            is_address(pointer) && is_storable(ty) && mask == mask_of(ty)
        }
        (Op::MaskedStore(_), &[pointer, x, mask]) => {
            void && is_address(pointer) && is_storable(x) && mask == mask_of(x)
        }
        (Op::Gather(_), &[pointers, mask]) => {
            pointers.is_ptr() && is_storable(ty) && [mask_of(pointers), mask_of(ty)] == [mask; 2]
        }
        (Op::Scatter(_), &[pointers, x, mask]) => {
            let masked = [mask_of(pointers), mask_of(x)] == [mask; 2];
            void && pointers.is_ptr() && is_storable(x) && masked
        }
        (Op::Copy(_), &[to, from, bytes]) => {
            void && is_address(to) && is_address(from) && bytes == size
        }
        (Op::Fill(_), &[to, Type::I8, bytes]) => void && is_address(to) && bytes == size,
        (Op::Prefetch, &[pointer]) => void && is_address(pointer),
        (Op::Atomic(atomic), [pointer, values @ ..]) => {
            is_address(*pointer) && atomic_fits(atomic.op, values, ty)
        }
        (Op::Fence(..), []) => void,
        (Op::Clock(_), []) => ty == Type::I64,
        _ => false,
    }
}

fn is_group(scope: Scope) -> bool {
    matches!(scope, Scope::SubGroup | Scope::Gang | Scope::WorkGroup)
}

fn unary_fits(op: UnaryOp, ty: Type) -> bool {
    match op {
        UnaryOp::Not => ty.is_int() || ty.is_bool(),
        UnaryOp::Abs | UnaryOp::Clz | UnaryOp::Ctz | UnaryOp::Popcount => ty.is_int(),
        UnaryOp::RsqrtEstimate | UnaryOp::RecipEstimate => ty.scalar == Scalar::F32,
        _ => ty.is_float(),
    }
}

fn binary_fits(op: BinaryOp, ty: Type) -> bool {
    match op {
        BinaryOp::And | BinaryOp::Or | BinaryOp::Xor => ty.is_int() || ty.is_bool(),
        _ if op.is_float() => ty.is_float(),
        _ => ty.is_int(),
    }
}

fn cast_fits(op: CastOp, from: Type, to: Type, size: Type) -> bool {
    use AddressSpace::{Constant, Generic, Global};
    use CastOp::*;
    let is_number = |ty: Type| ty.is_int() || ty.is_float();
    match op {
        Bitcast => is_number(from) && is_number(to) && from.bytes(64) == to.bytes(64),
        _ if from.lanes != to.lanes => false,
        Trunc | SatSigned | SatUnsigned | SatSignedToUnsigned => {
            from.is_int() && to.is_int() && to.bits() < from.bits()
        }
        Sext | Zext => (from.is_int() || from.is_bool()) && to.is_int() && to.bits() > from.bits(),
        FloatResize => from.is_float() && to.is_float() && from != to,
        FloatToSigned | FloatToUnsigned => from.is_float() && to.is_int(),
        SignedToFloat | UnsignedToFloat => from.is_int() && to.is_float(),
        PtrToInt => from.is_ptr() && to.element() == size,
        IntToPtr => from.element() == size && to.is_ptr(),
        Space => matches!(
            from.space().zip(to.space()),
            Some((Generic, _) | (_, Generic) | (Global, Constant) | (Constant, Global))
        ),
    }
}

fn atomic_fits(op: AtomicOp, values: &[Type], ty: Type) -> bool {
    use BinaryOp::*;
    let is_cell = |ty: Type| is_storable(ty) && !ty.is_vector();
    match (op, values) {
        (AtomicOp::Load, []) => is_cell(ty),
        (AtomicOp::Store, &[x]) => ty == Type::VOID && is_cell(x),
        (AtomicOp::Exchange, &[x]) => x == ty && is_cell(ty),
        (AtomicOp::CompareExchange, &[x, y]) => x == ty && y == ty && is_cell(ty) && ty.is_int(),
        (AtomicOp::Update(op), &[x]) => {
            let known = matches!(op, Add | Sub | And | Or | Xor | Smin | Smax | Umin | Umax | Fadd);
            known && x == ty && is_cell(ty) && binary_fits(op, ty)
        }
        _ => false,
    }
}

fn call_fits(module: &Module, callee: FuncId, args: &[Type], ty: Type) -> bool {
    module.functions.get(callee).is_some_and(|callee| {
        let params = callee.params().iter().map(|&param| callee.ty(param));
        callee.result == ty && params.eq(args.iter().copied())
    })
}

fn collective_fits(collective: Collective, scope: Scope, args: &[Type], ty: Type) -> bool {
    use Collective::*;
    match (collective, args) {
        (Reduce(op) | ScanInclusive(op) | ScanExclusive(op), &[x]) => {
            x == ty && binary_fits(op, ty) && eval::identity(op, ty).is_some()
        }
        (Broadcast, &[x, Type::I32]) => x == ty,
        (Shuffle, &[x, Type::I32]) => x == ty && scope != Scope::WorkGroup,
        (Ballot, &[Type::BOOL]) => ty == Type::I64 && scope != Scope::WorkGroup,
        _ => false,
    }
}
