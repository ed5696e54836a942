//! The place where an instruction set may take over the translation of a function.

use manylane_ir::{Access, Value};

use super::function::Lowering;
use super::repr::Repr;
use crate::registers::Parts;

/// Selects machine instructions that stand for several of the IR's. [`Isa`](crate::isa::Isa) sees
/// only one register at a time, but this knows a whole function.
pub trait Selector {
    /// `None` leaves the instruction to the usual lowering.
    fn instruction<'a>(&self, _: &Lowering<'a, '_>, _: Value, _: Repr) -> Option<Parts<'a>>;

    /// An access through `address`, with any more that is known of it.
    fn improve(&self, _address: Value, access: Access) -> Access {
        access
    }

    /// A value as `repr` holds it, where either has a [`LaneOrder`](super::repr::LaneOrder) that
    /// this selector chose.
    fn reorder<'a>(&self, _: &Lowering<'a, '_>, _: Value, _: Repr) -> Parts<'a> {
        unreachable!("this selector keeps lanes in order")
    }
}
