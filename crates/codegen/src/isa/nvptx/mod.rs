//! NVIDIA's GPUs, as PTX.
//!
//! Every pointer is held as a generic address, from which LLVM infers the narrow ones again. A
//! work-group is a block, a sub-group is a warp, and the launch has no offset.

mod errata;
mod extrema;

use std::ffi::CStr;

use manylane_analysis::Provenance;
use manylane_ir::{
    AddressSpace, AtomicOp, BinaryOp, Collective, Comparison, Function, Module, Op, Ordering,
    PackedOp, ParamKind, Query, Scope, Type, UnaryOp,
};
use manylane_target::Target;

use super::{Halves, Isa};
use crate::llvm::{Atomicity, Attribute, Description, Val};
use crate::lower::{Reprs, Selector};
use crate::registers::{Emitter, Parts, Reg};

pub struct Nvptx;

const KERNEL_CONVENTION: u32 = 71;
const MAX_GROUP_SIZE: u32 = 1024;

/// The first model with scoped memory orders. The driver compiles its PTX for every later one.
const DEFAULT_MODEL: &str = "sm_70";

/// NVIDIA's assembler optimizes too. LLVM's vectorizers would only get in the way of its pass that
/// joins neighbouring accesses.
const PASSES: &CStr = c"function(sroa,bdce,instcombine<no-verify-fixpoint>,simplifycfg<no-speculate-blocks>,early-cse<memssa>,loop-mssa(loop-rotate,licm),simplifycfg<no-speculate-blocks>,adce),cgscc(function-attrs)";

/// LLVM's strength reduction takes time quadratic in the accesses through one pointer. NVIDIA's
/// assembler still optimizes a larger function.
const MOST_OPTIMIZED: usize = 10_000;

fn query<'a>(e: &Emitter<'a>, asked: Query, dimension: u8) -> Option<Reg<'a>> {
    use BinaryOp::{Add, Mul};
    let along = |register: &str, axis: u8| {
        let name = format!("nvvm.read.ptx.sreg.{register}.{}", char::from(b'x' + axis));
        e.resize(e.intrinsic(&name, Type::I32, &[]), Type::I64, false)
    };
    let read = |register| along(register, dimension);
    Some(match asked {
        Query::LocalId => read("tid"),
        Query::GroupId => read("ctaid"),
        Query::LocalSize | Query::EnqueuedLocalSize => read("ntid"),
        Query::GroupCount => read("nctaid"),
        Query::GlobalId => e.binary(Add, e.binary(Mul, read("ctaid"), read("ntid")), read("tid")),
        Query::GlobalSize => e.binary(Mul, read("nctaid"), read("ntid")),
        Query::GlobalOffset => e.int(Type::I64, 0),
        // A grid has three, so this counts up to the last that is longer than 1.
        Query::Dimensions => (1..3).fold(e.int(Type::I32, 1), |so_far, axis| {
            let size = e.binary(Mul, along("nctaid", axis), along("ntid", axis));
            let is_flat = e.compare_imm(Comparison::Eq, size, 1);
            e.select(is_flat, so_far, e.int(Type::I32, i64::from(axis) + 1))
        }),
        _ => return None,
    })
}

/// Applies an instruction that the built-in library names to each lane.
fn native<'a>(e: &Emitter<'a>, name: &str, args: &[Reg<'a>]) -> Reg<'a> {
    let name = name.trim_start_matches("pure.");
    let lane = |lane| {
        let args: Parts = args.iter().map(|&arg| e.extract(arg, lane)).collect();
        match name.ends_with(".f") {
            true => e.intrinsic(name, Type::F32, &args),
            false => e.generic(name, &args),
        }
    };
    e.join(&(0..args[0].lanes().into()).map(lane).collect::<Parts>())
}

/// An instruction on three words that LLVM has no name for.
fn assembly<'a>(e: &Emitter<'a>, opcode: &str, args: [Reg<'a>; 3]) -> Reg<'a> {
    let text = format!("{opcode} $0, $1, $2, $3;");
    args[0].like(e.llvm.pure_assembly(&text, "=r,r,r,r", e.ty(Type::I32), &args.map(|it| it.val)))
}

impl Isa for Nvptx {
    fn describe(&self, target: &Target) -> Description {
        let cpu = target.model.clone().unwrap_or_else(|| DEFAULT_MODEL.to_owned());
        // PTX 8.1 lifts the bound of 4 KiB on parameters. LLVM raises it as far as later models need.
        let is_recent = cpu.len() > DEFAULT_MODEL.len();
        let features = if is_recent { "" } else { "+ptx81" }.to_owned();
        Description {
            triple: c"nvptx64-nvidia-cuda",
            cpu,
            features,
            passes: [PASSES; 2],
            only_text: true,
        }
    }

    fn finish_function(&self, e: &Emitter, function: Val, size: usize) {
        if size > MOST_OPTIMIZED {
            super::compile_plainly(e, function);
        }
    }

    fn halves(&self, _: &Target) -> Halves {
        Halves::Arithmetic
    }

    fn storage_space(&self, space: AddressSpace) -> u32 {
        match space {
            AddressSpace::Global | AddressSpace::Constant => 1,
            AddressSpace::Local => 3,
            _ => 0,
        }
    }

    fn parameter_space(&self, _: AddressSpace) -> u32 {
        0
    }

    fn has_integer_masks(&self, _: &Target) -> bool {
        false
    }

    fn atomicity(&self, ordering: Ordering, scope: Scope) -> Atomicity {
        let scope = match scope {
            Scope::System => "",
            Scope::Device => "device",
            _ => "block",
        };
        Atomicity { ordering, scope }
    }

    /// LLVM 22 writes each update as a relaxed one, and has no ordered access before Volta.
    fn keeps_ordering(&self, target: &Target, op: AtomicOp) -> bool {
        let generation = target.model.as_deref().and_then(|model| model[3..].parse().ok());
        generation.unwrap_or(70) >= 70 && !matches!(op, AtomicOp::Exchange | AtomicOp::Update(_))
    }

    /// LLVM 22 gives each update the scope of the device.
    fn keeps_scope(&self, scope: Scope) -> bool {
        scope <= Scope::Device
    }

    fn flushes_atomic_sums(&self) -> bool {
        true
    }

    fn amend(&self, text: Vec<u8>) -> Vec<u8> {
        errata::work_around(&String::from_utf8_lossy(&text)).into_bytes()
    }

    fn prepare_kernel(&self, e: &Emitter, kernel: &Function, declared: Val) {
        declared.set_convention(KERNEL_CONVENTION);
        let Some(interface) = &kernel.kernel else { return };
        // This makes the assembler leave enough registers for so many threads.
        let threads =
            interface.required_group_size.map_or(MAX_GROUP_SIZE, |size| size.iter().product());
        e.llvm.add_attribute(declared, None, Attribute::Text("nvvm.maxntid", &threads.to_string()));
        // These are then read through the non-coherent cache, and their loads may pass barriers.
        let unchanging = Provenance::new(kernel).unchanging_params(kernel);
        for (index, param) in interface.params.iter().enumerate() {
            if unchanging.contains(&kernel.params()[index]) {
                for flag in ["noalias", "readonly"] {
                    e.llvm.add_attribute(declared, Some(index), Attribute::Flag(flag));
                }
            }
            let (size, align) = match param.kind {
                ParamKind::Aggregate { size, align } => (size.max(1), align),
                ParamKind::Image(..) => (size_of::<manylane_ir::abi::ImageDescriptor>() as u32, 8),
                _ => continue,
            };
            let attributes = [
                Attribute::Type("byval", e.llvm.bytes_type(size.into())),
                Attribute::Int("align", align.into()),
                // The kernel only reads it, so each thread needs no copy.
                Attribute::Text("nvvm.grid_constant", ""),
            ];
            attributes
                .into_iter()
                .for_each(|attribute| e.llvm.add_attribute(declared, Some(index), attribute));
        }
    }

    fn unary<'a>(&self, e: &Emitter<'a>, op: UnaryOp, x: Reg<'a>) -> Option<Reg<'a>> {
        let name = match op {
            UnaryOp::RsqrtEstimate => "nvvm.rsqrt.approx.ftz.f",
            UnaryOp::RecipEstimate => "nvvm.rcp.approx.ftz.f",
            _ => return None,
        };
        Some(native(e, name, &[x]))
    }

    fn binary<'a>(&self, e: &Emitter<'a>, op: BinaryOp, x: Reg<'a>, y: Reg<'a>) -> Option<Reg<'a>> {
        let distance = |name| e.intrinsic(name, Type::I32, &[x, y, e.int(Type::I32, 0)]);
        match (op, x.ty) {
            (BinaryOp::SabsDiff, Type::I32) => Some(distance("nvvm.sad.i")),
            (BinaryOp::UabsDiff, Type::I32) => Some(distance("nvvm.sad.ui")),
            _ => extrema::exact(e, op, x, y),
        }
    }

    fn selector(
        &self,
        _: &Emitter,
        _: &Module,
        function: &Function,
        _: &mut Reprs,
    ) -> Option<Box<dyn Selector>> {
        Some(Box::new(extrema::Extrema::of(function)))
    }

    fn packed_sum<'a>(
        &self,
        e: &Emitter<'a>,
        op: PackedOp,
        [x, y]: [Reg<'a>; 2],
        sum: Reg<'a>,
    ) -> Option<Reg<'a>> {
        let dot =
            |signs, x, y| e.intrinsic(&format!("nvvm.idp4a.{signs}"), Type::I32, &[x, y, sum]);
        Some(match op {
            _ if sum.ty != Type::I32 => return None,
            PackedOp::AbsDiff => assembly(e, "vabsdiff4.u32.u32.u32.add", [x, y, sum]),
            PackedOp::SquaredDiff => {
                let distances = assembly(e, "vabsdiff4.u32.u32.u32", [x, y, e.int(Type::I32, 0)]);
                dot("u.u", distances, distances)
            }
            PackedOp::UnsignedDot => dot("u.u", x, y),
            PackedOp::SignedDot => dot("s.s", x, y),
            PackedOp::MixedDot | PackedOp::SmallDot => dot("u.s", x, y),
            PackedOp::ShortDot => return None,
        })
    }

    fn work_item_op<'a>(
        &self,
        e: &Emitter<'a>,
        op: &Op,
        ty: Type,
        args: &[Reg<'a>],
    ) -> Option<Reg<'a>> {
        let present = || e.intrinsic("nvvm.activemask", Type::I32, &[]);
        let int = |value| e.int(Type::I32, value);
        Some(match *op {
            Op::Query(asked, dimension) => query(e, asked, dimension)?,
            Op::Barrier(Scope::WorkGroup) => {
                e.intrinsic("nvvm.barrier.cta.sync.aligned.all", ty, &[int(0)])
            }
            Op::Barrier(_) => e.intrinsic("nvvm.bar.warp.sync", ty, &[int(-1)]),
            Op::Collective(Collective::Ballot, Scope::SubGroup) => e.resize(
                e.intrinsic("nvvm.vote.ballot.sync", Type::I32, &[present(), args[0]]),
                ty,
                false,
            ),
            Op::Collective(Collective::Shuffle, Scope::SubGroup) if ty == Type::I32 => {
                e.intrinsic("nvvm.shfl.sync.idx.i32", ty, &[present(), args[0], args[1], int(31)])
            }
            Op::Native(ref name) => native(e, name, args),
            Op::PointsInto(AddressSpace::Global) => e.intrinsic("nvvm.isspacep.global", ty, args),
            Op::PointsInto(AddressSpace::Local) => e.intrinsic("nvvm.isspacep.shared", ty, args),
            Op::PointsInto(AddressSpace::Private) => e.intrinsic("nvvm.isspacep.local", ty, args),
            _ => return None,
        })
    }
}
