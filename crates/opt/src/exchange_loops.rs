//! Turns a loop that retries a compare-exchange into the one atomic addition that it stands for.
//!
//! ```text
//! do old = *p; while (cmpxchg(p, old, old + x) != old);    =>    atomic_add(p, x);
//! ```
//!
//! OpenCL C long had no atomic addition of floats, so programs write it this way. Of the lanes
//! that share an address one would win in each iteration, and the rest try again.

use manylane_analysis::before_bitcasts;
use manylane_ir::cfg::{Cfg, EdgeId, Loop, Loops};
use manylane_ir::{
    Args, Atomic, AtomicOp, BinaryOp, Block, Builder, CastOp, Comparison, Function, Op, Terminator,
    UnaryOp, Value,
};

use crate::edit::{edges_to, loop_exits};
use crate::ssa::repair_with_copies;

/// The longest header that is looked into.
const MAX_INSTRUCTIONS: usize = 48;

/// A loop whose header stores `guess op amount` if memory holds `guess`, and then leaves.
struct ExchangeLoop {
    header: Block,
    /// The index of the header's edge that leaves.
    exit: usize,
    /// The exchange's index in the header.
    position: usize,
    atomic: Atomic,
    guess: Value,
    op: BinaryOp,
    amount: Value,
    /// The header's parameter that brings `guess op amount`, if one does.
    sum: Option<Value>,
    /// What the header works out from the guess before the exchange.
    derived: Vec<Value>,
}

/// Replaces each such loop with its first iteration, which cannot fail. Says whether there was one.
pub fn replace_exchange_loops(function: &mut Function) -> bool {
    if !function.instructions().any(|inst| as_exchange(function, inst).is_some()) {
        return false;
    }
    let cfg = Cfg::of(function);
    let loops = Loops::of(&cfg);
    let found: Vec<ExchangeLoop> =
        loops.all.keys().filter_map(|id| recognize(function, &cfg, &loops, id)).collect();
    let copies: Vec<_> = found.iter().flat_map(|retry| replace(function, retry)).collect();
    if !found.is_empty() {
        repair_with_copies(function, &copies);
    }
    !found.is_empty()
}

fn as_exchange(function: &Function, inst: Value) -> Option<Atomic> {
    match function[inst].op {
        Op::Atomic(atomic) if atomic.op == AtomicOp::CompareExchange => Some(atomic),
        _ => None,
    }
}

/// The operation and amount by which `new` follows from `old`.
fn step(function: &Function, old: Value, new: Value) -> Option<(BinaryOp, Value)> {
    let sum = &function[before_bitcasts(function, new)];
    let (&Op::Binary(op), &[x, y], 1) = (&sum.op, &sum.args[..], sum.ty.lanes) else { return None };
    let is_old = |value| before_bitcasts(function, value) == before_bitcasts(function, old);
    match op {
        BinaryOp::Fadd | BinaryOp::Fsub if is_old(x) => Some((op, y)),
        BinaryOp::Fadd if is_old(y) => Some((op, x)),
        _ => None,
    }
}

fn recognize(function: &Function, cfg: &Cfg, loops: &Loops, id: Loop) -> Option<ExchangeLoop> {
    let header = loops[id].header;
    let data = &function[loops[id].header];
    let mut insts = data.insts.iter().take(MAX_INSTRUCTIONS).enumerate();
    let (position, atomic) =
        insts.find_map(|(at, &inst)| Some((at, as_exchange(function, inst)?)))?;
    let exchange = data.insts[position];
    let [pointer, expected, new] = function[exchange].args[..] else { return None };
    let [guess, new] = [expected, new].map(|value| before_bitcasts(function, value));
    let exit = exit_on_success(function, loops, id, [exchange, guess])?;

    let param = |value| data.params.iter().position(|&param| param == value);
    let (op, amount) = match (param(guess), param(new)) {
        // The source's test is at the top of its loop, so the guess and the sum are both
        // parameters.
        (Some(guess), Some(new)) => {
            let sources = cfg.predecessors(header).iter();
            let mut steps = sources
                .flat_map(|&from| edges_to(function, from, header))
                .map(|edge| step(function, edge.args[guess], edge.args[new]));
            let first = steps.next()??;
            steps.all(|other| other == Some(first)).then_some(first)?
        }
        _ => step(function, guess, new)?,
    };

    // An iteration that fails must leave nothing behind but the next guess.
    let is_harmless = |&inst: &Value| match function[inst].op {
        Op::Load(_) | Op::Atomic(Atomic { op: AtomicOp::Load, .. }) => {
            let is_fresh_guess = inst == guess || !data.insts.contains(&inst);
            function[inst].op.is_plain_read() || is_fresh_guess && function[inst].args[0] == pointer
        }
        ref op => op.is_pure() || inst == exchange,
    };
    let is_retry = (param(guess).is_some() || data.insts.contains(&guess))
        && data.params.iter().all(|param| [guess, new].contains(param))
        && loops[id].blocks.iter().flat_map(|&block| &function[block].insts).all(is_harmless);
    let mut stale = [&data.params[..], &[guess]].concat();
    let given = stale.len();
    for &inst in &data.insts[..position] {
        if function[inst].args.iter().any(|arg| stale.contains(arg)) {
            stale.push(inst);
        }
    }
    let is_independent = !stale.contains(&pointer) && !stale.contains(&amount);
    let derived = stale.split_off(given);
    let is_repeatable = derived.iter().all(|&inst| function[inst].op.is_pure() && inst != guess);
    let sum = param(new).map(|_| new);
    (is_retry && is_independent && is_repeatable).then_some(ExchangeLoop {
        header,
        exit,
        position,
        atomic,
        guess,
        op,
        amount,
        sum,
        derived,
    })
}

/// The header's edge that is taken when the two are equal, if it is the loop's only exit.
fn exit_on_success(
    function: &Function,
    loops: &Loops,
    id: Loop,
    pair: [Value; 2],
) -> Option<usize> {
    let [EdgeId { from, index: exit }] = loop_exits(function, loops, id)[..] else { return None };
    let Terminator::Branch { condition, .. } = function[from].terminator else { return None };
    let test = &function[condition];
    let leaves = test.op == Op::Compare([Comparison::Eq, Comparison::Ne][exit]);
    let is_tested =
        |&value: &Value| test.args.iter().any(|&arg| before_bitcasts(function, arg) == value);
    (from == loops[id].header && leaves && pair.iter().all(is_tested)).then_some(exit)
}

/// Returns the values that depend on the guess, each with what it would be had the guess been right.
fn replace(function: &mut Function, retry: &ExchangeLoop) -> Vec<(Value, Value)> {
    let &ExchangeLoop { header, atomic, guess, op, amount, .. } = retry;
    let rest = function[header].insts.split_off(retry.position);
    let exchange = rest[0];
    let ty = function.ty(amount);
    let pointer = function[exchange].args[0];
    let span = function[exchange].span;
    let after = function.add_block();
    let mut b = Builder { function, block: after, span };
    let added = if op == BinaryOp::Fsub { b.unary(UnaryOp::Fneg, amount) } else { amount };
    let update = Op::Atomic(Atomic { op: AtomicOp::Update(BinaryOp::Fadd), ..atomic });
    let old = b.emit(update, ty, &[pointer, added]);
    let new = b.binary(op, old, amount);
    let mut copies = vec![(guess, b.cast(CastOp::Bitcast, old, b.ty(guess)))];
    copies.extend(retry.sum.map(|sum| (sum, b.cast(CastOp::Bitcast, new, b.ty(sum)))));
    for &inst in &retry.derived {
        let data = b.function[inst].clone();
        copies.push((inst, b.emit(data.op, data.ty, &data.args)));
    }
    function[exchange].op = Op::Cast(CastOp::Bitcast);
    function[exchange].args = Args::from_slice(&[old]);
    let leave = std::mem::replace(&mut function[header].terminator, Terminator::Jump(after.into()));
    function[after].insts.extend(rest);
    function[after].terminator = Terminator::Jump(leave.edges()[retry.exit].clone());
    function[after].span = function[header].span;
    copies
}
