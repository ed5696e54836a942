//! Finds sums over consecutive bytes, which most processors have instructions for.
//!
//! ```text
//! s += abs(a[0] - b[0]) + … + abs(a[3] - b[3])    =>    s = packed_sum.abs_diff(word at a, word at b, s)
//! ```
//!
//! A sum is taken apart into its terms, through vectors and conversions (`terms`). Each term is traced
//! to the bytes that it reads, which may lie in memory, in a vector or in a word (`elements`). Terms that
//! do the same to consecutive bytes are then written as one operation (`write`). A loop that adds a
//! few such terms at a time is unrolled first, and `accumulators` deals with sums that loops keep in vectors.

mod accumulators;
mod elements;
mod terms;
mod write;

use manylane_analysis::{LoopSteps, homes, use_counts};
use manylane_ir::BinaryOp::{Add, And, Ashr, Sub};
use manylane_ir::cfg::{Cfg, Loops};
use manylane_ir::{Block, EntitySet, Function, Op, Terminator, Type, Value};
use rustc_hash::FxHashMap;

pub use self::accumulators::sink_reductions;
use self::elements::{Reader, Source};
use self::terms::{Formula, Series, Sum};
use self::write::{WideLoads, Writer};
use crate::edit::Replacements;
use crate::{Context, Folder, Options, clean_up, unroll_counted};

const WORD_BYTES: u32 = 4;

/// The most instructions that a loop may become before its terms are packed.
const UNROLLED_BUDGET: usize = 1200;

/// Says whether there was such a sum. If the function is the body of a vector loop, `lane` is the
/// lane's number. Only products are then packed, and only into words that lie side by side.
pub fn pack_sums(
    function: &mut Function,
    context: &Context,
    options: &Options,
    lane: Option<Value>,
) -> bool {
    if !function.instructions().any(|inst| may_be_unpacked(function, inst)) {
        return false;
    }
    let packer = Packer { context, keeps_vectors: options.narrow, lane };
    let mut changed = accumulators::merge_lanes(function, context);
    if changed {
        clean_up(function, context);
    }
    let mut sums = packer.find_sums(function);
    let short_loops = packer.short_loops(function, &sums);
    let mut has_unrolled = false;
    for (header, factors) in short_loops {
        // The loop itself is left to do the rest, unless nothing is left.
        for factor in factors {
            has_unrolled |= unroll_counted(function, context, header, factor);
        }
    }
    if has_unrolled {
        clean_up(function, context);
        sums = packer.find_sums(function);
    }
    sums.retain_mut(|sum| packer.cut_to_words(sum));
    changed |= has_unrolled || !sums.is_empty();
    packer.write(function, &sums);
    changed
}

/// Whether an instruction could take a byte or a short out of something.
fn may_be_unpacked(function: &Function, inst: Value) -> bool {
    let data = &function[inst];
    let is_byte_mask = || function.as_constant(data.args[1]).is_some_and(|mask| mask < 256);
    matches!(data.ty.element(), Type::I8 | Type::I16)
        || data.op == Op::Binary(And) && is_byte_mask()
        || data.op == Op::Binary(Ashr)
}

struct Packer<'a> {
    context: &'a Context<'a>,
    /// Whether the target has vector registers, and does not run the code as a GPU's thread.
    keeps_vectors: bool,
    lane: Option<Value>,
}

impl Packer<'_> {
    /// What one access should move.
    fn most_bytes(&self) -> u32 {
        match self.keeps_vectors {
            _ if self.lane.is_some() => WORD_BYTES,
            true => 32,
            false => 16,
        }
    }

    /// The sums that have a term which could be packed with others.
    fn find_sums(&self, function: &Function) -> Vec<Sum> {
        let mut reader = Reader::new(function, self.context, self.lane);
        let uses = use_counts(function);
        let mut opened = EntitySet::new();
        let mut sums = Vec::new();
        for &block in Cfg::of(function).order.iter().rev() {
            for &root in function[block].insts.iter().rev() {
                let inst = &function[root];
                if matches!(inst.op, Op::Binary(Add | Sub) | Op::Reduce(Add))
                    && matches!(inst.ty, Type::I16 | Type::I32 | Type::I64)
                    && !opened.contains(root)
                {
                    let addends = reader.addends(root, &uses, &mut opened);
                    let is_carried = |it: &terms::Addend| function[it.number.value].op == Op::Param;
                    if addends.len() > 2 || addends.iter().any(is_carried) {
                        sums.extend(
                            Some(reader.group(root, addends)).filter(|it| !it.series.is_empty()),
                        );
                    }
                }
            }
        }
        sums
    }

    /// The headers of loops that add only a few more terms of a series in each iteration, with the
    /// factors to unroll them by: for whole registers, and then for single words.
    fn short_loops(&self, function: &Function, sums: &[Sum]) -> Vec<(Block, Vec<u32>)> {
        let mut found = Vec::<(Block, Vec<u32>)>::new();
        if sums.is_empty() {
            return found;
        }
        let cfg = Cfg::of(function);
        let loops = Loops::of(&cfg);
        let homes = homes(function, &cfg);
        let mut seen = EntitySet::new();
        for sum in sums {
            let Some(id) = homes[sum.root].and_then(|home| loops.innermost(home)) else { continue };
            let data = &loops[id];
            let is_carried = sum
                .others
                .iter()
                .any(|addend| function[data.header].params.contains(&addend.number.value))
                && data.latches.iter().any(|&latch| {
                    function[latch].terminator.values().any(|value| value == sum.root)
                });
            if !is_carried || seen.contains(id) {
                continue;
            }
            let insts = || data.blocks.iter().flat_map(|&block| &function[block].insts);
            let tests =
                |&&block: &&Block| !matches!(function[block].terminator, Terminator::Jump(_));
            if data.blocks.iter().filter(tests).count() != 1
                || insts().any(|&inst| function[inst].op.has_effect())
            {
                seen.insert(id);
                continue;
            }
            let steps = LoopSteps::new(function, data);
            let goes_on = |series: &&Series| {
                let step = Some(i64::from(series.bytes()));
                series.start().iter().all(|place| steps.of_access(function, place.holder) == step)
            };
            if let Some(series) = sum.series.iter().find(goes_on)
                && series.bytes().is_power_of_two()
                && series.bytes() < self.most_bytes().min(16)
                && self.least_bytes(series) <= self.most_bytes()
            {
                let least = self.least_bytes(series);
                let fits = |&factor: &u32| {
                    factor > 1 && factor as usize * insts().count() <= UNROLLED_BUDGET
                };
                let factors = [self.most_bytes(), least].map(|bytes| bytes / series.bytes());
                found.push((data.header, factors.into_iter().filter(fits).collect()));
                seen.insert(id);
            }
        }
        found
    }

    /// The shortest series of this kind that is worth packing. Where neighbouring work-items read
    /// neighbouring bytes, a gang does well with one byte in each lane.
    fn least_bytes(&self, series: &Series) -> u32 {
        let elements = series.formula.elements();
        let mut fields = elements.iter().flat_map(|element| &element.fields);
        let slides = fields.any(|it| matches!(it.source, Source::Memory { is_sliding: true, .. }));
        match series.formula {
            Formula::Product(_) if self.lane.is_some() && !slides => WORD_BYTES,
            _ if self.lane.is_some() => u32::MAX,
            _ if !(slides && self.keeps_vectors) => WORD_BYTES,
            Formula::Distance(_) => 8,
            _ => 16,
        }
    }

    /// Cuts each series into pieces of one word or several, and says whether there is one.
    fn cut_to_words(&self, sum: &mut Sum) -> bool {
        for mut rest in std::mem::take(&mut sum.series) {
            let least = self.least_bytes(&rest);
            while rest.bytes() >= least {
                let bytes = self.most_bytes().min(1 << rest.bytes().ilog2());
                let terms = rest.terms.drain(..(bytes / rest.formula.element_bytes()) as usize);
                sum.series.push(Series { formula: rest.formula.clone(), terms: terms.collect() });
            }
            sum.others.extend(rest.terms.into_iter().map(|(addend, _)| addend));
        }
        !sum.series.is_empty()
    }

    fn write(&self, function: &mut Function, sums: &[Sum]) {
        if sums.is_empty() {
            return;
        }
        let roots: FxHashMap<Value, &Sum> = sums.iter().map(|sum| (sum.root, sum)).collect();
        // A wide load takes the place of the load of its first byte. Nothing is written in between.
        let mut wanted = FxHashMap::<Value, Vec<(u32, Type)>>::default();
        for series in sums.iter().flat_map(|sum| &sum.series) {
            for place in series.start().iter().filter(|it| function[it.holder].op.is_plain_read()) {
                let ty = series.word_type(self.keeps_vectors);
                wanted.entry(place.holder).or_default().push((place.offset, ty));
            }
        }
        let cfg = Cfg::of(function);
        let mut folder = Folder::new(function, self.context);
        let mut loads = WideLoads::default();
        let mut replacements = Replacements::default();
        for &block in &cfg.order {
            for inst in folder.restart(block) {
                folder.function[block].insts.push(inst);
                folder.span = folder.function[inst].span;
                if let Op::Load(access) = folder.function[inst].op {
                    let start = folder.function[inst].args[0];
                    for &(offset, ty) in wanted.get(&inst).into_iter().flatten() {
                        let load = || folder.load_at(start, access, offset, ty);
                        loads.entry((inst, offset, ty)).or_insert_with(load);
                    }
                } else if let Some(sum) = roots.get(&inst) {
                    let keeps_vectors = self.keeps_vectors;
                    let mut writer = Writer { folder: &mut folder, loads: &loads, keeps_vectors };
                    replacements.insert(inst, writer.sum(sum));
                }
            }
        }
        replacements.apply(function);
    }
}
