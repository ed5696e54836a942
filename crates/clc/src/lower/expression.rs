//! Lowering of rvalues.

use manylane_ir::{self as ir, Args, Op, Value};
use smallvec::SmallVec;

use super::body::Lowering;
use super::place::{Memory, Place};
use crate::diagnostics::Diagnostic;
use crate::source::Span;
use crate::tree::{ExprId, ExprKind, FunctionId};
use crate::types::Type;

/// The height of the tallest expression, such as a sum of this many terms.
const MAX_DEPTH: usize = 100_000;

/// The most instructions and constants that one translation unit is lowered to.
const MAX_VALUES: usize = 2_000_000;

impl Lowering<'_> {
    /// Whether lowering may go on. If not, the error is kept.
    pub fn is_within_limits(&mut self, span: Span) -> bool {
        let message = if self.error.is_some() {
            return false;
        } else if self.depth == MAX_DEPTH {
            format!("this expression chains more than {MAX_DEPTH} operations")
        } else if self.unit.values + self.builder.function.values.len() > MAX_VALUES {
            format!("the program needs more than {MAX_VALUES} instructions")
        } else {
            return true;
        };
        self.error = Some(Diagnostic::error(span, message));
        false
    }

    /// Every cycle of calls in lowering passes through here. Past a limit, `inner` is not run.
    pub fn nested<T>(&mut self, id: ExprId, inner: impl FnOnce(&mut Self) -> T) -> Option<T> {
        self.is_within_limits(self.program[id].span).then_some(())?;
        self.depth += 1;
        let result = crate::with_stack(|| inner(self));
        self.depth -= 1;
        Some(result)
    }

    pub fn lowered(&self, ty: Type) -> ir::Type {
        self.program.types.lowered(ty)
    }

    /// Evaluates an rvalue of any type for its effects.
    pub fn evaluate(&mut self, id: ExprId) {
        self.rvalue(id);
    }

    /// An rvalue that is neither `void` nor an aggregate.
    pub fn value(&mut self, id: ExprId) -> Value {
        match self.rvalue(id) {
            Some(Place::Value(value)) => value,
            _ => self.builder.function.undef(self.program.types.lowered(self.program[id].ty)),
        }
    }

    /// Where an aggregate rvalue lies, until the next write to memory.
    pub fn aggregate(&mut self, id: ExprId) -> Memory {
        match self.rvalue(id) {
            Some(Place::Memory(memory)) => memory,
            _ => self.temporary(self.program[id].ty),
        }
    }

    /// A [`Place::Value`], the [`Place::Memory`] of an aggregate, or nothing for `void`.
    fn rvalue(&mut self, id: ExprId) -> Option<Place> {
        self.nested(id, |lowering| lowering.lower_rvalue(id))?
    }

    fn lower_rvalue(&mut self, id: ExprId) -> Option<Place> {
        let expr = &self.program[id];
        let ty = self.lowered(expr.ty);
        Some(Place::Value(match expr.kind {
            ExprKind::Constant(bits) => self.builder.function.constant(ty, bits),
            ExprKind::Lanes(ref lanes) => self.builder.function.constant_lanes(ty.element(), lanes),
            ExprKind::Load(place) => {
                let place = self.place(place);
                if expr.ty.is_aggregate() {
                    return Some(place);
                }
                self.locate(expr.span);
                self.read(&place, ty)
            }
            ExprKind::AddressOf(place) => self.memory(place).pointer,
            ExprKind::Retype(inner) | ExprKind::Expected(inner, _) => return self.rvalue(inner),
            ExprKind::Op(ref op, ref operands) => self.operation(id, op, operands),
            ExprKind::Call(function, ref arguments) => {
                return Some(self.call(id, function, arguments));
            }
            ExprKind::Conditional([test, x, y]) => return self.conditional(test, [x, y], expr.ty),
            ExprKind::Comma(left, right) => {
                self.evaluate(left);
                return self.rvalue(right);
            }
            ExprKind::Assign(target, value) if expr.ty.is_aggregate() => {
                let value = self.aggregate(value);
                let target = self.memory(target);
                self.locate(expr.span);
                self.copy(target, value, expr.ty);
                return Some(Place::Memory(target));
            }
            ExprKind::Assign(target, value) => {
                let value = self.value(value);
                let target = self.place(target);
                self.locate(expr.span);
                self.assign(&target, value);
                value
            }
            ExprKind::Update { target, value, yields_old } => {
                let target = self.place(target);
                self.updates.push((target, None));
                let new = self.value(value);
                let (target, old) = self.updates.pop()?;
                self.locate(expr.span);
                self.assign(&target, new);
                old.filter(|_| yields_old).unwrap_or(new)
            }
            ExprKind::Current => {
                let (target, _) = self.updates.pop()?;
                self.locate(expr.span);
                let old = self.read(&target, ty);
                self.updates.push((target, Some(old)));
                old
            }
            ExprKind::Block(ref statements, value) => {
                self.statements(statements);
                return self.rvalue(value?);
            }
            _ => unreachable!("lvalues are read by a `Load`, and errors are not lowered"),
        }))
    }

    fn operation(&mut self, id: ExprId, op: &Op, operands: &[ExprId]) -> Value {
        // C leaves the order open, but programs do rely on left to right.
        let mut order: SmallVec<[usize; 4]> = (0..operands.len()).collect();
        order.sort_by_key(|&index| self.program[operands[index]].order);
        let mut values = Args::from_elem(Value::from_u32(0), operands.len());
        for index in order {
            values[index] = self.value(operands[index]);
        }
        self.locate(self.program[id].span);
        self.builder.emit(op.clone(), self.program.types.lowered(self.program[id].ty), &values)
    }

    fn call(&mut self, id: ExprId, function: FunctionId, arguments: &[ExprId]) -> Place {
        let expr = &self.program[id];
        let result = expr.ty.is_aggregate().then(|| self.temporary(expr.ty));
        let mut values: Args = result.iter().map(|memory| memory.pointer).collect();
        for &argument in arguments {
            let ty = self.program[argument].ty;
            values.push(if ty.is_aggregate() {
                let copy = self.temporary(ty);
                self.write(copy, argument);
                copy.pointer
            } else {
                self.value(argument)
            });
        }
        let callee = self.unit.callee(self.check, self.module, function, expr.span);
        self.locate(expr.span);
        let ty = if result.is_some() { ir::Type::VOID } else { self.lowered(expr.ty) };
        let value = self.builder.emit(Op::Call(callee), ty, &values);
        result.map_or(Place::Value(value), Place::Memory)
    }

    fn conditional(&mut self, test: ExprId, arms: [ExprId; 2], ty: Type) -> Option<Place> {
        let [then, otherwise, join] = [(); 3].map(|()| self.builder.function.add_block());
        if let ExprKind::Expected(_, likely) = self.program[test].kind {
            self.builder.function[if likely { otherwise } else { then }].cold = true;
        }
        let result = match ty {
            Type::Void => None,
            _ if ty.is_aggregate() => Some(Place::Memory(self.temporary(ty))),
            _ => Some(Place::Value(
                self.builder.function.add_param(join, self.program.types.lowered(ty)),
            )),
        };
        self.branch(test, [then, otherwise]);
        for (block, arm) in [then, otherwise].into_iter().zip(arms) {
            self.builder.block = block;
            let mut passed = None;
            match result {
                Some(Place::Memory(memory)) => self.write(memory, arm),
                Some(_) => passed = Some(self.value(arm)),
                None => self.evaluate(arm),
            }
            self.builder.jump(join, passed.as_slice());
        }
        self.builder.block = join;
        result
    }
}
