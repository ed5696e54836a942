//! Functions, blocks and instructions.

use cranelift_entity::{PrimaryMap, SecondaryMap, entity_impl};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::cfg::CfgCache;
use crate::{FuncId, Kernel, Op, ParamKind, PointerFacts, Span, Type};

/// An instruction, block parameter or constant.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value(u32);
entity_impl!(Value, "v");

/// A basic block.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Block(u32);
entity_impl!(Block, "b");

/// A piece of private memory that lives as long as one call of its function.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Slot(u32);
entity_impl!(Slot, "slot");

/// A list of operands.
pub type Args = SmallVec<[Value; 4]>;

/// The definition of a [`Value`].
#[derive(Clone, Debug, PartialEq)]
pub struct Inst {
    pub op: Op,
    pub ty: Type,
    pub args: Args,
    pub span: Span,
}

/// A jump to a block, with a value for each of its parameters.
#[derive(Clone, Debug, PartialEq)]
pub struct Edge {
    pub block: Block,
    pub args: Args,
}

impl Edge {
    pub fn new(block: Block, args: &[Value]) -> Edge {
        Edge { block, args: Args::from_slice(args) }
    }
}

impl From<Block> for Edge {
    fn from(block: Block) -> Edge {
        Edge::new(block, &[])
    }
}

/// How control leaves a block. Several edges may lead to one block.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Terminator {
    Jump(Edge),
    /// Takes the first edge if the scalar boolean is true.
    Branch {
        condition: Value,
        edges: [Edge; 2],
    },
    /// Takes edge `i` if the integer equals `cases[i]`, and otherwise the one further, last edge.
    Switch {
        value: Value,
        cases: Vec<u64>,
        edges: Vec<Edge>,
    },
    Return(Option<Value>),
    /// Reaching this is undefined.
    #[default]
    Unreachable,
}

impl Terminator {
    #[inline]
    pub fn edges(&self) -> &[Edge] {
        match self {
            Terminator::Jump(edge) => std::slice::from_ref(edge),
            Terminator::Branch { edges, .. } => edges,
            Terminator::Switch { edges, .. } => edges,
            Terminator::Return(_) | Terminator::Unreachable => &[],
        }
    }

    #[inline]
    pub fn edges_mut(&mut self) -> &mut [Edge] {
        let (_, edges) = self.parts_mut();
        edges
    }

    /// The value that is tested or returned.
    #[inline]
    pub fn operand(&self) -> Option<Value> {
        match *self {
            Terminator::Branch { condition: value, .. } | Terminator::Switch { value, .. } => {
                Some(value)
            }
            Terminator::Return(value) => value,
            Terminator::Jump(_) | Terminator::Unreachable => None,
        }
    }

    /// The index of the edge that is taken when the operand has these bits.
    pub fn edge_taken(&self, raw: u64) -> usize {
        match self {
            Terminator::Switch { cases, .. } => cases.iter().take_while(|&&it| it != raw).count(),
            Terminator::Branch { .. } => usize::from(raw == 0),
            _ => 0,
        }
    }

    /// The operand and the arguments of every edge.
    pub fn values(&self) -> impl Iterator<Item = Value> {
        let args = self.edges().iter().flat_map(|edge| edge.args.iter().copied());
        self.operand().into_iter().chain(args)
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut Value> {
        let (operand, edges) = self.parts_mut();
        operand.into_iter().chain(edges.iter_mut().flat_map(|edge| edge.args.iter_mut()))
    }

    #[inline]
    fn parts_mut(&mut self) -> (Option<&mut Value>, &mut [Edge]) {
        match self {
            Terminator::Jump(edge) => (None, std::slice::from_mut(edge)),
            Terminator::Branch { condition, edges } => (Some(condition), edges),
            Terminator::Switch { value, edges, .. } => (Some(value), edges),
            Terminator::Return(value) => (value.as_mut(), &mut []),
            Terminator::Unreachable => (None, &mut []),
        }
    }
}

/// What the source asked for a loop.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Unroll {
    #[default]
    Auto,
    Never,
    Fully,
    By(u32),
}

/// The contents of a [`Block`].
#[derive(Clone, Debug, Default, PartialEq)]
pub struct BlockData {
    pub params: Vec<Value>,
    pub insts: Vec<Value>,
    pub terminator: Terminator,
    /// Where the terminator came from.
    pub span: Span,
    /// A hint for the loop that this block heads.
    pub unroll: Unroll,
    /// A hint that the block seldom runs.
    pub cold: bool,
}

/// The extent of a [`Slot`], in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SlotData {
    pub size: u32,
    pub align: u32,
}

/// What the source asked for calls of a function.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Inlining {
    #[default]
    Auto,
    Always,
    Never,
}

/// A function. Blocks that the entry does not reach, and values that no reached block uses, are
/// no part of it: passes leave them behind freely.
#[derive(Clone, Debug)]
pub struct Function {
    pub name: String,
    pub span: Span,
    /// [`Type::VOID`] if nothing is returned.
    pub result: Type,
    /// Whether other modules, or the loader, see the name.
    pub exported: bool,
    /// Whether the body is elsewhere. The entry block then only gives the parameters.
    pub imported: bool,
    /// Whether other modules may define it too, all alike. The linker keeps one definition.
    pub link_once: bool,
    pub inlining: Inlining,
    /// Present on kernels, which other functions may also call.
    pub kernel: Option<Kernel>,
    /// What is known of the pointers among the parameters.
    pub pointer_facts: SecondaryMap<Value, PointerFacts>,
    pub values: PrimaryMap<Value, Inst>,
    pub blocks: PrimaryMap<Block, BlockData>,
    pub slots: PrimaryMap<Slot, SlotData>,
    floating: FxHashMap<(Op, Type), Value>,
    pub(crate) cfg: CfgCache,
}

impl Function {
    /// The block where every function starts.
    pub const ENTRY: Block = Block(0);

    /// A function with an empty entry block.
    pub fn new(name: impl Into<String>, params: &[Type], result: Type) -> Function {
        let mut function = Function {
            name: name.into(),
            span: Span::NONE,
            result,
            exported: false,
            imported: false,
            link_once: false,
            inlining: Inlining::Auto,
            kernel: None,
            pointer_facts: SecondaryMap::new(),
            values: PrimaryMap::new(),
            blocks: PrimaryMap::new(),
            slots: PrimaryMap::new(),
            floating: FxHashMap::default(),
            cfg: CfgCache::default(),
        };
        function.add_block();
        for &ty in params {
            function.add_param(Function::ENTRY, ty);
        }
        function
    }

    /// An empty function with this one's name and parameters, and what is known of them.
    pub fn with_same_params(&self, result: Type) -> Function {
        let types: Vec<Type> = self.params().iter().map(|&param| self.ty(param)).collect();
        let mut function = Function::new(self.name.clone(), &types, result);
        function.span = self.span;
        for (&own, &param) in function.blocks[Function::ENTRY].params.iter().zip(self.params()) {
            function.pointer_facts[own] = self.pointer_facts[param];
        }
        function
    }

    #[inline]
    pub fn params(&self) -> &[Value] {
        &self.blocks[Function::ENTRY].params
    }

    #[inline]
    pub fn ty(&self, value: Value) -> Type {
        self.values[value].ty
    }

    /// What `value` is to the host, if it is a parameter of a kernel.
    pub fn param_kind(&self, value: Value) -> Option<ParamKind> {
        let index = self.params().iter().position(|&param| param == value)?;
        Some(self.kernel.as_ref()?.params[index].kind)
    }

    /// A new empty block that ends in [`Terminator::Unreachable`].
    pub fn add_block(&mut self) -> Block {
        self.blocks.push(BlockData::default())
    }

    pub fn add_blocks<const N: usize>(&mut self) -> [Block; N] {
        std::array::from_fn(|_| self.add_block())
    }

    pub fn add_param(&mut self, block: Block, ty: Type) -> Value {
        let param = self.add_value(Op::Param, ty, &[], Span::NONE);
        self.blocks[block].params.push(param);
        param
    }

    /// Defines a value without placing it in a block.
    pub fn add_value(&mut self, op: Op, ty: Type, args: &[Value], span: Span) -> Value {
        debug_assert!(!op.is_floating(), "constants are made by `floating`");
        self.values.push(Inst { op, ty, args: Args::from_slice(args), span })
    }

    /// The one value for this constant or `undef`. Never change its definition.
    pub fn floating(&mut self, op: Op, ty: Type) -> Value {
        debug_assert!(op.is_floating());
        *self.floating.entry((op, ty)).or_insert_with_key(|(op, _)| {
            self.values.push(Inst { op: op.clone(), ty, args: Args::new(), span: Span::NONE })
        })
    }

    /// The constant with the low bits of `raw` in every lane.
    pub fn constant(&mut self, ty: Type, raw: u64) -> Value {
        self.floating(Op::Const(ty.wrap(raw)), ty)
    }

    /// The constant of `element`'s scalar with these lanes.
    pub fn constant_lanes(&mut self, element: Type, lanes: &[u64]) -> Value {
        let ty = element.with_lanes(lanes.len() as u16);
        if lanes.iter().all(|&lane| ty.wrap(lane) == ty.wrap(lanes[0])) {
            return self.constant(ty, lanes[0]);
        }
        self.floating(Op::ConstLanes(lanes.iter().map(|&lane| ty.wrap(lane)).collect()), ty)
    }

    pub fn undef(&mut self, ty: Type) -> Value {
        self.floating(Op::Undef, ty)
    }

    /// The bits in every lane of `value`, if it is such a constant.
    #[inline]
    pub fn as_constant(&self, value: Value) -> Option<u64> {
        match self.values[value].op {
            Op::Const(raw) => Some(raw),
            _ => None,
        }
    }

    /// Like [`Function::as_constant`], read as a signed integer.
    #[inline]
    pub fn as_signed(&self, value: Value) -> Option<i64> {
        self.as_constant(value).map(|raw| self.ty(value).signed(raw))
    }

    /// The bits in one lane of `value`, if it is a constant.
    #[inline]
    pub fn constant_lane(&self, value: Value, lane: usize) -> Option<u64> {
        match &self.values[value].op {
            Op::Const(raw) => Some(*raw),
            Op::ConstLanes(lanes) => lanes.get(lane).copied(),
            _ => None,
        }
    }

    /// The targets of a block's edges, with repeats.
    pub fn successors(&self, block: Block) -> impl DoubleEndedIterator<Item = Block> {
        self.blocks[block].terminator.edges().iter().map(|edge| edge.block)
    }

    /// Every instruction that the entry reaches, definitions before uses.
    pub fn instructions(&self) -> impl Iterator<Item = Value> {
        let blocks = crate::cfg::reverse_postorder(self).into_iter();
        blocks.flat_map(|block| self.blocks[block].insts.iter().copied())
    }

    /// The function that each [`Op::Call`] calls, with repeats.
    pub fn callees(&self) -> impl Iterator<Item = FuncId> {
        self.instructions().filter_map(|inst| match self[inst].op {
            Op::Call(callee) => Some(callee),
            _ => None,
        })
    }

    /// Every value that a block's instructions and terminator use, with repeats.
    pub fn uses_in(&self, block: Block) -> impl Iterator<Item = Value> {
        let operands = self[block].insts.iter().flat_map(|&inst| &self[inst].args);
        operands.copied().chain(self[block].terminator.values())
    }

    /// The type that a load, a store or an atomic moves.
    pub fn accessed_type(&self, inst: Value) -> Type {
        self.ty(*self[inst].args.get(1).unwrap_or(&inst))
    }

    /// Passes every operand in one block through `map`.
    pub fn map_uses_in(&mut self, block: Block, mut map: impl FnMut(Value) -> Value) {
        let data = &mut self.blocks[block];
        for &inst in &data.insts {
            self.values[inst].args.iter_mut().for_each(|arg| *arg = map(*arg));
        }
        data.terminator.values_mut().for_each(|value| *value = map(*value));
    }

    /// Passes every operand in the function through `map`.
    pub fn map_uses(&mut self, mut map: impl FnMut(Value) -> Value) {
        for block in crate::cfg::reverse_postorder(self) {
            self.map_uses_in(block, &mut map);
        }
    }
}

impl std::ops::Index<Value> for Function {
    type Output = Inst;

    #[inline]
    fn index(&self, value: Value) -> &Inst {
        &self.values[value]
    }
}

impl std::ops::IndexMut<Value> for Function {
    #[inline]
    fn index_mut(&mut self, value: Value) -> &mut Inst {
        &mut self.values[value]
    }
}

impl std::ops::Index<Block> for Function {
    type Output = BlockData;

    #[inline]
    fn index(&self, block: Block) -> &BlockData {
        &self.blocks[block]
    }
}

impl std::ops::IndexMut<Block> for Function {
    #[inline]
    fn index_mut(&mut self, block: Block) -> &mut BlockData {
        &mut self.blocks[block]
    }
}
