//! What differs from one instruction set to the next.

mod amdgcn;
mod arm;
mod arm32;
pub mod hexagon;
mod nvptx;
mod r600;
mod x86;

use std::ffi::CStr;

use manylane_ir::{
    Access, AddressSpace, AtomicOp, BinaryOp, CastOp, Function, Module, Op, Ordering, PackedOp,
    Scope, Type, UnaryOp, Value,
};
use manylane_target::{Arch, Target};

use crate::llvm::{Atomicity, Attribute, Description, Val};
use crate::lower::{Reprs, Selector};
use crate::registers::{Emitter, Parts, Pick, Reg};

/// The passes for code that has been through our own optimizer and vectorizer. `instcombine` is not
/// among them: it would turn masks back into booleans.
const VECTOR_PASSES: [&CStr; 2] = [c"early-cse<memssa>,loop-mssa(licm),adce", c""];

/// A GPU's kernels have not been through our vectorizer, and have no masks to preserve.
const GPU_PASSES: [&CStr; 2] = [c"default<O2>", c"default<O1>"];

/// What a machine does with half-precision floats.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Halves {
    Nothing,
    /// It converts them to and from singles.
    Conversions,
    Arithmetic,
}

/// The memory accesses under a mask that are single instructions.
#[derive(Clone, Copy, Default)]
pub struct MaskedAccess {
    pub load: bool,
    pub store: bool,
    pub gather: bool,
    pub scatter: bool,
}

/// An instruction set. A method that returns an `Option` may offer a better way to do an operation,
/// and must if LLVM gets the usual way wrong.
pub trait Isa: Sync {
    fn describe(&self, target: &Target) -> Description;

    fn halves(&self, target: &Target) -> Halves;

    /// Gives a function that is being defined the attributes that this machine needs.
    fn prepare_function(&self, _: &Emitter, _function: Val) {}

    /// The alignment at which to keep the stack, if that is more than the ABI's.
    fn stack_alignment(&self, _: &Target) -> Option<u32> {
        None
    }

    /// Called when a function has been written, with about how many instructions it came to.
    fn finish_function(&self, _: &Emitter, _function: Val, _size: usize) {}

    fn address_space(&self, _: AddressSpace) -> u32 {
        0
    }

    /// Where variables are, if pointers are held in another space.
    fn storage_space(&self, space: AddressSpace) -> u32 {
        self.address_space(space)
    }

    /// Where a kernel's parameters point, if not where variables are.
    fn parameter_space(&self, space: AddressSpace) -> u32 {
        self.storage_space(space)
    }

    /// On a GPU, makes an entry point of a kernel's declaration.
    fn prepare_kernel(&self, _: &Emitter, _kernel: &Function, _declared: Val) {}

    /// On a GPU, an operation that concerns other work-items or the launch: a query, barrier,
    /// shuffle, ballot, `PointsInto` or `Native`. `None` means that the machine lacks it.
    fn work_item_op<'a>(&self, _: &Emitter<'a>, _: &Op, _: Type, _: &[Reg<'a>]) -> Option<Reg<'a>> {
        None
    }

    /// What takes over the translation of this function, and changes its `Reprs` to suit itself.
    fn selector(
        &self,
        _: &Emitter,
        _: &Module,
        _: &Function,
        _: &mut Reprs,
    ) -> Option<Box<dyn Selector>> {
        None
    }

    /// Words for an instruction that the machine has no way to carry out.
    fn lacks(&self, _: &Function, _inst: Value) -> Option<&'static str> {
        None
    }

    /// How many lanes make one part of a vector of this type.
    fn part_lanes(&self, e: &Emitter, ty: Type) -> u16 {
        (e.target.vector_bytes() * 8 / e.lane_bits(ty)) as u16
    }

    /// Whether a boolean vector is held as integers of all ones or all zeros.
    fn has_integer_masks(&self, target: &Target) -> bool;

    /// Whether the machine reorders nearby instructions itself, so that the order in which chains of
    /// them are interleaved matters more than the scheduler's own.
    fn keeps_interleaving(&self) -> bool {
        false
    }

    /// Whether no instruction finds the greater of two unsigned 64-bit integers or vectors of them.
    fn lacks_unsigned_max(&self, _: &Emitter, ty: Type) -> bool {
        ty.is_vector()
    }

    /// Whether LLVM's generic code finds the distance between two unsigned scalars.
    fn expands_scalar_distances(&self) -> bool {
        false
    }

    /// Whether LLVM for x86 must build a rotation of such vectors from shifts.
    fn lacks_rotation(&self, _: &Emitter, _: Type) -> bool {
        false
    }

    /// Whether LLVM narrows 64-bit vector products wrongly. See `registers/faults.rs`.
    fn narrows_long_products(&self) -> bool {
        false
    }

    /// As much of what an access promises as is worth relying on.
    fn trusted(&self, access: Access) -> Access {
        access
    }

    /// For a vector whose lane count is a power of two.
    fn masked_access(&self, _: &Emitter, _: Type) -> MaskedAccess {
        MaskedAccess::default()
    }

    /// On a CPU, a whole work-group is one thread.
    fn atomicity(&self, ordering: Ordering, scope: Scope) -> Atomicity {
        Atomicity { ordering, scope: if scope <= Scope::WorkGroup { "singlethread" } else { "" } }
    }

    /// Whether an atomic addition of singles takes subnormal numbers for zero.
    fn flushes_atomic_sums(&self) -> bool {
        false
    }

    /// Whether an atomic update costs many times what an atomic load does.
    fn locks_slowly(&self) -> bool {
        false
    }

    /// Whether LLVM keeps the ordering of this atomic access. If not, fences go around it.
    fn keeps_ordering(&self, _: &Target, _: AtomicOp) -> bool {
        true
    }

    /// Whether LLVM keeps this scope on an atomic update. If not, it becomes a loop of exchanges.
    fn keeps_scope(&self, _: Scope) -> bool {
        true
    }

    /// Has the last word on the assembly text or object that LLVM has written.
    fn amend(&self, output: Vec<u8>) -> Vec<u8> {
        output
    }

    fn unary<'a>(&self, _: &Emitter<'a>, _: UnaryOp, _: Reg<'a>) -> Option<Reg<'a>> {
        None
    }

    fn binary<'a>(&self, _: &Emitter<'a>, _: BinaryOp, _: Reg<'a>, _: Reg<'a>) -> Option<Reg<'a>> {
        None
    }

    fn packed_sum<'a>(
        &self,
        _: &Emitter<'a>,
        _: PackedOp,
        _packed: [Reg<'a>; 2],
        _sum: Reg<'a>,
    ) -> Option<Reg<'a>> {
        None
    }

    fn cast<'a>(&self, _: &Emitter<'a>, _: CastOp, _: Reg<'a>, _to: Type) -> Option<Reg<'a>> {
        None
    }

    /// See [`Emitter::convert`]. The result may be in parts of any size.
    fn convert<'a>(
        &self,
        _: &Emitter<'a>,
        _: CastOp,
        _: &[Reg<'a>],
        _element: Type,
    ) -> Option<Parts<'a>> {
        None
    }

    /// See [`Emitter::pick`]. There are two picks or more.
    fn pick<'a>(&self, _: &Emitter<'a>, _: &[Reg<'a>], _: &[Pick]) -> Option<Reg<'a>> {
        None
    }

    fn reduce<'a>(&self, _: &Emitter<'a>, _: BinaryOp, _: Reg<'a>) -> Option<Reg<'a>> {
        None
    }

    fn mask_bits<'a>(&self, _: &Emitter<'a>, _mask: Reg<'a>, _to: Type) -> Option<Reg<'a>> {
        None
    }

    /// Looks lanes up in a table of full registers. The indices are `i32`s, parted like the table,
    /// and count modulo its length.
    fn permute<'a>(
        &self,
        _: &Emitter<'a>,
        _table: &[Reg<'a>],
        _indices: &dyn Fn() -> Parts<'a>,
    ) -> Option<Parts<'a>> {
        None
    }
}

/// Turns LLVM's optimizations off, for a function so large that they would take too long.
fn compile_plainly(e: &Emitter, function: Val) {
    for flag in ["optnone", "noinline"] {
        e.llvm.add_attribute(function, None, Attribute::Flag(flag));
    }
}

/// `None` for a target that is written without LLVM.
pub fn of(target: &Target) -> Option<&'static dyn Isa> {
    Some(match target.arch {
        Arch::X86 => &x86::X86,
        Arch::Arm => &arm::Arm,
        Arch::Arm32 => &arm32::Arm32,
        Arch::Amdgcn => &amdgcn::Amdgcn,
        Arch::Nvptx => &nvptx::Nvptx,
        Arch::R600 => &r600::R600,
        Arch::Hexagon => &hexagon::Hexagon,
        Arch::Spirv => return None,
    })
}
