//! Gathers. HVX's own instruction reads only a special memory, so the offsets go through the stack to
//! a scalar loop. A packet has two memory slots, and the loop spares them by moving 64 bits at a time.

use manylane_ir::BinaryOp::{Add, Lshr, Or, Shl};
use manylane_ir::{Access, Comparison, Type, Value};

use crate::isa::hexagon::REGISTER_BYTES;
use crate::lower::function::Lowering;
use crate::lower::masked::Addresses;
use crate::lower::repr::Repr;
use crate::registers::{Parts, Reg};

/// The lanes of each iteration.
const STEP: u32 = 16;

impl<'a> Lowering<'a, '_> {
    /// A `Gather` with all lanes on.
    pub fn gather_in_loop(&self, pointers: Value, repr: Repr, access: Access) -> Option<Parts<'a>> {
        let e = self.e;
        let Addresses { base, lanes } = self.addresses(pointers, (REGISTER_BYTES / 4) as u16);
        let base = base.filter(|_| lanes[0].ty.element() == Type::I32)?;
        let offsets = self.spill(&lanes);
        let element = repr.held.element();
        let found = e.stack_slot(e.bytes(repr.held), REGISTER_BYTES);
        let double = Access::aligned(8);
        e.repeat(e.int(Type::I32, 0), |first| {
            let from = self.lane_address(offsets.start, offsets.ty, first);
            let pairs = (0..STEP / 2).flat_map(|pair| {
                let both = self.load_part(Type::I64, e.ptr_add_imm(from, 8 * pair), double);
                [both, e.binary_imm(Lshr, both, 32)].map(|it| e.resize(it, Type::I32, false))
            });
            let load = |offset| self.load_part(element, e.ptr_add(base, offset), access);
            let loaded: Vec<Reg> = pairs.map(load).collect();
            let words = self.joined(&loaded, Type::I32);
            let to = self.lane_address(found, element, first);
            self.store(to, &self.joined(&words, Type::I64), double);
            let next = e.binary_imm(Add, first, STEP.into());
            (next, e.compare_imm(Comparison::Ne, next, repr.held.lanes.into()))
        });
        Some(self.load(found, repr, Access::aligned(REGISTER_BYTES)))
    }

    /// Scalars side by side in wider ones.
    fn joined(&self, scalars: &[Reg<'a>], wide: Type) -> Parts<'a> {
        let e = self.e;
        let bits = scalars[0].ty.bits();
        let join = |some: &[Reg<'a>]| {
            let place = |(&it, at): (&Reg<'a>, u32)| {
                e.binary_imm(Shl, e.resize(it, wide, false), (at * bits).into())
            };
            some.iter().zip(0..).map(place).reduce(|all, next| e.binary(Or, all, next))
        };
        scalars.chunks((wide.bits() / bits) as usize).filter_map(join).collect()
    }
}
