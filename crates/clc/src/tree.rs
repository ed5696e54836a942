//! A checked program.
//!
//! Checking settles every conversion, operator and overload, so an expression is mostly a tree of
//! IR operations, and a body is a flat list of statements, labels and jumps.

use cranelift_entity::{PrimaryMap, entity_impl};
use manylane_ir::{Inlining, Kernel, Op, Unroll};
use smallvec::SmallVec;

use crate::lex::Symbol;
use crate::source::Span;
use crate::types::{Qualified, Qualifiers, Type, Types};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ExprId(u32);
entity_impl!(ExprId, "expr");

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct VariableId(u32);
entity_impl!(VariableId, "variable");

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct FunctionId(u32);
entity_impl!(FunctionId, "function");

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Label(u32);
entity_impl!(Label, "label");

/// All that has been parsed: the user's source, and the built-ins that it has called for.
#[derive(Default)]
pub struct Program {
    pub types: Types,
    pub exprs: PrimaryMap<ExprId, Expr>,
    pub variables: PrimaryMap<VariableId, Variable>,
    pub functions: PrimaryMap<FunctionId, Function>,
    pub labels: PrimaryMap<Label, LabelHints>,
    /// The user's functions that have a body, in source order.
    pub definitions: Vec<FunctionId>,
}

impl Program {
    pub fn new(address_bits: u32) -> Program {
        Program { types: Types::new(address_bits), ..Program::default() }
    }

    /// The alignment that a variable is given. Programs read arrays of scalars through pointers to
    /// vectors, and get away with it where the C ABI aligns all but small arrays to 16 bytes.
    pub fn placement(&self, id: VariableId) -> u32 {
        let Variable { ty, align, .. } = self.variables[id];
        if matches!(ty.ty, Type::Array(_)) && self.types.size_of(ty.ty) >= 16 {
            align.max(16)
        } else {
            align
        }
    }

    pub fn size_of_content(&self, content: &Content) -> u64 {
        match *content {
            Content::Value(value) => self.types.size_of(self[value].ty),
            Content::Bytes(ref bytes) => bytes.len() as u64,
            Content::Zeros(size) => size,
        }
    }
}

impl std::ops::Index<ExprId> for Program {
    type Output = Expr;

    fn index(&self, id: ExprId) -> &Expr {
        &self.exprs[id]
    }
}

/// The [`Expr::cost`] of an expression that may have effects or fault, and so must be evaluated
/// only where the program evaluates it.
pub const UNSAFE_TO_SPECULATE: u16 = u16::MAX;

pub struct Expr {
    pub kind: ExprKind,
    pub ty: Type,
    pub span: Span,
    /// Present on an lvalue.
    pub qualifiers: Option<Qualifiers>,
    /// About how many instructions it takes to evaluate, or to read for an lvalue.
    pub cost: u16,
    /// Sorts the operands of an operation as they stood in the source, with
    /// [`ExprKind::Current`] last.
    pub order: u32,
}

/// The lanes of a vector that a swizzle names. `hi` and `odd` name a fourth lane of three.
pub type Picks = SmallVec<[u8; 16]>;

pub enum ExprKind {
    Error,
    /// These bits in every lane.
    Constant(u64),
    /// A vector constant whose lanes differ.
    Lanes(Box<[u64]>),

    Variable(VariableId),
    /// A compound literal within a function: the variable, freshly initialized.
    Literal(VariableId, Box<Initializer>),
    Dereference(ExprId),
    /// What lies `offset` bytes into a struct or union, which need not be an lvalue.
    Member {
        record: ExprId,
        offset: u64,
        /// What `__alignof__` says of it.
        align: u32,
    },
    /// What lies a computed number of bytes into an array.
    Element(ExprId, ExprId),
    /// Some lanes of a vector lvalue, which is not itself a swizzle.
    Swizzle(ExprId, Picks),
    /// One lane of a vector lvalue, by an `int`.
    Lane(ExprId, ExprId),

    Load(ExprId),
    AddressOf(ExprId),
    /// The same value under another type, or no value if that is `void`.
    Retype(ExprId),
    Op(Op, SmallVec<[ExprId; 4]>),
    Call(FunctionId, Box<[ExprId]>),
    /// Evaluates only the arm that the `bool` picks.
    Conditional([ExprId; 3]),
    /// A value, and whether the source expects it not to be zero.
    Expected(ExprId, bool),
    Comma(ExprId, ExprId),
    Assign(ExprId, ExprId),
    /// Stores `value`, in which [`ExprKind::Current`] is what `target` holds.
    Update {
        target: ExprId,
        value: ExprId,
        yields_old: bool,
    },
    Current,
    /// A statement expression, and its value if it has one.
    Block(Vec<Statement>, Option<ExprId>),
}

pub enum Statement {
    Evaluate(ExprId),
    /// Control has reached the declaration of an automatic variable.
    Declare(VariableId, Option<Box<Initializer>>),
    Label(Label),
    Goto(Label),
    /// Goes to the first label if the `bool` is true.
    Branch(ExprId, [Label; 2]),
    Switch {
        value: ExprId,
        cases: Vec<(u64, Label)>,
        default: Label,
    },
    Return(Option<ExprId>, Span),
}

#[derive(Clone, Copy, Default)]
pub struct LabelHints {
    pub unroll: Unroll,
    pub cold: bool,
}

/// Writes to an object, made in order. What none of them reaches is zero.
pub struct Initializer {
    /// The object's type, with the length that the initializer gives to an array that had none.
    pub ty: Type,
    pub writes: Vec<Write>,
}

impl Initializer {
    /// One value, at the start of the object.
    pub fn of(value: ExprId, ty: Type) -> Initializer {
        Initializer { ty, writes: vec![Write { offset: 0, content: Content::Value(value) }] }
    }
}

pub struct Write {
    pub offset: u64,
    pub content: Content,
}

pub enum Content {
    Value(ExprId),
    Bytes(Vec<u8>),
    /// Wipes out this many bytes of earlier writes.
    Zeros(u64),
}

pub struct Variable {
    pub name: Symbol,
    pub span: Span,
    pub ty: Qualified,
    pub align: u32,
    pub storage: Storage,
    /// The constant that a `const` automatic variable holds.
    pub constant: Option<ExprId>,
    /// Whether it may change after its initialization, or has its address taken, or may be used
    /// where a jump has skipped its declaration. If not, it needs no memory of its own.
    pub needs_memory: bool,
    /// The numbers of the expressions in its scope, if a debugger is to show it.
    pub visible: std::ops::Range<usize>,
}

pub enum Storage {
    Automatic,
    /// One for the program, or one for each work-group if it is in local memory.
    Static {
        exported: bool,
        definition: Definition,
    },
}

pub enum Definition {
    /// Only `extern` declarations have been seen.
    Elsewhere,
    /// No initializer has been seen.
    Tentative,
    Initialized(Data),
}

/// The first bytes of an object, and the addresses among them. The rest is zero.
#[derive(Clone, Default)]
pub struct Data {
    pub bytes: Vec<u8>,
    /// By offset: the variable that is pointed into, and how far.
    pub addresses: std::collections::BTreeMap<u64, (VariableId, i64)>,
}

pub struct Function {
    pub name: Symbol,
    /// The name in the definition, or else in the first declaration.
    pub span: Span,
    pub result: Type,
    pub params: Vec<Type>,
    pub is_overloadable: bool,
    pub is_static: bool,
    /// Whether every declaration says `inline` and none `extern`, so that no other unit sees it.
    pub is_inline_only: bool,
    pub inlining: Inlining,
    pub kernel: Option<Kernel>,
    pub origin: Origin,
    pub body: Option<Body>,
}

impl Function {
    /// Whether the program declares it and leaves its definition to another unit.
    pub fn is_imported(&self) -> bool {
        self.body.is_none() && matches!(self.origin, Origin::Program)
    }

    pub fn is_exported(&self) -> bool {
        self.kernel.is_some() || !(self.is_static || self.is_inline_only)
    }
}

pub enum Origin {
    Program,
    /// The program has only declared what is this function of the library.
    Prototype(FunctionId),
    /// The library's text is parsed when the function is first needed.
    Library(manylane_builtins::Body),
}

pub struct Body {
    pub params: Vec<VariableId>,
    pub statements: Vec<Statement>,
}
