//! Lvalues: names, indirection, subscripts, members and swizzles, and assignment to them.

use manylane_ir::{AddressSpace, BinaryOp, Op};

use super::{Checker, Meaning, Operator};
use crate::lex::Symbol;
use crate::source::Span;
use crate::tree::{ExprId, ExprKind, Picks, Storage, UNSAFE_TO_SPECULATE, VariableId};
use crate::types::{Element, Field, Number, Qualified, Qualifiers, Type};

impl Checker {
    /// An identifier that is not called.
    pub fn name(&mut self, name: Symbol, span: Span) -> ExprId {
        let text = &self.session.symbols[name];
        let message = match self.meaning(name) {
            Some(Meaning::Variable(variable)) => return self.variable(variable, span),
            Some(Meaning::Constant(ty, bits)) => return self.constant(ty, bits, span),
            Some(Meaning::Unknown) => return self.invalid(span),
            Some(Meaning::Typedef(_)) => format!("'{text}' is a type, not a value"),
            Some(Meaning::Function) => {
                format!("'{text}' can only be called: OpenCL C has no function pointers")
            }
            None => match (text, self.function) {
                ("__func__" | "__FUNCTION__" | "__PRETTY_FUNCTION__", Some(function)) => {
                    let name = &self.session.symbols[self.program.functions[function].name];
                    return self.string(name.into(), span);
                }
                _ => return self.undeclared(name, span),
            },
        };
        self.reject(span, &[], message)
    }

    /// Reports a name once a scope.
    pub(super) fn undeclared(&mut self, name: Symbol, span: Span) -> ExprId {
        self.names.ordinary.bind(name, Meaning::Unknown, span);
        let text = &self.session.symbols[name];
        let message = match text {
            "read_pipe" | "write_pipe" => format!("'{text}' needs pipes, which are not supported"),
            "enqueue_kernel" | "get_default_queue" => {
                format!("'{text}' needs device enqueue, which is not supported")
            }
            _ => format!("'{text}' is not declared"),
        };
        self.reject(span, &[], message)
    }

    pub(super) fn variable(&mut self, id: VariableId, span: Span) -> ExprId {
        let variable = &self.program.variables[id];
        let is_cheap = matches!(variable.storage, Storage::Automatic);
        let cost = if is_cheap { 0 } else { UNSAFE_TO_SPECULATE };
        self.place(ExprKind::Variable(id), variable.ty, span, cost)
    }

    /// Notes that the variable that holds an lvalue may change.
    fn expose(&mut self, mut id: ExprId) {
        loop {
            id = match self.program[id].kind {
                ExprKind::Variable(variable) | ExprKind::Literal(variable, _) => {
                    self.program.variables[variable].needs_memory = true;
                    return;
                }
                ExprKind::Member { record: inner, .. } | ExprKind::Element(inner, _) => inner,
                ExprKind::Swizzle(inner, _) | ExprKind::Lane(inner, _) => inner,
                _ => return,
            };
        }
    }

    /// The address of an lvalue, as a pointer to `pointee`.
    pub(super) fn address(&mut self, id: ExprId, pointee: Qualified, span: Span) -> ExprId {
        self.expose(id);
        let ty = self.program.types.pointer_to(pointee);
        match self.program[id].kind {
            ExprKind::Dereference(pointer) => self.retype(pointer, ty),
            ExprKind::Variable(_) => self.costed(ExprKind::AddressOf(id), ty, span, 0),
            _ => self.node(ExprKind::AddressOf(id), ty, span),
        }
    }

    /// `&operand`
    pub fn address_of(&mut self, id: ExprId, span: Span) -> ExprId {
        let expr = &self.program[id];
        let ty = expr.ty;
        let message = match (&expr.kind, expr.qualifiers) {
            (ExprKind::Swizzle(..) | ExprKind::Lane(..), _) => "a vector's lanes have no address",
            _ if matches!(ty, Type::Image(..) | Type::Sampler) => {
                "images and samplers have no address"
            }
            (_, Some(qualifiers)) => return self.address(id, Qualified { ty, qualifiers }, span),
            (_, None) => "cannot take the address of a temporary value",
        };
        self.reject(span, &[ty], message)
    }

    /// `*operand`
    pub fn dereference(&mut self, id: ExprId, span: Span) -> ExprId {
        let id = self.rvalue(id);
        let ty = self.ty(id);
        match self.program.types.pointee(ty) {
            Some(pointee) => {
                self.place(ExprKind::Dereference(id), pointee, span, UNSAFE_TO_SPECULATE)
            }
            None => self.reject(span, &[ty], format!("'{}' is not a pointer", self.spell(ty))),
        }
    }

    /// The bytes that `index` objects of a type take. As in GNU C, a `void` takes one.
    pub(super) fn scale(&mut self, index: ExprId, element: Type, span: Span) -> ExprId {
        let size = match self.program.types.layout(element) {
            Some(layout) => layout.size,
            None if element == Type::Void => 1,
            None => {
                let message = format!("cannot step over incomplete type '{}'", self.spell(element));
                return self.reject(span, &[], message);
            }
        };
        let ty = self.program.types.difference_type();
        let index = self.convert(index, ty);
        if size == 1 {
            return index;
        }
        let size = self.constant(ty, size, span);
        self.op(Op::Binary(BinaryOp::Mul), ty, &[index, size], span)
    }

    /// `base[index]`
    pub fn subscript(&mut self, mut base: ExprId, mut index: ExprId, span: Span) -> ExprId {
        if self.ty(base).is_integer() && !self.ty(index).is_integer() {
            (base, index) = (index, base);
        }
        let index = self.rvalue(index);
        let ty = self.ty(base);
        let index_type = self.ty(index);
        if !index_type.is_integer() {
            let message =
                format!("a subscript must be an integer, not '{}'", self.spell(index_type));
            return self.reject(self.span(index), &[ty, index_type], message);
        }
        if let (Some(array), Some(qualifiers)) =
            (self.program.types.array(ty), self.program[base].qualifiers)
        {
            let bytes = self.scale(index, array.element, span);
            let element = Qualified { ty: array.element, qualifiers };
            return self.place(ExprKind::Element(base, bytes), element, span, UNSAFE_TO_SPECULATE);
        }
        if let Some(vector) = ty.as_vector() {
            return self.lane(base, vector, index, span);
        }
        if !ty.is_pointer() {
            return self.reject(span, &[ty], format!("'{}' takes no subscript", self.spell(ty)));
        }
        let pointer = self.binary(Operator::Add, base, index, span);
        self.dereference(pointer, span)
    }

    fn lane(&mut self, base: ExprId, vector: Number, index: ExprId, span: Span) -> ExprId {
        if let Some(lane) = self.program.integer(index)
            && (0..vector.lanes.into()).contains(&lane)
        {
            return self.pick_lanes(base, &[lane as u8], span);
        }
        let ty = Type::scalar(vector.element);
        let index = self.convert_lanes(index, Element::Int);
        match self.program[base].qualifiers {
            Some(qualifiers) if !matches!(self.program[base].kind, ExprKind::Swizzle(..)) => {
                let cost = self.program[base].cost.saturating_add(self.program[index].cost);
                self.place(ExprKind::Lane(base, index), Qualified { ty, qualifiers }, span, cost)
            }
            _ => {
                let base = self.rvalue(base);
                self.op(Op::Extract, ty, &[base, index], span)
            }
        }
    }

    /// `base.name`
    pub fn member(&mut self, mut base: ExprId, name: Symbol, span: Span) -> ExprId {
        let ty = self.ty(base);
        if let Some(vector) = ty.as_vector() {
            return match swizzle(&self.session.symbols[name], vector) {
                Ok(picks) => self.pick_lanes(base, &picks, span),
                Err(message) => self.reject(span, &[], message),
            };
        }
        let Some(Field { ty: member, mut offset, align, .. }) = self.find_member(ty, name, span)
        else {
            return self.invalid(span);
        };
        let cost = self.program[base].cost;
        let outer = self.program[base].qualifiers;
        if let ExprKind::Member { record, offset: start, .. } = self.program[base].kind {
            base = record;
            offset += start;
        }
        // A member of a temporary can be read like any other, but not written.
        let outer = outer.unwrap_or(Qualifiers { is_const: true, ..Qualifiers::default() });
        let qualifiers = member.qualifiers.and(Qualifiers { align_log: None, ..outer });
        let kind = ExprKind::Member { record: base, offset, align };
        self.place(kind, Qualified { qualifiers, ..member }, span, cost)
    }

    /// A member as `outer` sees it, through any anonymous members that it lies in.
    pub fn find_member(&mut self, outer: Type, name: Symbol, span: Span) -> Option<Field> {
        let mut ty = outer;
        let mut offset = 0;
        let mut qualifiers = Qualifiers::default();
        while let Type::Record(id) = ty
            && let record = &self.program.types.records[id]
            && let Some(&index) = record.by_name.get(&name)
        {
            let field = record.fields[index];
            ty = field.ty.ty;
            offset += field.offset;
            qualifiers = field.ty.qualifiers.and(qualifiers);
            if field.name.is_some() {
                return Some(Field { ty: Qualified { ty, qualifiers }, offset, ..field });
            }
        }
        let hint = match outer {
            Type::Pointer(_) => "; use '->'",
            Type::Record(_) if self.program.types.layout(outer).is_none() => ": it is incomplete",
            _ => "",
        };
        let name = &self.session.symbols[name];
        self.reject(
            span,
            &[outer],
            format!("'{}' has no member '{name}'{hint}", self.spell(outer)),
        );
        None
    }

    /// Some lanes of a vector: an lvalue if the vector is one.
    pub(super) fn pick_lanes(&mut self, base: ExprId, picks: &[u8], span: Span) -> ExprId {
        let Type::Number(vector) = self.ty(base) else { return self.invalid(span) };
        let ty = Type::vector(vector.element, picks.len() as u8);
        let expr = &self.program[base];
        if let Some(qualifiers) = expr.qualifiers {
            let kind = match &expr.kind {
                ExprKind::Swizzle(inner, first) => {
                    let through =
                        |&pick: &u8| first.get(usize::from(pick)).copied().unwrap_or(u8::MAX);
                    ExprKind::Swizzle(*inner, picks.iter().map(through).collect())
                }
                _ => ExprKind::Swizzle(base, picks.into()),
            };
            return self.place(kind, Qualified { ty, qualifiers }, span, expr.cost);
        }
        if let [pick] = *picks {
            let index = self.constant(Type::INT, pick.min(vector.lanes - 1).into(), span);
            return self.op(Op::Extract, ty, &[base, index], span);
        }
        let picks = picks.iter().map(|&pick| pick.min(vector.lanes - 1).into()).collect();
        self.op(Op::Shuffle(picks), ty, &[base], span)
    }

    /// Whether `target` may be written, which it is then taken to be.
    fn check_writable(&mut self, target: ExprId, span: Span) -> bool {
        let expr = &self.program[target];
        let repeats = |picks: &Picks| {
            (0..picks.len()).any(|i| picks[i] != u8::MAX && picks[..i].contains(&picks[i]))
        };
        let problem = match (&expr.kind, expr.qualifiers, expr.ty) {
            (_, None, _) => "a temporary value",
            (_, _, Type::Array(_)) => "an array",
            (_, _, Type::Image(..) | Type::Sampler) if !self.language.is_library => {
                "an image or sampler"
            }
            (_, Some(q), _) if q.space() == AddressSpace::Constant => "constant memory",
            (_, Some(q), _) if q.is_const => "what is 'const'",
            (ExprKind::Swizzle(_, picks), ..) if repeats(picks) => "a swizzle that repeats a lane",
            (.., ty) if self.program.types.layout(ty).is_none() => "an incomplete type",
            (.., ty) => {
                self.require_half(ty, span);
                self.expose(target);
                return true;
            }
        };
        self.reject(span, &[self.ty(target)], format!("cannot assign to {problem}"));
        false
    }

    /// `target = value`
    pub fn assign(&mut self, target: ExprId, value: ExprId, span: Span) -> ExprId {
        if !self.check_writable(target, span) {
            return self.invalid(span);
        }
        let value = self.convert(value, self.ty(target));
        self.node(ExprKind::Assign(target, value), self.ty(value), span)
    }

    /// `target operator= operand`, or with `yields_old` the postfix form of `++` and `--`.
    pub fn update(
        &mut self,
        operator: Operator,
        [target, operand]: [ExprId; 2],
        yields_old: bool,
        span: Span,
    ) -> ExprId {
        if !self.check_writable(target, span) {
            return self.invalid(span);
        }
        let ty = self.ty(target);
        let current = self.node(ExprKind::Current, ty, span);
        let result = self.binary(operator, current, operand, span);
        let value = self.convert(result, ty);
        self.node(ExprKind::Update { target, value, yields_old }, self.ty(value), span)
    }
}

/// The lanes that a swizzle names.
fn swizzle(name: &str, vector: Number) -> Result<Picks, String> {
    let half = vector.lanes.div_ceil(2);
    let letters = |alphabet: &str| name.chars().map(|c| Some(alphabet.find(c)? as u8)).collect();
    let picks: Option<Picks> = match name {
        "lo" => return Ok((0..half).collect()),
        "hi" => return Ok((half..2 * half).collect()),
        "even" => return Ok((0..half).map(|lane| 2 * lane).collect()),
        "odd" => return Ok((0..half).map(|lane| 2 * lane + 1).collect()),
        _ => match name.strip_prefix(['s', 'S']) {
            Some(digits) => digits.chars().map(|c| Some(c.to_digit(16)? as u8)).collect(),
            None => Option::or_else(letters("xyzw"), || letters("rgba")),
        },
    };
    match picks {
        None => Err(format!("'{vector}' has no member '{name}'")),
        Some(picks) if picks.iter().any(|&pick| pick >= vector.lanes) => {
            Err(format!("'{name}' names a lane that '{vector}' lacks"))
        }
        Some(picks) if !matches!(picks.len(), 1..=4 | 8 | 16) => {
            Err(format!("there is no vector of {} lanes", picks.len()))
        }
        Some(picks) => Ok(picks),
    }
}
