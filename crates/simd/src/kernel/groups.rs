//! The loops over the work-groups of a tile, and the order of each group's regions.

use manylane_ir::{Access, BinaryOp, Block, Builder, Edge, Op, Query, Terminator, Type, Value};

use super::gang_loops::{Bounds, GangLoops};
use super::plan::Domain;
use super::regions::{NEXT, Region, Regions};
use super::{active_width, collective};
use crate::edit::counted_loop;
use crate::gang::Setting;

struct Variable {
    ty: Type,
    address: Value,
}

/// What outlives the regions of one work-group.
pub struct Group<'a> {
    pub setting: &'a Setting<'a>,
    variables: Vec<Variable>,
    pub saved: Value,
    pub alive: Option<u64>,
    /// The number of work-items.
    pub items: Value,
}

impl Group<'_> {
    pub fn get(&self, b: &mut Builder, variable: usize) -> Value {
        let Variable { ty, address } = self.variables[variable];
        b.load_any(ty, address, self.setting.target.address_bits())
    }

    pub fn set(&self, b: &mut Builder, variable: usize, value: Value) {
        b.store_any(self.variables[variable].address, value, self.setting.target.address_bits());
    }
}

/// Appends the code for a tile. Returns the group's ids, which are valid within it.
pub fn run(
    b: &mut Builder,
    loops: &mut GangLoops,
    regions: Regions,
    shared: &[Value],
    tile: Bounds,
) -> [Value; 3] {
    let setting = loops.setting;
    let index = loops.plan.index;
    let [across, down, planes] = [0, 1, 2].map(|dimension| {
        let length = setting.ask(b, Query::EnqueuedLocalSize, dimension, index);
        let [start, end] = tile[usize::from(dimension)];
        if b.function.as_constant(end) == Some(1) {
            return [start, end];
        }
        let last = b.binary_imm(BinaryOp::Add, end, -1);
        let [first, last] = [start, last].map(|id| b.binary(BinaryOp::Udiv, id, length));
        [first, b.binary_imm(BinaryOp::Add, last, 1)]
    });
    let mut ids = None;
    counted_loop(b, planes, 1, |b, z| {
        counted_loop(b, down, 1, |b, y| {
            counted_loop(b, across, 1, |b, x| {
                ids = Some([x, y, z]);
                run_group(b, loops, regions, shared);
            });
        });
    });
    ids.expect("the loops have been built")
}

fn run_group(b: &mut Builder, loops: &mut GangLoops, regions: Regions, shared: &[Value]) {
    let setting = loops.setting;
    let mut sizes =
        [0, 1, 2].map(|dimension| setting.ask(b, Query::LocalSize, dimension, Type::I32));
    let items = sizes[1..].iter().fold(sizes[0], |all, &size| b.binary(BinaryOp::Mul, all, size));
    if loops.plan.domain == Domain::FlatGroup {
        sizes = [items, b.int(Type::I32, 1), b.int(Type::I32, 1)];
    }
    let variable = |&ty: &Type| {
        let size = ty.stored().bytes(setting.module.address_bits);
        Variable { ty, address: b.add_slot(size, 8) }
    };
    let variables = regions.variables.iter().map(variable).collect();
    let group =
        Group { setting, variables, saved: shared[regions.saved], alive: regions.alive, items };
    if let Some(alive) = group.alive {
        let array = b.ptr_add_imm(group.saved, alive as i64);
        let yes = b.int(Type::I8, -1);
        let bytes = b.resize(items, setting.module.size_type(), false);
        b.effect(Op::Fill(Access::aligned(1)), &[array, yes, bytes]);
    }

    // The first region is never a successor, so its number can stand for the end.
    let blocks: Vec<Block> = regions.all.iter().map(|_| b.function.add_block()).collect();
    for (number, region) in regions.all.into_iter().enumerate() {
        if number > 0 {
            b.block = blocks[number];
        }
        let successors = region.successors.clone();
        region.collective.inspect(|pending| collective::emit(b, &group, pending));
        run_region(b, loops, &group, region, shared, sizes);
        let edges = successors.iter().map(|&next| Edge::from(blocks[next])).collect();
        let cases = successors[..successors.len() - 1].iter().map(|&next| next as u64).collect();
        let value = group.get(b, NEXT);
        b.terminate(Terminator::Switch { value, cases, edges });
    }
    b.block = blocks[0];
}

fn run_region(
    b: &mut Builder,
    loops: &mut GangLoops,
    group: &Group,
    region: Region,
    shared: &[Value],
    mut sizes: [Value; 3],
) {
    let zero = b.int(Type::I32, 0);
    group.set(b, NEXT, zero);
    let mut args = shared.to_vec();
    args.extend(region.inputs.iter().map(|&variable| group.get(b, variable)));
    args.extend(region.outputs.iter().map(|&variable| group.variables[variable].address));

    // Gangs with no work can be left out, since the first gang still sets the group's variables.
    // That fails only if all its work-items may have returned.
    let may_shorten =
        loops.plan.has_barriers && loops.plan.domain == Domain::Group && group.alive.is_none();
    let working =
        may_shorten.then(|| active_width::active_width(b, &region, &args, sizes[0])).flatten();
    if let Some(working) = working {
        let lanes = i64::from(loops.plan.edge_lanes);
        let rounded = b.binary_imm(BinaryOp::Add, working, lanes - 1);
        let rounded = b.binary_imm(BinaryOp::And, rounded, -lanes);
        sizes[0] = b.binary(BinaryOp::Umin, rounded, sizes[0]);
    }
    loops.run(b, region.function, &args, sizes.map(|size| [zero, size]), working.is_some());
}
