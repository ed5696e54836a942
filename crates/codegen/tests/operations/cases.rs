//! The cases. Operands keep clear of what the IR leaves unspecified.

use manylane_ir::{
    Access, Atomic, AtomicOp, BinaryOp, CastOp, Comparison, Op, Ordering, PackedOp, Scope,
    SlotData, Type, UnaryOp, Value, eval,
};
use strum::IntoEnumIterator;

use crate::suite::{Case, FLOATS, INTS, Suite};

pub fn add_all(suite: &mut Suite) {
    let numbers = || INTS.into_iter().chain(FLOATS);
    for element in numbers().chain([Type::BOOL]) {
        unary(suite, element);
        binary(suite, element);
        lanes(suite, element);
    }
    for element in numbers() {
        numbers().for_each(|to| casts(suite, element, to));
        memory(suite, element);
    }
    (0..60).for_each(|_| fixed_point(suite));
    suite.add(Type::I8, 128, table_look_up);
    [Type::I32, Type::I64, Type::F32].into_iter().for_each(|element| atomics(suite, element));
    PackedOp::iter().for_each(|op| packed_sum(suite, op, Type::I32));
    packed_sum(suite, PackedOp::AbsDiff, Type::I64);
}

fn packed_sum(suite: &mut Suite, op: PackedOp, element: Type) {
    suite.add(element, 1, |case, ty| {
        let [x, y, sum] = [ty; 3].map(|ty| case.operand(ty));
        let mut operands = vec![[x, y]];
        // Sums of the largest products overflow 16 bits.
        for pair in [[0xff, 0x80], [0xff, 0x7f], [0x80, 0x80], [0xff, 0xff]] {
            let lanes = pair.map(|byte| vec![ty.wrap(u64::MAX / 255 * byte); ty.lanes.into()]);
            operands.push(lanes.map(|lanes| case.opaque(ty, &lanes)));
        }
        for [mut x, y] in operands {
            if op == PackedOp::SmallDot {
                x = case.b.binary_imm(BinaryOp::And, x, 0x7f7f_7f7f);
            }
            case.keep_op(Op::PackedSum(op), ty, &[x, y, sum]);
        }
    });
}

fn unary(suite: &mut Suite, element: Type) {
    use UnaryOp::*;
    for op in UnaryOp::iter() {
        let is_estimate = matches!(op, RsqrtEstimate | RecipEstimate);
        let applies = match op {
            Not => !element.is_float(),
            Abs | Clz | Ctz | Popcount => element.is_int(),
            _ => element.is_float() && (element == Type::F32 || !is_estimate),
        };
        if applies {
            suite.add(element, 1, |case, ty| {
                let is_tame = |raw| (1e-30..1e30).contains(&eval::float_from_bits(ty, raw));
                let x = case.operand_where(ty, |raw| !is_estimate || is_tame(raw));
                case.tolerance = if is_estimate { 1.5 / 4096.0 } else { 0.0 };
                case.keep_op(Op::Unary(op), ty, &[x]);
            });
        }
    }
}

fn binary(suite: &mut Suite, element: Type) {
    use BinaryOp::*;
    let applies = |op: &BinaryOp| match element {
        Type::BOOL => matches!(op, And | Or | Xor),
        _ => op.is_float() == element.is_float(),
    };
    for op in BinaryOp::iter().filter(applies) {
        suite.add(element, 1, |case, ty| {
            let x = case.operand_where(ty, |_| true);
            let y = case.operand_where(ty, |_| true);
            case.keep_op(Op::Binary(op), ty, &[x, y]);
            if matches!(op, Sdiv | Udiv | Srem | Urem) {
                division_at_its_limits(case, op, ty);
            } else if op.is_associative() && ty.is_vector() {
                case.keep_op(Op::Reduce(op), element, &[x]);
            }
        });
    }
    let is_float = |comparison| comparison >= Comparison::Feq;
    for comparison in
        Comparison::iter().filter(|&comparison| is_float(comparison) == element.is_float())
    {
        suite.add(element, 1, |case, ty| {
            let [x, y] = [ty; 2].map(|ty| case.operand(ty));
            case.keep_op(Op::Compare(comparison), ty.with_element(Type::BOOL), &[x, y]);
        });
    }
    if element.is_float() {
        suite.add(element, 1, |case, ty| {
            let operands = [ty; 3].map(|ty| case.operand(ty));
            case.keep_op(Op::Fma, ty, &operands);
        });
    }
}

/// The least number by 0 and by -1, on which processors trap.
fn division_at_its_limits(case: &mut Case, op: BinaryOp, ty: Type) {
    for divisor in [0, ty.wrap(u64::MAX)] {
        let [x, y] =
            [1 << (ty.bits() - 1), divisor].map(|raw| case.opaque(ty, &vec![raw; ty.lanes.into()]));
        case.keep_op(Op::Binary(op), ty, &[x, y]);
    }
}

fn casts(suite: &mut Suite, from: Type, element: Type) {
    use CastOp::*;
    let ops: &[CastOp] = match (from.is_float(), element.is_float()) {
        _ if from == element => &[],
        (true, true) => &[FloatResize],
        (true, false) => &[FloatToSigned, FloatToUnsigned],
        (false, true) => &[SignedToFloat, UnsignedToFloat],
        _ if from.bits() < element.bits() => &[Sext, Zext],
        _ => &[Trunc, SatSigned, SatUnsigned, SatSignedToUnsigned],
    };
    for &op in ops {
        suite.add(if from.bits() > element.bits() { from } else { element }, 1, |case, ty| {
            let limit = 2f64.powi(element.bits() as i32);
            let x = case.operand_where(ty.with_element(from), |raw| match op {
                FloatToSigned => eval::float_from_bits(from, raw).abs() < limit / 2.0,
                FloatToUnsigned => (-0.9..limit).contains(&eval::float_from_bits(from, raw)),
                _ => true,
            });
            case.keep_op(Op::Cast(op), ty.with_element(element), &[x]);
        });
    }
    if from != element && suite.random.bool() {
        suite.add(from, 8, |case, ty| {
            let x = case.operand(ty);
            let to = element.with_lanes((ty.bytes(64) * 8 / element.bits()) as u16);
            case.keep_op(Op::Cast(Bitcast), to, &[x]);
        });
    }
}

/// Widens, sums products, and narrows, as image filters do. Targets select these steps together.
fn fixed_point(suite: &mut Suite) {
    use {BinaryOp::*, CastOp::*};
    let source = suite.random.choice([Type::I8, Type::I8, Type::I16]).unwrap();
    suite.add(source, 1024 / source.bits() as u16, |case, narrow| {
        let wide = narrow.with_element(Type::int(32.min(source.bits() << case.random.u32(1..3))));
        let widened = |case: &mut Case| {
            let x = case.operand(narrow);
            match case.random.u8(0..8) {
                0 => case.operand(wide),
                choice => case.b.resize(x, wide, choice < 3),
            }
        };
        let mut total = widened(case);
        for _ in 0..case.random.u8(1..6) {
            let x = widened(case);
            let y = widened(case);
            let factor = case.random.i64(-300..300);
            let term = match case.random.u8(0..6) {
                0 => case.b.binary(Mul, x, y),
                1 => case.b.binary_imm(Shl, x, factor & 7),
                2 | 3 => case.b.binary_imm(Mul, x, factor / 2),
                _ => x,
            };
            total = match case.random.choice([Add, Add, Add, Add, Sub, Smax, Or]).unwrap() {
                Or => {
                    let is_less = case.b.compare(Comparison::Slt, term, y);
                    case.b.select(is_less, total, term)
                }
                op => case.b.binary(op, total, term),
            };
        }
        case.keep(total);
        let shift = case.random.choice([Lshr, Ashr]).unwrap();
        let scaled = case.b.binary_imm(shift, total, case.random.choice([0, 3, 7, 8, 16]).unwrap());
        let op = case.random.choice([Trunc, SatSigned, SatUnsigned, SatSignedToUnsigned]).unwrap();
        let result = narrow.with_element(Type::int(wide.bits() / 2));
        case.keep_op(Op::Cast(op), result, &[scaled]);
        case.keep_op(Op::Cast(op), narrow, &[scaled]);
    });
}

fn table_look_up(case: &mut Case, ty: Type) {
    let slot = case.b.function.slots.push(SlotData { size: 256, align: 1 });
    let table = case.b.slot_address(slot);
    let contents = case.operand(ty.with_lanes(256));
    case.b.store(table, contents, 1);
    let indices = case.operand(ty);
    let offsets = case.b.resize(indices, Type::I32, false);
    let addresses = case.b.ptr_add(table, offsets);
    let on = case.b.int(ty.with_element(Type::BOOL), 1);
    case.keep_op(Op::Gather(Access::aligned(1)), ty, &[addresses, on]);
}

fn lanes(suite: &mut Suite, element: Type) {
    suite.add(element, 1, |case, ty| {
        let [x, y] = [ty; 2].map(|ty| case.operand(ty));
        for lanes in [1, ty.lanes] {
            let condition = case.operand(Type::BOOL.with_lanes(lanes));
            case.keep_op(Op::Select, ty, &[condition, x, y]);
        }
    });
    suite.add(element, 2, |case, ty| {
        let [x, y, scalar] = [ty, ty, element].map(|ty| case.operand(ty));
        let index = case.operand_where(Type::I32, |raw| raw < ty.lanes.into());
        case.keep_op(Op::Extract, element, &[x, index]);
        case.keep_op(Op::Insert, ty, &[x, index, scalar]);
        let joined = case.b.concat(&[x, y, scalar, x]);
        case.keep(joined);
        if ty.is_bool() && ty.lanes <= 64 {
            case.keep_op(Op::MaskBits, Type::I64, &[x]);
        }
    });
    for stride in [0, 1, 2, 3, 4] {
        suite.add(element, 2, |case, ty| {
            let sources = [ty; 2].map(|ty| case.operand(ty));
            let all = 2 * ty.lanes;
            let first = case.random.u16(0..ty.lanes);
            let pick = |lane| {
                if stride == 0 { case.random.u16(0..all) } else { (first + lane * stride) % all }
            };
            let picks: Vec<_> = (0..all / stride.max(1)).map(pick).collect();
            let picked = case.b.shuffle(&sources, picks);
            case.keep(picked);
        });
    }
    for _ in 0..3 {
        suite.add(element, 2, |case, ty| {
            let ty = ty.with_lanes(ty.lanes.next_power_of_two());
            let [x, indices] = [ty, ty.with_element(Type::I32)].map(|ty| case.operand(ty));
            case.keep_op(Op::Permute, ty, &[x, indices]);
        });
    }
}

fn memory(suite: &mut Suite, element: Type) {
    let access = Access::aligned(element.bits() / 8);
    let keep_lanes_that_are_on = |case: &mut Case, op, ty, [address, mask]: [Value; 2]| {
        let loaded = case.b.emit(op, ty, &[address, mask]);
        let zero = case.b.int(ty, 0);
        case.keep_op(Op::Select, ty, &[mask, loaded, zero]);
    };
    for _ in 0..2 {
        suite.add(element, 2, |case, ty| {
            let address = case.watched(ty);
            let value = case.operand(ty);
            let mask = case.operand(ty.with_element(Type::BOOL));
            keep_lanes_that_are_on(case, Op::MaskedLoad(access), ty, [address, mask]);
            case.b.effect(Op::MaskedStore(access), &[address, value, mask]);
        });
        suite.add(element, 2, |case, ty| {
            let table = case.watched(ty.with_lanes(20));
            let value = case.operand(ty);
            let mask = case.operand(ty.with_element(Type::BOOL));
            let offsets: Vec<_> =
                (0..ty.lanes).map(|_| case.random.u64(0..19) * u64::from(access.align)).collect();
            let offsets = case.opaque(Type::I32, &offsets);
            let mut addresses = case.b.ptr_add(table, offsets);
            for _ in 0..case.random.u8(0..3) {
                addresses = case.b.ptr_add_imm(addresses, access.align.into());
                addresses = case.b.ptr_add_imm(addresses, -i64::from(access.align));
            }
            keep_lanes_that_are_on(case, Op::Gather(access), ty, [addresses, mask]);
            case.b.effect(Op::Scatter(access), &[addresses, value, mask]);
        });
    }
    // Lanes that are off touch nothing, not even the page at null.
    suite.add(element, 2, |case, ty| {
        let table = case.watched(ty);
        let nowhere = case.b.int(case.b.ty(table), 0);
        let off = case.opaque(Type::BOOL, &vec![0; ty.lanes.into()]);
        keep_lanes_that_are_on(case, Op::MaskedLoad(access), ty, [nowhere, off]);
        let addresses = case.b.splat(nowhere, ty.lanes);
        keep_lanes_that_are_on(case, Op::Gather(access), ty, [addresses, off]);
    });
}

fn atomics(suite: &mut Suite, element: Type) {
    use BinaryOp::*;
    let updates: &[_] = if element.is_float() {
        &[Fadd]
    } else {
        &[Add, Sub, And, Or, Xor, Smin, Smax, Umin, Umax]
    };
    let mut ops = vec![AtomicOp::Store, AtomicOp::Load, AtomicOp::Exchange];
    ops.extend(updates.iter().map(|&op| AtomicOp::Update(op)));
    ops.extend(element.is_int().then_some(AtomicOp::CompareExchange));
    for op in ops {
        suite.add(element, 1, |case, _| {
            let ordering = case.random.choice(Ordering::iter()).unwrap();
            let atomic = Op::Atomic(Atomic { op, ordering, scope: Scope::Device });
            let address = case.watched(element);
            let value = case.operand(element);
            let present = case.b.load(element, address, 1);
            match op {
                AtomicOp::Store => case.b.effect(atomic, &[address, value]),
                AtomicOp::Load => case.keep_op(atomic, element, &[address]),
                AtomicOp::CompareExchange => {
                    case.keep_op(atomic, element, &[address, present, value])
                }
                _ => case.keep_op(atomic, element, &[address, value]),
            }
        });
    }
}
