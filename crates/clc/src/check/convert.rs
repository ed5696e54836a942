//! Conversions, implicit and explicit.

use manylane_ir::{AddressSpace, CastOp, Comparison, Op};

use super::Checker;
use super::overload::includes;
use crate::source::Span;
use crate::tree::{ExprId, ExprKind};
use crate::types::{Element, Number, Qualified, Type, integer};

/// Whether a pointer into `from` converts to one into `to` without a cast.
pub fn encloses(to: AddressSpace, from: AddressSpace) -> bool {
    to == from || to == AddressSpace::Generic && from != AddressSpace::Constant
}

/// The type of higher rank. [`Element`] is declared in order of rank.
pub fn higher(a: Element, b: Element) -> Element {
    if a as u8 >= b as u8 { a } else { b }
}

impl Checker {
    /// Reads an lvalue, or takes the address of an array.
    pub fn rvalue(&mut self, id: ExprId) -> ExprId {
        let ty = self.ty(id);
        let span = self.span(id);
        let cost = self.program[id].cost;
        let Some(qualifiers) = self.program[id].qualifiers else { return id };
        if let Some(array) = self.program.types.array(ty) {
            return self.address(id, Qualified { ty: array.element, qualifiers }, span);
        }
        if let Some(lanes) = self.program.read(id) {
            return self.costed(ExprKind::from_lanes(&lanes), ty, span, 0);
        }
        if self.program.types.layout(ty).is_none() {
            let message = format!("cannot read a value of incomplete type '{}'", self.spell(ty));
            return self.reject(span, &[], message);
        }
        self.require_half(ty, span);
        self.costed(ExprKind::Load(id), ty, span, cost)
    }

    /// Without `cl_khr_fp16`, a `half` can only be pointed to.
    pub(super) fn require_half(&mut self, ty: Type, span: Span) {
        if !self.language.has_half && ty.number().is_some_and(|n| n.element == Element::Half) {
            self.error(span, "this device lacks cl_khr_fp16; use 'vload_half' and 'vstore_half'");
        }
    }

    /// An rvalue after the integer promotions.
    pub fn promote(&mut self, id: ExprId) -> ExprId {
        let id = self.rvalue(id);
        match self.ty(id).as_scalar() {
            Some(element) => self.convert_lanes(id, element.promoted()),
            None => id,
        }
    }

    pub(super) fn retype(&mut self, id: ExprId, ty: Type) -> ExprId {
        let span = self.span(id);
        let cost = self.program[id].cost;
        let kind = match &self.program[id].kind {
            _ if self.ty(id) == ty => return id,
            _ if ty == Type::Void => ExprKind::Retype(id),
            ExprKind::Constant(bits) => ExprKind::Constant(*bits),
            ExprKind::Lanes(lanes) => ExprKind::Lanes(lanes.clone()),
            _ => ExprKind::Retype(id),
        };
        self.costed(kind, ty, span, cost)
    }

    /// Converts each lane of a number.
    pub(super) fn convert_lanes(&mut self, id: ExprId, to: Element) -> ExprId {
        let Type::Number(Number { element: from, lanes }) = self.ty(id) else { return id };
        let ty = Type::vector(to, lanes);
        if from == to {
            return id;
        } else if to == Element::Bool {
            return self.is_nonzero(id);
        }
        // A float narrows through `int`, as in C compilers, so that `(uchar)-1.0f` is the same on
        // every target. The IR has no conversion from `bool` to a float.
        if from.is_float() && to.promoted() != to || from == Element::Bool && to.is_float() {
            let wide = self.convert_lanes(id, Element::Int);
            return self.convert_lanes(wide, to);
        }
        match from.cast_to(to) {
            Some(cast) => self.op(Op::Cast(cast), ty, &[id], self.span(id)),
            None => self.retype(id, ty),
        }
    }

    /// Converts a scalar to a number type, or a vector to another of its width.
    pub(super) fn convert_number(&mut self, id: ExprId, to: Number) -> ExprId {
        let converted = self.convert_lanes(id, to.element);
        if self.ty(converted) == Type::Number(to) {
            return converted;
        }
        self.op(Op::Splat, Type::Number(to), &[converted], self.span(id))
    }

    /// One `bool` for each lane of a number or pointer.
    pub(super) fn is_nonzero(&mut self, id: ExprId) -> ExprId {
        let ty = self.ty(id);
        let span = self.span(id);
        if let Some(flags) = self.widened_flags(id) {
            return flags;
        }
        if let ExprKind::Expected(inner, likely) = self.program[id].kind {
            let flag = self.is_nonzero(inner);
            return self.node(ExprKind::Expected(flag, likely), Type::BOOL, span);
        }
        let Number { element, lanes } =
            ty.number().unwrap_or(Number { element: Element::Int, lanes: 1 });
        let test = match element {
            Element::Bool => return id,
            _ if element.is_float() => Comparison::Fne,
            _ => Comparison::Ne,
        };
        let zero = self.constant(ty, 0, span);
        self.op(Op::Compare(test), Type::vector(Element::Bool, lanes), &[id, zero], span)
    }

    /// If an integer was made by widening booleans, those booleans.
    pub(super) fn widened_flags(&self, id: ExprId) -> Option<ExprId> {
        let (Op::Cast(CastOp::Zext | CastOp::Sext), &[inner]) = self.as_op(id)? else {
            return None;
        };
        (self.ty(inner).number()?.element == Element::Bool).then_some(inner)
    }

    /// The `bool` that a statement or scalar operator tests.
    pub fn condition(&mut self, id: ExprId) -> ExprId {
        let id = self.rvalue(id);
        let ty = self.ty(id);
        if ty.as_scalar().is_some() || ty.is_pointer() {
            return self.is_nonzero(id);
        }
        let hint = if ty.as_vector().is_some() { "; use 'any' or 'all'" } else { "" };
        let message = format!("a condition must be a scalar, not '{}'{hint}", self.spell(ty));
        self.reject(self.span(id), &[ty], message)
    }

    /// Whether this is `0` or `(void *)0`.
    pub(super) fn is_null(&self, id: ExprId) -> bool {
        let ty = self.ty(id);
        let points_to_void =
            || self.program.types.pointee(ty).is_some_and(|to| to.ty == Type::Void);
        matches!(self.program[id].kind, ExprKind::Constant(0))
            && (ty.is_integer() || points_to_void())
    }

    /// Converts as assignment does.
    pub fn convert(&mut self, id: ExprId, to: Type) -> ExprId {
        let id = self.rvalue(id);
        let from = self.ty(id);
        let span = self.span(id);
        let hint = match (from, to) {
            _ if from == to => return id,
            (Type::BOOL, Type::Number(to)) if to.lanes > 1 => {
                // True is -1 in a vector. Clang makes it so in a vector of floats too.
                let signed = Type::scalar(integer(to.element.bits(), true));
                let mask = self.op(Op::Cast(CastOp::Sext), signed, &[id], span);
                return self.convert_number(mask, to);
            }
            (Type::Number(Number { lanes: 1, .. }), Type::Number(to)) => {
                return self.convert_number(id, to);
            }
            (Type::Pointer(_), Type::BOOL) => return self.is_nonzero(id),
            (_, Type::Pointer(_) | Type::Event) if self.is_null(id) => {
                return self.constant(to, 0, span);
            }
            (_, Type::Sampler) if from.is_integer() => {
                let bits = self.convert_lanes(id, Element::Uint);
                return self.retype(bits, to);
            }
            (Type::Pointer(_), Type::Pointer(_)) => return self.convert_pointer(id, to),
            (Type::Pointer(_), _) | (_, Type::Pointer(_))
                if from.is_integer() || to.is_integer() =>
            {
                let from_text = self.spell(from);
                let to_text = self.spell(to);
                self.warning(span, format!("converting '{from_text}' to '{to_text}' needs a cast"));
                return self.cast(id, to, span);
            }
            (Type::Number(from), Type::Number(to)) if from.lanes == to.lanes => {
                format!("; use 'convert_{to}'")
            }
            _ => String::new(),
        };
        let message =
            format!("cannot convert '{}' to '{}'{hint}", self.spell(from), self.spell(to));
        self.reject(span, &[from, to], message)
    }

    fn convert_pointer(&mut self, id: ExprId, to: Type) -> ExprId {
        let from = self.ty(id);
        let span = self.span(id);
        let types = &self.program.types;
        let (Some(source), Some(target)) = (types.pointee(from), types.pointee(to)) else {
            return id;
        };
        let had = source.qualifiers;
        let has = target.qualifiers;
        let describe = |problem| {
            format!("converting '{}' to '{}' {problem}", types.spell(from), types.spell(to))
        };
        if !encloses(has.space(), had.space()) {
            let message = describe("changes the address space");
            return self.reject(span, &[], message);
        }
        if !self.pointees_agree(source.ty, target.ty) {
            self.warning(span, describe("changes the type that is pointed to"));
        } else if !includes(has, had) {
            self.warning(span, describe("drops a qualifier"));
        }
        self.repoint(id, to)
    }

    /// Whether pointers to these types convert to one another in silence.
    pub(super) fn pointees_agree(&self, a: Type, b: Type) -> bool {
        a == Type::Void || b == Type::Void || self.program.types.are_compatible(a, b)
    }

    /// Gives a pointer another pointer type, unchecked.
    pub(super) fn repoint(&mut self, id: ExprId, to: Type) -> ExprId {
        if self.program.types.lowered(self.ty(id)) == self.program.types.lowered(to) {
            return self.retype(id, to);
        }
        self.op(Op::Cast(CastOp::Space), to, &[id], self.span(id))
    }

    /// `(to)operand`
    pub fn cast(&mut self, id: ExprId, to: Type, span: Span) -> ExprId {
        if to == Type::Void {
            let id = self.discard(id);
            return self.retype(id, to);
        }
        let id = self.rvalue(id);
        let from = self.ty(id);
        let size = integer(self.config.address_bits, false);
        self.require_half(to, span);
        let hint = match (from, to) {
            _ if from == to => return id,
            (Type::Number(Number { lanes: 1, .. }), Type::Number(_))
            | (Type::Pointer(_), Type::BOOL) => {
                return self.convert(id, to);
            }
            (_, Type::Pointer(_) | Type::Event) if self.is_null(id) => return self.convert(id, to),
            (_, Type::Sampler) if from.is_integer() => return self.convert(id, to),
            (Type::Sampler | Type::Event, _) if to.is_integer() && self.language.is_library => {
                let bits = self.retype(id, Type::UINT);
                return self.convert(bits, to);
            }
            (_, Type::Pointer(_)) if from.is_integer() => {
                let address = self.convert_lanes(id, size);
                return self.op(Op::Cast(CastOp::IntToPtr), to, &[address], span);
            }
            (Type::Pointer(_), _) if to.is_integer() => {
                let address = self.pointer_bits(id);
                return self.convert(address, to);
            }
            (Type::Pointer(_), Type::Pointer(_)) => {
                let [a, b] = [from, to].map(|ty| self.space_of_pointer(ty));
                if encloses(a, b) || encloses(b, a) || self.library_may_cast(a, b) {
                    return self.repoint(id, to);
                }
                ": the address spaces differ".to_owned()
            }
            (_, Type::Record(union))
                if let record = &self.program.types.records[union]
                    && record.is_union
                    && record.fields.iter().any(|field| field.ty.ty == from) =>
            {
                return self.union_of(id, to, span);
            }
            (Type::Number(from), Type::Number(to)) if from.lanes == to.lanes => {
                format!("; use 'convert_{to}'")
            }
            _ => String::new(),
        };
        let message = format!("cannot cast '{}' to '{}'{hint}", self.spell(from), self.spell(to));
        self.reject(span, &[from, to], message)
    }

    fn library_may_cast(&self, a: AddressSpace, b: AddressSpace) -> bool {
        use AddressSpace::{Constant, Global};
        self.language.is_library && matches!((a, b), (Global, Constant) | (Constant, Global))
    }

    pub(super) fn space_of_pointer(&self, ty: Type) -> AddressSpace {
        self.program.types.lowered(ty).space().unwrap_or(AddressSpace::Private)
    }

    /// A pointer as a `size_t`. An address past null is a constant, as hand-made `offsetof` needs.
    pub(super) fn pointer_bits(&mut self, id: ExprId) -> ExprId {
        let ty = self.program.types.size_type();
        let span = self.span(id);
        match self.program.address(id) {
            Some(address) if address.base.is_none() => {
                self.constant(ty, address.offset as u64, span)
            }
            _ => self.op(Op::Cast(CastOp::PtrToInt), ty, &[id], span),
        }
    }

    /// An expression that is evaluated for its effects alone.
    pub fn discard(&mut self, id: ExprId) -> ExprId {
        match self.program[id].kind {
            ExprKind::Dereference(pointer) if self.ty(id) == Type::Void => pointer,
            _ => self.rvalue(id),
        }
    }

    /// `as_type(operand)`
    pub fn reinterpret(&mut self, id: ExprId, to: Type, span: Span) -> ExprId {
        let mut id = self.rvalue(id);
        let from = self.ty(id);
        match from {
            Type::Pointer(_) => id = self.pointer_bits(id),
            Type::Sampler if self.language.is_library => id = self.retype(id, Type::UINT),
            _ => {}
        }
        let types = &self.program.types;
        let is_data = |ty: Type| ty.number().filter(|number| number.element != Element::Bool);
        let (Some(source), Some(target), true) =
            (is_data(self.ty(id)), is_data(to), types.size_of(from) == types.size_of(to))
        else {
            let from_text = self.spell(from);
            let to_text = self.spell(to);
            let message = format!(
                "cannot reinterpret '{from_text}' as '{to_text}': it takes numbers of one size"
            );
            return self.reject(span, &[from, to], message);
        };
        let mut whole = to;
        if source.lanes == 3 && target.lanes != 3 {
            id = self.pick_lanes(id, &[0, 1, 2, 3], span);
        } else if target.lanes == 3 && source.lanes != 3 {
            whole = Type::vector(target.element, 4);
        }
        id = if self.program.types.lowered(self.ty(id)) == self.program.types.lowered(whole) {
            self.retype(id, whole)
        } else {
            self.op(Op::Cast(CastOp::Bitcast), whole, &[id], span)
        };
        if whole == to { id } else { self.pick_lanes(id, &[0, 1, 2], span) }
    }
}
