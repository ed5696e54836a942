//! Unary, binary and conditional operators.

use manylane_ir::{BinaryOp, CastOp, Comparison, Op, UnaryOp};
use strum::Display;

use super::Checker;
use super::convert::{encloses, higher};
use crate::lex::Punct;
use crate::source::Span;
use crate::tree::{ExprId, ExprKind, UNSAFE_TO_SPECULATE};
use crate::types::{Element, Number, Qualified, Qualifiers, Type, integer};

/// Up to this cost, an operand of `?:`, `&&` or `||` runs whether it is needed or not.
const CHEAPER_THAN_A_BRANCH: u16 = 7;

/// A binary operator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display)]
#[rustfmt::skip]
pub enum Operator {
    #[strum(to_string = "*")] Multiply,
    #[strum(to_string = "/")] Divide,
    #[strum(to_string = "%")] Remainder,
    #[strum(to_string = "+")] Add,
    #[strum(to_string = "-")] Subtract,
    #[strum(to_string = "<<")] ShiftLeft,
    #[strum(to_string = ">>")] ShiftRight,
    #[strum(to_string = "<")] Less,
    #[strum(to_string = ">")] Greater,
    #[strum(to_string = "<=")] LessOrEqual,
    #[strum(to_string = ">=")] GreaterOrEqual,
    #[strum(to_string = "==")] Equal,
    #[strum(to_string = "!=")] NotEqual,
    #[strum(to_string = "&")] BitAnd,
    #[strum(to_string = "^")] BitXor,
    #[strum(to_string = "|")] BitOr,
    #[strum(to_string = "&&")] And,
    #[strum(to_string = "||")] Or,
}

impl Operator {
    /// The instruction for operands of this type.
    fn instruction(self, element: Element) -> Option<BinaryOp> {
        use {BinaryOp::*, Operator as O};
        let (signed, unsigned, float) = match self {
            O::Multiply => (Mul, Mul, Some(Fmul)),
            O::Divide => (Sdiv, Udiv, Some(Fdiv)),
            O::Remainder => (Srem, Urem, None),
            O::Add => (Add, Add, Some(Fadd)),
            O::Subtract => (Sub, Sub, Some(Fsub)),
            O::ShiftLeft => (Shl, Shl, None),
            O::ShiftRight => (Ashr, Lshr, None),
            O::BitAnd | O::And => (And, And, None),
            O::BitXor => (Xor, Xor, None),
            O::BitOr | O::Or => (Or, Or, None),
            _ => return None,
        };
        if element.is_float() {
            float
        } else {
            Some(if element.is_signed() { signed } else { unsigned })
        }
    }

    /// The comparison for operands of this type, and whether it takes them swapped.
    fn comparison(self, element: Element) -> Option<(Comparison, bool)> {
        use {Comparison::*, Operator as O};
        let (signed, unsigned, float) = match self {
            O::Less | O::Greater => (Slt, Ult, Flt),
            O::LessOrEqual | O::GreaterOrEqual => (Sle, Ule, Fle),
            O::Equal => (Eq, Eq, Feq),
            O::NotEqual => (Ne, Ne, Fne),
            _ => return None,
        };
        let test = if element.is_float() {
            float
        } else if element.is_signed() {
            signed
        } else {
            unsigned
        };
        Some((test, matches!(self, O::Greater | O::GreaterOrEqual)))
    }
}

impl Checker {
    /// `+`, `-`, `~` or `!`
    pub fn unary(&mut self, operator: Punct, operand: ExprId, span: Span) -> ExprId {
        let id = if operator == Punct::Bang { self.rvalue(operand) } else { self.promote(operand) };
        let ty = self.ty(id);
        let is_float = ty.number().map(|number| number.element.is_float());
        match (operator, is_float) {
            (Punct::Plus, Some(_)) => id,
            (Punct::Minus, Some(true)) => self.op(Op::Unary(UnaryOp::Fneg), ty, &[id], span),
            (Punct::Minus, Some(false)) => {
                let zero = self.constant(ty, 0, span);
                self.op(Op::Binary(BinaryOp::Sub), ty, &[zero, id], span)
            }
            (Punct::Tilde, Some(false)) => self.op(Op::Unary(UnaryOp::Not), ty, &[id], span),
            (Punct::Bang, _) if is_float.is_some() || ty.is_pointer() => {
                let flags = self.is_nonzero(id);
                let negated = self.negate(flags, span);
                self.truth_value(negated, ty)
            }
            _ => {
                self.reject(span, &[ty], format!("'{operator}' does not take '{}'", self.spell(ty)))
            }
        }
    }

    fn negate(&mut self, flags: ExprId, span: Span) -> ExprId {
        if let ExprKind::Expected(inner, likely) = self.program[flags].kind {
            let negated = self.negate(inner, span);
            return self.node(ExprKind::Expected(negated, !likely), Type::BOOL, span);
        }
        self.op(Op::Unary(UnaryOp::Not), self.ty(flags), &[flags], span)
    }

    /// What a test on operands of type `of` yields: an `int` that is 1, or lanes that are -1.
    fn truth_value(&mut self, flags: ExprId, of: Type) -> ExprId {
        let Some(Number { element, lanes }) = of.as_vector() else {
            return self.convert_lanes(flags, Element::Int);
        };
        let ty = Type::vector(integer(element.bits(), true), lanes);
        self.op(Op::Cast(CastOp::Sext), ty, &[flags], self.span(flags))
    }

    pub fn binary(
        &mut self,
        operator: Operator,
        left: ExprId,
        right: ExprId,
        span: Span,
    ) -> ExprId {
        let operands = [self.rvalue(left), self.rvalue(right)];
        let [a, b] = operands.map(|id| self.ty(id));
        let result = match operator {
            Operator::And | Operator::Or => self.logical(operator, operands, span),
            _ if a.is_pointer() || b.is_pointer() => self.on_pointers(operator, operands, span),
            Operator::ShiftLeft | Operator::ShiftRight => self.shift(operator, operands, span),
            _ => self.arithmetic(operator, operands, span),
        };
        result.unwrap_or_else(|| {
            let message =
                format!("'{operator}' does not take '{}' and '{}'", self.spell(a), self.spell(b));
            self.reject(span, &[a, b], message)
        })
    }

    /// The usual arithmetic conversions: both operands in their common type.
    fn balance(&mut self, operands: [ExprId; 2]) -> Option<([ExprId; 2], Number)> {
        let a = self.ty(operands[0]).number()?;
        let b = self.ty(operands[1]).number()?;
        let common = match (a.lanes, b.lanes) {
            (1, 1) => Number { element: higher(a.element, b.element).promoted(), lanes: 1 },
            (_, 1) if self.widens_to(operands[1], a.element) => a,
            (1, _) if self.widens_to(operands[0], b.element) => b,
            _ if a == b => a,
            _ => return None,
        };
        Some((operands.map(|id| self.convert_number(id, common)), common))
    }

    /// Whether a scalar may join a vector of `element`. The specification forbids one of higher
    /// rank, but a constant such as the `1` in `bytes + 1` is harmless, and other drivers take it.
    fn widens_to(&self, scalar: ExprId, element: Element) -> bool {
        let Some(own) = self.ty(scalar).as_scalar() else { return false };
        let range = -(1 << (element.bits() - 1))..1 << element.bits();
        higher(element, own) == element
            || element.is_float() && self.program.is_constant(scalar)
            || self.program.integer(scalar).is_some_and(|value| range.contains(&value))
    }

    fn arithmetic(
        &mut self,
        operator: Operator,
        operands: [ExprId; 2],
        span: Span,
    ) -> Option<ExprId> {
        let (operands, number) = self.balance(operands)?;
        let ty = Type::Number(number);
        if let Some(op) = operator.instruction(number.element) {
            let fused = self.contract(op, operands, span);
            return Some(fused.unwrap_or_else(|| self.op(Op::Binary(op), ty, &operands, span)));
        }
        self.compare(operator, operands, span)
    }

    /// Compares two numbers or pointers of one type.
    fn compare(&mut self, operator: Operator, [x, y]: [ExprId; 2], span: Span) -> Option<ExprId> {
        let ty = self.ty(x);
        let Number { element, lanes } =
            ty.number().unwrap_or(Number { element: Element::Ulong, lanes: 1 });
        let (test, swapped) = operator.comparison(element)?;
        let operands = if swapped { [y, x] } else { [x, y] };
        let flags = self.op(Op::Compare(test), Type::vector(Element::Bool, lanes), &operands, span);
        Some(self.truth_value(flags, ty))
    }

    /// Fuses a sum or difference with an operand that is a product.
    fn contract(&mut self, op: BinaryOp, [left, right]: [ExprId; 2], span: Span) -> Option<ExprId> {
        let ty = self.ty(left);
        let is_sum = matches!(op, BinaryOp::Fadd | BinaryOp::Fsub);
        (is_sum && self.language.contracts && ty.number()?.element != Element::Half)
            .then_some(())?;
        let factors = |id| match self.as_op(id)? {
            (Op::Binary(BinaryOp::Fmul), &[x, y]) => Some([x, y]),
            _ => None,
        };
        let (mut operands, subtracted) = match (factors(left), factors(right)) {
            (Some([x, y]), _) => ([x, y, right], 2),
            (None, Some([x, y])) => ([x, y, left], 0),
            (None, None) => return None,
        };
        if op == BinaryOp::Fsub {
            operands[subtracted] =
                self.op(Op::Unary(UnaryOp::Fneg), ty, &[operands[subtracted]], span);
        }
        Some(self.op(Op::Fma, ty, &operands, span))
    }

    fn shift(
        &mut self,
        operator: Operator,
        [value, count]: [ExprId; 2],
        span: Span,
    ) -> Option<ExprId> {
        let value = self.promote(value);
        let number = self.ty(value).number()?;
        let counts = self.ty(count).number()?;
        (!counts.element.is_float() && (counts.lanes == 1 || counts.lanes == number.lanes))
            .then_some(())?;
        let op = operator.instruction(number.element)?;
        let count = self.convert_number(count, number);
        Some(self.op(Op::Binary(op), Type::Number(number), &[value, count], span))
    }

    fn logical(&mut self, operator: Operator, operands: [ExprId; 2], span: Span) -> Option<ExprId> {
        let op = Op::Binary(operator.instruction(Element::Bool)?);
        let types = operands.map(|id| self.ty(id));
        if types.iter().any(|ty| ty.as_vector().is_some()) {
            let (operands, number) = self.balance(operands)?;
            let flags = operands.map(|id| self.is_nonzero(id));
            let combined = self.op(op, self.ty(flags[0]), &flags, span);
            return Some(self.truth_value(combined, Type::Number(number)));
        }
        types.iter().all(|ty| ty.is_pointer() || ty.number().is_some()).then_some(())?;
        let [left, right] = operands.map(|id| self.is_nonzero(id));
        let flag = if self.is_cheap(right) && !self.program.is_constant(left) {
            self.op(op, Type::BOOL, &[left, right], span)
        } else {
            let early = self.constant(Type::BOOL, (operator == Operator::Or).into(), span);
            let arms = if operator == Operator::Or { [early, right] } else { [right, early] };
            self.choose(left, arms, span)
        };
        Some(self.truth_value(flag, Type::INT))
    }

    fn on_pointers(
        &mut self,
        operator: Operator,
        [left, right]: [ExprId; 2],
        span: Span,
    ) -> Option<ExprId> {
        let a = self.ty(left);
        let b = self.ty(right);
        let difference = self.program.types.difference_type();
        match operator {
            Operator::Add if a.is_integer() => self.on_pointers(operator, [right, left], span),
            Operator::Add | Operator::Subtract if b.is_integer() => {
                let mut bytes = self.scale(right, self.program.types.pointee(a)?.ty, span);
                if operator == Operator::Subtract {
                    bytes = self.unary(Punct::Minus, bytes, span);
                }
                Some(self.op(Op::PtrAdd, a, &[left, bytes], span))
            }
            Operator::Subtract => {
                let pointee = self.program.types.pointee(a)?.ty;
                (self.program.types.pointee(b)?.ty == pointee).then_some(())?;
                let pointers = self.unify_pointers([left, right], span)?;
                let [x, y] = match pointers.map(|id| self.program.address(id)) {
                    [Some(x), Some(y)] if x.base == y.base => {
                        [x, y].map(|address| self.constant(difference, address.offset as u64, span))
                    }
                    _ => pointers.map(|id| self.cast(id, difference, span)),
                };
                let bytes = self.binary(Operator::Subtract, x, y, span);
                let one = self.constant(difference, 1, span);
                let size = self.scale(one, pointee, span);
                Some(self.binary(Operator::Divide, bytes, size, span))
            }
            _ => {
                operator.comparison(Element::Ulong)?;
                let pointers = self.unify_pointers([left, right], span)?;
                self.compare(operator, pointers, span)
            }
        }
    }

    /// Gives one type to two pointers, or to a pointer and an integer.
    fn unify_pointers(&mut self, operands: [ExprId; 2], span: Span) -> Option<[ExprId; 2]> {
        let [a, b] = operands.map(|id| self.ty(id));
        let types = &self.program.types;
        let common = match (types.pointee(a), types.pointee(b)) {
            (Some(_), _) if self.is_null(operands[1]) || b.is_integer() => a,
            (_, Some(_)) if self.is_null(operands[0]) || a.is_integer() => b,
            (Some(x), Some(y)) => {
                let p = x.qualifiers.space();
                let q = y.qualifiers.space();
                let space = if encloses(p, q) { p } else { encloses(q, p).then_some(q)? };
                if !self.pointees_agree(x.ty, y.ty) {
                    let a = self.spell(a);
                    let b = self.spell(b);
                    self.warning(span, format!("'{a}' and '{b}' point to different types"));
                }
                let qualifiers =
                    Qualifiers { space: Some(space), ..x.qualifiers.and(y.qualifiers) };
                let ty = if x.ty == y.ty { x.ty } else { Type::Void };
                self.program.types.pointer_to(Qualified { ty, qualifiers })
            }
            _ => return None,
        };
        Some(operands.map(|id| self.convert(id, common)))
    }

    /// `condition ? arms[0] : arms[1]`
    pub fn conditional(&mut self, condition: ExprId, arms: [ExprId; 2], span: Span) -> ExprId {
        let condition = self.rvalue(condition);
        let arms = arms.map(|id| self.rvalue(id));
        let [a, b] = arms.map(|id| self.ty(id));
        let unified = match (a, b) {
            (Type::Number(_), Type::Number(_)) => self.balance(arms).map(|(arms, _)| arms),
            _ if a == b => Some(arms),
            (Type::Void, _) | (_, Type::Void) => Some(arms.map(|id| self.retype(id, Type::Void))),
            _ => self.unify_pointers(arms, span),
        };
        let Some(unified) = unified else {
            let message =
                format!("'?:' cannot choose between '{}' and '{}'", self.spell(a), self.spell(b));
            return self.reject(span, &[a, b], message);
        };
        if let Some(mask) = self.ty(condition).as_vector() {
            // Scalar arms are not promoted when the condition is a vector.
            let scalars = a.as_scalar().zip(b.as_scalar());
            let Some((a, b)) = scalars.filter(|&pair| pair != (Element::Bool, Element::Bool))
            else {
                return self.select_lanes(condition, unified, span);
            };
            let arms =
                arms.map(|id| self.convert_number(id, Number { element: higher(a, b), ..mask }));
            return self.select_lanes(condition, arms, span);
        }
        let flag = self.condition(condition);
        self.choose(flag, unified, span)
    }

    /// GNU C's `value ?: otherwise`
    pub fn value_or(&mut self, value: ExprId, otherwise: ExprId, span: Span) -> ExprId {
        let value = self.rvalue(value);
        self.with_value(value, span, |check, [test, arm]| {
            check.conditional(test, [arm, otherwise], span)
        })
    }

    /// Picks each lane by the top bit of the mask's.
    fn select_lanes(&mut self, mask: ExprId, [x, y]: [ExprId; 2], span: Span) -> ExprId {
        let mask_type = self.ty(mask);
        let ty = self.ty(x);
        let fits = |n: &Number| {
            !n.element.is_float() && ty.number().is_some_and(|arm| arm.lanes == n.lanes)
        };
        let Some(Number { lanes, .. }) = mask_type.number().filter(fits) else {
            let message =
                format!("'{}' cannot select lanes of '{}'", self.spell(mask_type), self.spell(ty));
            return self.reject(span, &[ty], message);
        };
        let is_whole_mask = matches!(self.as_op(mask), Some((Op::Cast(CastOp::Sext), _)));
        let flags = self.widened_flags(mask).filter(|_| is_whole_mask).unwrap_or_else(|| {
            let zero = self.constant(mask_type, 0, span);
            self.op(
                Op::Compare(Comparison::Slt),
                Type::vector(Element::Bool, lanes),
                &[mask, zero],
                span,
            )
        });
        self.op(Op::Select, ty, &[flags, x, y], span)
    }

    fn is_cheap(&self, id: ExprId) -> bool {
        let cost = self.program[id].cost;
        cost <= CHEAPER_THAN_A_BRANCH || self.language.is_library && cost < UNSAFE_TO_SPECULATE
    }

    /// One of two rvalues of one type, by a `bool`.
    fn choose(&mut self, flag: ExprId, [x, y]: [ExprId; 2], span: Span) -> ExprId {
        let ty = self.ty(x);
        let is_value = matches!(ty, Type::Number(_) | Type::Pointer(_));
        match self.program[flag].kind {
            ExprKind::Constant(0) => y,
            ExprKind::Constant(_) => x,
            ExprKind::Expected(..) => self.node(ExprKind::Conditional([flag, x, y]), ty, span),
            _ if is_value && self.is_cheap(x) && self.is_cheap(y) => {
                self.op(Op::Select, ty, &[flag, x, y], span)
            }
            _ => self.node(ExprKind::Conditional([flag, x, y]), ty, span),
        }
    }

    /// `left, right`
    pub fn comma(&mut self, left: ExprId, right: ExprId, span: Span) -> ExprId {
        let left = self.discard(left);
        let right = self.discard(right);
        if self.program[left].cost < UNSAFE_TO_SPECULATE {
            return right;
        }
        self.node(ExprKind::Comma(left, right), self.ty(right), span)
    }
}
