//! AMD's GCN, CDNA and RDNA GPUs, under the HSA calling convention (code object version 6).
//!
//! Local and private addresses take 32 bits there and start at 0, so neither could be the IR's
//! null. They are held as flat addresses, from which LLVM infers the narrow ones again.

use manylane_ir::{
    Access, AddressSpace, BinaryOp, Collective, Comparison, Function, Op, Ordering, ParamKind,
    Query, Scope, Type, UnaryOp, abi,
};
use manylane_target::Target;

use super::{GPU_PASSES, Halves, Isa};
use crate::llvm::{Atomicity, Attribute, Description, Val};
use crate::registers::{Emitter, Parts, Reg};

pub struct Amdgcn;

const KERNEL_CONVENTION: u32 = 91;

// Where the hidden arguments lie, after the kernel's own.
const WHOLE_GROUP_COUNTS: u32 = 0;
const GROUP_SIZES: u32 = 12;
const REMAINDERS: u32 = 18;
const GLOBAL_OFFSETS: u32 = 40;
const DIMENSIONS: u32 = 64;

fn hidden<'a>(e: &Emitter<'a>, ty: Type, array: u32, index: u8) -> Reg<'a> {
    let start = e.intrinsic("amdgcn.implicitarg.ptr", Type::ptr(AddressSpace::Constant), &[]);
    let place = e.ptr_add_imm(start, array + e.bytes(ty) * u32::from(index));
    let value = Reg::new(e.llvm.load(e.ty(ty), place.val, Access::aligned(e.bytes(ty))), ty);
    e.resize(value, Type::I64, false)
}

fn query<'a>(e: &Emitter<'a>, asked: Query, dimension: u8) -> Option<Reg<'a>> {
    use BinaryOp::{Add, Mul};
    let id = |of: &str| {
        let name = format!("amdgcn.{of}.id.{}", char::from(b'x' + dimension));
        e.resize(e.intrinsic(&name, Type::I32, &[]), Type::I64, false)
    };
    let whole_groups = || hidden(e, Type::I32, WHOLE_GROUP_COUNTS, dimension);
    let size = || hidden(e, Type::I16, GROUP_SIZES, dimension);
    let remainder = || hidden(e, Type::I16, REMAINDERS, dimension);
    let offset = || hidden(e, Type::I64, GLOBAL_OFFSETS, dimension);
    Some(match asked {
        Query::LocalId => id("workitem"),
        Query::GroupId => id("workgroup"),
        Query::GlobalId => {
            let first = e.binary(Add, e.binary(Mul, id("workgroup"), size()), offset());
            e.binary(Add, first, id("workitem"))
        }
        Query::GlobalSize => e.binary(Add, e.binary(Mul, whole_groups(), size()), remainder()),
        Query::LocalSize => {
            let is_whole = e.compare(Comparison::Ult, id("workgroup"), whole_groups());
            e.select(is_whole, size(), remainder())
        }
        Query::EnqueuedLocalSize => size(),
        Query::GroupCount => {
            e.binary(Add, whole_groups(), e.binary_imm(BinaryOp::Umin, remainder(), 1))
        }
        Query::GlobalOffset => offset(),
        Query::Dimensions => e.resize(hidden(e, Type::I16, DIMENSIONS, 0), Type::I32, false),
        _ => return None,
    })
}

impl Isa for Amdgcn {
    fn describe(&self, target: &Target) -> Description {
        Description {
            triple: c"amdgcn-amd-amdhsa",
            cpu: target.model.clone().unwrap_or_else(|| "gfx900".to_owned()),
            features: format!("+wavefrontsize{}", target.sub_group_size()),
            passes: GPU_PASSES,
            only_text: false,
        }
    }

    fn halves(&self, _: &Target) -> Halves {
        Halves::Arithmetic
    }

    fn address_space(&self, space: AddressSpace) -> u32 {
        match space {
            AddressSpace::Global => 1,
            AddressSpace::Constant => 4,
            _ => 0,
        }
    }

    fn storage_space(&self, space: AddressSpace) -> u32 {
        if space == AddressSpace::Local { 3 } else { self.address_space(space) }
    }

    fn has_integer_masks(&self, _: &Target) -> bool {
        false
    }

    fn lacks_unsigned_max(&self, _: &Emitter, _: Type) -> bool {
        true
    }

    fn atomicity(&self, ordering: Ordering, scope: Scope) -> Atomicity {
        let scope = match scope {
            Scope::WorkItem => "singlethread",
            Scope::SubGroup | Scope::Gang => "wavefront",
            Scope::WorkGroup => "workgroup",
            Scope::Device => "agent",
            Scope::System => "",
        };
        Atomicity { ordering, scope }
    }

    fn prepare_kernel(&self, e: &Emitter, kernel: &Function, declared: Val) {
        declared.set_convention(KERNEL_CONVENTION);
        let Some(interface) = &kernel.kernel else { return };
        if let Some([x, y, z]) = interface.required_group_size {
            let bounds = format!("{0},{0}", x * y * z);
            e.llvm.add_attribute(
                declared,
                None,
                Attribute::Text("amdgpu-flat-work-group-size", &bounds),
            );
            e.llvm.add_metadata(declared, "reqd_work_group_size", None, &[x, y, z]);
        }
        for (index, param) in interface.params.iter().enumerate() {
            let align = match param.kind {
                ParamKind::Aggregate { size, align } => {
                    let bytes = e.llvm.bytes_type(size.into());
                    e.llvm.add_attribute(declared, Some(index), Attribute::Type("byref", bytes));
                    align
                }
                // The runtime places the memory by this, and the kernel may keep any type there.
                ParamKind::Local => abi::BLOCK_ALIGN,
                _ => continue,
            };
            e.llvm.add_attribute(declared, Some(index), Attribute::Int("align", align.into()));
        }
    }

    fn unary<'a>(&self, e: &Emitter<'a>, op: UnaryOp, x: Reg<'a>) -> Option<Reg<'a>> {
        let name = match op {
            UnaryOp::RsqrtEstimate => "amdgcn.rsq",
            UnaryOp::RecipEstimate => "amdgcn.rcp",
            _ => return None,
        };
        let lanes = (0..x.lanes().into()).map(|lane| e.generic(name, &[e.extract(x, lane)]));
        Some(e.join(&lanes.collect::<Parts>()))
    }

    fn work_item_op<'a>(
        &self,
        e: &Emitter<'a>,
        op: &Op,
        ty: Type,
        args: &[Reg<'a>],
    ) -> Option<Reg<'a>> {
        Some(match *op {
            Op::Query(asked, dimension) => query(e, asked, dimension)?,
            Op::Barrier(scope) => {
                let name = if scope == Scope::WorkGroup { "s" } else { "wave" };
                e.llvm.fence(self.atomicity(Ordering::Release, scope));
                let barrier = e.intrinsic(&format!("amdgcn.{name}.barrier"), ty, &[]);
                e.llvm.fence(self.atomicity(Ordering::Acquire, scope));
                barrier
            }
            Op::Collective(Collective::Ballot, Scope::SubGroup) => {
                let wave = Type::int(e.target.sub_group_size());
                let votes = e.llvm.intrinsic("amdgcn.ballot", &[e.ty(wave)], &[args[0].val]);
                e.resize(Reg::new(votes, wave), ty, false)
            }
            Op::Collective(Collective::Shuffle, Scope::SubGroup) if ty == Type::I32 => {
                shuffle(e, args[0], args[1])?
            }
            Op::PointsInto(AddressSpace::Local) => e.intrinsic("amdgcn.is.shared", ty, args),
            Op::PointsInto(AddressSpace::Private) => e.intrinsic("amdgcn.is.private", ty, args),
            Op::PointsInto(AddressSpace::Global) => {
                let tests =
                    ["amdgcn.is.shared", "amdgcn.is.private"].map(|t| e.intrinsic(t, ty, args));
                e.unary(UnaryOp::Not, e.binary(BinaryOp::Or, tests[0], tests[1]))
            }
            _ => return None,
        })
    }
}

fn shuffle<'a>(e: &Emitter<'a>, x: Reg<'a>, lane: Reg<'a>) -> Option<Reg<'a>> {
    // The instruction came with the third generation.
    if matches!(e.target.model.as_deref(), Some("gfx600" | "gfx700")) {
        return None;
    }
    Some(e.intrinsic("amdgcn.ds.bpermute", x.ty, &[e.binary_imm(BinaryOp::Shl, lane, 2), x]))
}
