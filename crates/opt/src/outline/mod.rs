//! Outlining: cuts a large function into *parts* of bounded size, each a function of its own.
//!
//! ```text
//! fn f() { a; b; c }    =>    fn f() { next = 0; while (next != EXIT) next = part[next](cells) }
//! ```
//!
//! The time of a code generator grows faster than the size of a function, whatever its shape. A
//! part may be any set of blocks, and it returns the number of the entry by which to go on. Values
//! pass between parts through *cells* on the caller's stack: each is stored where it is defined,
//! and loaded where it is used.

mod partition;
mod write;

use manylane_ir::{EntityRef, FuncId, Module};

use self::partition::{Partition, Scales};

/// How large functions may be, in about machine instructions.
#[derive(Clone, Copy, Debug)]
pub struct PartSizes {
    /// A function of up to this size stays whole.
    pub whole: u32,
    /// So does a loop.
    pub whole_loop: u32,
    /// Other code is cut into parts of this size.
    pub part: u32,
}

/// Cuts each function that is too large for a machine whose registers have `vector_bytes`. No
/// function may hold a query, barrier or collective.
pub fn outline_large_functions(module: &mut Module, sizes: PartSizes, vector_bytes: u32) {
    let scales = Scales { address_bits: module.address_bits, vector_bytes, sizes };
    for id in module.functions.keys() {
        let first_part = FuncId::new(module.functions.len());
        let function = &mut module.functions[id];
        if !scales.is_too_large(function) {
            continue;
        }
        let partition = Partition::new(function, scales);
        let parts = write::replace_by_parts(function, &partition, first_part, scales);
        module.functions.extend(parts);
    }
}
