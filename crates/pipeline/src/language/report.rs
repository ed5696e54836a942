//! Printing values, and failing with a message.

use std::sync::Arc;

use super::expr::Kind;
use crate::{Expr, Func, Param, Result, Type, Var, ensure};

/// One part of a message. The parts are set apart by spaces.
#[derive(Clone)]
pub enum Word {
    Text(String),
    Value(Expr),
}

impl From<&str> for Word {
    fn from(text: &str) -> Word {
        Word::Text(text.into())
    }
}

macro_rules! value_words {
    ($($value:ty),*) => {$(
        impl From<$value> for Word {
            fn from(value: $value) -> Word {
                Word::Value(value.into())
            }
        }
    )*};
}
value_words!(Expr, &Expr, Var, &Param);

/// A message whose values are the operands of an expression.
pub(crate) struct Report {
    /// The pipeline fails with it, and does not print it.
    pub is_error: bool,
    /// Each word as it is written, and whether it is a value.
    pub words: Vec<(String, bool)>,
}

fn report(result: Expr, when: Expr, is_error: bool, message: Vec<Word>) -> Expr {
    Expr::attempt(|| {
        let result = result.checked()?;
        let when = when.checked()?;
        ensure!(when.ty() == Type::Bool, "a condition is a boolean, not {}", when.ty());
        let ty = result.ty();
        let mut args = vec![result, when];
        let word = |word| match word {
            Word::Text(text) => (text.replace(PLACE, " "), false),
            Word::Value(value) => {
                args.push(value.clone());
                (format!("{value:?}"), true)
            }
        };
        let words = message.into_iter().map(word).collect();
        Ok(Expr::new(Kind::Report(Arc::new(Report { is_error, words })), ty, args))
    })
}

/// `value`. Each time it is computed, it is printed on a line, and `rest` after it.
pub fn print(value: impl Into<Expr>, rest: impl IntoIterator<Item = Word>) -> Expr {
    print_when(true, value, rest)
}

/// Like [`print`], where the condition holds.
pub fn print_when(
    condition: impl Into<Expr>,
    value: impl Into<Expr>,
    rest: impl IntoIterator<Item = Word>,
) -> Expr {
    let value = value.into();
    report(value.clone(), condition.into(), false, [value.into()].into_iter().chain(rest).collect())
}

/// `value`. The pipeline fails with `message` if it is computed where the condition does not hold.
pub fn require(
    condition: impl Into<Expr>,
    value: impl Into<Expr>,
    message: impl IntoIterator<Item = Word>,
) -> Expr {
    let condition = condition.into();
    let mut message: Vec<Word> = message.into_iter().collect();
    message.insert(
        0,
        Word::Text(format!(
            "{condition:?} is required{}",
            if message.is_empty() { "" } else { ":" }
        )),
    );
    report(value.into(), !condition, true, message)
}

/// What a pipeline checks before it starts.
pub(crate) fn requirement(condition: Expr, message: Vec<Word>) -> Expr {
    report(true.into(), !condition, true, message)
}

impl Func {
    /// Has each pipeline with this function fail before it starts, unless the condition holds.
    pub fn add_requirement(
        &self,
        condition: impl Into<Expr>,
        message: impl IntoIterator<Item = Word>,
    ) -> Result<&Func> {
        let required = require(condition, true, message).checked()?;
        required.args().iter().try_for_each(|it| it.clone().uniform("a requirement").map(drop))?;
        let mut data = self.data();
        data.requirements.push(required);
        data.revision += 1;
        Ok(self)
    }
}

/// In a format, this stands on each side of the type of a value.
pub(crate) const PLACE: char = '\0';

/// A value as Halide prints it.
pub(crate) fn shown(ty: Type, bits: u64) -> String {
    match ty {
        Type::Bool => (bits != 0).to_string(),
        _ if !ty.is_float() => ty.integer_value(bits).to_string(),
        _ if !ty.float_value(bits).is_finite() => ty.float_value(bits).to_string().to_lowercase(),
        Type::F64 => {
            let text = format!("{:.6e}", ty.float_value(bits));
            let (digits, exponent) = text.split_once('e').expect("it was written with one");
            format!("{digits}e{:+03}", exponent.parse::<i32>().expect("it is a number"))
        }
        _ => format!("{:.6}", ty.float_value(bits)),
    }
}

/// The line that a call of [`runtime::PRINT`](crate::runtime::PRINT) stands for.
pub fn printed_line(format: &str, values: &[u64]) -> String {
    let part = |(at, part): (usize, &str)| match part.parse() {
        Ok(ty) if at % 2 == 1 => shown(ty, values[at / 2]),
        _ => part.into(),
    };
    format.split(PLACE).enumerate().map(part).collect()
}
