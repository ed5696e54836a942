//! What is stored. An enum's variants are stored by their positions, so new ones go last. Types,
//! operations and the like are stored by name, so that the compiler's own enums are free to change.

use serde::{Deserialize, Serialize};

/// Positions in [`Document::vars`], [`Document::inputs`] and [`Document::funcs`], and among the
/// nodes that the script has made so far.
pub type VarId = usize;
pub type InputId = usize;
pub type FuncId = usize;
pub type ExprId = usize;

#[derive(Default, Serialize, Deserialize)]
pub struct Document {
    pub vars: Vec<Variable>,
    pub inputs: Vec<Declaration>,
    pub given: usize,
    /// Their names.
    pub funcs: Vec<String>,
    pub outputs: Vec<FuncId>,
    pub script: Vec<Command>,
}

#[derive(Serialize, Deserialize)]
pub struct Variable {
    pub stem: String,
    /// Otherwise it differs from every variable in the process that reads it.
    pub is_named: bool,
}

#[derive(Serialize, Deserialize)]
pub enum Declaration {
    Scalar { name: String, ty: String, bits: Option<u64> },
    Image { name: String, ty: String, dimensions: usize, contents: Option<Contents> },
}

#[derive(Serialize, Deserialize)]
pub struct Contents {
    /// The min, extent and stride of each dimension.
    pub dims: Vec<[i32; 3]>,
    pub bytes: Vec<u8>,
    pub origin: usize,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Owner {
    Func(FuncId),
    Image(InputId),
}

#[derive(Serialize, Deserialize)]
pub enum Command {
    /// Makes the next node.
    Node {
        kind: Node,
        ty: String,
        args: Vec<ExprId>,
    },
    /// Gives a function its pure definition, or its next update.
    Define {
        func: FuncId,
        site: Vec<ExprId>,
        values: Vec<ExprId>,
        axes: Vec<(VarId, ExprId, ExprId)>,
        conditions: Vec<ExprId>,
    },
    /// Has `consumers` read `wrapper` in place of `source`. `None` stands for all of them. A
    /// wrapper with no definition becomes a copy of the source, and one that has any is a clone.
    Wrap {
        source: Owner,
        wrapper: FuncId,
        consumers: Vec<Option<FuncId>>,
    },
    Promise {
        owner: Owner,
        dimension: usize,
        field: String,
        value: Option<ExprId>,
    },
    Range {
        param: InputId,
        min: Option<ExprId>,
        max: Option<ExprId>,
    },
    Require {
        func: FuncId,
        report: ExprId,
    },
    /// The directives that follow are for this definition.
    Stage {
        func: FuncId,
        index: usize,
    },
    /// Up to the matching `EndSpecialization`, they are for the calls in which this holds.
    Specialize(ExprId),
    EndSpecialization,
    Refuse(String),
    Direct(Directive),
    /// Whether a user has scheduled the function, whatever directives restored it.
    Scheduled(FuncId, bool),
    /// A dimension's usual min and extent.
    Estimate(Owner, usize, [i32; 2]),
    /// The bits of a parameter's usual value.
    UsualValue(InputId, u64),
    TraceLoads(InputId),
}

#[derive(Serialize, Deserialize)]
pub enum Node {
    Const(u64),
    Op(String),
    Var(VarId),
    Param(InputId),
    Call(FuncId, usize),
    Recur(usize),
    Image(InputId),
    Field(Owner, usize, String),
    Report { is_error: bool, words: Vec<(String, bool)> },
    Undefined,
}

#[derive(Serialize, Deserialize)]
pub enum Level {
    Inline,
    Root,
    At(FuncId, VarId),
}

#[derive(Serialize, Deserialize)]
pub enum Directive {
    Split { old: VarId, outer: VarId, inner: VarId, factor: ExprId, tail: String },
    Fuse { inner: VarId, outer: VarId, fused: VarId },
    Rename { old: VarId, new: VarId },
    Reorder(Vec<VarId>),
    Run(VarId, String),
    Prefetch { source: Owner, at: VarId, from: VarId, offset: ExprId },
    Hexagon,
    Atomic,
    ComputeAt(Level),
    StoreAt(Level),
    Bound { var: VarId, min: ExprId, extent: ExprId },
    ReorderStorage(Vec<VarId>),
    FoldStorage(VarId, i32),
    AlignStorage(VarId, i32),
    BoundExtent(VarId, ExprId),
    ComputeWith { func: FuncId, stage: usize, var: VarId, alignments: Vec<(VarId, String)> },
    Async,
    Memoize,
    Trace(String),
}
