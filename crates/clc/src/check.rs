//! Semantic analysis. The parser calls a [`Checker`] for each construct that it has read, and gets
//! back a typed node. After an error the node has [`Type::Error`], on which nothing more is said.

mod access;
mod call;
mod convert;
mod declare;
mod function;
mod intrinsic;
mod library;
mod literal;
mod operator;
mod overload;
mod record;
mod scope;

use manylane_builtins::Config;
use manylane_ir::{AddressSpace, BinaryOp, Op};
use rustc_hash::FxHashMap;

pub use self::declare::{Alias, Attributes, Declaration, StorageClass, VectorExtent};
pub use self::intrinsic::is_builtin;
pub use self::operator::Operator;
pub use self::record::Member;
pub use self::scope::{Enumeration, Meaning, Names, Tag};
use crate::diagnostics::{Diagnostic, Session};
use crate::source::Span;
use crate::tree::{Expr, ExprId, ExprKind, FunctionId, Program, UNSAFE_TO_SPECULATE};
use crate::types::{Qualified, Qualifiers, Type};

/// The variant of OpenCL C that is being read.
#[derive(Clone, Copy)]
pub struct Language {
    /// 100, 110, 120, 200, 300 or 310.
    pub version: u32,
    pub has_double: bool,
    pub has_half: bool,
    pub has_images: bool,
    pub has_generic_space: bool,
    pub has_global_variables: bool,
    pub single_precision_constants: bool,
    pub uniform_groups: bool,
    pub flushes_denormals: bool,
    pub waives_progress: bool,
    /// Whether a debugger is to step through the code.
    pub has_stops: bool,
    /// Whether `a * b + c` is fused here.
    pub contracts: bool,
    pub is_library: bool,
}

impl Language {
    pub const LIBRARY: Language = Language {
        version: 300,
        has_double: true,
        has_half: true,
        has_images: true,
        has_generic_space: true,
        has_global_variables: true,
        single_precision_constants: false,
        uniform_groups: false,
        flushes_denormals: false,
        waives_progress: false,
        has_stops: false,
        contracts: false,
        is_library: true,
    };

    /// Where a pointer that names no space points.
    pub fn default_space(self) -> AddressSpace {
        if self.has_generic_space { AddressSpace::Generic } else { AddressSpace::Private }
    }
}

pub struct Checker {
    pub session: Session,
    pub program: Program,
    pub language: Language,
    pub config: Config,
    pub names: Names,
    /// The function whose body is being read.
    pub function: Option<FunctionId>,
    /// By [`Enumeration::first_mention`]: the enums that were used ahead of a definition which gave
    /// them a type other than `uint`. A second reading of the program starts out knowing these.
    pub early_enums: FxHashMap<usize, Qualified>,
    /// The argument and place of each `intel_reqd_sub_group_size`.
    pub required_sub_group_sizes: Vec<(u32, Span)>,
    library: library::LibraryCache,
    /// The bytes that the initializers of static objects have filled so far.
    static_bytes: u64,
    /// How many member names all records hold. Those of an anonymous member count in each record
    /// that encloses it.
    member_names: usize,
}

impl Checker {
    pub fn new(session: Session, language: Language, config: Config) -> Checker {
        Checker {
            session,
            program: Program::new(config.address_bits),
            language,
            config,
            names: Names::default(),
            function: None,
            early_enums: FxHashMap::default(),
            required_sub_group_sizes: Vec::new(),
            library: library::LibraryCache::default(),
            static_bytes: 0,
            member_names: 0,
        }
    }

    /// A measure of the memory that the program takes so far.
    pub fn node_count(&self) -> usize {
        self.program.exprs.len() + self.member_names
    }

    pub fn ty(&self, id: ExprId) -> Type {
        self.program[id].ty
    }

    pub fn span(&self, id: ExprId) -> Span {
        self.program[id].span
    }

    pub fn spell(&self, ty: impl Into<Qualified>) -> String {
        self.program.types.spell(ty)
    }

    pub fn error(&mut self, span: Span, message: impl Into<String>) {
        self.session.diagnostics.error(span, message);
    }

    pub fn warning(&mut self, span: Span, message: impl Into<String>) {
        self.session.diagnostics.warning(span, message);
    }

    /// Reports a clash with what stands at `earlier`.
    pub fn conflict(&mut self, span: Span, message: impl Into<String>, earlier: Span) {
        let error = Diagnostic::error(span, message).with_note(earlier, "the earlier one is here");
        self.session.diagnostics.report(error);
    }

    /// Stands for an expression whose error has been reported.
    pub fn invalid(&mut self, span: Span) -> ExprId {
        self.node(ExprKind::Error, Type::Error, span)
    }

    /// Reports an error in an expression, unless one of the types shows that it follows from another.
    pub fn reject(&mut self, span: Span, types: &[Type], message: impl Into<String>) -> ExprId {
        if !types.contains(&Type::Error) {
            self.error(span, message);
        }
        self.invalid(span)
    }

    /// An rvalue that must not be evaluated speculatively.
    pub fn node(&mut self, kind: ExprKind, ty: Type, span: Span) -> ExprId {
        self.costed(kind, ty, span, UNSAFE_TO_SPECULATE)
    }

    fn costed(&mut self, kind: ExprKind, ty: Type, span: Span, cost: u16) -> ExprId {
        let own = self.program.exprs.next_key().as_u32();
        let order = match kind {
            ExprKind::Load(inner)
            | ExprKind::Retype(inner)
            | ExprKind::AddressOf(inner)
            | ExprKind::Expected(inner, _) => self.program[inner].order,
            ExprKind::Op(_, ref operands) => {
                operands.iter().fold(own, |least, &id| least.min(self.program[id].order))
            }
            _ => own,
        };
        self.program.exprs.push(Expr { kind, ty, span, qualifiers: None, cost, order })
    }

    fn place(&mut self, kind: ExprKind, ty: Qualified, span: Span, cost: u16) -> ExprId {
        let Qualified { ty, qualifiers } = ty;
        let cost = if qualifiers.is_volatile { UNSAFE_TO_SPECULATE } else { cost };
        let id = self.costed(kind, ty, span, cost);
        self.program.exprs[id].qualifiers =
            Some(Qualifiers { space: Some(qualifiers.space()), ..qualifiers });
        id
    }

    /// The constant with the low bits of `bits` in every lane.
    pub fn constant(&mut self, ty: Type, bits: u64, span: Span) -> ExprId {
        let bits = self.program.types.lowered(ty).wrap(bits);
        self.costed(ExprKind::Constant(bits), ty, span, 0)
    }

    /// An IR operation on rvalues, folded if they are constants.
    fn op(&mut self, op: Op, ty: Type, operands: &[ExprId], span: Span) -> ExprId {
        if let Some(lanes) = self.program.fold(&op, ty, operands) {
            return self.costed(ExprKind::from_lanes(&lanes), ty, span, 0);
        }
        use BinaryOp::{Fdiv, Sdiv, Srem, Udiv, Urem};
        let own = match op {
            _ if !op.is_pure() => UNSAFE_TO_SPECULATE,
            Op::Binary(Sdiv | Udiv | Srem | Urem | Fdiv)
            | Op::Unary(manylane_ir::UnaryOp::Sqrt) => 8,
            Op::Cast(_) | Op::Splat | Op::Extract => 0,
            _ => 1,
        };
        let cost = operands.iter().fold(own, |sum, &id| sum.saturating_add(self.program[id].cost));
        self.costed(ExprKind::Op(op, operands.into()), ty, span, cost)
    }

    /// The operation and operands of an expression that is one.
    fn as_op(&self, id: ExprId) -> Option<(&Op, &[ExprId])> {
        if let ExprKind::Op(op, operands) = &self.program[id].kind {
            Some((op, operands))
        } else {
            None
        }
    }

    /// The value of what must be an integer constant expression.
    pub fn integer_constant(&mut self, id: ExprId, role: &str) -> Option<i128> {
        let id = self.rvalue(id);
        let value = self.program.integer(id);
        if value.is_none() {
            self.reject(
                self.span(id),
                &[self.ty(id)],
                format!("{role} must be an integer constant"),
            );
        }
        value
    }
}
