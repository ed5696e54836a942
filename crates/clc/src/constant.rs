//! Constant evaluation: operations on constants, addresses, and the bytes of static objects.
//!
//! Each operation is folded as it is built, so an arithmetic constant expression is one node.

use manylane_ir::{BinaryOp, CastOp, Op, eval};
use smallvec::SmallVec;

use crate::source::Span;
use crate::tree::{
    Content, Data, Definition, ExprId, ExprKind, Initializer, Program, Storage, VariableId, Write,
};
use crate::types::Type;

/// The bits of each lane of a constant.
pub type Lanes = SmallVec<[u64; 16]>;

/// A constant address: so many bytes into a variable, or past null.
pub struct Address {
    pub base: Option<VariableId>,
    pub offset: i64,
}

impl ExprKind {
    pub fn from_lanes(lanes: &[u64]) -> ExprKind {
        if lanes.iter().all(|&lane| lane == lanes[0]) {
            ExprKind::Constant(lanes[0])
        } else {
            ExprKind::Lanes(lanes.into())
        }
    }
}

impl Program {
    pub fn is_constant(&self, id: ExprId) -> bool {
        matches!(self[id].kind, ExprKind::Constant(_) | ExprKind::Lanes(_))
    }

    /// The value of an integer constant expression.
    pub fn integer(&self, id: ExprId) -> Option<i128> {
        let (&ExprKind::Constant(bits), ty) = (&self[id].kind, self[id].ty) else { return None };
        let element = ty.as_scalar().filter(|element| !element.is_float())?;
        Some(if element.is_signed() {
            self.types.lowered(ty).signed(bits).into()
        } else {
            bits.into()
        })
    }

    fn lanes(&self, id: ExprId) -> Option<Lanes> {
        match &self[id].kind {
            ExprKind::Constant(bits) => {
                Some(Lanes::from_elem(*bits, self.types.lowered(self[id].ty).lanes.into()))
            }
            ExprKind::Lanes(lanes) => Some(lanes[..].into()),
            _ => None,
        }
    }

    /// The result of an operation whose operands are all constants.
    pub fn fold(&self, op: &Op, ty: Type, operands: &[ExprId]) -> Option<Lanes> {
        if !operands.iter().all(|&operand| self.is_constant(operand)) {
            return None;
        }
        let from = self.types.lowered(self[*operands.first()?].ty);
        let to = self.types.lowered(ty);
        let values: SmallVec<[Lanes; 3]> =
            operands.iter().filter_map(|&id| self.lanes(id)).collect();
        let x = &values[0];
        let each = |lane: &dyn Fn(usize) -> u64| (0..usize::from(to.lanes)).map(lane).collect();
        Some(match *op {
            Op::Binary(BinaryOp::Sdiv | BinaryOp::Udiv | BinaryOp::Srem | BinaryOp::Urem)
                if values[1].contains(&0) =>
            {
                return None;
            }
            Op::Cast(CastOp::Bitcast) => {
                eval::read_lanes(&self.encode(operands[0])?, to.bits() / 8, to.lanes).collect()
            }
            Op::Unary(_) | Op::Binary(_) | Op::Compare(_) | Op::Fma | Op::Select | Op::Cast(_) => {
                let lane = |i: usize| {
                    let args: SmallVec<[u64; 3]> =
                        values.iter().map(|lanes| lanes[i % lanes.len()]).collect();
                    eval::lane(op, from.element(), to.element(), &args)
                };
                (0..to.lanes.into()).map(lane).collect::<Option<_>>()?
            }
            Op::Splat => each(&|_| x[0]),
            Op::Concat => values.iter().flatten().copied().collect(),
            Op::Extract => Lanes::from_elem(*x.get(values[1][0] as usize)?, 1),
            Op::Shuffle(ref picks) => {
                let joined: Vec<u64> = values.iter().flatten().copied().collect();
                each(&|i| joined[usize::from(picks[i])])
            }
            _ => return None,
        })
    }

    /// A constant as it lies in memory.
    fn encode(&self, id: ExprId) -> Option<SmallVec<[u8; 32]>> {
        Some(eval::lane_bytes(self.lanes(id)?, self.lane_width(self[id].ty)).collect())
    }

    /// The bytes of one lane in memory.
    fn lane_width(&self, ty: Type) -> u32 {
        self.types.lowered(ty).lane_bits(self.types.address_bits).div_ceil(8)
    }

    /// Where an lvalue lies, or where a pointer points, if that is known before the program runs.
    /// The variable may be automatic.
    pub fn address(&self, mut id: ExprId) -> Option<Address> {
        const MAX_STEPS: usize = 256;
        let mut offset = 0i64;
        for _ in 0..MAX_STEPS {
            let (inner, step) = match self[id].kind {
                ExprKind::Variable(base) => return Some(Address { base: Some(base), offset }),
                ExprKind::Constant(bits) => {
                    return Some(Address { base: None, offset: offset.wrapping_add(bits as i64) });
                }
                ExprKind::Dereference(inner) | ExprKind::AddressOf(inner) => (inner, 0),
                ExprKind::Retype(inner) => (inner, 0),
                ExprKind::Member { record, offset, .. } => (record, offset as i64),
                ExprKind::Element(inner, bytes) => (inner, self.integer(bytes)? as i64),
                ExprKind::Op(Op::Cast(CastOp::Space), ref operands) => (operands[0], 0),
                ExprKind::Op(Op::PtrAdd, ref operands) => {
                    (operands[0], self.integer(operands[1])? as i64)
                }
                _ => return None,
            };
            id = inner;
            offset = offset.wrapping_add(step);
        }
        None
    }

    /// A variable's data, if nothing ever changes it.
    fn fixed_variable(&self, id: VariableId) -> Option<&Data> {
        let variable = &self.variables[id];
        let Storage::Static { definition: Definition::Initialized(data), .. } = &variable.storage
        else {
            return None;
        };
        let qualifiers = variable.ty.qualifiers;
        (qualifiers.is_read_only() && !qualifiers.is_volatile).then_some(data)
    }

    /// The data that an lvalue lies in, and at what offset, if nothing ever changes it.
    fn fixed_data(&self, place: ExprId) -> Option<(&Data, u64)> {
        let Address { base, offset } = self.address(place)?;
        let data = self.fixed_variable(base?)?;
        let offset = u64::try_from(offset).ok()?;
        let end = offset + self.types.size_of(self[place].ty);
        (end <= self.types.size_of(self.variables[base?].ty.ty)).then_some((data, offset))
    }

    /// The bytes of the constant string that a pointer points to, up to its zero.
    pub fn string(&self, pointer: ExprId) -> Option<&[u8]> {
        let Address { base, offset } = self.address(pointer)?;
        let bytes = self.fixed_variable(base?)?.bytes.get(usize::try_from(offset).ok()?..)?;
        bytes.split(|&byte| byte == 0).next()
    }

    /// The number or sampler that an lvalue always holds.
    pub fn read(&self, place: ExprId) -> Option<Lanes> {
        let ty = self[place].ty;
        if let ExprKind::Variable(variable) = self[place].kind
            && let Some(constant) = self.variables[variable].constant
        {
            return self.lanes(constant);
        }
        if let ExprKind::Swizzle(vector, ref picks) = self[place].kind {
            let lanes = self.read(vector)?;
            return picks.iter().map(|&pick| lanes.get(usize::from(pick)).copied()).collect();
        }
        matches!(ty, Type::Number(_) | Type::Sampler).then_some(())?;
        let (data, offset) = self.fixed_data(place)?;
        let lowered = self.types.lowered(ty);
        let bytes = data.bytes.get(offset as usize..).unwrap_or_default();
        let lanes = eval::read_lanes(bytes, self.lane_width(ty), lowered.lanes);
        data.addresses.is_empty().then(|| lanes.map(|lane| lowered.wrap(lane)).collect())
    }

    /// The bytes that an initializer writes, or the place of a value that is not constant.
    pub fn evaluate(&self, initializer: &Initializer) -> Result<Data, Span> {
        let mut data = Data::default();
        self.write_initializer(initializer, 0, &mut data)?;
        Ok(data)
    }

    fn write_initializer(
        &self,
        from: &Initializer,
        start: u64,
        data: &mut Data,
    ) -> Result<(), Span> {
        for Write { offset, content } in &from.writes {
            match *content {
                Content::Value(id) => self.write_value(id, start + offset, data)?,
                Content::Bytes(ref bytes) => data.write(start + offset, bytes),
                Content::Zeros(size) => data.clear(start + offset, size),
            }
        }
        Ok(())
    }

    fn write_value(&self, id: ExprId, at: u64, data: &mut Data) -> Result<(), Span> {
        let expr = &self[id];
        let size = self.types.size_of(self[id].ty);
        if let Some(bytes) = self.encode(id) {
            data.write(at, &bytes);
        } else if let ExprKind::Load(place) = expr.kind {
            data.clear(at, size);
            if let ExprKind::Literal(_, initializer) = &self[place].kind {
                return crate::with_stack(|| self.write_initializer(initializer, at, data));
            }
            let (source, offset) = self.fixed_data(place).ok_or(expr.span)?;
            let bytes = source.bytes.get(offset as usize..).unwrap_or_default();
            data.write(at, &bytes[..bytes.len().min(size as usize)]);
            let addresses = source.addresses.range(offset..offset + size);
            data.addresses.extend(addresses.map(|(from, &to)| (from - offset + at, to)));
        } else if expr.ty != Type::Error {
            let address = self.address(id).filter(|_| expr.ty.is_pointer()).ok_or(expr.span)?;
            let Some(base) = address.base else {
                data.write(at, &address.offset.to_le_bytes()[..size as usize]);
                return Ok(());
            };
            use manylane_ir::AddressSpace::{Constant, Global};
            if !matches!(self.variables[base].ty.qualifiers.space(), Constant | Global) {
                return Err(expr.span);
            }
            data.write(at, &[0; 8][..size as usize]);
            data.addresses.insert(at, (base, address.offset));
        }
        Ok(())
    }
}

impl Data {
    fn write(&mut self, at: u64, bytes: &[u8]) {
        self.clear(at, bytes.len() as u64);
        let start = at as usize;
        let end = at as usize + bytes.len();
        self.bytes.resize(self.bytes.len().max(end), 0);
        self.bytes[start..end].copy_from_slice(bytes);
    }

    fn clear(&mut self, at: u64, size: u64) {
        let end = self.bytes.len().min((at + size) as usize);
        self.bytes.get_mut(at as usize..end).unwrap_or_default().fill(0);
        self.addresses.extract_if(at..at + size, |_, _| true).for_each(drop);
    }
}
