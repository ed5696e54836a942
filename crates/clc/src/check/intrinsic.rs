//! The built-in functions that no prototype can describe: `as_type`, `printf`, and those of GNU C
//! and Clang that real programs use.

use manylane_builtins as builtins;
use manylane_ir::{Access, AddressSpace, Op, UnaryOp};

use super::Checker;
use crate::lex::Symbol;
use crate::source::Span;
use crate::tree::{ExprId, ExprKind};
use crate::types::{Element, Qualified, Type};

impl Checker {
    /// A call, on rvalues, of a name that the program has not declared.
    pub(super) fn call_undeclared(
        &mut self,
        name: Symbol,
        arguments: &[ExprId],
        span: Span,
    ) -> ExprId {
        if let Some(call) = self.call_builtin(name, arguments, false, span) {
            return call;
        }
        let text = self.session.symbols.shared(name);
        let bits = self.config.address_bits;
        let target = text.strip_prefix("as_").and_then(|name| builtins::Type::named(name, bits));
        if let (Some(builtins::Type::Number(to)), &[operand]) = (target, arguments) {
            return self.reinterpret(operand, Type::Number(to), span);
        }
        match (&*text, arguments) {
            ("printf", &[format, ref values @ ..]) => self.print(format, values, span),
            ("__builtin_expect", &[value, expected]) => match self.program.integer(expected) {
                Some(expected)
                    if self.ty(value).is_integer() && !self.program.is_constant(value) =>
                {
                    let value = self.promote(value);
                    self.node(ExprKind::Expected(value, expected != 0), self.ty(value), span)
                }
                _ => value,
            },
            ("__builtin_assume", [_]) | ("__builtin_unreachable", []) => {
                self.node(ExprKind::Block(Vec::new(), None), Type::Void, span)
            }
            ("__builtin_constant_p", &[value]) => {
                self.constant(Type::INT, self.program.is_constant(value).into(), span)
            }
            ("__builtin_inff" | "__builtin_huge_valf", []) => {
                self.constant(Type::FLOAT, f32::INFINITY.to_bits().into(), span)
            }
            ("__builtin_inf" | "__builtin_huge_val", []) => {
                self.constant(Type::DOUBLE, f64::INFINITY.to_bits(), span)
            }
            ("__builtin_nanf", [_]) => self.constant(Type::FLOAT, 0x7fc0_0000, span),
            ("__builtin_nan", [_]) => self.constant(Type::DOUBLE, 0x7ff8 << 48, span),
            ("__builtin_shufflevector", &[a, b, ref picks @ ..]) => {
                self.shuffle_vectors([a, b], picks, span)
            }
            ("__builtin_memcpy" | "__builtin_memmove", &[target, source, size])
                if self.ty(source).is_pointer() =>
            {
                self.write_bytes(Op::Copy(Access::aligned(1)), [target, source, size], span)
            }
            ("__builtin_memset", &[target, byte, size]) => {
                let byte = self.convert(byte, Type::CHAR);
                self.write_bytes(Op::Fill(Access::aligned(1)), [target, byte, size], span)
            }
            (_, &[value]) if let Some((op, ty)) = bit_count(&text) => {
                let value = self.convert(value, ty);
                let count = self.op(Op::Unary(op), ty, &[value], span);
                self.convert(count, Type::INT)
            }
            _ if self.is_builtin(name) || target.is_some() || &*text == "printf" => {
                let call = self.spell_call(name, arguments.iter().map(|&id| self.ty(id)));
                self.reject(span, &[], format!("no overload fits '{call}'"))
            }
            _ => self.undeclared(name, span),
        }
    }

    /// A copy or fill, which yields its target as C's do.
    fn write_bytes(&mut self, op: Op, [target, source, size]: [ExprId; 3], span: Span) -> ExprId {
        let pointee = self.program.types.pointee(self.ty(target));
        if pointee.is_none_or(|pointee| pointee.qualifiers.is_read_only()) {
            return self.reject(span, &[], "this needs a pointer to memory that can be written");
        }
        let size = self.convert(size, self.program.types.size_type());
        self.with_value(target, span, |check, [first, again]| {
            let write = check.op(op, Type::Void, &[first, source, size], span);
            check.comma(write, again, span)
        })
    }

    fn print(&mut self, format: ExprId, values: &[ExprId], span: Span) -> ExprId {
        let text =
            self.program.types.pointer_to(Qualified::in_space(Type::CHAR, AddressSpace::Constant));
        let mut operands = vec![self.convert(format, text)];
        let widest = if self.language.has_double { Element::Double } else { Element::Float };
        for &value in values {
            operands.push(match self.ty(value) {
                ty if ty.as_scalar().is_some_and(Element::is_float) => {
                    self.convert_lanes(value, widest)
                }
                Type::Number(_) | Type::Pointer(_) => self.promote(value),
                ty => self.reject(
                    self.span(value),
                    &[],
                    format!("'{}' cannot be printed", self.spell(ty)),
                ),
            });
        }
        self.op(Op::Print, Type::INT, &operands, span)
    }

    fn shuffle_vectors(&mut self, sources: [ExprId; 2], picks: &[ExprId], span: Span) -> ExprId {
        let shuffle = || {
            let vector = self.ty(sources[0]).as_vector()?;
            (self.ty(sources[1]) == Type::Number(vector)).then_some(())?;
            matches!(picks.len(), 2..=4 | 8 | 16).then_some(())?;
            // Any lane will do for -1.
            let lane = |&id| u16::try_from(self.program.integer(id)?.max(0)).ok();
            let lanes =
                picks.iter().map(|id| lane(id).filter(|&lane| lane < 2 * u16::from(vector.lanes)));
            Some((lanes.collect::<Option<_>>()?, Type::vector(vector.element, picks.len() as u8)))
        };
        match shuffle() {
            Some((lanes, ty)) => self.op(Op::Shuffle(lanes), ty, &sources, span),
            None => self.reject(
                span,
                &[],
                "this takes two vectors of one type, and constant lane numbers",
            ),
        }
    }

    /// `__builtin_convertvector(operand, to)`
    pub fn convert_vector(&mut self, operand: ExprId, to: Type, span: Span) -> ExprId {
        let operand = self.rvalue(operand);
        match (self.ty(operand).as_vector(), to.as_vector()) {
            (Some(from), Some(to)) if from.lanes == to.lanes => {
                self.convert_lanes(operand, to.element)
            }
            _ => self.reject(span, &[self.ty(operand), to], "this takes vectors of one width"),
        }
    }
}

/// What `__builtin_popcountl` and its kin count, and in what type.
fn bit_count(name: &str) -> Option<(UnaryOp, Type)> {
    let stem = name.strip_prefix("__builtin_")?;
    let (stem, element) = match stem.strip_suffix("ll").or(stem.strip_suffix('l')) {
        Some(stem) => (stem, Element::Ulong),
        None => (stem, Element::Uint),
    };
    let op = stem
        .parse()
        .ok()
        .filter(|op| matches!(op, UnaryOp::Clz | UnaryOp::Ctz | UnaryOp::Popcount));
    Some((op?, Type::scalar(element)))
}
