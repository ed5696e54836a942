//! The IR's operations on values of about one register, with exactly the IR's meaning.
//!
//! No flag that could make poison is ever set. Where LLVM's operation is partial, the operand is
//! brought into range or the result is frozen.

mod arithmetic;
mod convert;
mod divide;
mod faults;
mod lanes;
mod long;
mod packed;

use manylane_ir::{AddressSpace, BinaryOp, Comparison, Scalar, Type, eval};
use manylane_target::Target;
use smallvec::SmallVec;

pub use self::lanes::Pick;
use crate::Level;
use crate::isa::{Halves, Isa};
use crate::llvm::{Opcode, Ty, Unit, Val};

/// An LLVM value with its type in our terms.
#[derive(Clone, Copy)]
pub struct Reg<'a> {
    pub val: Val<'a>,
    pub ty: Type,
    /// The bits in every lane, if they are known.
    pub constant: Option<u64>,
    /// The scalar in every lane, if that is known.
    pub splat_of: Option<Val<'a>>,
}

impl<'a> Reg<'a> {
    pub fn new(val: Val<'a>, ty: Type) -> Reg<'a> {
        Reg { val, ty, constant: None, splat_of: None }
    }

    /// Another value of the same type.
    pub fn like(self, val: Val<'a>) -> Reg<'a> {
        Reg::new(val, self.ty)
    }

    pub fn lanes(self) -> u16 {
        self.ty.lanes
    }
}

/// The lanes of a value, in order.
pub type Parts<'a> = SmallVec<[Reg<'a>; 4]>;

/// Appends operations to the current block of a unit.
pub struct Emitter<'a> {
    pub llvm: &'a Unit,
    pub target: &'a Target,
    pub isa: &'static dyn Isa,
    pub level: Level,
}

impl<'a> Emitter<'a> {
    pub fn lane_bits(&self, ty: Type) -> u32 {
        ty.lane_bits(self.target.address_bits())
    }

    pub fn bytes(&self, ty: Type) -> u32 {
        ty.bytes(self.target.address_bits())
    }

    /// The integers of the same shape.
    pub fn int_type(&self, ty: Type) -> Type {
        ty.with_element(Type::int(self.lane_bits(ty)))
    }

    pub fn size_type(&self) -> Type {
        Type::int(self.target.address_bits())
    }

    /// Whether values of this type are held as their bits, and computed in `f32`.
    fn is_stored_half(&self, ty: Type) -> bool {
        ty.scalar == Scalar::F16 && self.isa.halves(self.target) != Halves::Arithmetic
    }

    pub fn ty(&self, ty: Type) -> Ty<'a> {
        let element = match ty.scalar {
            Scalar::Void => self.llvm.void_type(),
            Scalar::Ptr(space) => self.llvm.pointer_type(self.isa.address_space(space)),
            _ if ty.is_float() && !self.is_stored_half(ty) => self.llvm.float_type(ty.bits()),
            _ => self.llvm.int_type(ty.bits()),
        };
        element.times(ty.lanes)
    }

    fn constant_lane(&self, ty: Type, raw: u64) -> Val<'a> {
        let bits = self.lane_bits(ty);
        let int = self.llvm.int_type(bits).int(raw & u64::MAX >> (64 - bits));
        let opcode = if ty.is_ptr() { Opcode::LLVMIntToPtr } else { Opcode::LLVMBitCast };
        self.llvm.cast(opcode, int, self.ty(ty.element()))
    }

    /// The low bits of `raw` in every lane.
    pub fn constant(&self, ty: Type, raw: u64) -> Reg<'a> {
        let lane = self.constant_lane(ty, raw);
        let val = match ty.lanes {
            1 => lane,
            lanes => self.llvm.const_vector(&vec![lane; lanes.into()]),
        };
        Reg { val, ty, constant: Some(ty.wrap(raw)), splat_of: Some(lane) }
    }

    pub fn constant_lanes(&self, element: Type, lanes: &[u64]) -> Reg<'a> {
        let ty = element.with_lanes(lanes.len() as u16);
        if lanes.iter().all(|&lane| lane == lanes[0]) {
            return self.constant(ty, lanes[0]);
        }
        let lanes: Vec<_> = lanes.iter().map(|&raw| self.constant_lane(ty, raw)).collect();
        Reg::new(self.llvm.const_vector(&lanes), ty)
    }

    pub fn int(&self, ty: Type, value: i64) -> Reg<'a> {
        self.constant(ty, value as u64)
    }

    pub fn float(&self, ty: Type, value: f64) -> Reg<'a> {
        self.constant(ty, eval::float_to_bits(ty, value))
    }

    pub fn binary_imm(&self, op: BinaryOp, x: Reg<'a>, y: i64) -> Reg<'a> {
        self.binary(op, x, self.int(x.ty, y))
    }

    pub fn compare_imm(&self, comparison: Comparison, x: Reg<'a>, y: i64) -> Reg<'a> {
        self.compare(comparison, x, self.int(x.ty, y))
    }

    /// Calls an intrinsic that is overloaded on, and yields, the type of its first operand.
    pub fn generic(&self, name: &str, operands: &[Reg<'a>]) -> Reg<'a> {
        let args: SmallVec<[_; 3]> = operands.iter().map(|operand| operand.val).collect();
        operands[0].like(self.llvm.intrinsic(name, &[args[0].ty()], &args))
    }

    /// Calls an intrinsic that is not overloaded.
    pub fn intrinsic(&self, name: &str, result: Type, operands: &[Reg<'a>]) -> Reg<'a> {
        let args: SmallVec<[_; 3]> = operands.iter().map(|operand| operand.val).collect();
        Reg::new(self.llvm.intrinsic(name, &[], &args), result)
    }

    pub fn ptr_add(&self, pointer: Reg<'a>, offset: Reg<'a>) -> Reg<'a> {
        if offset.constant == Some(0) && offset.lanes() == pointer.lanes() {
            return pointer;
        }
        let ty = pointer.ty.with_lanes(pointer.lanes().max(offset.lanes()));
        Reg::new(self.llvm.offset(pointer.val, offset.val), ty)
    }

    pub fn ptr_add_imm(&self, pointer: Reg<'a>, bytes: u32) -> Reg<'a> {
        self.ptr_add(pointer, self.int(self.size_type(), bytes.into()))
    }

    /// A variable's address or a parameter, in the form that values of type `ty` are held in.
    pub fn held(&self, val: Val<'a>, ty: Type) -> Val<'a> {
        match ty.is_ptr() && !ty.is_vector() {
            true => self.llvm.cast(Opcode::LLVMAddrSpaceCast, val, self.ty(ty)),
            false => val,
        }
    }

    pub fn stack_slot(&self, size: u32, align: u32) -> Reg<'a> {
        let slot = self.llvm.stack_slot(size.into(), align);
        let ty = Type::ptr(AddressSpace::Private);
        Reg::new(self.llvm.cast(Opcode::LLVMAddrSpaceCast, slot, self.ty(ty)), ty)
    }

    /// Runs one of two arms, the first being the likelier, and merges what they yield.
    pub fn if_else(
        &self,
        condition: Reg<'a>,
        likely: impl FnOnce() -> Parts<'a>,
        otherwise: impl FnOnce() -> Parts<'a>,
    ) -> Parts<'a> {
        let llvm = self.llvm;
        let [merge, second, first] = [(); 3].map(|()| llvm.insert_block());
        let branch = llvm.branch(condition.val, first, second);
        llvm.add_metadata(branch, "prof", Some("branch_weights"), &[8, 1]);
        llvm.switch_to(first);
        let first_parts = likely();
        let first = llvm.current_block();
        llvm.jump(merge);
        llvm.switch_to(second);
        let second_parts = otherwise();
        let second = llvm.current_block();
        llvm.jump(merge);
        llvm.switch_to(merge);
        let merged = first_parts.iter().zip(second_parts).map(|(a, b)| {
            let phi = llvm.phi(a.val.ty());
            llvm.add_incoming(phi, a.val, first);
            llvm.add_incoming(phi, b.val, second);
            a.like(phi)
        });
        merged.collect()
    }

    /// Repeats `step`, which yields the next state and whether to go on. Yields the last state.
    pub fn repeat(
        &self,
        initial: Reg<'a>,
        step: impl FnOnce(Reg<'a>) -> (Reg<'a>, Reg<'a>),
    ) -> Reg<'a> {
        let llvm = self.llvm;
        let before = llvm.current_block();
        let exit = llvm.insert_block();
        let body = llvm.insert_block();
        llvm.jump(body);
        llvm.switch_to(body);
        let state = llvm.phi(initial.val.ty());
        llvm.add_incoming(state, initial.val, before);
        let (next, go_on) = step(initial.like(state));
        llvm.add_incoming(state, next.val, llvm.current_block());
        llvm.branch(go_on.val, body, exit);
        llvm.switch_to(exit);
        next
    }
}
