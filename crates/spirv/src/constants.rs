//! Constants, each held as the bytes that it would be in memory.

use std::rc::Rc;

use manylane_ir::abi::sampler;
use manylane_ir::{self as ir, CastOp, Function, Global, Relocation, SecondaryMap, Value, eval};
use spirv::Op;

use crate::binary::{Id, unknown_form};
use crate::body::Body;
use crate::declarations::Translator;
use crate::types::{Constituent, Type, TypeKind};
use crate::{Result, ensure, error};

/// The most bytes of all constants together, a part counting again in each composite.
pub const MAX_CONSTANT_BYTES: usize = 256 << 20;

#[derive(Clone)]
pub struct Constant {
    pub ty: Rc<Type>,
    /// The first bytes; the rest are zero.
    pub bytes: Vec<u8>,
    pub relocations: Vec<Relocation>,
}

impl Constant {
    pub fn zero(ty: Rc<Type>) -> Constant {
        Constant { ty, bytes: Vec::new(), relocations: Vec::new() }
    }

    fn scalar(ty: Rc<Type>, raw: u64) -> Constant {
        Constant {
            bytes: raw.to_le_bytes().into_iter().take(ty.size as usize).collect(),
            ..Constant::zero(ty)
        }
    }

    pub fn address(ty: Rc<Type>, target: Global) -> Constant {
        Constant {
            relocations: vec![Relocation { offset: 0, target, addend: 0 }],
            ..Constant::zero(ty)
        }
    }

    /// The bits of each lane of a constant that is not an aggregate.
    pub fn lanes(&self, address_bits: u32) -> Vec<u64> {
        let width = self.ty.stored().element().bytes(address_bits);
        eval::read_lanes(&self.bytes, width, self.ty.ir.lanes).collect()
    }

    /// About how many bytes it takes to keep or copy.
    pub fn weight(&self) -> usize {
        self.bytes.len() + self.relocations.len() * size_of::<Relocation>()
    }

    /// Writes a part where all is still zero.
    fn place(&mut self, offset: u32, part: &Constant) {
        let start = offset as usize;
        let end = offset as usize + part.bytes.len();
        if !part.bytes.is_empty() {
            self.bytes.resize(self.bytes.len().max(end), 0);
            self.bytes[start..end].copy_from_slice(&part.bytes);
        }
        let moved = |at: &Relocation| Relocation { offset: at.offset + u64::from(offset), ..*at };
        self.relocations.extend(part.relocations.iter().map(moved));
    }

    /// Takes a part out, and leaves zeros.
    fn remove(&mut self, ty: Rc<Type>, offset: u32) -> Constant {
        let bytes = self.bytes.iter_mut().skip(offset as usize).take(ty.size as usize);
        let range = u64::from(offset)..u64::from(offset) + u64::from(ty.size);
        let within = self.relocations.extract_if(.., |at| range.contains(&at.offset));
        let relocations =
            within.map(|at| Relocation { offset: at.offset - range.start, ..at }).collect();
        Constant { ty, bytes: bytes.map(std::mem::take).collect(), relocations }
    }
}

impl Translator<'_> {
    pub fn constant(&self, id: Id) -> Result<Rc<Constant>> {
        self.constants.get(&id).cloned().ok_or_else(|| error!("%{id} is not a constant"))
    }

    /// The value of an integer constant, read as unsigned.
    pub fn integer(&self, id: Id) -> Result<u64> {
        let constant = self.constant(id)?;
        let is_number = constant.ty.ir.is_int() && constant.relocations.is_empty();
        ensure!(is_number, "%{id} is not an integer");
        Ok(constant.lanes(self.module.address_bits)[0])
    }

    pub fn charge(&mut self, bytes: usize) -> Result<()> {
        self.constant_bytes += bytes;
        let limit = MAX_CONSTANT_BYTES >> 20;
        ensure!(self.constant_bytes <= MAX_CONSTANT_BYTES, "constants take over {limit} MiB");
        Ok(())
    }

    pub fn define_constant(&mut self, id: Id, constant: Constant) -> Result<()> {
        ensure!(self.constants.insert(id, constant.into()).is_none(), "%{id} is defined twice");
        Ok(())
    }

    /// The constant that an instruction yields.
    pub fn evaluate(&mut self, op: Op, type_id: Id, id: Id, operands: &[u32]) -> Result<Constant> {
        let ty = self.sized(type_id)?;
        let number = self.annotations.of(id).specialization;
        let given = number.and_then(|number| self.specializations.get(&number));
        let is_number = matches!(ty.kind, TypeKind::Scalar) && !ty.ir.is_bool();
        Ok(match (op, operands) {
            (Op::SpecConstantTrue | Op::SpecConstantFalse | Op::SpecConstant, _)
                if let Some(bytes) = given =>
            {
                let fits = matches!(ty.kind, TypeKind::Scalar) && bytes.len() == ty.size as usize;
                ensure!(fits, "the constant's value was given as {} bytes", bytes.len());
                let bytes = if is_number { bytes.to_vec() } else { vec![u8::from(bytes[0] != 0)] };
                Constant { bytes, ..Constant::zero(ty) }
            }
            (Op::ConstantNull | Op::Undef | Op::ConstantFalse | Op::SpecConstantFalse, []) => {
                Constant::zero(ty)
            }
            (Op::ConstantTrue | Op::SpecConstantTrue, []) if ty.ir == ir::Type::BOOL => {
                Constant::scalar(ty, 1)
            }
            (Op::Constant | Op::SpecConstant, &[low]) if is_number && ty.size < 8 => {
                Constant::scalar(ty, low.into())
            }
            (Op::Constant | Op::SpecConstant, &[low, high]) if is_number && ty.size == 8 => {
                Constant::scalar(ty, u64::from(high) << 32 | u64::from(low))
            }
            (Op::ConstantSampler, &[addressing @ ..5, normalized @ ..2, linear @ ..2]) => {
                use sampler::*;
                let modes = [
                    ADDRESS_NONE,
                    ADDRESS_CLAMP_TO_EDGE,
                    ADDRESS_CLAMP,
                    ADDRESS_REPEAT,
                    ADDRESS_MIRRORED_REPEAT,
                ];
                let filter = if linear == 1 { FILTER_LINEAR } else { FILTER_NEAREST };
                ensure!(matches!(ty.kind, TypeKind::Sampler), "expected a sampler type");
                Constant::scalar(
                    ty,
                    (modes[addressing as usize] | (normalized * NORMALIZED_COORDS) | filter).into(),
                )
            }
            (Op::ConstantComposite | Op::SpecConstantComposite, parts) => {
                let mut whole = Constant::zero(ty.clone());
                for (index, &part) in (0..).zip(parts) {
                    self.place(&mut whole, self.constituent(&ty, index)?, part)?;
                }
                whole
            }
            (Op::SpecConstantOp, &[op, ref operands @ ..]) => {
                self.operation(Op::from_u32(op).ok_or_else(unknown_form)?, type_id, id, operands)?
            }
            _ => return Err(unknown_form()),
        })
    }

    fn place(
        &mut self,
        whole: &mut Constant,
        Constituent { ty, offset }: Constituent,
        part: Id,
    ) -> Result<()> {
        let part = self.constant(part)?;
        ensure!(part.ty.size == ty.size && part.ty.ir == ty.ir, "a part has the wrong type");
        let padding = if part.bytes.is_empty() {
            0
        } else {
            (offset as usize).saturating_sub(whole.bytes.len())
        };
        self.charge(padding + part.weight())?;
        whole.place(offset, &part);
        Ok(())
    }

    fn operation(&mut self, op: Op, type_id: Id, id: Id, operands: &[u32]) -> Result<Constant> {
        let (inserted, whole, indices) = match (op, operands) {
            (Op::CompositeExtract, &[whole, ref indices @ ..]) => (None, whole, indices),
            (Op::CompositeInsert, &[part, whole, ref indices @ ..]) => (Some(part), whole, indices),
            _ => {
                // The operation is translated as in a function, and the IR is evaluated. So it
                // means the same in a constant as it does in code.
                let mut body = Body::new(self, Function::new("", &[], ir::Type::VOID));
                let result = body.expression(op, type_id, id, operands)?;
                let function = body.finish();
                return self.run_constant(&function, result.value, result.ty);
            }
        };
        let whole = self.constant(whole)?;
        self.charge(whole.weight())?;
        let Constituent { ty, offset } = self.nested_constituent(&whole.ty, indices)?;
        let mut whole = Constant::clone(&whole);
        let removed = whole.remove(ty.clone(), offset);
        let Some(part) = inserted else { return Ok(removed) };
        self.place(&mut whole, Constituent { ty, offset }, part)?;
        Ok(whole)
    }

    /// Works out a value of a function that is one block of pure operations.
    fn run_constant(&self, function: &Function, result: Value, ty: Rc<Type>) -> Result<Constant> {
        let mut checked = function.clone();
        checked.result = ty.ir;
        checked[Function::ENTRY].terminator = ir::Terminator::Return(Some(result));
        ir::verify_function(&self.module, &checked).map_err(|why| error!("{}", why.message))?;
        ensure!(!ty.is_aggregate(), "this operation cannot make a constant");

        let mut values = SecondaryMap::new();
        for (value, inst) in function.values.iter() {
            let args: Vec<_> = inst
                .args
                .iter()
                .map(|&arg| FoldedOperand { ty: function.ty(arg), lanes: &values[arg] })
                .collect();
            let lanes = (0..inst.ty.lanes.into()).map(|lane| fold_lane(inst, &args, lane));
            let lanes: Option<Vec<_>> = lanes.collect();
            values[value] = lanes.ok_or_else(|| error!("this operation cannot make a constant"))?;
        }
        let width = ty.stored().element().bytes(self.module.address_bits) as usize;
        let mut constant = Constant::zero(ty);
        for &FoldedLane { base, bits } in &values[result] {
            let offset = constant.bytes.len() as u64;
            constant.relocations.extend(base.map(|target| Relocation {
                offset,
                target,
                addend: bits as i64,
            }));
            constant.bytes.extend(&if base.is_some() { 0 } else { bits }.to_le_bytes()[..width]);
        }
        Ok(constant)
    }
}

/// One lane of a constant: a number, or an offset from a variable's address.
#[derive(Clone, Copy)]
struct FoldedLane {
    base: Option<Global>,
    bits: u64,
}

impl FoldedLane {
    fn number(self) -> Option<u64> {
        self.base.is_none().then_some(self.bits)
    }
}

/// An operand whose value is known.
struct FoldedOperand<'a> {
    ty: ir::Type,
    lanes: &'a Vec<FoldedLane>,
}

fn fold_lane(inst: &ir::Inst, args: &[FoldedOperand], lane: usize) -> Option<FoldedLane> {
    use ir::Op;
    let arg = |index: usize| args[index].lanes[if args[index].ty.is_vector() { lane } else { 0 }];
    let number = |index: usize| arg(index).number();
    let joined = |index: usize| args.iter().flat_map(|arg| arg.lanes).nth(index).copied();
    let bits = match inst.op {
        Op::Const(bits) => bits,
        Op::ConstLanes(ref lanes) => lanes[lane],
        Op::Undef => 0,
        Op::GlobalAddress(global) => return Some(FoldedLane { base: Some(global), bits: 0 }),
        Op::PtrAdd => {
            let bits = arg(0).bits.wrapping_add_signed(args[1].ty.signed(number(1)?));
            return Some(FoldedLane { bits, ..arg(0) });
        }
        Op::Cast(CastOp::Space | CastOp::PtrToInt | CastOp::IntToPtr) | Op::Splat => {
            return Some(arg(0));
        }
        Op::Cast(CastOp::Bitcast) => {
            let lanes: Option<Vec<_>> = args[0].lanes.iter().map(|lane| lane.number()).collect();
            let bytes: Vec<_> = eval::lane_bytes(lanes?, args[0].ty.bits() / 8).collect();
            eval::read_lanes(&bytes, inst.ty.bits() / 8, inst.ty.lanes).nth(lane)?
        }
        Op::Unary(_) | Op::Binary(_) | Op::Compare(_) | Op::Cast(_) => {
            let numbers = (0..args.len()).map(number).collect::<Option<Vec<_>>>()?;
            eval::lane(&inst.op, args[0].ty.element(), inst.ty.element(), &numbers)?
        }
        Op::Select => return Some(arg(if number(0)? != 0 { 1 } else { 2 })),
        Op::Concat => return joined(lane),
        Op::Shuffle(ref picks) => return joined(picks[lane].into()),
        Op::Extract => return args[0].lanes.get(number(1)? as usize).copied(),
        _ => return None,
    };
    Some(FoldedLane { base: None, bits })
}
