//! Maps a kernel's work-items to the threads of a GPU.
//!
//! Afterwards the kernel's only queries about the launch are `LocalId`, `LocalSize` and `GroupId`,
//! and they speak of a thread and its block. The rest comes from a further parameter, an
//! [`abi::BlockGrid`].
//!
//! A [`ThreadPlan`] gives a thread several work-items. They share what they have in common, their
//! loads are in flight together, and those of neighbours become one wide load.

mod fit;
mod jam;

use std::mem::offset_of;

use manylane_ir::abi::{self, BlockGrid};
use manylane_ir::{
    AddressSpace, ArgumentFacts, BinaryOp, Builder, Comparison, Edge, FuncId, Function,
    KernelParam, LaunchFacts, Module, Op, ParamKind, Query, Scope, Terminator, Type, Value,
};

use manylane_opt::{Replacements, lower_switches, remove_dead_code};

pub use self::fit::may_suit;
use crate::Error;

/// How the work-items of whole groups are dealt to threads. No plan changes a result.
///
/// If the kernel [observes groups](Module::observes_groups), `block` times `items` is the local
/// size. Otherwise it stands in for the local size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct ThreadPlan {
    /// The threads of a block.
    pub block: [u32; 3],
    /// The work-items of a thread.
    pub items: [u32; 3],
    /// Along x, a thread's work-items lie a block apart, and not side by side.
    pub spread: bool,
    /// A block runs this many groups along x, one after another.
    pub rounds: u32,
}

impl ThreadPlan {
    /// The work-items that a block runs.
    pub fn span(&self) -> [u64; 3] {
        let rounds = [self.rounds, 1, 1];
        [0, 1, 2].map(|axis| u64::from(self.block[axis] * self.items[axis] * rounds[axis]))
    }
}

/// Maps a kernel into which all queries and convergent operations have been inlined, and returns
/// what is known of its threads.
///
/// With no plan, a thread is a work-item, and a block may stick out of the launch if the kernel
/// does not observe groups. With one, the grid starts at group 0 and lies within the launch.
pub fn map_threads(
    module: &mut Module,
    kernel: FuncId,
    facts: &LaunchFacts,
    plan: Option<&ThreadPlan>,
    observes_groups: bool,
) -> Result<LaunchFacts, Error> {
    let size_type = module.size_type();
    let function = &mut module.functions[kernel];
    let grid = function.add_param(Function::ENTRY, Type::ptr(AddressSpace::Constant));
    function.kernel.as_mut().expect("it is a kernel").params.push(KernelParam {
        name: "grid".into(),
        kind: ParamKind::Aggregate { size: size_of::<BlockGrid>() as u32, align: 8 },
        type_name: "BlockGrid".into(),
        is_const: true,
        is_volatile: false,
        is_restrict: false,
    });

    // The old entry moves to `body`, so that the answers can be worked out before it.
    let [body, head, done] = [(); 3].map(|()| function.add_block());
    function[body] = std::mem::take(&mut function[Function::ENTRY]);
    function[Function::ENTRY].params = std::mem::take(&mut function[body].params);
    let round = function.add_param(head, Type::I32);
    let first = function.constant(Type::I32, 0);
    function[Function::ENTRY].terminator = Terminator::Jump(Edge::new(head, &[first]));
    function[head].terminator = Terminator::Jump(body.into());
    let queries =
        function.instructions().filter(|&value| matches!(function[value].op, Op::Query(..)));
    let queries: Vec<_> = queries.collect();
    for block in function.blocks.values_mut() {
        if block.terminator == Terminator::Return(None) {
            block.terminator = Terminator::Jump(done.into());
        }
    }

    let id_type = if facts.small_grid { Type::I32 } else { size_type };
    let b = Builder::new(function, head);
    let mut answers = Answers { b, facts, plan, grid, round, size_type, id_type };
    let mut replacements = Replacements::default();
    for value in queries {
        let Op::Query(query, axis) = answers.b.function[value].op else { continue };
        if let Some(answer) = answers.to(query, axis.into(), answers.b.ty(value)) {
            replacements.insert(value, answer);
        }
    }
    if plan.is_none() && !observes_groups {
        let inside = answers.is_inside();
        answers.b.branch(inside, body, done);
    }
    let mut b = Builder::new(function, done);
    b.ret(None);
    if let Some(rounds) = plan.map(|plan| plan.rounds).filter(|&rounds| rounds > 1) {
        // The next group takes over this one's local memory.
        if observes_groups {
            b.effect(Op::Barrier(Scope::WorkGroup), &[]);
        }
        let next = b.binary_imm(BinaryOp::Add, round, 1);
        let exit = b.function.add_block();
        let more = b.compare_imm(Comparison::Ult, next, rounds.into());
        b.branch(more, Edge::new(head, &[next]), exit);
        function[exit].terminator = Terminator::Return(None);
        function[head].unroll = manylane_ir::Unroll::Never;
    }
    replacements.apply(function);
    remove_dead_code(function);

    if let Some(plan) = plan.filter(|plan| plan.items != [1; 3] || plan.rounds > 1) {
        lower_switches(function);
        let divergence = fit::analyze(function, plan).ok_or(Error::Unfit)?;
        *function = jam::jam(function, plan, &divergence);
    }
    Ok(thread_facts(facts, plan, observes_groups))
}

/// The global size is only a bound, but nothing is left that asks for it.
fn thread_facts(
    facts: &LaunchFacts,
    plan: Option<&ThreadPlan>,
    observes_groups: bool,
) -> LaunchFacts {
    let threads = |(plan, size): (&ThreadPlan, [u64; 3])| {
        [0, 1, 2].map(|axis| (size[axis] / plan.span()[axis]).max(1) * u64::from(plan.block[axis]))
    };
    let local_size = facts.local_size.filter(|_| !observes_groups || facts.uniform_groups);
    let mut arguments = facts.arguments.clone();
    arguments.extend((!arguments.is_empty()).then_some(ArgumentFacts::Unknown));
    LaunchFacts {
        dimensions: None,
        local_size: plan.map(|plan| plan.block).or(local_size),
        global_size: plan.zip(facts.global_size).map(threads),
        uniform_groups: true,
        zero_offset: true,
        small_grid: plan.is_some() && facts.small_grid,
        arguments,
    }
}

/// Works out what a work-item asks from what its thread knows.
struct Answers<'a> {
    b: Builder<'a>,
    facts: &'a LaunchFacts,
    plan: Option<&'a ThreadPlan>,
    grid: Value,
    round: Value,
    size_type: Type,
    /// Wide enough for any id.
    id_type: Type,
}

impl Answers<'_> {
    fn to(&mut self, query: Query, axis: usize, ty: Type) -> Option<Value> {
        let answer = match query {
            Query::LocalId => self.local_id(axis),
            Query::GroupId => self.group_id(axis),
            Query::GlobalId => {
                let id = self.id_less_offset(axis);
                let offset = self.offset(axis);
                self.b.binary(BinaryOp::Add, id, offset)
            }
            Query::GlobalOffset => self.offset(axis),
            Query::LocalSize if self.plan.is_none() => self.of_thread(Query::LocalSize, axis),
            Query::LocalSize | Query::EnqueuedLocalSize => self.group_size(axis),
            Query::GlobalSize => self.size(offset_of!(abi::Launch, global_size), axis),
            Query::GroupCount => self.size(offset_of!(abi::Launch, group_count), axis),
            Query::Dimensions => self.size(offset_of!(abi::Launch, dimensions), 0),
            Query::PrintBuffer => {
                return Some(self.field(offset_of!(abi::Launch, print_buffer), ty));
            }
            Query::ProgramData => {
                return Some(self.field(offset_of!(abi::Launch, program_data), ty));
            }
            _ => return None,
        };
        Some(self.b.resize(answer, ty, false))
    }

    /// `BlockGrid` starts with its `Launch`, so the offsets of either will do.
    fn field(&mut self, offset: usize, ty: Type) -> Value {
        let place = self.b.ptr_add_imm(self.grid, offset as i64);
        self.b.load(ty, place, 8)
    }

    fn size(&mut self, array: usize, axis: usize) -> Value {
        self.field(array + 8 * axis, self.id_type)
    }

    fn of_thread(&mut self, query: Query, axis: usize) -> Value {
        let value = self.b.emit(Op::Query(query, axis as u8), self.size_type, &[]);
        self.b.resize(value, self.id_type, false)
    }

    fn offset(&mut self, axis: usize) -> Value {
        match self.facts.zero_offset {
            true => self.b.int(self.id_type, 0),
            false => self.size(offset_of!(abi::Launch, global_offset), axis),
        }
    }

    fn group_size(&mut self, axis: usize) -> Value {
        let planned = self.plan.map(|plan| plan.block[axis] * plan.items[axis]);
        match planned.or(self.facts.local_size.map(|size| size[axis])) {
            Some(size) => self.b.int(self.id_type, size.into()),
            None => self.size(offset_of!(abi::Launch, local_size), axis),
        }
    }

    fn group_id(&mut self, axis: usize) -> Value {
        let block = self.of_thread(Query::GroupId, axis);
        let (block, more) = match self.plan {
            None => (block, self.size(offset_of!(BlockGrid, first_group), axis)),
            Some(plan) if axis == 0 => {
                let first = self.b.binary_imm(BinaryOp::Mul, block, plan.rounds.into());
                (first, self.b.resize(self.round, self.id_type, false))
            }
            Some(_) => return block,
        };
        self.b.binary(BinaryOp::Add, block, more)
    }

    fn local_id(&mut self, axis: usize) -> Value {
        let thread = self.of_thread(Query::LocalId, axis);
        let Some(plan) = self.plan.filter(|plan| plan.items[axis] > 1) else { return thread };
        // `jam` gives each copy of the kernel its own number for this.
        let item = self.b.emit(Op::Query(Query::Lane, axis as u8), Type::I32, &[]);
        let item = self.b.resize(item, self.id_type, false);
        let (coarse, step, fine) = match plan.spread && axis == 0 {
            true => (item, plan.block[axis], thread),
            false => (thread, plan.items[axis], item),
        };
        let start = self.b.binary_imm(BinaryOp::Mul, coarse, step.into());
        self.b.binary(BinaryOp::Add, start, fine)
    }

    fn id_less_offset(&mut self, axis: usize) -> Value {
        let group = self.group_id(axis);
        let size = self.group_size(axis);
        let local = self.local_id(axis);
        let first = self.b.binary(BinaryOp::Mul, group, size);
        self.b.binary(BinaryOp::Add, first, local)
    }

    fn is_inside(&mut self) -> Value {
        let mut inside = self.b.int(Type::BOOL, 1);
        for axis in 0..self.facts.dimensions.unwrap_or(3).into() {
            let id = self.id_less_offset(axis);
            let size = self.size(offset_of!(abi::Launch, global_size), axis);
            let below = self.b.compare(Comparison::Ult, id, size);
            inside = self.b.binary(BinaryOp::And, inside, below);
        }
        inside
    }
}
