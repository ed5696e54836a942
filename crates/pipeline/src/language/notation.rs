//! Expressions as people write them: `(f(x + 1) + f(x)) / 2`.

use std::fmt::{self, Display};

use manylane_ir::{BinaryOp, Comparison, UnaryOp};

use super::expr::Kind;
use super::op::Op;
use crate::{Expr, Type};

/// An operand that is longer than this is left out, since shared operands could make the text of a
/// small expression enormous.
const LONGEST_OPERAND: usize = 400;

/// How tightly an operator holds its operands, loosest first. Those below `Sum` are ranked
/// differently in different languages, so they are never mixed without brackets.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) enum Binding {
    Loose,
    Sum,
    Product,
    Prefix,
    Atom,
}

/// The text of an expression, and its outermost operator's binding.
#[derive(Clone)]
pub(crate) struct Written {
    pub text: String,
    pub binding: Binding,
}

impl Written {
    pub fn atom(text: impl Display) -> Written {
        Written { text: text.to_string(), binding: Binding::Atom }
    }

    pub fn call(name: impl Display, args: &[Written]) -> Written {
        let args: Vec<&str> = args.iter().map(|arg| &arg.text[..]).collect();
        Written::atom(format_args!("{name}({})", args.join(", ")))
    }

    /// The shortest text that gives back these bits.
    pub fn constant(ty: Type, bits: u64) -> Written {
        Written::atom(match ty {
            Type::Bool => (bits != 0).to_string(),
            Type::F64 => format!("{:?}", ty.float_value(bits)),
            _ if ty.is_float() => format!("{:?}", ty.float_value(bits) as f32),
            _ => ty.integer_value(bits).to_string(),
        })
    }

    /// The text, in brackets unless it binds more tightly than `outer`.
    pub fn within(&self, outer: Binding) -> String {
        if self.binding > outer { self.text.clone() } else { format!("({})", self.text) }
    }

    fn infix(left: &Written, sign: &str, right: &Written, binding: Binding) -> Written {
        let chains = left.binding == binding && binding != Binding::Loose;
        let left = if chains { left.text.clone() } else { left.within(binding) };
        Written { text: format!("{left} {sign} {}", right.within(binding)), binding }
    }

    /// An operation whose result has the type `ty`.
    pub fn operation(op: Op, ty: Type, args: &[Written]) -> Written {
        use BinaryOp::*;
        use Binding::{Loose, Prefix, Product, Sum};
        let infix = |sign, binding| Written::infix(&args[0], sign, &args[1], binding);
        let prefix =
            |sign| Written { text: format!("{sign}{}", args[0].within(Prefix)), binding: Prefix };
        let call = |name: &str| Written::call(name, args);
        match op {
            Op::Const(bits) => Written::constant(ty, bits),
            Op::Unary(UnaryOp::Fneg) => prefix("-"),
            Op::Unary(UnaryOp::Not) => prefix("~"),
            Op::Unary(UnaryOp::Fabs) => call("abs"),
            Op::Unary(UnaryOp::RoundEven) => call("round"),
            Op::Unary(UnaryOp::RoundToZero) => call("trunc"),
            Op::Unary(op) => Written::call(op, args),
            Op::Binary(Add | Fadd) => infix("+", Sum),
            Op::Binary(Sub | Fsub) => infix("-", Sum),
            Op::Binary(Mul | Fmul) | Op::Product => infix("*", Product),
            Op::Binary(Fdiv) | Op::Div => infix("/", Product),
            Op::Mod => infix("%", Product),
            Op::Binary(And) => infix("&", Loose),
            Op::Binary(Or) => infix("|", Loose),
            Op::Binary(Xor) => infix("^", Loose),
            Op::Binary(Shl) => infix("<<", Loose),
            Op::Binary(Ashr | Lshr) => infix(">>", Loose),
            Op::Binary(Smin | Umin | Fmin) => call("min"),
            Op::Binary(Smax | Umax | Fmax) => call("max"),
            Op::Binary(SaddSat | UaddSat) => call("saturating_add"),
            Op::Binary(SsubSat | UsubSat) => call("saturating_sub"),
            Op::Binary(SavgDown | UavgDown) => call("halving_add"),
            Op::Binary(SavgUp | UavgUp) => call("rounding_halving_add"),
            Op::Binary(SabsDiff | UabsDiff) => call("absd"),
            Op::Binary(Sdiv | Udiv) => call("div_round_to_zero"),
            Op::Binary(Srem | Urem) => call("mod_round_to_zero"),
            Op::Binary(op) => Written::call(op, args),
            Op::Compare(Comparison::Eq | Comparison::Feq) => infix("==", Loose),
            Op::Compare(Comparison::Ne | Comparison::Fne) => infix("!=", Loose),
            Op::Compare(Comparison::Slt | Comparison::Ult | Comparison::Flt) => infix("<", Loose),
            Op::Compare(Comparison::Sle | Comparison::Ule | Comparison::Fle) => infix("<=", Loose),
            Op::MulAdd => Written::infix(&infix("*", Product), "+", &args[2], Sum),
            Op::Cast => Written::call(ty, args),
            Op::Narrow => call(&format!("saturating_{ty}")),
            Op::Reinterpret => call(&format!("reinterpret_{ty}")),
            Op::Select => call("select"),
            Op::Likely => call("likely"),
            Op::Index => call("index"),
            Op::Math(function) => Written::call(function, args),
            Op::Report(_) => call("report"),
        }
    }
}

fn written(node: &Expr, mut args: Vec<Written>) -> Written {
    for arg in args.iter_mut().filter(|arg| arg.text.len() > LONGEST_OPERAND) {
        *arg = Written::atom("…");
    }
    match node.kind() {
        Kind::Op(op) => Written::operation(*op, node.ty(), &args),
        Kind::Literal(_) => Written::constant(node.ty(), node.constant_bits().unwrap_or(0)),
        Kind::Var(var) | Kind::RVar(var, _) => Written::atom(var),
        Kind::Param(param) => Written::atom(param.name()),
        Kind::Shape(image, at, field) => Written::atom(format!("{}.{field}({at})", image.name())),
        Kind::OwnShape(at, field) => Written::atom(format!("{field}({at})")),
        Kind::OutputShape(_, name, at, field) => Written::atom(format!("{name}.{field}({at})")),
        Kind::Report(_) => args.swap_remove(0),
        Kind::Random(_) => Written::call("random", &args),
        Kind::Call(func, 0) => Written::call(func.name(), &args),
        Kind::Call(func, value) => Written::call(format!("{}.{value}", func.name()), &args),
        Kind::Image(image) => Written::call(image.name(), &args),
        Kind::Recur(_) | Kind::Wrapped(_) => Written::call("self", &args),
        Kind::Undefined => Written::atom(format!("undef({})", node.ty())),
        Kind::Invalid(error) => Written::atom(format!("<{error}>")),
    }
}

impl Display for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.fold(written).text)
    }
}

impl fmt::Debug for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}
