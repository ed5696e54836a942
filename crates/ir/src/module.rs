//! Modules, globals and the interfaces of kernels.

use std::sync::Arc;

use cranelift_entity::{PrimaryMap, entity_impl};
use strum::{Display, EnumString};

use crate::debug::DebugInfo;
use crate::{AddressSpace, Function, Op, Type};

/// A function of a module.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct FuncId(u32);
entity_impl!(FuncId, "fn");

/// A variable that outlives any call.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Global(u32);
entity_impl!(Global, "global");

/// A place in the user's source. Code from the built-in library has none until it is inlined,
/// when it takes the call's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Span {
    /// An index into [`Module::files`].
    pub file: u16,
    /// From 1; 0 means no place.
    pub line: u32,
    pub column: u16,
}

impl Span {
    pub const NONE: Span = Span { file: 0, line: 0, column: 0 };

    /// This place, or `other` if there is none.
    pub fn or(self, other: Span) -> Span {
        if self.line == 0 { other } else { self }
    }
}

/// A translation unit or a linked program.
#[derive(Clone, Debug)]
pub struct Module {
    /// The width of a pointer: 32 or 64.
    pub address_bits: u32,
    pub functions: PrimaryMap<FuncId, Function>,
    pub globals: PrimaryMap<Global, GlobalData>,
    /// The names of the source files that spans refer to.
    pub files: Vec<String>,
    /// Present if the machine code is to have line tables.
    pub debug: Option<Arc<DebugInfo>>,
}

impl Module {
    pub fn new(address_bits: u32) -> Module {
        let functions = PrimaryMap::new();
        let globals = PrimaryMap::new();
        Module { address_bits, functions, globals, files: Vec::new(), debug: None }
    }

    /// A module with no code, whose spans and stops mean what this one's do.
    pub fn with_same_source(&self) -> Module {
        Module {
            files: self.files.clone(),
            debug: self.debug.clone(),
            ..Module::new(self.address_bits)
        }
    }

    /// Whether it has been built for a debugger to step through: see [`debug`](crate::debug).
    pub fn has_stops(&self) -> bool {
        self.debug.as_ref().is_some_and(|debug| !debug.stops.is_empty())
    }

    /// The integer type as wide as a pointer.
    pub fn size_type(&self) -> Type {
        Type::int(self.address_bits)
    }

    /// The kernels that are defined here, in source order.
    pub fn kernels(&self) -> impl Iterator<Item = (FuncId, &Function, &Kernel)> {
        let defined = self.functions.iter().filter(|(_, function)| !function.imported);
        defined.filter_map(|(id, function)| Some((id, function, function.kernel.as_ref()?)))
    }

    /// Whether the code could tell one local size from another.
    pub fn observes_groups(&self) -> bool {
        use crate::Query::*;
        let asks = |op: &Op| {
            matches!(
                op,
                Op::Query(LocalId | GroupId | LocalSize | EnqueuedLocalSize | GroupCount, _)
            )
        };
        let mut params = self.kernels().flat_map(|(_, _, kernel)| &kernel.params);
        let mut ops = self
            .functions
            .values()
            .flat_map(|function| function.instructions().map(|value| &function[value].op));
        params.any(|param| param.kind == ParamKind::Local)
            || self.globals.values().any(|global| global.space == AddressSpace::Local)
            || ops.any(|op| op.is_convergent() || asks(op))
    }

    pub fn find_function(&self, name: &str) -> Option<FuncId> {
        self.functions.iter().find(|(_, function)| function.name == name).map(|(id, _)| id)
    }
}

/// The definition of a [`Global`].
#[derive(Clone, Debug, PartialEq)]
pub struct GlobalData {
    pub name: String,
    /// `Constant` and `Global` variables exist once a program, and `Local` ones once a work-group.
    pub space: AddressSpace,
    pub size: u64,
    pub align: u32,
    /// The first bytes; the rest are zero. Empty for local memory.
    pub initial: Vec<u8>,
    pub relocations: Vec<Relocation>,
    /// Whether other modules see the name.
    pub exported: bool,
    /// Whether the definition is in another module.
    pub imported: bool,
    /// Whether other modules may define it too, all alike. The linker keeps one definition.
    pub link_once: bool,
}

impl GlobalData {
    /// A variable that starts as zeros, and that no other module sees.
    pub fn new(name: impl Into<String>, space: AddressSpace, size: u64, align: u32) -> GlobalData {
        GlobalData {
            name: name.into(),
            space,
            size,
            align,
            initial: Vec::new(),
            relocations: Vec::new(),
            exported: false,
            imported: false,
            link_once: false,
        }
    }
}

/// A pointer within a global's initial bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Relocation {
    pub offset: u64,
    pub target: Global,
    pub addend: i64,
}

/// What the host needs to know of a kernel.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Kernel {
    /// One for each parameter of the function.
    pub params: Vec<KernelParam>,
    pub required_group_size: Option<[u32; 3]>,
    /// The work-items in a sub-group, where that is not left to the device.
    pub required_sub_group_size: Option<u32>,
    /// The sub-groups that each work-group must have.
    pub required_sub_group_count: Option<u32>,
    /// The attributes as `CL_KERNEL_ATTRIBUTES` reports them.
    pub attributes: String,
    /// Whether the local size must divide the global size.
    pub uniform_groups: bool,
    /// Whether a device may take denormal floats for zero while the kernel runs.
    pub flushes_denormals: bool,
    /// Whether the program has said that no sub-group waits for another.
    pub waives_progress: bool,
}

/// One parameter of a kernel.
#[derive(Clone, Debug, PartialEq)]
pub struct KernelParam {
    pub name: String,
    pub kind: ParamKind,
    /// The type as `CL_KERNEL_ARG_TYPE_NAME` reports it.
    pub type_name: String,
    /// This and the next qualify what a pointer points to.
    pub is_const: bool,
    pub is_volatile: bool,
    pub is_restrict: bool,
}

/// What the host passes for a parameter, and what the function receives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ParamKind {
    /// A scalar or vector of `size` bytes. (Three lanes take the room of four.)
    Value { size: u32 },
    /// A struct or union. The function receives a constant pointer to it, and copies what it
    /// wants to change.
    Aggregate { size: u32, align: u32 },
    /// A pointer into global or constant memory.
    Buffer(AddressSpace),
    /// A pointer to local memory of a size that the host chooses.
    Local,
    /// A constant pointer that only [`Op::Image`](crate::Op::Image) looks into.
    Image(ImageKind, ImageAccess),
    /// An `i32` made of the bits in [`abi::sampler`](crate::abi::sampler).
    Sampler,
}

/// The shape of an image.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum ImageKind {
    Image1d,
    Image1dBuffer,
    Image1dArray,
    Image2d,
    Image2dArray,
    Image3d,
    /// A 2D image whose pixels are one float each.
    Image2dDepth,
    Image2dArrayDepth,
}

impl ImageKind {
    /// The kind that has the same dimensions, and holds colours.
    pub fn without_depth(self) -> ImageKind {
        match self {
            ImageKind::Image2dDepth => ImageKind::Image2d,
            ImageKind::Image2dArrayDepth => ImageKind::Image2dArray,
            other => other,
        }
    }

    pub fn is_depth(self) -> bool {
        self != self.without_depth()
    }
}

/// What a kernel may do with an image.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum ImageAccess {
    ReadOnly,
    WriteOnly,
    ReadWrite,
}
