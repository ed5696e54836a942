//! How many lanes and rows a gang gets.

use manylane_ir::cfg::reverse_postorder;
use manylane_ir::{Function, Value};
use manylane_target::Target;

use super::Estimate;
use super::metrics::Metrics;
use crate::gang::Setting;
use crate::{CACHE_LINE, Gang};

/// About how many machine instructions the wide version may have.
pub const INSTRUCTION_BUDGET: u32 = 3200;

/// The most private memory that a gang's own copies may take.
const PRIVATE_BUDGET: u64 = 1 << 20;

/// So many instructions in a row outweigh a mispredicted branch many times.
const LONG_BLOCK: u32 = 150;

/// A loop that carries this many vectors has enough independent sums to hide their latency.
const TILE: u32 = 8;

/// More rows than this seldom hide any more latency.
const USUAL_ROWS: u32 = 4;

/// The gang that suits the code, in a domain of any size. `has_lines` says that rows would lie
/// along a dimension of their own.
pub fn wide_gang(estimate: &Estimate, has_lines: bool, setting: &Setting) -> Gang {
    let Setting { target, tuning, .. } = setting;
    let metrics = &estimate.metrics;
    let per_lane_share = estimate.costs.per_lane_share();
    // Narrow data fills its registers; the 32-bit values beside it then take several.
    let mut registers = metrics.narrowest_bytes.map_or(1, |bytes| (4 / bytes).max(1));
    let shares_loads = metrics.rows_share_loads && has_lines && !metrics.has_erratic_branch;
    // Independent chains of instructions hide one another's latency, which is worth some spills.
    let chains = |registers_each: u32, most: u32| -> u32 {
        1 << (3 * target.vector_registers() / registers_each.max(1)).clamp(1, most).ilog2()
    };
    let mut rows = 1;
    if !tuning.has_narrow_registers && per_lane_share > 0.5 {
        // Work done lane by lane is unrolled, and this target's registers already have many lanes.
        registers = 1;
    } else if metrics.has_butterfly {
        // Permutations are cheap only within a register.
        (registers, rows) = (1, USUAL_ROWS);
    } else if let Some(bytes) = metrics.transposed_bytes.filter(|_| has_lines) {
        (registers, rows) = (registers.min(2), (CACHE_LINE / bytes).min(16));
    } else if !estimate.sequential.loops.is_empty() {
        // Each lane reads its own sequence of addresses, and the prefetcher follows only so many.
        (registers, rows) = (1, if shares_loads { 8 } else { 2 });
    } else if let Some(carried @ TILE..) = metrics.carried.filter(|_| shares_loads) {
        // The source has its own register tile, and spilling it would undo that.
        rows = 1 << (target.vector_registers() / (carried + 2)).clamp(1, USUAL_ROWS).ilog2();
    } else if let Some(carried) = metrics.carried {
        // A short loop whose rows share loads is a matrix product, and wants a register tile.
        let is_product = shares_loads && metrics.instructions < 16;
        let chains = if is_product { chains(6 * carried, 16) } else { chains(2 * carried + 6, 4) };
        registers = registers.max(chains / USUAL_ROWS);
        rows = (chains / registers).clamp(1, USUAL_ROWS);
    } else if shares_loads || tuning.runs_in_order() && has_lines {
        // Only independent rows fill the packets of a core that runs in order.
        rows = USUAL_ROWS;
    } else if metrics.instructions > 6 * metrics.accesses
        || !tuning.runs_in_order()
            && metrics.longest_chain >= tuning.look_ahead
            && per_lane_share < 0.5
    {
        rows = (chains(metrics.pressure.registers + 1, USUAL_ROWS) / registers).max(1);
    } else if per_lane_share < 0.5 && metrics.pressure.registers < 8 {
        registers = registers.max(2);
        // The rows of a stencil share most of their loads.
        rows = if has_lines && metrics.accesses > 5 { 2 } else { 1 };
    }
    while registers * rows > (INSTRUCTION_BUDGET / metrics.instructions.max(1)).max(1) {
        *(if rows > 1 { &mut rows } else { &mut registers }) /= 2;
    }
    Gang { lanes: (target.vector_bytes() / 4 * registers) as u16, rows: rows as u16 }
}

/// The gang for code that is not worth spreading across lanes. A loop that carries little still
/// gains by rows.
pub fn scalar_gang(metrics: &Metrics, target: &Target) -> Gang {
    let carries_little = |carried| (1..=2 * target.vector_bytes() / 4).contains(&carried);
    let is_plain = !metrics.has_erratic_branch && metrics.instructions < INSTRUCTION_BUDGET;
    let rows = if is_plain && metrics.carried.is_some_and(carries_little) { USUAL_ROWS } else { 1 };
    // Rows that together fill the cache lines of a column.
    let filling = metrics.column_step.filter(|_| is_plain).map_or(1, |step| CACHE_LINE / step);
    Gang { lanes: 1, rows: 1 << rows.max(filling.min(USUAL_ROWS)).ilog2() }
}

/// The gang for code that keeps its own vectors. They fill a register or two, so arithmetic on them
/// is one chain, and only rows can hide its latency.
pub fn whole_gang(whole: &Function, metrics: &Metrics, target: &Target) -> Gang {
    let registers = |inst: &Value| whole.ty(*inst).bytes(64).div_ceil(target.vector_bytes()).max(1);
    let blocks = reverse_postorder(whole).into_iter();
    let sizes: Vec<u32> =
        blocks.map(|block| whole[block].insts.iter().map(registers).sum()).collect();
    let total = sizes.iter().sum::<u32>();
    let longest = sizes.iter().copied().max().unwrap_or(0);
    // A branch on data matters little beside a long stretch without one.
    let is_straight = !metrics.has_erratic_branch || longest >= LONG_BLOCK;
    let least = scalar_gang(metrics, target);
    if !is_straight || metrics.instructions <= 6 * metrics.accesses {
        return least;
    }
    let live = metrics.pressure.registers.div_ceil(target.vector_bytes() / 4) + 1;
    let fitting =
        (3 * target.vector_registers() / 2 / live).min(2 * INSTRUCTION_BUDGET / total.max(1));
    // Each row also reads its own sequence of addresses, so only heavy arithmetic gets more.
    let most =
        if metrics.instructions > 64 * metrics.accesses { 2 * USUAL_ROWS } else { USUAL_ROWS };
    Gang { lanes: 1, rows: least.rows.max(1 << fitting.clamp(1, most).ilog2()) }
}

/// Takes rows from a gang until the launch has several such gangs, for threads to share.
pub fn shared_among_threads(mut gang: Gang, lengths: [Option<u64>; 3]) -> Gang {
    const FEWEST_GANGS: u64 = 8;
    let items = lengths.iter().try_fold(1, |items: u64, &length| items.checked_mul(length?));
    while gang.rows > 1 && items.is_some_and(|it| it < FEWEST_GANGS * u64::from(gang.items())) {
        gang.rows /= 2;
    }
    gang
}

/// Shrinks a gang to a domain of these lengths, and to the budget for private memory. Also says
/// whether its rows must follow one another along the lanes' dimension.
pub fn fitted(
    mut gang: Gang,
    lengths: [Option<u64>; 2],
    kernel: &Function,
    metrics: &Metrics,
    target: &Target,
) -> (Gang, bool) {
    let [width, height] = lengths.map(|length| length.unwrap_or(u64::MAX));
    let wanted = gang.items();
    while u64::from(gang.lanes / 2) >= width || gang.lanes > 8 && wastes(gang.lanes.into(), width) {
        gang.lanes /= 2;
    }
    let in_line = height == 1 || height < gang.rows.into() && width >= gang.items().into();
    // If that cost lanes, more rows restore the gang's size, as far as registers can hold them.
    let room = target.vector_registers() / metrics.carried.unwrap_or(0).saturating_add(2);
    let restoring = (wanted / u32::from(gang.lanes)).min(USUAL_ROWS);
    gang.rows = gang.rows.max(restoring.min(1 << room.max(1).ilog2()) as u16);
    let overflows = |gang: Gang| match in_line {
        true => wastes(gang.items(), width),
        false => wastes(gang.rows.into(), height),
    };
    while gang.rows > 1 && overflows(gang) {
        gang.rows /= 2;
    }
    let private_bytes: u64 = kernel.slots.values().map(|slot| u64::from(slot.size)).sum();
    while gang.items() > 1 && private_bytes * u64::from(gang.items()) > PRIVATE_BUDGET {
        *(if gang.rows > 1 { &mut gang.rows } else { &mut gang.lanes }) /= 2;
    }
    (gang, in_line)
}

/// Whether more than a fifth of a length is left over by whole spans.
fn wastes(span: u32, length: u64) -> bool {
    length % u64::from(span) > length / 5
}
