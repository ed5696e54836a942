//! The built-in functions that no prototype can describe: `as_type`, `printf`, and those of GNU C
//! and Clang that real programs use.

use manylane_builtins as builtins;
use manylane_ir::{Access, AddressSpace, CastOp, Op, UnaryOp, eval};
use smallvec::SmallVec;

use super::{Checker, library};
use crate::lex::Symbol;
use crate::lex::literal::{self, NumericLiteral};
use crate::source::Span;
use crate::tree::{ExprId, ExprKind};
use crate::types::{Element, Qualified, Type, integer, lane_type};

/// A built-in function that is checked here, and not declared in the library.
#[derive(Clone, Copy)]
enum Intrinsic {
    Printf,
    Expect,
    /// It yields its first argument, of which the others promise something.
    Annotated,
    /// A promise that we make no use of.
    Assume,
    ConstantP,
    Line,
    Infinity(Element),
    Nan {
        element: Element,
        is_quiet: bool,
    },
    ShuffleVector,
    Copy,
    Fill,
    /// Unlike the library's functions, this and the next fold to constants.
    CountBits(UnaryOp, Element),
    SwapBytes(u32),
}

impl Intrinsic {
    fn named(name: &str) -> Option<Intrinsic> {
        use Intrinsic::*;
        let name = if name == "printf" { name } else { name.strip_prefix("__builtin_")? };
        Some(match name {
            "printf" => Printf,
            "expect" | "expect_with_probability" => Expect,
            "unpredictable" | "assume_aligned" => Annotated,
            "assume" | "unreachable" => Assume,
            "constant_p" => ConstantP,
            "LINE" => Line,
            "shufflevector" => ShuffleVector,
            "memcpy" | "memcpy_inline" | "memmove" => Copy,
            "memset" | "memset_inline" => Fill,
            "bswap16" => SwapBytes(16),
            "bswap32" => SwapBytes(32),
            "bswap64" => SwapBytes(64),
            _ => return Intrinsic::with_type_suffix(name),
        })
    }

    /// Those whose names end in a letter for their type, as `nanf` and `clzl` do.
    fn with_type_suffix(name: &str) -> Option<Intrinsic> {
        use Element::*;
        let floats = [("", Double), ("f", Float), ("f16", Half)];
        let integers = [("", Uint), ("s", Ushort), ("l", Ulong), ("ll", Ulong)];
        floats.into_iter().chain(integers).find_map(|(suffix, element)| {
            Some(match (name.strip_suffix(suffix)?, element.is_float()) {
                ("inf" | "huge_val", true) => Intrinsic::Infinity(element),
                ("nan", true) => Intrinsic::Nan { element, is_quiet: true },
                ("nans", true) => Intrinsic::Nan { element, is_quiet: false },
                ("clz", false) => Intrinsic::CountBits(UnaryOp::Clz, element),
                ("ctz", false) => Intrinsic::CountBits(UnaryOp::Ctz, element),
                ("popcount", false) => Intrinsic::CountBits(UnaryOp::Popcount, element),
                _ => return None,
            })
        })
    }
}

/// Whether a program can call this function without declaring it.
pub fn is_builtin(name: &str) -> bool {
    library::is_public(name) || Intrinsic::named(name).is_some()
}

impl Checker {
    /// A call, on rvalues, of a name that the program has not declared.
    pub(super) fn call_undeclared(
        &mut self,
        name: Symbol,
        arguments: &[ExprId],
        span: Span,
    ) -> ExprId {
        let types: SmallVec<[Type; 4]> = arguments.iter().map(|&id| self.ty(id)).collect();
        if let Some(builtin) = self.resolve_builtin(name, &types, false) {
            return self.call_builtin(builtin, arguments, span);
        }
        let text = self.session.symbols.shared(name);
        let bits = self.config.address_bits;
        let target = text.strip_prefix("as_").and_then(|name| builtins::Type::named(name, bits));
        if let (Some(builtins::Type::Number(to)), &[operand]) = (target, arguments) {
            return self.reinterpret(operand, Type::Number(to), span);
        }
        match Intrinsic::named(&text).map(|intrinsic| self.intrinsic(intrinsic, arguments, span)) {
            Some(Some(call)) => call,
            None if target.is_none() && !self.is_in_library(name) => self.undeclared(name, span),
            _ => {
                let call = self.spell_call(name, types.into_iter());
                self.reject(span, &[], format!("no overload fits '{call}'"))
            }
        }
    }

    /// `None` if the arguments do not fit.
    fn intrinsic(&mut self, which: Intrinsic, arguments: &[ExprId], span: Span) -> Option<ExprId> {
        use Intrinsic::*;
        Some(match (which, arguments) {
            (Printf, &[format, ref values @ ..]) => self.print(format, values, span),
            (Expect, &[value, expected]) => {
                self.expect(value, self.program.integer(expected), span)
            }
            (Expect, &[value, _, _]) => self.expect(value, None, span),
            (Annotated, &[value, ..]) => value,
            (Assume, [] | [_]) => self.node(ExprKind::Block(Vec::new(), None), Type::Void, span),
            (ConstantP, &[value]) => {
                self.constant(Type::INT, self.program.is_constant(value).into(), span)
            }
            (Line, []) => {
                let line = self.session.sources.position(span)?.line;
                self.constant(Type::UINT, line.into(), span)
            }
            (Infinity(element), []) => {
                self.constant(Type::scalar(element), infinity(element), span)
            }
            (Nan { element, is_quiet }, &[text]) => {
                let bits = nan(element, is_quiet, self.program.string(text)?)?;
                self.constant(Type::scalar(element), bits, span)
            }
            (ShuffleVector, &[a, b, ref picks @ ..]) => self.shuffle_vectors([a, b], picks, span),
            (Copy, &[target, source, size]) if self.ty(source).is_pointer() => {
                self.write_bytes(Op::Copy(Access::aligned(1)), [target, source, size], span)
            }
            (Fill, &[target, byte, size]) => {
                let byte = self.convert(byte, Type::CHAR);
                self.write_bytes(Op::Fill(Access::aligned(1)), [target, byte, size], span)
            }
            (CountBits(op, element), &[value]) => {
                let value = self.convert(value, Type::scalar(element));
                let count = self.op(Op::Unary(op), Type::scalar(element), &[value], span);
                self.convert(count, Type::INT)
            }
            (SwapBytes(bits), &[value]) => {
                let ty = Type::scalar(integer(bits, false));
                let picks: Vec<u8> = (0..bits as u8 / 8).rev().collect();
                let value = self.convert(value, ty);
                let bytes =
                    self.reinterpret(value, Type::vector(Element::Uchar, bits as u8 / 8), span);
                let swapped = self.pick_lanes(bytes, &picks, span);
                self.reinterpret(swapped, ty, span)
            }
            _ => return None,
        })
    }

    /// `__builtin_expect`, whose result is a `long`.
    fn expect(&mut self, value: ExprId, expected: Option<i128>, span: Span) -> ExprId {
        // A test is widened in one step, so that a branch on the result finds it again.
        let is_test = matches!(self.as_op(value), Some((Op::Cast(CastOp::Zext), _)));
        let value = self.widened_flags(value).filter(|_| is_test).unwrap_or(value);
        let value = self.convert(value, Type::scalar(Element::Long));
        match expected {
            Some(expected) if !self.program.is_constant(value) => {
                self.node(ExprKind::Expected(value, expected != 0), self.ty(value), span)
            }
            _ => value,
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

fn infinity(element: Element) -> u64 {
    eval::float_to_bits(lane_type(element), f64::INFINITY)
}

/// The bits of a NaN whose payload is the integer in `text`, which may be empty.
fn nan(element: Element, is_quiet: bool, text: &[u8]) -> Option<u64> {
    let payload = match literal::number(
        str::from_utf8(text).ok().filter(|text| !text.is_empty()).unwrap_or("0"),
    ) {
        Ok(NumericLiteral::Integer { value, .. }) => value,
        _ => return None,
    };
    let quiet_bit = 1 << (infinity(element).trailing_zeros() - 1);
    let fraction = match payload % quiet_bit {
        payload if is_quiet => quiet_bit | payload,
        0 => quiet_bit / 2,
        payload => payload,
    };
    Some(infinity(element) | fraction)
}
