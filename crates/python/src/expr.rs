//! Expressions, variables and reduction domains.

use manylane::pipeline as ml;
use pyo3::prelude::*;

use crate::{HalideError, OrRaise};

#[pyclass(frozen, from_py_object)]
#[derive(Clone)]
pub struct Expr(pub ml::Expr);

/// Raises the error that an expression carries.
pub fn checked(expr: ml::Expr) -> PyResult<Expr> {
    expr.checked().map(Expr).or_raise()
}

pub fn unwrapped(exprs: Vec<Expr>) -> Vec<ml::Expr> {
    exprs.into_iter().map(|expr| expr.0).collect()
}

pub fn wrapped(exprs: ml::Result<Vec<ml::Expr>>) -> PyResult<Vec<Expr>> {
    exprs.or_raise()?.into_iter().map(checked).collect()
}

#[pymethods]
impl Expr {
    #[staticmethod]
    fn integer(value: i128) -> PyResult<Expr> {
        checked(ml::Expr::integer(value))
    }

    #[staticmethod]
    fn real(value: f64) -> Expr {
        Expr(value.into())
    }

    /// The least or the greatest value of a type.
    #[staticmethod]
    fn limit(ty: &str, greatest: bool) -> PyResult<Expr> {
        let ty: ml::Type = ty.parse().or_raise()?;
        checked(if greatest { ty.highest() } else { ty.lowest() })
    }

    #[staticmethod]
    fn undef(ty: &str) -> PyResult<Expr> {
        Ok(Expr(ml::Expr::undef(ty.parse().or_raise()?)))
    }

    fn r#type(&self) -> String {
        self.0.ty().to_string()
    }

    fn as_integer(&self) -> Option<i128> {
        self.0.as_integer()
    }

    fn vars(&self) -> Vec<Var> {
        self.0.vars().into_iter().map(Var).collect()
    }

    fn __repr__(&self) -> String {
        self.0.to_string()
    }
}

/// The operator or function with this name.
#[pyfunction]
pub fn apply(name: &str, operands: Vec<Expr>) -> PyResult<Expr> {
    let operands = unwrapped(operands);
    macro_rules! functions {
        ($parameters:tt: $($function:ident)*) => {$(
            functions!(@one $parameters $function);
        )*};
        (@one [$($operand:ident)*] $function:ident) => {
            if let (stringify!($function), [$($operand),*]) = (name, &operands[..]) {
                return checked(ml::$function($($operand),*));
            }
        };
    }
    functions!([a]: sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh exp log erf sqrt
        floor ceil trunc round fract abs is_nan is_inf is_finite popcount count_leading_zeros
        count_trailing_zeros likely strict_float random_float random_int random_uint);
    functions!([a b]: lt le gt ge eq ne min max atan2 pow hypot absd saturating_add saturating_sub
        halving_add halving_sub rounding_halving_add div_round_to_zero mod_round_to_zero
        widening_add widening_sub widening_mul widening_shift_left widening_shift_right
        rounding_shift_left rounding_shift_right);
    functions!([a b c]: clamp select lerp mul_shift_right rounding_mul_shift_right);
    checked(match (name, &operands[..]) {
        ("neg", [a]) => -a,
        ("not", [a]) => !a,
        ("+", [a, b]) => a + b,
        ("-", [a, b]) => a - b,
        ("*", [a, b]) => a * b,
        ("/", [a, b]) => a / b,
        ("%", [a, b]) => a % b,
        ("&", [a, b]) => a & b,
        ("|", [a, b]) => a | b,
        ("^", [a, b]) => a ^ b,
        ("<<", [a, b]) => a << b,
        (">>", [a, b]) => a >> b,
        ("mux", [index, values @ ..]) => ml::mux(index, values),
        _ => {
            return Err(HalideError::new_err(format!(
                "`{name}` does not take {} operands",
                operands.len()
            )));
        }
    })
}

/// `cast`, `saturating_cast` or `reinterpret`.
#[pyfunction]
pub fn convert(name: &str, ty: &str, value: Expr) -> PyResult<Expr> {
    let ty = ty.parse().or_raise()?;
    checked(match name {
        "saturating_cast" => ml::saturating_cast(ty, value.0),
        "reinterpret" => ml::reinterpret(ty, value.0),
        _ => value.0.cast(ty),
    })
}

#[derive(FromPyObject)]
pub enum Word {
    Text(String),
    Value(Expr),
}

pub fn words(message: Vec<Word>) -> impl Iterator<Item = ml::Word> {
    message.into_iter().map(|word| match word {
        Word::Text(text) => ml::Word::Text(text),
        Word::Value(value) => ml::Word::Value(value.0),
    })
}

#[pyfunction]
pub fn print_when(condition: Expr, value: Expr, rest: Vec<Word>) -> PyResult<Expr> {
    checked(ml::print_when(condition.0, value.0, words(rest)))
}

#[pyfunction]
pub fn require(condition: Expr, value: Expr, message: Vec<Word>) -> PyResult<Expr> {
    checked(ml::require(condition.0, value.0, words(message)))
}

/// The inline reduction with this name, over `domain` or else over the one that `value` uses.
#[pyfunction]
pub fn reduce(name: &str, domain: Option<&RDom>, value: Expr) -> PyResult<Vec<Expr>> {
    let reduction: ml::Reduction = name.parse().or_raise()?;
    wrapped(match domain {
        Some(domain) => reduction.over(&domain.0, value.0),
        None => reduction.of(value.0),
    })
}

#[pyclass(frozen, eq, hash, from_py_object)]
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Var(pub ml::Var);

#[pymethods]
impl Var {
    #[new]
    fn new(name: Option<&str>) -> Var {
        Var(name.map_or_else(ml::Var::fresh, ml::Var::new))
    }

    fn expr(&self) -> Expr {
        Expr(self.0.into())
    }

    fn name(&self) -> String {
        self.0.to_string()
    }
}

#[pyclass(frozen)]
pub struct RDom(ml::RDom);

#[pymethods]
impl RDom {
    #[new]
    fn new(ranges: Vec<(Expr, Expr)>) -> PyResult<RDom> {
        ml::RDom::new(ranges.into_iter().map(|(min, extent)| (min.0, extent.0)))
            .map(RDom)
            .or_raise()
    }

    fn restrict(&self, condition: Expr) -> PyResult<()> {
        self.0.where_(condition.0).map(drop).or_raise()
    }

    /// Each variable, as a schedule names it and as an expression.
    fn vars(&self) -> Vec<(Var, Expr)> {
        self.0.vars().iter().map(|var| (Var(var.into()), Expr(var.into()))).collect()
    }
}
