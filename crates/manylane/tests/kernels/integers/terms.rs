//! Integer expressions, as source and as values.

use std::collections::BTreeMap;

use super::operations::{Int, Operands, Operation};

#[derive(Clone)]
pub enum Term {
    /// An element of the expression's input with this number.
    Input(Int, usize),
    Constant(Int, i128),
    Convert(Int, Box<Term>),
    Saturate(Int, Box<Term>),
    /// The operands all have the result's type.
    Apply(&'static Operation, Vec<Term>),
}

/// The name of `lanes` of `ty`.
pub fn type_name(ty: Int, lanes: usize) -> String {
    if lanes == 1 { ty.to_string() } else { format!("{ty}{lanes}") }
}

impl Term {
    pub fn ty(&self) -> Int {
        match self {
            Term::Input(ty, _) | Term::Constant(ty, _) => *ty,
            Term::Convert(ty, _) | Term::Saturate(ty, _) => *ty,
            Term::Apply(_, operands) => operands[0].ty(),
        }
    }

    pub fn to(self, ty: Int) -> Term {
        if self.ty() == ty { self } else { Term::Convert(ty, self.into()) }
    }

    /// Applies the binary operation of that spelling to this and a constant.
    pub fn with(self, spelling: &str, constant: i128) -> Term {
        let constant = Term::Constant(self.ty(), self.ty().wrap(constant));
        Term::Apply(Operation::spelt(spelling), vec![self, constant])
    }

    /// The types of the inputs that it reads, by their numbers.
    pub fn inputs(&self) -> BTreeMap<usize, Int> {
        match self {
            Term::Input(ty, number) => [(*number, *ty)].into(),
            Term::Constant(..) => BTreeMap::new(),
            Term::Convert(_, term) | Term::Saturate(_, term) => term.inputs(),
            Term::Apply(_, operands) => operands.iter().flat_map(Term::inputs).collect(),
        }
    }

    /// `input` spells a load, given its type and number.
    pub fn source(&self, lanes: usize, input: &impl Fn(Int, usize) -> String) -> String {
        let name = type_name(self.ty(), lanes);
        match self {
            Term::Input(ty, number) => input(*ty, *number),
            Term::Constant(ty, value) => format!("({name})({ty}){:#x}UL", *value as u64),
            Term::Convert(_, term) => format!("convert_{name}({})", term.source(lanes, input)),
            Term::Saturate(_, term) => format!("convert_{name}_sat({})", term.source(lanes, input)),
            Term::Apply(operation, operands) => {
                let letters = operation.spelling.chars().map(|letter| match letter {
                    'A'..='C' => operands[letter as usize - 'A' as usize].source(lanes, input),
                    'T' => name.clone(),
                    'H' => type_name(self.ty().half(), lanes),
                    'L' => type_name(self.ty().half().unsigned(), lanes),
                    _ => letter.into(),
                });
                format!("convert_{name}({})", letters.collect::<String>())
            }
        }
    }

    /// `None` where OpenCL C leaves it unspecified. `input` reads an input by its number.
    pub fn value(&self, is_vector: bool, input: &impl Fn(usize) -> i128) -> Option<i128> {
        Some(match self {
            Term::Input(_, number) => input(*number),
            Term::Constant(_, value) => *value,
            Term::Convert(ty, term) => ty.wrap(term.value(is_vector, input)?),
            Term::Saturate(ty, term) => ty.saturate(term.value(is_vector, input)?),
            Term::Apply(operation, operands) => {
                let mut values = [0; 3];
                for (value, operand) in values.iter_mut().zip(operands) {
                    *value = operand.value(is_vector, input)?;
                }
                let [a, b, c] = values;
                let ty = self.ty();
                ty.wrap((operation.value)(Operands { ty, is_vector, a, b, c })?)
            }
        })
    }
}
