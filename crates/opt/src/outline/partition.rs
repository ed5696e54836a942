//! Decides which blocks go into which part.

use std::sync::Arc;

use manylane_ir::cfg::{Cfg, Loops, reverse_postorder};
use manylane_ir::{Block, Builder, Function, Op, SecondaryMap, SlotData, Terminator, Value};

use super::PartSizes;

/// Weighs code in about the machine instructions that it will come to.
#[derive(Clone, Copy)]
pub struct Scales {
    pub address_bits: u32,
    pub vector_bytes: u32,
    pub sizes: PartSizes,
}

impl Scales {
    pub fn is_too_large(&self, function: &Function) -> bool {
        self.blocks(function, &reverse_postorder(function)) > self.sizes.whole
    }

    fn blocks(&self, function: &Function, blocks: &[Block]) -> u32 {
        let weights = blocks.iter().map(|&block| {
            let data = &function[block];
            let values = data.insts.iter().copied().chain(data.terminator.values());
            let edges = data.terminator.edges().len() as u32;
            values.map(|value| self.value(function, value)).fold(1 + edges, u32::saturating_add)
        });
        weights.fold(0, u32::saturating_add)
    }

    fn value(&self, function: &Function, value: Value) -> u32 {
        let inst = &function[value];
        let types = inst.args.iter().map(|&arg| function.ty(arg)).chain([inst.ty]);
        let bytes = types.map(|ty| ty.stored().bytes(self.address_bits)).max();
        let registers = bytes.unwrap_or(0).div_ceil(self.vector_bytes).max(1);
        match inst.op {
            Op::Gather(_) | Op::Scatter(_) => 4 * registers,
            _ => registers,
        }
    }
}

/// The reachable blocks of a function, shared among parts.
pub struct Partition {
    pub cfg: Arc<Cfg>,
    /// The blocks of each part, in the function's order.
    pub parts: Vec<Vec<Block>>,
    pub part_of: SecondaryMap<Block, usize>,
}

impl Partition {
    /// First rewrites the function so that each block fits a part.
    pub fn new(function: &mut Function, scales: Scales) -> Partition {
        crate::lower_switches(function);
        pass_in_memory(function, scales);
        shorten_blocks(function, scales);

        let cfg = Cfg::of(function);
        let loops = Loops::of(&cfg);
        let mut part_of = SecondaryMap::new();
        let mut is_placed = SecondaryMap::<_, bool>::new();
        let mut part = 0;
        let mut filled = 0;
        for block in &cfg.order {
            if is_placed[*block] {
                continue;
            }
            let whole_loop = loops.headed_by(*block).map(|id| &loops[id].blocks[..]);
            let unit = whole_loop
                .filter(|blocks| scales.blocks(function, blocks) <= scales.sizes.whole_loop)
                .unwrap_or(std::slice::from_ref(block));
            let weight = scales.blocks(function, unit);
            if filled > 0 && filled + weight > scales.sizes.part {
                (part, filled) = (part + 1, 0);
            }
            filled += weight;
            unit.iter().for_each(|&block| (part_of[block], is_placed[block]) = (part, true));
        }
        let mut parts = vec![Vec::new(); part + 1];
        cfg.order.iter().for_each(|&block| parts[part_of[block]].push(block));
        Partition { cfg, parts, part_of }
    }
}

/// An edge cannot be cut, so the arguments of one that has very many go through memory.
fn pass_in_memory(function: &mut Function, scales: Scales) {
    let order = reverse_postorder(function);
    let mut places = SecondaryMap::<Block, Option<_>>::new();
    let mut loaded = crate::Replacements::default();
    let address = |b: &mut Builder, slot, offset: u32| {
        let start = b.slot_address(slot);
        b.ptr_add_imm(start, offset.into())
    };
    for &block in &order[1..] {
        if function[block].params.len() as u32 <= scales.sizes.part / 2 {
            continue;
        }
        let slot = function.slots.push(SlotData { size: 0, align: 8 });
        let params = std::mem::take(&mut function[block].params);
        let insts = std::mem::take(&mut function[block].insts);
        let mut b = Builder::new(function, block);
        let mut offsets = Vec::new();
        for param in params {
            let ty = b.ty(param);
            let offset = b.function.slots[slot].size;
            b.function.slots[slot].size +=
                ty.stored().bytes(scales.address_bits).next_multiple_of(8);
            let address = address(&mut b, slot, offset);
            loaded.insert(param, b.load_any(ty, address, scales.address_bits));
            offsets.push(offset);
        }
        function[block].insts.extend(insts);
        places[block] = Some((slot, offsets));
    }
    for block in order {
        let mut terminator = std::mem::take(&mut function[block].terminator);
        for edge in terminator.edges_mut() {
            let Some((slot, offsets)) = &places[edge.block] else { continue };
            let between = function.add_block();
            let mut b = Builder::new(function, between);
            for (&arg, &offset) in edge.args.iter().zip(offsets) {
                let address = address(&mut b, *slot, offset);
                b.store_any(address, arg, scales.address_bits);
            }
            b.jump(edge.block, &[]);
            *edge = between.into();
        }
        function[block].terminator = terminator;
    }
    loaded.apply(function);
}

fn shorten_blocks(function: &mut Function, scales: Scales) {
    for mut block in reverse_postorder(function) {
        let mut filled = 0;
        for inst in std::mem::take(&mut function[block].insts) {
            if filled >= scales.sizes.part {
                let next = function.add_block();
                let jump = Terminator::Jump(next.into());
                function[next].terminator =
                    std::mem::replace(&mut function[block].terminator, jump);
                function[next].cold = function[block].cold;
                (block, filled) = (next, 0);
            }
            filled += scales.value(function, inst);
            function[block].insts.push(inst);
        }
    }
}
