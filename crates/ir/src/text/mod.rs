//! The text form of the IR.
//!
//! `Display` on a [`Module`](crate::Module) or [`Function`](crate::Function) prints it and
//! `FromStr` on a module reads it. `{}` numbers values and blocks afresh and leaves out spans, so
//! that it suits expected text. `{:#}` keeps the numbers that the tables use, and the spans.
//!
//! ```
//! let module: manylane_ir::Module = r#"
//!     address_bits 64                  // The default.
//!     global @table constant size 8 align 4 = "01000000"
//!
//!     export kernel fn @scale(data: ptr.global {align 16 distinct}, count: i64) {
//!         slot0: size 16 align 4
//!     start:
//!         id = global_id.0             // A type that the operands settle may be left out.
//!         inside = ult id, count
//!         branch inside, body(id), done
//!     body(index: i64):
//!         offset = shl index, i64 4    // Constants stand in place, after their type.
//!         address = ptr_add data, offset
//!         x: f32x4 = load.16 address   // The number is the alignment.
//!         y = fmul x, f32x4 [1.0, 2.0, 3.0, 4.0]
//!         store.16 address, y
//!         jump done
//!     done:
//!         return
//!     }
//! "#.parse().unwrap();
//! assert!(module.to_string().contains("v7: f32x4 = load.16 v6"));
//! ```
//!
//! | What | Spelling |
//! |---|---|
//! | Types | `bool`, `i8` … `f64`, `i32x4`, `ptr.global`, `ptrx8.global` |
//! | Constants | `true`, `i32 -1`, `f32 0.5`, `f32 0x7fc00000`, `boolx2 [1, 0]`, `i8 undef` |
//! | Most operations | The variant in snake case: `add`, `slt`, `zext`, `ptr_add`, `dimensions` |
//! | Memory | `load.4`, `gather.4.volatile`, `atomic.add.relaxed.device`, `fence.seq_cst.device` |
//! | Vectors | `shuffle [0, 4] a, b`, `reduce.add v` |
//! | Addresses, calls | `slot_address slot0`, `global_address @g`, `call @f a, b`, `call_lanes.8 @f n` |
//! | Work-items | `local_id.1`, `barrier.work_group`, `sub_group.scan_inclusive.add x`, `image.width i` |
//! | Terminators | `jump b(x)`, `branch c, b1, b2`, `switch x, 1: b1, 2: b2(y), b3`, `return x`, `unreachable` |
//! | Before `fn` | `export`, `import`, `link_once`, `inline`, `noinline`, `kernel` |
//! | After a signature | `-> i32`, `group_size [8, 8, 1]`, `sub_group_size 8`, `sub_group_count 2`, `uniform_groups`, `waives_progress`, `flushes_denormals`, `attributes "…"` |
//! | On a parameter | `align 16`, `distinct`, `near`, `size 64` |
//! | On a kernel's parameter | `name "a"`, `type "int*"`, `const`, `volatile`, `restrict`, `sampler`, `aggregate 12 4`, `image2d read_only` |
//! | On a block | `b1 cold:`, `b2(x: i32) unroll 4:`, `unroll never`, `unroll fully` |
//! | Relocations | `global @p global size 8 align 8 [0: @target 4]` |
//! | Spans | `!0:12:5` ends a line; `file "a.cl"` names the next file |

mod lex;
mod mnemonic;
mod parse;
mod print;

pub use lex::ParseError;
pub(crate) use print::Printer;

use crate::{AddressSpace, ParamKind, Type};

/// The kind that a kernel's parameter has unless its text names another.
fn plain_param_kind(ty: Type) -> ParamKind {
    match ty.space() {
        Some(AddressSpace::Local) => ParamKind::Local,
        Some(space) => ParamKind::Buffer(space),
        None => ParamKind::Value { size: ty.bytes(64).next_power_of_two() },
    }
}
