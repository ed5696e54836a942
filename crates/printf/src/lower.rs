//! Replaces each `Op::Print` with a call of a function that writes its record.

use manylane_ir::{
    Access, AddressSpace, Atomic, AtomicOp, BinaryOp, Builder, CastOp, Comparison, Edge, Function,
    Global, GlobalData, Module, Op, Ordering, PrimaryMap, Query, Scope, Type, Value, cfg,
};

use crate::{ItemHeader, ItemKind, format};

/// Strings are cut here, which keeps a record's size far from overflow.
const MAX_TEXT_BYTES: i64 = 1 << 20;

/// Lowers every `printf` in the module to a `Query::PrintBuffer` and a call of a new function,
/// which holds no query and may be inlined or not.
///
/// Run it after inlining, and after variables have become values, so that most formats are known
/// constants. Where a format is not, each pointer to constant memory is taken for a string.
pub fn lower(module: &mut Module) {
    let mut writers: Vec<(Vec<ArgumentKind>, _)> = Vec::new();
    for id in module.functions.keys().collect::<Vec<_>>() {
        if !module.functions[id].values.values().any(|inst| inst.op == Op::Print) {
            continue;
        }
        for block in cfg::reverse_postorder(&module.functions[id]) {
            for inst in std::mem::take(&mut module.functions[id][block].insts) {
                if module.functions[id][inst].op == Op::Print {
                    let arguments = classify(&module.functions[id], inst, &module.globals);
                    let known = writers.iter().find(|(known, _)| *known == arguments);
                    let writer = known.map(|&(_, writer)| writer).unwrap_or_else(|| {
                        let name = format!("__print_{}", module.functions.len());
                        let writer = build_writer(name, &arguments, module.size_type());
                        let writer = module.functions.push(writer);
                        writers.push((arguments, writer));
                        writer
                    });
                    let mut b = Builder::new(&mut module.functions[id], block);
                    b.span = b.function[inst].span;
                    let buffer = b.emit(Op::Query(Query::PrintBuffer, 0), BUFFER, &[]);
                    b.function[inst].op = Op::Call(writer);
                    b.function[inst].args.push(buffer);
                }
                module.functions[id][block].insts.push(inst);
            }
        }
    }
}

const BUFFER: Type = Type::ptr(AddressSpace::Global);

/// What a writer must know of an argument, the format included.
#[derive(Clone, Copy, PartialEq)]
enum ArgumentKind {
    Number(Type),
    /// A string, with its length if it is a literal.
    Text(Type, Option<u32>),
}

fn classify(
    function: &Function,
    print: Value,
    globals: &PrimaryMap<Global, GlobalData>,
) -> Vec<ArgumentKind> {
    let args = &function[print].args;
    let strings = literal(function, args[0], globals).map(format::string_arguments);
    let classify_one = |(position, &value): (usize, &Value)| {
        let ty = function.ty(value);
        let is_text = match &strings {
            _ if position == 0 => true,
            Some(strings) => ty.is_ptr() && strings.get(position - 1) == Some(&true),
            None => ty.space() == Some(AddressSpace::Constant),
        };
        let length = || Some(literal(function, value, globals)?.len() as u32);
        if is_text { ArgumentKind::Text(ty, length()) } else { ArgumentKind::Number(ty) }
    };
    args.iter().enumerate().map(classify_one).collect()
}

/// The string that `pointer` points to, if it is the start of a constant.
fn literal<'a>(
    function: &Function,
    mut pointer: Value,
    globals: &'a PrimaryMap<Global, GlobalData>,
) -> Option<&'a [u8]> {
    while function[pointer].op == Op::Cast(CastOp::Space) {
        pointer = function[pointer].args[0];
    }
    let Op::GlobalAddress(global) = function[pointer].op else { return None };
    let global = &globals[global];
    let text = global.initial.split(|&byte| byte == 0).next()?;
    let is_settled = global.space == AddressSpace::Constant && !global.imported;
    (is_settled && text.len() as i64 <= MAX_TEXT_BYTES).then_some(text)
}

/// An item that is ready to be stored.
struct PreparedItem {
    value: Value,
    is_text: bool,
    header: Value,
    /// The bytes of the value, without padding.
    length: Value,
}

/// `i32 writer(arguments…, buffer)`
fn build_writer(name: String, arguments: &[ArgumentKind], size_type: Type) -> Function {
    let types = arguments.iter().map(|&(ArgumentKind::Number(ty) | ArgumentKind::Text(ty, _))| ty);
    let mut function = Function::new(name, &types.chain([BUFFER]).collect::<Vec<_>>(), Type::I32);
    let params = function.params().to_vec();
    let buffer = params[arguments.len()];
    let b = &mut Builder::new(&mut function, Function::ENTRY);

    let items: Vec<_> = (arguments.iter().zip(&params))
        .map(|(&argument, &value)| prepare(b, argument, value, size_type))
        .collect();
    let mut size = b.int(Type::I32, 4);
    let mut offsets = Vec::new();
    for item in &items {
        offsets.push(size);
        let with_header = b.binary_imm(BinaryOp::Add, item.length, 4 + 3);
        let padded = b.binary_imm(BinaryOp::And, with_header, !3);
        size = b.binary(BinaryOp::Add, size, padded);
    }

    let record = claim(b, buffer, size);
    let count = b.int(Type::I32, items.len() as i64);
    b.store(record, count, 4);
    for (item, offset) in items.iter().zip(offsets) {
        let header = b.ptr_add(record, offset);
        b.store(header, item.header, 4);
        let bytes = b.ptr_add_imm(header, 4);
        if item.is_text {
            let length = b.resize(item.length, size_type, false);
            b.effect(Op::Copy(Access::aligned(1)), &[bytes, item.value, length]);
        } else {
            b.store(bytes, item.value, 4);
        }
    }
    let success = b.int(Type::I32, 0);
    b.ret(Some(success));
    function
}

fn prepare(
    b: &mut Builder,
    argument: ArgumentKind,
    mut value: Value,
    size_type: Type,
) -> PreparedItem {
    match argument {
        ArgumentKind::Text(_, known) => {
            let length = match known {
                Some(length) => b.int(Type::I32, length.into()),
                None => measure(b, value),
            };
            let empty = ItemHeader { kind: ItemKind::Text, lane_bytes: 1, lanes: 0 };
            let lanes = b.binary_imm(BinaryOp::Shl, length, ItemHeader::LANES_SHIFT.into());
            let header = b.binary_imm(BinaryOp::Or, lanes, empty.to_word().into());
            PreparedItem { value, is_text: true, header, length }
        }
        ArgumentKind::Number(ty) => {
            if ty.is_ptr() {
                value = b.cast(CastOp::PtrToInt, value, size_type);
            }
            let ty = b.ty(value);
            let kind = if ty.is_float() { ItemKind::Float } else { ItemKind::Integer };
            let header = ItemHeader { kind, lane_bytes: ty.bits() / 8, lanes: ty.lanes.into() };
            let length = b.int(Type::I32, (header.lanes * header.lane_bytes).into());
            let header = b.int(Type::I32, header.to_word().into());
            PreparedItem { value, is_text: false, header, length }
        }
    }
}

/// The length of a string, which is 0 for a null pointer.
fn measure(b: &mut Builder, text: Value) -> Value {
    let scan = b.function.add_block();
    let done = b.function.add_block();
    let position = b.function.add_param(scan, Type::I32);
    let length = b.function.add_param(done, Type::I32);
    let zero = b.int(Type::I32, 0);
    let is_null = b.compare_imm(Comparison::Eq, text, 0);
    b.branch(is_null, Edge::new(done, &[zero]), Edge::new(scan, &[zero]));

    b.block = scan;
    let address = b.ptr_add(text, position);
    let byte = b.load(Type::I8, address, 1);
    let at_end = b.compare_imm(Comparison::Eq, byte, 0);
    let too_long = b.compare_imm(Comparison::Eq, position, MAX_TEXT_BYTES);
    let stop = b.binary(BinaryOp::Or, at_end, too_long);
    let next = b.binary_imm(BinaryOp::Add, position, 1);
    b.branch(stop, Edge::new(done, &[position]), Edge::new(scan, &[next]));

    b.block = done;
    length
}

/// The address of `size` fresh bytes of the buffer. If there are none, the function returns -1.
fn claim(b: &mut Builder, buffer: Value, size: Value) -> Value {
    let atomic = |b: &mut Builder, op, args: &[Value]| {
        let atomic = Atomic { op, ordering: Ordering::Relaxed, scope: Scope::Device };
        b.emit(Op::Atomic(atomic), Type::I32, args)
    };
    let [add, close, fail, write] = [(); 4].map(|()| b.function.add_block());

    // A full buffer's count stops growing, so that it never wraps.
    let limit_address = b.ptr_add_imm(buffer, 4);
    let limit = atomic(b, AtomicOp::Load, &[limit_address]);
    let claimed = atomic(b, AtomicOp::Load, &[buffer]);
    let is_open = b.compare(Comparison::Ule, claimed, limit);
    b.branch(is_open, add, fail);

    b.block = add;
    let start = atomic(b, AtomicOp::Update(BinaryOp::Add), &[buffer, size]);
    let end = b.binary(BinaryOp::UaddSat, start, size);
    let fits = b.compare(Comparison::Ule, end, limit);
    b.branch(fits, write, close);

    b.block = close;
    atomic(b, AtomicOp::Update(BinaryOp::Umin), &[limit_address, start]);
    b.jump(fail, &[]);

    b.block = fail;
    let failure = b.int(Type::I32, -1);
    b.ret(Some(failure));

    b.block = write;
    b.ptr_add(buffer, start)
}
