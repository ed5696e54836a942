//! Program-scope variables.
//!
//! Each kernel, and each variant of one, is an object of its own, and all must see the same
//! variables. So those live in one block of memory, which kernels find by [`Query::ProgramData`].

use manylane_ir::{AddressSpace, Global, Module, Op, Query, SecondaryMap, Type};

/// The layout of the memory that holds a program's variables.
#[derive(Clone, Debug)]
pub struct ProgramData {
    /// 0 if there are none.
    pub size: u64,
    pub align: u32,
    offsets: SecondaryMap<Global, Option<u64>>,
}

impl ProgramData {
    pub fn of(module: &Module) -> ProgramData {
        ProgramData::including(module, |_| false)
    }

    /// For a target that cannot define a constant before those that it points to. The block then
    /// also holds the constants that point to one another in a ring.
    pub fn with_rings(module: &Module) -> ProgramData {
        // Peels off the constants that nothing points to, until only rings and their targets are left.
        let mut pointers_to = SecondaryMap::<Global, usize>::new();
        let targets = |id: Global| module.globals[id].relocations.iter().map(|it| it.target);
        module.globals.keys().flat_map(targets).for_each(|target| pointers_to[target] += 1);
        let mut free: Vec<_> = module.globals.keys().filter(|&id| pointers_to[id] == 0).collect();
        while let Some(id) = free.pop() {
            for target in targets(id) {
                pointers_to[target] -= 1;
                free.extend((pointers_to[target] == 0).then_some(target));
            }
        }
        ProgramData::including(module, |id| pointers_to[id] > 0)
    }

    fn including(module: &Module, is_wanted: impl Fn(Global) -> bool) -> ProgramData {
        // Constants join the variables that they point to, or that point to them.
        let mut neighbours = SecondaryMap::<Global, Vec<Global>>::new();
        for (id, global) in &module.globals {
            for relocation in &global.relocations {
                neighbours[id].push(relocation.target);
                neighbours[relocation.target].push(id);
            }
        }
        let variables = module
            .globals
            .iter()
            .filter(|&(id, data)| data.space == AddressSpace::Global || is_wanted(id));
        let mut pending: Vec<_> = variables.map(|(id, _)| id).collect();
        let mut layout = ProgramData { size: 0, align: 1, offsets: SecondaryMap::new() };
        while let Some(id) = pending.pop() {
            if layout.offsets[id].is_none() {
                let global = &module.globals[id];
                let offset = layout.size.next_multiple_of(global.align.into());
                layout.offsets[id] = Some(offset);
                layout.size = offset + global.size.max(1);
                layout.align = layout.align.max(global.align);
                pending.extend(&neighbours[id]);
            }
        }
        layout
    }

    /// Where a variable lies in the block.
    pub fn offset(&self, global: Global) -> Option<u64> {
        self.offsets[global]
    }

    /// Writes the first values into `memory`, which is zeroed, and lies at `address` on the device.
    pub fn initialize(&self, module: &Module, memory: &mut [u8], address: u64) {
        let width = module.address_bits as usize / 8;
        for (id, global) in &module.globals {
            let Some(offset) = self.offsets[id] else { continue };
            let bytes = &mut memory[offset as usize..];
            bytes[..global.initial.len()].copy_from_slice(&global.initial);
            for relocation in &global.relocations {
                let target = self.offsets[relocation.target].expect("neighbours are laid out too");
                let pointer = (address + target).wrapping_add_signed(relocation.addend);
                bytes[relocation.offset as usize..][..width]
                    .copy_from_slice(&pointer.to_le_bytes()[..width]);
            }
        }
    }

    /// Makes the module's functions find the variables in the block.
    pub fn lower(&self, module: &mut Module) {
        manylane_opt::move_globals(module, &self.offsets, |b| {
            b.emit(Op::Query(Query::ProgramData, 0), Type::ptr(AddressSpace::Global), &[])
        });
    }
}
