//! A kernel as one launch runs it.

use manylane_analysis::{Footprint, Footprints};
use manylane_ir::abi::Tile;
use manylane_ir::cfg::reverse_postorder;
use manylane_ir::{
    AddressSpace, BinaryOp, Builder, EntityRef, FuncId, Function, ImageField, LaunchFacts, Module,
    Op, ParamKind, Query, Type,
};
use manylane_opt::{self as opt, Context, Options, Replacements};

use crate::{Obstacle, loops};

/// A kernel with more instructions, once all is inlined, takes too long to study.
const MOST_INSTRUCTIONS: usize = 12_000;

/// A kernel with the sizes and constant arguments of a launch written into it. It has the same
/// parameters, but a buffer in place of each image, and its ids start at 0.
pub struct Study {
    /// Its first function is the kernel, which calls none.
    pub(crate) module: Module,
    /// They say nothing of the arguments.
    pub(crate) facts: LaunchFacts,
    pub(crate) footprints: Footprints,
}

impl Study {
    /// `module` is a kernel apart from its program. `facts` give the sizes of the launch and the
    /// layouts of its images, and nothing of where its buffers lie.
    pub fn new(module: &Module, facts: &LaunchFacts, offset: [u64; 3]) -> Result<Study, Obstacle> {
        let mut module = module.clone();
        module.functions.values_mut().for_each(|function| add_offset(function, offset));
        let facts = LaunchFacts { zero_offset: true, ..facts.clone() };
        optimize(&mut module, &facts)?;
        let facts = LaunchFacts { arguments: Vec::new(), ..facts };
        let kernel = &mut module.functions[kernel_id()];
        images_as_buffers(kernel);
        if loops::end_after_one_trip(kernel, &Context::new(module.address_bits, &facts)) {
            optimize(&mut module, &facts)?;
        }
        Study::of_optimized(module, facts)
    }

    /// Optimizes a kernel whose ids start at 0, and which has no images.
    pub(crate) fn again(mut module: Module, facts: LaunchFacts) -> Result<Study, Obstacle> {
        optimize(&mut module, &facts)?;
        Study::of_optimized(module, facts)
    }

    fn of_optimized(module: Module, facts: LaunchFacts) -> Result<Study, Obstacle> {
        let footprints =
            Footprints::new(&module.functions[kernel_id()]).map_err(Obstacle::Hidden)?;
        Ok(Study { module, facts, footprints })
    }

    pub fn module(&self) -> &Module {
        &self.module
    }

    pub(crate) fn kernel(&self) -> &Function {
        &self.module.functions[kernel_id()]
    }

    pub(crate) fn context(&self) -> Context<'_> {
        Context::new(self.module.address_bits, &self.facts).with_globals(&self.module.globals)
    }

    pub fn global_size(&self) -> [u64; 3] {
        self.facts.global_size.expect("a study knows its sizes")
    }

    pub fn dimensions(&self) -> u8 {
        self.facts.dimensions.unwrap_or(3)
    }

    /// The size of a group, if that makes a difference.
    pub fn local_size(&self) -> Option<[u64; 3]> {
        let size = self.facts.local_size.filter(|_| self.module.observes_groups());
        size.map(|size| size.map(u64::from))
    }

    pub fn instructions(&self) -> usize {
        opt::size(self.kernel())
    }

    pub fn whole(&self) -> Tile {
        Tile { start: [0; 3], end: self.global_size() }
    }

    /// What some of the work-items may read and write.
    pub fn footprints(&self, tile: &Tile) -> Vec<Footprint> {
        self.footprints.of(self.kernel(), &self.context(), tile)
    }
}

pub(crate) fn kernel_id() -> FuncId {
    FuncId::new(0)
}

/// Does nothing that only suits some devices, since each optimizes the result again.
fn optimize(module: &mut Module, facts: &LaunchFacts) -> Result<(), Obstacle> {
    let options =
        Options { narrow: false, inline_all: true, opaque_images: true, ..Options::default() };
    opt::optimize(module, Some(kernel_id()), facts, &options).map_err(|_| Obstacle::TooLarge)?;
    let fits = opt::size(&module.functions[kernel_id()]) <= MOST_INSTRUCTIONS;
    fits.then_some(()).ok_or(Obstacle::TooLarge)
}

/// Has a function do without an offset what it does with this one.
fn add_offset(function: &mut Function, offset: [u64; 3]) {
    if offset == [0; 3] || function.imported {
        return;
    }
    for block in reverse_postorder(function) {
        for inst in std::mem::take(&mut function[block].insts) {
            if let op @ Op::Query(Query::GlobalId | Query::GlobalOffset, axis) =
                function[inst].op.clone()
            {
                let ty = function.ty(inst);
                let from_zero = Builder::new(function, block).emit(op, ty, &[]);
                let added = function.constant(ty, offset[usize::from(axis)]);
                function[inst].op = Op::Binary(BinaryOp::Add);
                function[inst].args.extend([from_zero, added]);
            }
            function[block].insts.push(inst);
        }
    }
}

/// Gives a kernel the address of the pixels in place of each image whose layout is written into it.
fn images_as_buffers(kernel: &mut Function) {
    let mut replacements = Replacements::default();
    for (index, param) in kernel.params().to_vec().into_iter().enumerate() {
        let asks_for_pixels = |function: &Function, inst| {
            let data: &manylane_ir::Inst = &function[inst];
            data.op == Op::Image(ImageField::Data) && data.args[0] == param
        };
        let Some(ParamKind::Image(..)) = kernel.param_kind(param) else { continue };
        let asking: Vec<_> =
            kernel.instructions().filter(|&inst| asks_for_pixels(kernel, inst)).collect();
        let blocks = reverse_postorder(kernel);
        let uses = blocks.iter().flat_map(|&block| kernel.uses_in(block));
        if uses.filter(|&used| used == param).count() > asking.len() {
            continue;
        }
        asking.iter().for_each(|&inst| replacements.insert(inst, param));
        for block in blocks {
            kernel[block].insts.retain(|inst| !asking.contains(inst));
        }
        kernel[param].ty = Type::ptr(AddressSpace::Global);
        let interface = kernel.kernel.as_mut().expect("it is a kernel");
        interface.params[index].kind = ParamKind::Buffer(AddressSpace::Global);
    }
    replacements.apply(kernel);
}
