//! Writes the body of a batched loop.

use manylane_analysis::Provenance;
use manylane_ir::{
    AddressSpace, Args, BinaryOp, Block, Builder, Comparison, Edge, Function, Op, PointerFacts,
    Query, Terminator, Type, UnaryOp, Value,
};
use manylane_opt::MainLoop;
use rustc_hash::FxHashMap;

use super::{BATCH, SplitLoop};
use crate::gang::Setting;
use crate::{Gang, Remark};

type Names = FxHashMap<Value, Value>;

/// What the two steps of a batch share.
struct Batch<'a> {
    /// The function, in which the loop has lost its test.
    source: &'a Function,
    split: &'a SplitLoop,
    setting: &'a Setting<'a>,
    /// The main loop's parameter for each of the loop's own.
    starts: Names,
    /// The types of the arrays that take each lane's crossing values, and last whether it changes
    /// what is carried.
    types: Vec<Type>,
    arrays: Vec<Value>,
}

pub fn batch(
    function: &mut Function,
    main: &MainLoop,
    split: &SplitLoop,
    provenance: &Provenance,
    setting: &Setting,
) -> Vec<Remark> {
    let source = &main.untested;
    let params = &source[split.blocks[0]].params;
    let starts = params.iter().copied().zip(function[main.header].params.clone()).collect();
    let mut b = Builder::new(function, main.body);
    let types: Vec<_> =
        split.crossing.iter().map(|&it| source.ty(it)).chain([Type::BOOL]).collect();
    let array = |ty: &Type| b.add_slot(ty.stored().bytes(64) * u32::from(BATCH), 64);
    let batch =
        Batch { source, split, setting, starts, arrays: types.iter().map(array).collect(), types };

    let (lanes, args) = batch.free_part(&mut b, provenance);
    let (lanes, remarks) = setting.vectorize(lanes, Gang { lanes: BATCH, rows: 1 });
    setting.append(&mut b, &lanes, &args);
    let mut next = batch.carried_part(&mut b);
    for &(counter, step) in &split.counters {
        let passes = b.int(Type::I32, BATCH.into());
        next.insert(counter, advance(&mut b, batch.starts[&counter], passes, step));
    }
    b.jump(main.header, &params.iter().map(|param| next[param]).collect::<Args>());
    remarks
}

impl Batch<'_> {
    /// A function for one pass without what is carried, and the arguments that it takes from `caller`.
    fn free_part(&self, caller: &mut Builder, provenance: &Provenance) -> (Function, Args) {
        let Batch { source, split, setting, .. } = *self;
        let mut function = Function::new(source.name.clone(), &[], Type::VOID);
        let mut args = Args::new();
        let mut import = |function: &mut Function, value: Value, ty: Type, is_near: bool| {
            let param = function.add_param(Function::ENTRY, ty);
            function.pointer_facts[param].near = is_near;
            args.push(value);
            param
        };
        let mut b = Builder::new(&mut function, Function::ENTRY);
        let lane = b.emit(Op::Query(Query::Lane, 0), Type::I32, &[]);
        let mut names = Names::default();
        for &(counter, step) in &split.counters {
            let start = import(
                b.function,
                self.starts[&counter],
                source.ty(counter),
                provenance.is_near(counter),
            );
            names.insert(counter, advance(&mut b, start, lane, step));
        }
        // The values from outside the loop, and those that only the caller can name.
        let own = || {
            split.blocks.iter().flat_map(|&it| source[it].params.iter().chain(&source[it].insts))
        };
        let is_callers =
            |value: Value| matches!(source[value].op, Op::SlotAddress(_) | Op::Query(..));
        let is_own: rustc_hash::FxHashSet<Value> = own().copied().collect();
        for value in split.blocks.iter().flat_map(|&block| source.uses_in(block)) {
            let inst = &source[value];
            if names.contains_key(&value) || is_own.contains(&value) && !is_callers(value) {
                continue;
            }
            let name = if inst.op.is_floating() {
                b.function.floating(inst.op.clone(), inst.ty)
            } else {
                let outer = if is_callers(value) {
                    caller.emit(inst.op.clone(), inst.ty, &[])
                } else {
                    value
                };
                let param = import(b.function, outer, inst.ty, provenance.is_near(value));
                // Another parameter may point into the same object, so it is not distinct.
                let PointerFacts { size, align_log2, .. } = source.pointer_facts[value];
                let near = b.function.pointer_facts[param].near;
                b.function.pointer_facts[param] =
                    PointerFacts { size, align_log2, near, distinct: false };
                param
            };
            names.insert(value, name);
        }

        // Variables take the crossing values to the end of the pass, where all lanes store them.
        let bits = setting.module.address_bits;
        let variables: Vec<_> =
            self.types.iter().map(|ty| b.add_slot(ty.stored().bytes(bits), 8)).collect();
        let changes = variables[split.crossing.len()];
        let [no, yes] = [0, 1].map(|it| b.int(Type::BOOL, it));
        b.store_any(changes, no, bits);
        let is_free = |value: Value| !split.carried.contains(value) && !is_callers(value);
        let is_wanted = |value: Value| is_free(value) && !self.starts.contains_key(&value);
        copy_pass(&mut b, self, &mut names, is_wanted, |b, names, block, is_start| {
            if is_start {
                return;
            }
            for value in source[block].params.iter().chain(&source[block].insts) {
                if let (Ok(index), Some(&name)) =
                    (split.crossing.binary_search(value), names.get(value))
                {
                    b.store_any(variables[index], name, bits);
                }
            }
            if split.changing.contains(block) {
                b.store_any(changes, yes, bits);
            }
        });
        for ((&ty, &variable), &array) in self.types.iter().zip(&variables).zip(&self.arrays) {
            let array = import(b.function, array, Type::ptr(AddressSpace::Private), true);
            let value = b.load_any(ty, variable, bits);
            let element = advance(&mut b, array, lane, ty.stored().bytes(bits).into());
            b.store_any(element, value, bits);
        }
        b.ret(None);
        setting.promote_slots(&mut function);
        setting.simplify_addresses(&mut function);
        (function, args)
    }

    /// Appends a loop over the passes that change what is carried. Returns its values after them.
    fn carried_part(&self, b: &mut Builder) -> Names {
        let Batch { source, split, setting, .. } = *self;
        let params = source[split.blocks[0]].params.iter().copied();
        let carried: Vec<_> = params.filter(|&param| split.carried.contains(param)).collect();
        let mut names: Names = carried.iter().map(|&it| (it, self.starts[&it])).collect();
        if !split.blocks.iter().any(|&block| split.changing.contains(block)) {
            return names;
        }
        let bits = setting.module.address_bits;
        let changes =
            b.load_any(Type::BOOL.with_lanes(BATCH), self.arrays[split.crossing.len()], bits);
        let all = b.emit(Op::MaskBits, Type::I32, &[changes]);
        let [header, body, done] = b.function.add_blocks();
        b.jump(header, &carried.iter().map(|it| names[it]).chain([all]).collect::<Args>());

        b.block = header;
        names.extend(carried.iter().map(|&it| (it, b.function.add_param(header, source.ty(it)))));
        let results = names.clone();
        let left = b.function.add_param(header, Type::I32);
        let goes_on = b.compare_imm(Comparison::Ne, left, 0);
        b.branch(goes_on, body, done);

        b.block = body;
        let lane = b.unary(UnaryOp::Ctz, left);
        let below = b.binary_imm(BinaryOp::Add, left, -1);
        let rest = b.binary(BinaryOp::And, left, below);
        let is_wanted =
            |value: Value| split.carried.contains(value) && !self.starts.contains_key(&value);
        let next = copy_pass(b, self, &mut names, is_wanted, |b, names, block, is_start| {
            let values = source[block].params.iter().chain(&source[block].insts);
            for (&value, index) in
                values.filter_map(|it| Some((it, split.crossing.binary_search(it).ok()?)))
            {
                if is_start {
                    let ty = self.types[index];
                    let element =
                        advance(b, self.arrays[index], lane, ty.stored().bytes(bits).into());
                    names.insert(value, b.load_any(ty, element, bits));
                }
            }
        });
        b.jump(header, &carried.iter().map(|it| next[it]).chain([rest]).collect::<Args>());
        b.block = done;
        results
    }
}

/// Appends one pass with only the values that are wanted. A value that `names` lacks stands for itself.
/// `visit` is called at the start and at the end of each block. This returns what the pass gives those
/// of the header's parameters that `names` has and that are no counters.
fn copy_pass(
    b: &mut Builder,
    &Batch { source, split, .. }: &Batch,
    names: &mut Names,
    is_wanted: impl Fn(Value) -> bool,
    mut visit: impl FnMut(&mut Builder, &mut Names, Block, bool),
) -> Names {
    let header = split.blocks[0];
    let returned = source[header]
        .params
        .iter()
        .filter(|&&it| split.carried.contains(it) && names.contains_key(&it));
    let returned: Vec<Value> = returned.copied().collect();
    // The header's copy is the current block, and its place among the copies is taken by the end.
    let copies: FxHashMap<Block, Block> =
        split.blocks.iter().map(|&it| (it, b.function.add_block())).collect();
    let is_passed = |param: Value| is_wanted(param) || returned.contains(&param);
    let mut ends = Names::default();
    for &block in &split.blocks {
        for &param in source[block].params.iter().filter(|&&param| is_passed(param)) {
            let copy = b.function.add_param(copies[&block], source.ty(param));
            (if block == header { &mut ends } else { &mut *names }).insert(param, copy);
        }
    }
    for &block in &split.blocks {
        if block != header {
            b.block = copies[&block];
        }
        visit(b, names, block, true);
        let name = |names: &Names, value: Value| names.get(&value).copied().unwrap_or(value);
        for &value in source[block].insts.iter().filter(|&&inst| is_wanted(inst)) {
            let inst = &source[value];
            b.span = inst.span;
            let args: Args = inst.args.iter().map(|&arg| name(names, arg)).collect();
            names.insert(value, b.emit(inst.op.clone(), inst.ty, &args));
        }
        visit(b, names, block, false);
        let mut terminator = source[block].terminator.clone();
        for edge in terminator.edges_mut() {
            let passed =
                edge.args.iter().zip(&source[edge.block].params).filter(|&(_, &it)| is_passed(it));
            *edge =
                Edge { block: copies[&edge.block], args: passed.map(|(&arg, _)| arg).collect() };
        }
        terminator.values_mut().for_each(|value| *value = name(names, *value));
        debug_assert!(!matches!(terminator, Terminator::Return(_)), "a loop's blocks all go on");
        b.span = source[block].span;
        b.terminate(terminator);
    }
    b.block = copies[&header];
    ends
}

/// `start + count * step`, for an integer or a pointer.
fn advance(b: &mut Builder, start: Value, count: Value, step: i64) -> Value {
    let distance = b.binary_imm(BinaryOp::Mul, count, step);
    if b.ty(start).is_ptr() {
        return b.ptr_add(start, distance);
    }
    let distance = b.resize(distance, b.ty(start), true);
    b.binary(BinaryOp::Add, start, distance)
}
