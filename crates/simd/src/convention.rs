//! How a gang calls the vector code of a function.
//!
//! What is uniform or strided is passed in parameters, so that the callee's accesses are as cheap as
//! if it had been inlined. The mask, the other arguments and the results lie in a *frame* on the
//! caller's stack, each component as a *column* with an element for each work-item.

use manylane_ir::{
    AddressSpace, Args, BinaryOp, Builder, Comparison, Function, Op, PointerFacts, Query, Type,
    Value,
};

use crate::analysis::{Shape, Step};
use crate::edit::{bind_private_memory, item_number};
use crate::gang::Setting;
use crate::{Gang, Remark};

/// That of the frame, and of each column in it.
pub const FRAME_ALIGN: u32 = 64;

/// With steps of at most so many bytes, a work-item that is off stays within the margin of a near
/// object.
const SHORT_STEP: u64 = 1 << 16;

/// How an argument reaches the callee.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Passing {
    /// As its first work-item's value, and then each step that is not a constant. So many low bits
    /// are zero in the first lane of each row.
    Stepped {
        lanes: Step,
        rows: Step,
        zeros: u32,
    },
    InColumns,
    /// It does not: the callee stores a result of this type through the parameter.
    Result(Type),
}

impl Passing {
    pub fn of(shape: Shape, gang: Gang) -> Passing {
        if shape.lanes == Step::Varying || shape.rows == Step::Varying {
            return Passing::InColumns;
        }
        // Any other count would only make more versions of the callee.
        let zeros = shape.counting_bits(gang.lanes).unwrap_or(0).min(7);
        Passing::Stepped { lanes: shape.lanes, rows: shape.rows, zeros }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Convention {
    pub gang: Gang,
    pub is_masked: bool,
    pub args: Vec<Passing>,
}

/// Hands out a frame's columns. Both sides ask in one order: mask, arguments, results.
pub struct Columns {
    items: u32,
    address_bits: u32,
    pub bytes: u32,
}

impl Columns {
    pub fn new(items: u32, setting: &Setting) -> Columns {
        Columns { items, address_bits: setting.module.address_bits, bytes: 0 }
    }

    pub fn element_bytes(&self, ty: Type) -> u32 {
        ty.stored().element().bytes(self.address_bits)
    }

    /// The address of the next column, for one component of `ty`.
    pub fn next(&mut self, b: &mut Builder, frame: Value, ty: Type) -> Value {
        let start = self.bytes;
        self.bytes += (self.items * self.element_bytes(ty)).next_multiple_of(FRAME_ALIGN);
        b.ptr_add_imm(frame, start.into())
    }

    /// The address of an element of the next column.
    fn next_at(&mut self, b: &mut Builder, frame: Value, ty: Type, item: Value) -> Value {
        let column = self.next(b, frame, ty);
        let offset = b.binary_imm(BinaryOp::Mul, item, self.element_bytes(ty).into());
        b.ptr_add(column, offset)
    }
}

impl Convention {
    /// One that suits more calls. Pointers keep their steps, on which the most depends.
    pub fn generalized(mut self, callee: &Function) -> Convention {
        let params = self.args.iter_mut().zip(callee.params());
        params
            .filter(|&(_, &it)| !callee.ty(it).is_ptr())
            .for_each(|(it, _)| *it = Passing::InColumns);
        Convention { is_masked: true, ..self }
    }

    /// The vector code for `callee`. Its first parameter is the frame.
    pub fn vectorize(&self, callee: &Function, setting: &Setting) -> (Function, Vec<Remark>) {
        let mut function = self.wrap(callee, setting);
        bind_private_memory(&mut function, self.gang);
        setting.promote_slots(&mut function);
        setting.simplify_addresses(&mut function);
        setting.vectorize(function, self.gang)
    }

    /// What is known of the first work-item's pointer, given `facts` of those that are on.
    fn facts_of_first(&self, facts: PointerFacts, steps: [Step; 2], zeros: u32) -> PointerFacts {
        if steps == [Step::UNIFORM; 2] {
            return facts;
        }
        let is_short = |step| matches!(step, Step::By(bytes) if bytes.unsigned_abs() <= SHORT_STEP);
        let near = facts.near && (!self.is_masked || steps.into_iter().all(is_short));
        PointerFacts { align_log2: zeros as u8, near, ..PointerFacts::default() }
    }

    /// One work-item's code, which takes its arguments and leaves its results by this convention.
    fn wrap(&self, callee: &Function, setting: &Setting) -> Function {
        let address_bits = setting.module.address_bits;
        let frame_type = Type::ptr(AddressSpace::Private);
        let mut function = Function::new(callee.name.clone(), &[frame_type], Type::VOID);
        function.span = callee.span;
        let frame = function.params()[0];
        let [work, done] = function.add_blocks();
        let mut b = Builder::new(&mut function, Function::ENTRY);
        let mut columns = Columns::new(self.gang.items(), setting);
        let item = item_number(&mut b, self.gang);
        let mut load = |b: &mut Builder, ty: Type| {
            let address = columns.next_at(b, frame, ty, item);
            b.load_any(ty.element(), address, address_bits)
        };
        let is_on = match self.is_masked {
            true => {
                let mask = load(&mut b, Type::I32);
                b.compare_imm(Comparison::Slt, mask, 0)
            }
            false => b.int(Type::BOOL, 1),
        };

        // Results wait in slots until all work-items are on again, and can be stored without a mask.
        let mut results: Vec<(Type, Value)> = Vec::new();
        let mut add_result = |b: &mut Builder, ty: Type| {
            let slot = b.add_slot(ty.stored().bytes(address_bits), 8);
            results.push((ty, slot));
            slot
        };
        let arg = |(&passing, &param): (&Passing, &Value)| match passing {
            Passing::Stepped { lanes, rows, zeros } => {
                let first = b.function.add_param(Function::ENTRY, callee.ty(param));
                if callee.ty(param).is_ptr() {
                    b.function.pointer_facts[first] =
                        self.facts_of_first(callee.pointer_facts[param], [lanes, rows], zeros);
                }
                stepped(&mut b, first, [lanes, rows], zeros, setting)
            }
            Passing::InColumns => {
                let ty = callee.ty(param);
                let components: Args = (0..ty.lanes).map(|_| load(&mut b, ty)).collect();
                b.concat(&components)
            }
            Passing::Result(ty) => add_result(&mut b, ty),
        };
        let args: Args = self.args.iter().zip(callee.params()).map(arg).collect();
        let returned = (callee.result != Type::VOID).then(|| add_result(&mut b, callee.result));
        b.branch(is_on, work, done);

        b.block = work;
        let result = setting.append(&mut b, callee, &args);
        returned.inspect(|&slot| b.store_any(slot, result, address_bits));
        b.jump(done, &[]);

        b.block = done;
        for (ty, slot) in results {
            let value = b.load_any(ty, slot, address_bits);
            for index in 0..ty.lanes {
                let component = b.extract(value, index);
                let address = columns.next_at(&mut b, frame, ty, item);
                b.store_any(address, component, address_bits);
            }
        }
        b.ret(None);
        let align_log2 = FRAME_ALIGN.ilog2() as u8;
        function.pointer_facts[frame] =
            PointerFacts { align_log2, near: true, ..PointerFacts::default() };
        function
    }
}

/// This work-item's value of an argument that is [`Passing::Stepped`].
fn stepped(
    b: &mut Builder,
    first: Value,
    steps: [Step; 2],
    zeros: u32,
    setting: &Setting,
) -> Value {
    let ty = b.ty(first);
    let step_type = if ty.is_ptr() { setting.module.size_type() } else { ty };
    let is_near = b.function.pointer_facts[first].near;
    let mut value = first;
    if ty.is_int() && zeros > 0 {
        value = b.binary_imm(BinaryOp::And, value, -1 << zeros);
    }
    for (axis, step) in (0..).zip(steps).filter(|(_, step)| !step.is_uniform()) {
        let step = match step {
            // Only a 32-bit offset is seen to have a step along rows.
            Step::By(step) if is_near && step.unsigned_abs() <= SHORT_STEP => {
                b.int(Type::I32, step)
            }
            Step::By(step) => b.int(step_type, step),
            _ => b.function.add_param(Function::ENTRY, step_type),
        };
        let place = b.emit(Op::Query(Query::Lane, axis), Type::I32, &[]);
        let place = b.resize(place, b.ty(step), false);
        let distance = b.binary(BinaryOp::Mul, place, step);
        value = if ty.is_ptr() {
            b.ptr_add(value, distance)
        } else {
            b.binary(BinaryOp::Add, value, distance)
        };
    }
    value
}
