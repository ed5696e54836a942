//! Superword-level (SLP) vectorization: makes vector operations of what the source spells out for
//! each component.

use manylane_analysis::{homes, use_counts};
use manylane_ir::cfg::Cfg;
use manylane_ir::{Args, Function, Op, SecondaryMap, Value};
use rustc_hash::FxHashMap;

use crate::edit::rewrite;
use crate::fold::is_lanewise;
use crate::{Context, Folder};

/// The most operations that are rejoined for one vector.
const MAX_NODES: usize = 256;

/// Turns `(a.x * s, a.y * s, …)` into `a * s`, so that the vectorizer may keep such vectors whole.
/// It is done where each operand is one vector, one scalar or a constant, and no component is
/// needed apart. Says whether there was such a vector.
pub fn rejoin_vectors(function: &mut Function, context: &Context) -> bool {
    if !function.instructions().any(|inst| function[inst].op == Op::Concat) {
        return false;
    }
    let cfg = Cfg::of(function);
    let homes = homes(function, &cfg);
    let uses = use_counts(function);
    rewrite(function, &cfg, context, |folder, inst, _| {
        let data = &folder.function[inst];
        let block = folder.block;
        if data.op != Op::Concat || data.args.len() != data.ty.lanes.into() {
            return None;
        }
        // Moving work into another block could move it into a loop.
        let tree =
            Tree::grow(folder.function, data.args.clone(), |value| homes[value] == Some(block))?;
        tree.is_closed(folder.function, &uses).then(|| tree.build(folder))
    })
}

/// Bundles of scalars, each of which is to be one vector. Operands come before their users.
struct Tree {
    bundles: Vec<Bundle>,
}

struct Bundle {
    lanes: Args,
    /// The bundles of the operands, unless the lanes are simply gathered.
    operands: Option<Vec<usize>>,
}

impl Tree {
    fn grow(function: &Function, root: Args, is_near: impl Fn(Value) -> bool) -> Option<Tree> {
        let mut bundles = Vec::new();
        let mut numbers = FxHashMap::<Args, usize>::default();
        let mut pending = vec![root];
        while let Some(lanes) = pending.last().cloned() {
            if bundles.len() + pending.len() > MAX_NODES {
                return None;
            }
            let mut operands = None;
            if !is_gathered_freely(function, &lanes) {
                let first = &function[lanes[0]];
                let is_like = |&lane: &Value| {
                    let data = &function[lane];
                    let types =
                        |args: &Args| args.iter().map(|&arg| function.ty(arg)).collect::<Vec<_>>();
                    data.op == first.op && is_near(lane) && types(&data.args) == types(&first.args)
                };
                if !is_lanewise(function, &first.op, first.ty, &first.args)
                    || first.ty.is_ptr()
                    || !lanes.iter().all(is_like)
                {
                    return None;
                }
                let column = |index: usize| {
                    lanes.iter().map(|&lane| function[lane].args[index]).collect::<Args>()
                };
                let columns: Vec<Args> = (0..first.args.len()).map(column).collect();
                if let Some(missing) = columns.iter().find(|&column| !numbers.contains_key(column))
                {
                    pending.push(missing.clone());
                    continue;
                }
                operands = Some(columns.iter().map(|column| numbers[column]).collect());
            }
            pending.pop();
            numbers.insert(lanes.clone(), bundles.len());
            bundles.push(Bundle { lanes, operands });
        }
        (bundles.len() > 1).then_some(Tree { bundles })
    }

    /// Whether the scalar operations would all become dead.
    fn is_closed(&self, function: &Function, uses: &SecondaryMap<Value, u32>) -> bool {
        let operations = || {
            self.bundles
                .iter()
                .filter(|bundle| bundle.operands.is_some())
                .flat_map(|bundle| &bundle.lanes)
        };
        let mut inner_uses = FxHashMap::<Value, u32>::default();
        let root = self.bundles.last().into_iter().flat_map(|bundle| &bundle.lanes);
        for &value in operations().flat_map(|&lane| &function[lane].args).chain(root) {
            *inner_uses.entry(value).or_default() += 1;
        }
        operations().all(|&lane| inner_uses.get(&lane) == Some(&uses[lane]))
    }

    fn build(&self, folder: &mut Folder) -> Value {
        let mut vectors: Vec<Value> = Vec::new();
        for Bundle { lanes, operands } in &self.bundles {
            let first = folder.function[lanes[0]].clone();
            vectors.push(match operands {
                None => folder.concat(lanes),
                Some(operands) => {
                    let args: Args = operands.iter().map(|&bundle| vectors[bundle]).collect();
                    folder.span = first.span;
                    folder.emit(first.op, first.ty.with_lanes(lanes.len() as u16), &args)
                }
            });
        }
        vectors[vectors.len() - 1]
    }
}

/// Whether the lanes are all one scalar, all constants, or all taken from one vector.
fn is_gathered_freely(function: &Function, lanes: &[Value]) -> bool {
    let source = |lane: Value| {
        let data = &function[lane];
        (data.op == Op::Extract && function[data.args[1]].op.is_floating()).then(|| data.args[0])
    };
    lanes.iter().all(|&lane| lane == lanes[0])
        || lanes.iter().all(|&lane| function[lane].op.is_floating())
        || lanes.iter().all(|&lane| source(lane).is_some() && source(lane) == source(lanes[0]))
}
