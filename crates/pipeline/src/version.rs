//! The programs that `specialize` makes of one: a version for each way its conditions can fall.

use manylane_ir::{BinaryOp, Comparison};

use crate::language::expr::Kind;
use crate::language::op::Op;
use crate::language::schedule::{Loops, stage_name};
use crate::{ErrorKind, Expr, Field, Program, Result, ensure};

const MAX_VERSIONS: usize = 64;

/// What serves the calls in which a condition holds. Exactly one of a program's does.
pub struct Version {
    pub condition: Condition,
    /// It has no specializations left. An error is that of `specialize_fail`.
    pub program: Result<Program>,
}

/// A test of a call's arguments.
pub struct Condition(pub(crate) Expr);

/// A number that a call brings. The first field is a position among the parameters.
#[derive(Clone, Copy)]
pub enum Given {
    Scalar(usize),
    Field(usize, usize, Field),
}

impl Condition {
    /// `bits_of` gives the bits of each number that the condition asks for.
    pub fn holds(&self, program: &Program, bits_of: impl Fn(Given) -> u64) -> bool {
        self.0.evaluate(|leaf| program.given(leaf).map(&bits_of)) == Some(1)
    }
}

impl Loops {
    /// Takes or drops each leading specialization whose condition is constant.
    fn settle(&mut self) {
        while let Some(holds) = self.specializations.first().and_then(|it| it.0.evaluate(|_| None))
        {
            let (_, loops) = self.specializations.remove(0);
            if holds != 0 {
                *self = loops;
            }
        }
    }
}

/// The parts of a condition and their values, where it is true.
fn implied(condition: &Expr) -> Vec<(Expr, Expr)> {
    let mut pending = vec![condition];
    let mut facts = Vec::new();
    while let Some(condition) = pending.pop() {
        facts.push((condition.clone(), true.into()));
        match (condition.kind(), condition.args()) {
            (Kind::Op(Op::Binary(BinaryOp::And)), both) => pending.extend(both),
            (Kind::Op(Op::Compare(Comparison::Eq)), [a, b]) => {
                let sides = [(a, b), (b, a)].into_iter();
                let fixed =
                    sides.filter(|it| it.0.args().is_empty() && it.1.constant_bits().is_some());
                facts.extend(fixed.map(|(leaf, value)| (leaf.clone(), value.clone())));
            }
            _ => {}
        }
    }
    facts
}

impl Program {
    /// Empty if nothing is specialized.
    pub fn versions(&self) -> Result<Vec<Version>> {
        let mut versions = Vec::new();
        if self.all_loops().any(|it| it.2.is_specialized()) {
            self.clone().divide(true.into(), &mut versions)?;
        }
        Ok(versions)
    }

    fn all_loops(&self) -> impl Iterator<Item = (&str, usize, &Loops)> {
        self.funcs.iter().flat_map(|(func, data)| {
            data.definitions.iter().enumerate().map(|(at, it)| (func.name(), at, &it.loops))
        })
    }

    /// Adds the versions of the program that serves the calls in which `path` holds.
    fn divide(mut self, path: Expr, versions: &mut Vec<Version>) -> Result<()> {
        let definitions = self.funcs.iter_mut().flat_map(|(_, data)| &mut data.definitions);
        definitions.for_each(|definition| definition.loops.settle());
        let open = self.all_loops().find_map(|it| Some(it.2.specializations.first()?.0.clone()));
        if let Some(condition) = open {
            let mut otherwise = self.clone();
            self.assume(&implied(&condition));
            otherwise.assume(&[(condition.clone(), false.into())]);
            self.divide(&path & &condition, versions)?;
            return otherwise.divide(path & !condition, versions);
        }
        ensure!(
            versions.len() < MAX_VERSIONS,
            Schedule,
            "the conditions of `specialize` can fall in more than {MAX_VERSIONS} ways"
        );
        let refusal =
            self.all_loops().find_map(|(name, at, loops)| {
                let cause = loops.refusal.as_ref()?;
                Some(ErrorKind::Requirement.error(format!(
                    "no specialization of {} applies: {cause}",
                    stage_name(name, at)
                )))
            });
        versions
            .push(Version { condition: Condition(path), program: refusal.map_or(Ok(self), Err) });
        Ok(())
    }

    /// Puts in the value of each of these expressions.
    fn assume(&mut self, facts: &[(Expr, Expr)]) {
        let value_of = |node: &Expr| {
            let fact = facts.iter().find(|it| it.0.ty() == node.ty() && it.0.same_as(node));
            fact.map(|it| it.1.clone())
        };
        self.rewrite(value_of);
        for (leaf, value) in facts {
            // As a promise, a size is also known to the code that lays the buffer out.
            if let Some(constraints) = self.constraints_on(leaf)
                && let Kind::Shape(_, at, field) | Kind::OutputShape(_, _, at, field) = *leaf.kind()
                && constraints
                    .iter()
                    .rfind(|it| (it.0, it.1) == (at, field))
                    .is_none_or(|it| it.2.is_none())
            {
                constraints.push((at, field, Some(value.clone())));
            }
        }
    }
}
