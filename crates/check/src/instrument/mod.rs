//! Puts checks before a kernel's accesses and around its barriers.

mod accesses;

use manylane_ir::cfg::reverse_postorder;
use manylane_ir::{
    Access, AddressSpace, BinaryOp, Block, CastOp, Collective, Comparison, EntitySet, FuncId,
    Function, KernelParam, LaunchFacts, Module, Op, ParamKind, Query, Scope, Span, Terminator,
    Type, UnaryOp, Value,
};
use manylane_opt::{self as opt, Context, Folder};
use rustc_hash::FxHashMap;

use crate::loads::{Uses, copy_places};
use crate::manifest::{Action, FenceFlags, Manifest, Site};
use crate::marks::{self, mark_library};
use crate::pointers::{Pointers, Root, TABLE_ENTRY_BYTES};
use crate::unwritten;

/// Inlines all that a kernel calls, and adds the checks. The kernel gains three parameters:
///
/// 1. the address of the hook, an `i64`. By the C convention it takes the next parameter and then
///    the fields of a [`HookCall`](crate::HookCall), and returns an `i32` that is 0 to refuse;
/// 2. an `i64` that means something to the hook;
/// 3. an aggregate, which is [`Session::table`](crate::Session::table).
///
/// Other functions lose their bodies. The program's variables keep their numbers and their places.
pub fn instrument(module: &mut Module, kernel: FuncId) -> Result<Manifest, opt::Error> {
    keep_only_reached(module, kernel);
    marks::drop_stops(module);
    mark_library(module);
    unwritten::mark_variables(module);
    let facts = LaunchFacts::default();
    let copy_places = copy_places(module);
    let everything = opt::Options { inline_all: true, ..opt::Options::default() };
    opt::inline(module, &facts, &everything)?;
    // `printf` reads strings, so what it becomes is checked too. It needs to see its formats.
    if module.functions[kernel].values.values().any(|inst| inst.op == Op::Print) {
        manylane_printf::lower(module);
        opt::inline(module, &facts, &everything)?;
    }
    let mut function = module.functions[kernel].clone();
    define_everything(&mut function);
    let context = Context::new(module.address_bits, &facts);
    opt::infer_address_spaces(&mut function, &context);
    // Whether memory is reached by two names is for the checks to find out.
    function.pointer_facts.clear();

    let [hook, watcher] = [(); 2].map(|()| function.add_param(Function::ENTRY, Type::I64));
    let table = function.add_param(Function::ENTRY, Type::ptr(AddressSpace::Constant));
    let order = reverse_postorder(&function);
    let uses = Uses::new(&function, copy_places.clone());
    let original: Vec<Value> = function.instructions().collect();
    unwritten::follow(&mut function, module.address_bits, &copy_places);
    let pointers = Pointers::track(&mut function, module, table, &context);
    let table_size = (pointers.objects.len().max(1) * TABLE_ENTRY_BYTES) as u32;
    let kinds = [
        ParamKind::Value { size: 8 },
        ParamKind::Value { size: 8 },
        ParamKind::Aggregate { size: table_size, align: 8 },
    ];
    let interface = function.kernel.as_mut().expect("it is a kernel");
    interface.params.extend(["hook", "watcher", "table"].into_iter().zip(kinds).map(
        |(name, kind)| KernelParam {
            name: format!("check.{name}"),
            kind,
            type_name: String::new(),
            is_const: false,
            is_volatile: false,
            is_restrict: false,
        },
    ));

    let manifest = Manifest {
        kernel: function.name.clone(),
        files: module.files.clone(),
        loses_track: pointers.loses_track,
        ..Manifest::default()
    };
    let stop = function.add_block();
    function[stop].terminator = Terminator::Return(None);
    let mut is_original = EntitySet::new();
    is_original.extend(original.iter().copied());
    let mut folder = Folder::new(&mut function, &context);
    let entry = folder.restart(Function::ENTRY);
    let [item, group_size] = place_in_group(&mut folder, module.size_type());
    let hook = folder.resize(hook, module.size_type(), false);
    let hook = folder.cast(CastOp::IntToPtr, hook, Type::ptr(AddressSpace::Global));
    let mut instrumenter = Instrumenter {
        folder,
        uses,
        module,
        pointers,
        manifest,
        places: FxHashMap::default(),
        hook,
        watcher,
        item,
        group_size,
        stop,
        fences: None,
    };
    instrumenter.clear_private_memory();
    if instrumenter.manifest.loses_track {
        instrumenter.announce_objects();
    }
    instrumenter.folder.function[Function::ENTRY].insts.extend(entry);
    for block in order {
        instrumenter.check_block(block, |inst| is_original.contains(inst));
    }
    let manifest = Manifest { objects: instrumenter.pointers.objects, ..instrumenter.manifest };
    module.functions[kernel] = function;
    Ok(manifest)
}

/// Leaves the optimizer nothing to assume away. An unspecified index could be one number in a check
/// and another in its access, and a path that cannot be taken would take its checks with it.
fn define_everything(function: &mut Function) {
    for inst in function.values.values_mut() {
        if inst.op == Op::Undef && inst.ty != Type::VOID {
            inst.op = Op::Const(0);
        }
    }
    for block in function.blocks.values_mut() {
        if matches!(block.terminator, Terminator::Unreachable) {
            block.terminator = Terminator::Return(None);
        }
    }
}

fn keep_only_reached(module: &mut Module, kernel: FuncId) {
    let mut reached = EntitySet::new();
    let mut pending = vec![kernel];
    while let Some(id) = pending.pop() {
        if reached.insert(id) {
            pending.extend(module.functions[id].callees());
        }
    }
    for (_, function) in module.functions.iter_mut().filter(|&(id, _)| !reached.contains(id)) {
        *function = Function::new("", &[], Type::VOID);
    }
}

/// The local linear id and the size of the group, as `i32`s.
fn place_in_group(folder: &mut Folder, size_type: Type) -> [Value; 2] {
    let mut id = folder.constant(Type::I32, 0);
    let mut size = folder.constant(Type::I32, 1);
    for dimension in 0..3 {
        let [place, length] = [Query::LocalId, Query::LocalSize].map(|query| {
            let answer = folder.emit(Op::Query(query, dimension), size_type, &[]);
            folder.resize(answer, Type::I32, false)
        });
        let before = folder.binary(BinaryOp::Mul, place, size);
        id = folder.binary(BinaryOp::Add, id, before);
        size = folder.binary(BinaryOp::Mul, size, length);
    }
    [id, size]
}

struct Instrumenter<'a> {
    folder: Folder<'a>,
    module: &'a Module,
    pointers: Pointers,
    uses: Uses,
    manifest: Manifest,
    places: FxHashMap<Span, u32>,
    hook: Value,
    watcher: Value,
    item: Value,
    group_size: Value,
    /// Where a work-item goes when it is refused.
    stop: Block,
    /// The flags of the next barrier, if it has any.
    fences: Option<Value>,
}

impl Instrumenter<'_> {
    /// Fresh bytes are unspecified too: see [`define_everything`].
    fn clear_private_memory(&mut self) {
        for root in &self.pointers.roots {
            let Root::Plain(op @ Op::SlotAddress(slot)) = root else { continue };
            let size = self.folder.function.slots[*slot].size;
            let start = self.folder.emit(op.clone(), Type::ptr(AddressSpace::Private), &[]);
            let zero = self.folder.constant(Type::I8, 0);
            let length = self.folder.constant(self.module.size_type(), size.into());
            self.folder.emit(Op::Fill(Access::aligned(1)), Type::VOID, &[start, zero, length]);
        }
    }

    fn check_block(&mut self, block: Block, is_original: impl Fn(Value) -> bool) {
        let insts = self.folder.restart(block);
        let terminator = std::mem::take(&mut self.folder.function[block].terminator);
        let span = self.folder.function[block].span;
        for inst in insts {
            let data = self.folder.function[inst].clone();
            self.folder.span = data.span;
            let is_cut = matches!(
                data.op,
                Op::Barrier(Scope::WorkGroup) | Op::Collective(_, Scope::WorkGroup)
            );
            if let Op::Native(mark) = &data.op {
                match (&**mark, &data.args[..]) {
                    (marks::FLAGS, &[flags]) => self.fences = Some(flags),
                    (marks::PIXEL, &[is_inside, image, at]) => {
                        self.check_pixel(is_inside, image, at)
                    }
                    (marks::WRITTEN, &[is_written]) => {
                        let onward = self.divert_unless(is_written);
                        let answer = self.call(Action::UseUnwritten, None);
                        self.obey(answer, Some(onward));
                    }
                    _ => unreachable!("a CPU has no operations of its own"),
                }
                continue;
            }
            if is_cut {
                self.pass_fences(Action::Arrive { is_barrier: matches!(data.op, Op::Barrier(_)) });
            } else if is_original(inst) {
                self.check_instruction(inst, &data);
            }
            self.folder.function[self.folder.block].insts.push(inst);
            if is_cut {
                let answer = self.call(Action::Depart, None);
                self.obey(answer, None);
            }
        }
        let last = &mut self.folder.function[self.folder.block];
        (last.terminator, last.span) = (terminator, span);
    }

    fn check_sub_group(&mut self) {
        self.manifest.has_sub_group_barriers = true;
        let folder = &mut self.folder;
        let yes = folder.constant(Type::BOOL, 1);
        let present =
            folder.emit(Op::Collective(Collective::Ballot, Scope::SubGroup), Type::I64, &[yes]);
        let count = folder.unary(UnaryOp::Popcount, present);
        let count = folder.resize(count, Type::I32, false);
        let capacity = folder.emit(Op::Query(Query::SubGroupCapacity, 0), Type::I32, &[]);
        let place = folder.binary(BinaryOp::Urem, self.item, capacity);
        let first = folder.binary(BinaryOp::Sub, self.item, place);
        let rest = folder.binary(BinaryOp::Sub, self.group_size, first);
        let expected = folder.binary(BinaryOp::Umin, rest, capacity);
        let is_whole = folder.compare(Comparison::Eq, count, expected);
        let onward = self.divert_unless(is_whole);
        let [object, offset] = [Type::I32, Type::I64].map(|ty| self.folder.constant(ty, 0));
        let answer = self.call(Action::PartOfSubGroup, Some([object, offset, present]));
        self.obey(answer, Some(onward));
        self.pass_fences(Action::WholeSubGroup);
    }

    /// Calls the hook with the flags of the barrier that comes next.
    fn pass_fences(&mut self, action: Action) {
        let [object, offset] = [Type::I32, Type::I64].map(|ty| self.folder.constant(ty, 0));
        let fences = match self.fences.take() {
            Some(flags) => self.folder.resize(flags, Type::I64, false),
            None => self.folder.constant(Type::I64, FenceFlags::ALL.0),
        };
        self.call(action, Some([object, offset, fences]));
    }

    /// Goes on in a new block that runs unless `condition` holds. Returns the block that runs if it
    /// does.
    fn divert_unless(&mut self, condition: Value) -> Block {
        let function = &mut *self.folder.function;
        let [onward, detour] = [(); 2].map(|()| function.add_block());
        function[onward].cold = function[self.folder.block].cold;
        function[detour].cold = true;
        self.branch(condition, onward, detour);
        self.folder.block = detour;
        onward
    }

    /// Stops the work-item if the hook has refused it.
    fn obey(&mut self, answer: Value, onward: Option<Block>) {
        let onward = onward.unwrap_or_else(|| self.folder.function.add_block());
        let is_allowed = self.folder.compare_imm(Comparison::Ne, answer, 0);
        self.branch(is_allowed, onward, self.stop);
        self.folder.block = onward;
    }

    fn branch(&mut self, condition: Value, then: Block, otherwise: Block) {
        let data = &mut self.folder.function[self.folder.block];
        data.terminator = Terminator::Branch { condition, edges: [then.into(), otherwise.into()] };
        data.span = self.folder.span;
    }

    /// Calls the hook from a new site, perhaps with an object, an offset and an operand.
    fn call(&mut self, action: Action, details: Option<[Value; 3]>) -> Value {
        let span = self.folder.span;
        let place = *self.places.entry(span).or_insert_with(|| {
            self.manifest.places.push(span);
            self.manifest.places.len() as u32 - 1
        });
        let site = self.folder.constant(Type::I32, self.manifest.sites.len() as u64);
        self.manifest.sites.push(Site { action, place });
        let [object, offset, operand] = details.unwrap_or_else(|| {
            [Type::I32, Type::I64, Type::I64].map(|ty| self.folder.constant(ty, 0))
        });
        let args = [self.hook, self.watcher, site, self.item, object, offset, operand];
        self.folder.emit(Op::CallIndirect, Type::I32, &args)
    }
}
