//! Adds up what each loop of a kernel does, so that any gang can be priced without another look.

use manylane_analysis::{Pressure, longest_chain, most_live, split_sum, use_counts};
use manylane_ir::cfg::Loop;
use manylane_ir::{Block, EntityRef, Function, Op, SecondaryMap, Terminator, Value};
use rustc_hash::FxHashMap;

use super::callees::Callees;
use super::cost::{self, Work};
use super::probe::{AccessKind, Probe, TRIPS, weight, working_type};
use crate::CACHE_LINE;
use crate::analysis::Order;
use crate::gang::Setting;

/// A kernel, with lanes and rows along two given dimensions.
pub struct Tally {
    /// The code outside loops, and then each loop without those inside it.
    pub bodies: Vec<Body>,
    /// The instructions that would be vectors.
    pub vector_instructions: u32,
    pub instructions: u32,
    /// The most 32-bit vectors that are live at once.
    pub pressure: Pressure,
    /// The step between rows of an access whose lanes lie in different cache lines.
    pub column_step: Option<u32>,
    /// Whether there is a loop without a barrier.
    pub has_loop: bool,
    /// Whether there are barriers, and branches that pick work-items by their ids.
    pub has_idlers: bool,
}

/// One pass through a loop's own blocks.
#[derive(Default)]
pub struct Body {
    /// How often a work-item makes one.
    pub passes: f32,
    /// The same for a gang, which takes both arms of branches on data.
    pub gang_passes: f32,
    /// The loops around it, itself included, that work-items leave at very different times.
    pub uneven_loops: u8,
    pub alone: Alone,
    /// What each row does.
    pub own: Work,
    /// What rows that lie one below another do once between them.
    pub shared: Work,
    /// The accesses whose cost depends on the shape of the gang, which are not among those.
    pub shaped: Vec<ShapedAccess>,
    /// The cycles of the longest chain of instructions.
    pub chain: f32,
    /// The cycles that each pass must wait for the one before.
    pub recurrence: f32,
    /// The 32-bit vectors that a row holds at once.
    pub pressure: f32,
    /// Those among them that one pass hands to the next.
    pub carried: f32,
}

/// What a gang of one lane does.
#[derive(Default)]
pub struct Alone {
    /// With one row, which takes only its own way.
    pub work: f32,
    pub mispredictions: f32,
    /// With several, which take all ways together. Each does this much.
    pub own: f32,
    /// They do this once if they lie one below another, and the next once in any case.
    pub shared: f32,
    pub uniform: f32,
}

pub struct ShapedAccess {
    pub kind: AccessKind,
    pub bytes: u32,
    /// If the gang suits it, and if it is made lane by lane.
    pub suited: Work,
    pub apart: Work,
}

impl Tally {
    pub fn of(probe: &Probe, setting: &Setting) -> Tally {
        let Probe { function, order, .. } = probe;
        let loops = &order.loops;
        let uses = use_counts(function);
        let most_live = |blocks: &[Block]| {
            most_live(function, blocks, &uses, |it| registers(probe, it), |it| !order.is_cold(it))
        };
        let is_uneven: Vec<bool> =
            loops.all.keys().map(|id| probe.shapes.is_uneven(function, order, id)).collect();
        let odds = [false, true].map(|together| {
            odds(function, order, |block| together && probe.branches_erratically(block))
        });
        let mut own_blocks = vec![Vec::new(); loops.all.len() + 1];
        for &block in order.blocks.iter().filter(|&&block| !order.is_cold(block)) {
            own_blocks[loops.innermost(block).map_or(0, |id| id.index() + 1)].push(block);
        }
        let all = || order.blocks.iter().flat_map(|&block| probe.instructions(block));
        let mut tally = Tally {
            bodies: Vec::new(),
            vector_instructions: all().filter(|&inst| probe.varies(inst)).count() as u32,
            instructions: all().count() as u32,
            pressure: most_live(&order.blocks),
            column_step: None,
            has_loop: false,
            has_idlers: all().any(|inst| function[inst].op.is_group_sync())
                && order.blocks.iter().any(|&block| {
                    probe.shapes.branch_diverges(function, block)
                        && !probe.branches_erratically(block)
                }),
        };
        let mut callees = Callees::default();
        for blocks in &own_blocks {
            let Some(&head) = blocks.first() else { continue };
            let id = loops.innermost(head);
            let [passes, gang_passes] = odds.each_ref().map(|it| it[head] * weight(order, head));
            let latency = |inst| cost::latency(function, inst);
            let mut body = Body {
                passes,
                gang_passes,
                uneven_loops: loops.around(head).take(2).filter(|id| is_uneven[id.index()]).count()
                    as u8,
                chain: longest_chain(function, blocks, latency) as f32,
                recurrence: id.map_or(0, |id| recurrence(probe, id, blocks)) as f32,
                pressure: most_live(blocks).registers as f32,
                carried: id.map_or(0, |id| carried(probe, id)) as f32,
                ..Body::default()
            };
            for &block in blocks {
                let shares = odds.each_ref().map(|odds| odds[block] / odds[head].max(1e-9));
                body.add(probe, block, shares, &mut callees, setting);
            }
            let mut insts = blocks.iter().flat_map(|&block| probe.instructions(block));
            match id {
                Some(_) => tally.has_loop |= !insts.any(|inst| function[inst].op.is_group_sync()),
                None => tally.column_step = insts.rev().find_map(|inst| column_step(probe, inst)),
            }
            tally.bodies.push(body);
        }
        tally.instructions += callees.instructions;
        tally.vector_instructions += callees.instructions;
        tally
    }
}

impl Body {
    /// Adds a block that runs in these shares of the passes of a work-item and of a gang.
    fn add(
        &mut self,
        probe: &Probe,
        block: Block,
        shares: [f32; 2],
        callees: &mut Callees,
        setting: &Setting,
    ) {
        let function = &probe.function;
        let [share, gang_share] = shares;
        let is_masked = self.uneven_loops > 0;
        for value in probe.instructions(block) {
            if let Op::Call(id) = function[value].op {
                let call = callees.cost(id, setting);
                self.alone.work += share * call.alone;
                self.alone.own += gang_share * call.alone;
                self.own += call.in_lanes.times(gang_share);
                self.pressure = self.pressure.max(call.pressure as f32);
                continue;
            }
            let kind = probe.access_kind(value, is_masked);
            let subject = if kind.is_some() { function[value].args[0] } else { value };
            let shape = probe.shapes.shape(subject);
            let is_shared =
                shape.rows.is_uniform() && !(kind.is_some() && probe.is_private(subject));
            let alone = cost::scalar_cost(function, value, setting);
            self.alone.work += share * alone;
            *match (is_shared, shape.lanes.is_uniform()) {
                (true, true) => &mut self.alone.uniform,
                (true, false) => &mut self.alone.shared,
                (false, _) => &mut self.alone.own,
            } += gang_share * alone;

            let access = |kind| cost::access_cost(probe, value, kind, is_masked).times(gang_share);
            let work = match kind {
                Some(
                    kind
                    @ (AccessKind::Transposed | AccessKind::Butterfly | AccessKind::Sequential),
                ) => {
                    self.shaped.push(ShapedAccess {
                        kind,
                        bytes: working_type(function, value).element().bytes(64),
                        suited: access(kind),
                        apart: access(AccessKind::Apart { is_extracted: false }),
                    });
                    continue;
                }
                Some(kind) => access(kind),
                None => cost::vector_cost(probe, value, setting).times(gang_share),
            };
            *(if is_shared { &mut self.shared } else { &mut self.own }) += work;
        }
        if probe.shapes.join_diverges(block) {
            let blends = gang_share * function[block].params.len() as f32;
            self.own += Work::vector(4, blends);
            self.alone.own += blends;
        }
        if let Terminator::Branch { .. } = function[block].terminator {
            self.alone.work += share;
            self.alone.uniform += gang_share;
            self.shared.scalar += gang_share;
            if probe.branches_erratically(block) {
                let ends_loop =
                    probe.order.loops.innermost(block).is_some_and(|id| probe.leaves(id, block));
                self.alone.mispredictions += share * if ends_loop { 3.0 / TRIPS } else { 1.0 };
                self.alone.own += 3.0 * gang_share;
                self.own += Work::vector(4, 2.0 * gang_share);
            }
        }
    }
}

/// What a work-item costs that runs alone and keeps the vectors that `function` has, in the blocks
/// that count.
pub fn work_alone(function: &Function, setting: &Setting, counts: impl Fn(Block) -> bool) -> f32 {
    let order = Order::new(function);
    let odds = odds(function, &order, |_| false);
    let block_cost = |&block: &Block| {
        let insts = function[block].insts.iter();
        let work: f32 = insts.map(|&inst| cost::scalar_cost(function, inst, setting)).sum();
        let branches = matches!(function[block].terminator, Terminator::Branch { .. });
        odds[block] * weight(&order, block) * (work + f32::from(u8::from(branches)))
    };
    order.blocks.iter().filter(|&&block| counts(block)).map(block_cost).sum()
}

/// The chance that each block runs, if each loop made one pass. A branch goes either way as often,
/// unless it `takes_both`, or one way leaves a loop or the kernel.
fn odds(
    function: &Function,
    order: &Order,
    takes_both: impl Fn(Block) -> bool,
) -> SecondaryMap<Block, f32> {
    let mut odds = SecondaryMap::<Block, f32>::new();
    odds[Function::ENTRY] = 1.0;
    for &block in &order.blocks {
        odds[block] = odds[block].min(order.parent(block).map_or(1.0, |parent| odds[parent]));
        let goes_on = |&next: &Block| {
            let returns = matches!(function[next].terminator, Terminator::Return(_));
            let stays =
                order.loops.innermost(block).is_none_or(|id| order.loops.contains(id, next));
            stays && !order.is_cold(next) && !(returns && function[next].insts.is_empty())
        };
        let ways = function.successors(block).filter(goes_on).count();
        let each = odds[block] / if ways < 2 || takes_both(block) { 1.0 } else { ways as f32 };
        let later =
            function.successors(block).filter(|&b| order.position(b) > order.position(block));
        later.for_each(|next| odds[next] += each);
    }
    odds
}

fn carried(probe: &Probe, id: Loop) -> u32 {
    let params = probe.function[probe.order.loops[id].header].params.iter();
    let is_data = |&&param: &&Value| probe.shapes.shape(param).lanes.stride().is_none();
    params.filter(is_data).map(|&param| registers(probe, param)).sum()
}

/// The cycles from a loop's parameters to their next values.
fn recurrence(probe: &Probe, id: Loop, blocks: &[Block]) -> u32 {
    let function = &probe.function;
    let header = probe.order.loops[id].header;
    // What hangs on a counter can be begun many passes ahead.
    let incoming = |block: Block, index: usize| {
        let edges = blocks.iter().flat_map(|&from| function[from].terminator.edges());
        edges.filter(move |edge| edge.block == block).map(move |edge| edge.args[index])
    };
    let latch = probe.order.loops[id].latches[0];
    let is_counter = |index: usize, param: Value| {
        let steps = |next: Value| split_sum(function, next).0 == param;
        incoming(header, index).all(|next| {
            match function[latch].params.iter().position(|&it| it == next) {
                Some(index) => incoming(latch, index).all(steps),
                None => steps(next),
            }
        })
    };
    let params = function[header].params.iter().copied().enumerate();
    let params = params.filter(|&(index, param)| probe.varies(param) && !is_counter(index, param));
    let mut delays: FxHashMap<Value, u32> = params.map(|(_, param)| (param, 0)).collect();
    let mut longest = 0;
    for &block in blocks {
        for inst in probe.instructions(block) {
            if let Some(&delay) = function[inst].args.iter().filter_map(|it| delays.get(it)).max() {
                delays.insert(inst, delay + cost::latency(function, inst));
            }
        }
        for edge in function[block].terminator.edges() {
            for (arg, &param) in edge.args.iter().zip(&function[edge.block].params) {
                let Some(&delay) = delays.get(arg) else { continue };
                if edge.block == header {
                    longest = longest.max(delay);
                } else {
                    delays.entry(param).and_modify(|it| *it = delay.max(*it)).or_insert(delay);
                }
            }
        }
    }
    longest
}

fn column_step(probe: &Probe, inst: Value) -> Option<u32> {
    probe.access_kind(inst, false).filter(|&kind| kind != AccessKind::Uniform)?;
    let shape = probe.shapes.shape(probe.function[inst].args[0]);
    let is_apart = shape.lanes.stride().is_none_or(|it| it.unsigned_abs() >= CACHE_LINE.into());
    u32::try_from(shape.rows.stride()?).ok().filter(|&step| is_apart && step < CACHE_LINE)
}

/// The 32-bit vectors that hold a value.
fn registers(probe: &Probe, value: Value) -> u32 {
    let is_vector = probe.varies(value) && probe.function[value].op != Op::PtrAdd;
    if is_vector { probe.function.ty(value).bytes(64).div_ceil(4) } else { 0 }
}
