//! Masked loads and stores, gathers and scatters.
//!
//! Where the machine has no instruction for one, LLVM would test and branch for each lane in turn,
//! which is slow both to compile and to run. We loop over the lanes that are on.

use manylane_analysis::constant_offset;
use manylane_ir::BinaryOp::{self, And, Or};
use manylane_ir::{Access, CastOp, Comparison, Op, Type, UnaryOp, Value};
use smallvec::smallvec;

use super::function::Lowering;
use super::repr::Repr;
use crate::isa::MaskedAccess;
use crate::llvm::Attribute;
use crate::registers::{Parts, Reg};

/// No machine protects memory in smaller pieces.
const PAGE_SIZE: u32 = 4096;

/// The addresses of a gather or scatter.
pub struct Addresses<'a> {
    /// Where `lanes` count from. Without a base, they are pointers.
    pub base: Option<Reg<'a>>,
    pub lanes: Parts<'a>,
}

impl<'a> Lowering<'a, '_> {
    fn support(&self, ty: Type, access: Access) -> MaskedAccess {
        let is_plain = !access.volatile && ty.is_vector() && ty.lanes.is_power_of_two();
        if is_plain { self.e.isa.masked_access(self.e, ty) } else { MaskedAccess::default() }
    }

    /// Calls one of LLVM's masked intrinsics, whose first pointer operand is the address.
    fn masked_intrinsic(
        &self,
        name: &str,
        ty: Type,
        operands: [Reg<'a>; 3],
        align: u32,
    ) -> Reg<'a> {
        let e = self.e;
        let address = usize::from(matches!(name, "masked.store" | "masked.scatter"));
        let overloads = [e.ty(ty), operands[address].val.ty()];
        let call = e.llvm.intrinsic(name, &overloads, &operands.map(|operand| operand.val));
        e.llvm.add_attribute(call, Some(address), Attribute::Int("align", align.into()));
        Reg::new(call, ty)
    }

    pub fn masked_load(
        &self,
        pointer: Reg<'a>,
        mask: Value,
        repr: Repr,
        access: Access,
    ) -> Parts<'a> {
        let e = self.e;
        let ty = repr.held;
        if self.is_all_on(mask) {
            return self.load(pointer, repr, access);
        }
        if self.support(ty, access).load {
            let places = self.places(pointer, repr.parts(), access);
            let parts =
                places.zip(self.conditions(mask, repr)).map(|((ty, pointer, access), on)| {
                    self.masked_intrinsic(
                        "masked.load",
                        ty,
                        [pointer, on, e.constant(ty, 0)],
                        access.align,
                    )
                });
            return parts.collect();
        }
        let by_lane = || {
            self.load_active_lanes(mask, repr, access, |lane| self.lane_address(pointer, ty, lane))
        };
        if access.volatile || e.bytes(ty) > PAGE_SIZE / 2 || e.target.is_gpu() {
            return by_lane();
        }
        // If any lane is on and all lie in its page, the others may be read too.
        let address = e.cast(CastOp::PtrToInt, pointer, e.size_type());
        let in_page = e.binary_imm(And, address, (PAGE_SIZE - 1).into());
        let fits = e.compare_imm(Comparison::Ule, in_page, (PAGE_SIZE - e.bytes(ty)).into());
        let is_safe = e.binary(And, fits, self.reduce(Or, mask));
        // It is volatile so that LLVM draws no conclusion from its leaving the object.
        e.if_else(
            is_safe,
            || self.load(pointer, repr, Access { volatile: true, ..access }),
            by_lane,
        )
    }

    pub fn masked_store(
        &self,
        pointer: Reg<'a>,
        value: Value,
        mask: Value,
        access: Access,
    ) -> Parts<'a> {
        let ty = self.ty(value);
        let parts = self.parts(value);
        let whole = || self.store(pointer, &parts, access);
        if self.is_all_on(mask) {
            return whole();
        }
        let is_native = self.support(ty, access).store;
        let partial = || {
            if !is_native {
                return self.store_active_lanes(mask, &parts, access, |lane| {
                    self.lane_address(pointer, ty, lane)
                });
            }
            let places = self.places(pointer, parts.iter().map(|part| part.ty), access);
            let masked = parts.iter().zip(self.conditions(mask, self.repr(value)));
            for ((ty, pointer, access), (&part, on)) in places.zip(masked) {
                self.masked_intrinsic("masked.store", ty, [part, pointer, on], access.align);
            }
            Parts::new()
        };
        // AVX2's masked store takes several times as long as a plain one.
        if is_native && (self.e.target.has_mask_registers() || self.e.target.is_dsp()) {
            return partial();
        }
        self.e.if_else(self.reduce(And, mask), whole, partial)
    }

    pub fn addresses(&self, pointers: Value, part_lanes: u16) -> Addresses<'a> {
        let inst = &self.function[pointers];
        if inst.op == Op::PtrAdd && inst.ty.is_vector() {
            if let Some(base) = self.uniform_scalar(inst.args[0]) {
                let lanes = self.in_parts_of(inst.args[1], part_lanes);
                return Addresses { base: Some(self.whole_base(base)), lanes };
            }
            // A field of an array's elements: the same offsets from a later base.
            if self.is_deferred(inst.args[0])
                && matches!(self.function[inst.args[1]].op, Op::Const(_) | Op::Splat)
                && let Addresses { base: Some(base), lanes } =
                    self.addresses(inst.args[0], part_lanes)
            {
                let base = self.e.ptr_add(base, self.e.extract(self.parts(inst.args[1])[0], 0));
                return Addresses { base: Some(base), lanes };
            }
        }
        Addresses { base: None, lanes: self.in_parts_of(pointers, part_lanes) }
    }

    /// A pointer whose own offset LLVM cannot see. To hoist more from a loop, it would add that offset
    /// after the lanes', which then need 64 bits each.
    fn whole_base(&self, pointer: Value) -> Reg<'a> {
        let e = self.e;
        let (start, constant) = constant_offset(self.function, pointer);
        if self.function[start].op != Op::PtrAdd || e.target.is_gpu() {
            return self.scalar(pointer);
        }
        let start = self.scalar(start);
        e.ptr_add(start.like(e.llvm.freeze(start.val)), e.int(e.size_type(), constant))
    }

    fn resolve(&self, base: Option<Reg<'a>>, lanes: Reg<'a>) -> Reg<'a> {
        base.map_or(lanes, |base| self.e.ptr_add(base, lanes))
    }

    /// The address of each lane in turn.
    fn each_address(&self, addresses: &Addresses<'a>) -> impl Iterator<Item = Reg<'a>> {
        self.e
            .regroup(&addresses.lanes, 1)
            .into_iter()
            .map(|lane| self.resolve(addresses.base, lane))
    }

    pub fn gather(&self, pointers: Value, mask: Value, repr: Repr, access: Access) -> Parts<'a> {
        let e = self.e;
        let ty = repr.held;
        let access = access.at_offset(e.bytes(ty.element()));
        if self.support(ty, access).gather {
            let Addresses { base, lanes } = self.addresses(pointers, repr.part_lanes);
            let parts = lanes.into_iter().zip(self.conditions(mask, repr)).map(|(lanes, on)| {
                self.gather_part(
                    lanes.ty.with_element(ty),
                    self.resolve(base, lanes),
                    on,
                    access.align,
                )
            });
            return parts.collect();
        }
        let words = Repr::standard(e, ty.with_element(Type::I32));
        let addresses = self.addresses(pointers, words.part_lanes);
        if self.support(words.held, access).gather && access.align == e.bytes(ty.element()) {
            let parts = addresses.lanes.iter().zip(self.conditions(mask, words));
            let parts: Parts =
                parts.map(|(&lanes, on)| self.gather_words(addresses.base, lanes, on)).collect();
            let parts = e.regroup(&parts, repr.part_lanes).into_iter();
            let narrowed = parts.map(|part| e.resize(part, e.int_type(ty), false));
            return narrowed.map(|part| e.bitcast(part, part.ty.with_element(ty))).collect();
        }
        if self.is_all_on(mask) {
            let lanes =
                self.each_address(&addresses).map(|at| self.load_part(ty.element(), at, access));
            return e.regroup(&lanes.collect::<Parts>(), repr.part_lanes);
        }
        let spilled = self.spill(&addresses.lanes);
        self.load_active_lanes(mask, repr, access, |lane| {
            self.resolve(addresses.base, self.spilled_lane(spilled, lane))
        })
    }

    fn gather_part(&self, ty: Type, pointers: Reg<'a>, on: Reg<'a>, align: u32) -> Reg<'a> {
        self.masked_intrinsic("masked.gather", ty, [pointers, on, self.e.constant(ty, 0)], align)
    }

    /// Gathers the aligned words around narrow lanes, which are in the same pages, and shifts each
    /// lane to the bottom of its word.
    fn gather_words(&self, base: Option<Reg<'a>>, lanes: Reg<'a>, on: Reg<'a>) -> Reg<'a> {
        let e = self.e;
        let low_bits = |x: Reg<'a>| {
            let address = || e.cast(CastOp::PtrToInt, x, e.int_type(x.ty));
            e.resize(if x.ty.is_ptr() { address() } else { x }, Type::I32, false)
        };
        let address = base.map_or(low_bits(lanes), |base| {
            e.binary(BinaryOp::Add, e.splat(low_bits(base), lanes.lanes()), low_bits(lanes))
        });
        let within = e.binary_imm(And, address, 3);
        let aligned = match base {
            Some(base) => {
                e.ptr_add(base, e.binary(BinaryOp::Sub, lanes, e.resize(within, lanes.ty, false)))
            }
            None => e.ptr_add(lanes, e.binary(BinaryOp::Sub, e.int(within.ty, 0), within)),
        };
        let words = self.gather_part(within.ty, aligned, on, 4);
        e.binary(BinaryOp::Lshr, words, e.binary_imm(BinaryOp::Shl, within, 3))
    }

    pub fn scatter(&self, pointers: Value, value: Value, mask: Value, access: Access) -> Parts<'a> {
        let repr = self.repr(value);
        let parts = self.parts(value);
        let access = access.at_offset(self.e.bytes(repr.held.element()));
        let is_native = self.support(repr.held, access).scatter;
        let words = Repr::standard(self.e, repr.held.with_element(Type::I32));
        let addresses = self.addresses(pointers, if is_native { repr } else { words }.part_lanes);
        if is_native {
            let masked = parts.into_iter().zip(self.conditions(mask, repr));
            for (&lanes, (part, on)) in addresses.lanes.iter().zip(masked) {
                let pointers = self.resolve(addresses.base, lanes);
                self.masked_intrinsic(
                    "masked.scatter",
                    part.ty,
                    [part, pointers, on],
                    access.align,
                );
            }
            return Parts::new();
        }
        if self.is_all_on(mask) {
            for (address, lane) in self.each_address(&addresses).zip(self.e.regroup(&parts, 1)) {
                self.store(address, &[lane], access);
            }
            return Parts::new();
        }
        let spilled = self.spill(&addresses.lanes);
        self.store_active_lanes(mask, &parts, access, |lane| {
            self.resolve(addresses.base, self.spilled_lane(spilled, lane))
        })
    }

    fn load_active_lanes(
        &self,
        mask: Value,
        repr: Repr,
        access: Access,
        address_of: impl Fn(Reg<'a>) -> Reg<'a>,
    ) -> Parts<'a> {
        let zeros: Parts = repr.parts().map(|ty| self.e.constant(ty, 0)).collect();
        let result = self.spill(&zeros);
        let element = repr.held.element();
        self.for_active_lanes(mask, |lane| {
            let loaded = self.load_part(element, address_of(lane), access);
            let place = self.lane_address(result.start, element, lane);
            self.store(place, &[loaded], Access::aligned(self.e.bytes(element)));
        });
        self.load(result.start, repr, result.access)
    }

    fn store_active_lanes(
        &self,
        mask: Value,
        parts: &[Reg<'a>],
        access: Access,
        address_of: impl Fn(Reg<'a>) -> Reg<'a>,
    ) -> Parts<'a> {
        let values = self.spill(parts);
        let access = access.at_offset(self.e.bytes(values.ty.element()));
        self.for_active_lanes(mask, |lane| {
            self.store(address_of(lane), &[self.spilled_lane(values, lane)], access);
        });
        Parts::new()
    }

    /// Runs `body` on the number of each lane that is on, in order.
    fn for_active_lanes(&self, mask: Value, body: impl Fn(Reg<'a>)) {
        let e = self.e;
        let word = self.e.size_type();
        let repr = match self.repr(mask) {
            own if u32::from(own.part_lanes) <= word.bits() => own,
            own => Repr::mask(e, own.held.lanes, 32),
        };
        let masks = self.get(mask, repr);
        let chunks = masks.chunks((word.bits() / u32::from(repr.part_lanes)) as usize);
        for (first, masks) in (0..).step_by(word.bits() as usize).zip(chunks) {
            let bits = self.mask_bits(masks, word);
            let any = |bits| e.compare_imm(Comparison::Ne, bits, 0);
            let visit = |bits| {
                body(e.binary_imm(BinaryOp::Add, e.unary(UnaryOp::Ctz, bits), first));
                let rest = e.binary(And, bits, e.binary_imm(BinaryOp::Sub, bits, 1));
                (rest, any(rest))
            };
            e.if_else(any(bits), || smallvec![e.repeat(bits, visit)], Parts::new);
        }
    }
}
