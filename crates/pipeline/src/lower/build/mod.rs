//! Builds the loop tree from the outside in. At each loop that computes or stores a function, it
//! infers the region that one iteration needs. Calls become loads at flat offsets.
//!
//! ```text
//! f(x) = 2*x, at root                    allocate f[11]
//! g(x) = add(f(x), f(x + 1))       =>    for x in 0..=10: f[x] = 2*x
//!                                        for x in 0..=9: g[x] = add(f[x], f[x + 1])
//!                                        free f
//! ```

mod fusion;
mod memoize;
mod observe;
mod order;
mod overlap;
mod prefetch;
mod root;

use cranelift_entity::{PrimaryMap, SecondaryMap};
use manylane_ir::eval;
use rustc_hash::FxHashMap;

use self::fusion::BuiltStage;
use self::order::Batch;
use super::bounds::{Bounds, Extents, Needs};
use super::checks::{Checks, Reach};
use super::graph::{Graph, Region, Stage, StageId};
use super::interval::Returns;
use super::nest::{Nest, Setting};
use super::placement::{Level, Placement};
use super::storage::{Fold, Layout, Slide, lay_out};
use super::storage_alignment;
use super::tree::{Buffer, Loop, LoopMode, Services, Stmt, Tree, Write, branch, code};
use crate::language::rfactor;
use crate::language::schedule::stage_name;
use crate::term::{Bound, BufferId, Kind, NodeId, Span, Substitution, Term, Terms};
use crate::{FuncSummary, Machine, Result, Service, Type, ensure};

pub(crate) fn build(
    terms: &mut Terms,
    graph: &Graph,
    placement: &Placement,
    machine: &Machine,
) -> Result<Tree> {
    let bounds = Bounds { graph, returns: &Returns::of(terms, graph) };
    let mut builder = Builder {
        terms,
        graph,
        placement,
        bounds,
        machine,
        in_lanes: false,
        in_blocks: false,
        on_dsp: machine.target.is_dsp(),
        buffers: PrimaryMap::new(),
        checks: Checks::default(),
        stored: SecondaryMap::new(),
        uses: SecondaryMap::new(),
        services: Services { context: graph.parameters.len(), all: Vec::new() },
        summaries: observe::summaries(graph),
        timed: None,
        in_vector: Vec::new(),
        ahead: Vec::new(),
    };
    let body = builder.root()?;
    let Builder { buffers, checks, services, summaries, .. } = builder;
    Ok(Tree { body, buffers, failures: checks.failures, services, summaries })
}

struct Builder<'a> {
    terms: &'a mut Terms,
    graph: &'a Graph,
    placement: &'a Placement,
    bounds: Bounds<'a>,
    machine: &'a Machine,
    in_lanes: bool,
    in_blocks: bool,
    on_dsp: bool,
    buffers: PrimaryMap<BufferId, Buffer>,
    checks: Checks,
    stored: SecondaryMap<NodeId, Stored>,
    /// How many accesses of each node have been made.
    uses: SecondaryMap<NodeId, u32>,
    services: Services,
    /// For each function that is computed, producers first.
    summaries: Vec<FuncSummary>,
    /// The function that a profile charges for what is being built.
    timed: Option<NodeId>,
    /// The stages that have been built within the current vector loop.
    in_vector: Vec<StageId>,
    /// What the innermost level that is finished computes one iteration ahead.
    ahead: Vec<Vec<Stmt>>,
}

/// What one iteration of a loop, or the whole pipeline, computes.
#[derive(Clone, Copy)]
struct Demand<'a> {
    level: Level,
    /// What is needed of each function.
    windows: &'a Extents,
    /// The part of that which is computed.
    extents: &'a Extents,
    slides: &'a SecondaryMap<NodeId, Option<Slide>>,
}

/// The statements that compute a function.
struct Produced {
    before: Vec<Stmt>,
    stages: Vec<BuiltStage>,
    after: Vec<Stmt>,
}

/// The memory of one function or image.
#[derive(Clone, Default)]
struct Stored {
    /// The coordinates that it has room for.
    region: Region,
    /// One for each value. It is settled where the function is computed, which decides any fold.
    layouts: Vec<Layout>,
    /// Each distinct set of layouts so far, and its number of elements. A function that is
    /// computed in several places may be folded differently in each.
    allocations: Vec<(Vec<Layout>, Term)>,
}

/// A stage whose loops are being built.
struct Production<'a> {
    stage: StageId,
    nest: Nest<'a>,
    /// Gives the stage's variables their values in terms of the loops' counters.
    point: Substitution,
    /// The conditions that read nothing and are yet to be placed.
    conditions: Vec<Term>,
    /// The guards that outer loops have seen to.
    guarded: Vec<Term>,
}

impl Production<'_> {
    fn level(&self, position: usize) -> Level {
        Level::Loop { node: self.stage.node, stage: self.stage.index, position }
    }
}

impl<'a> Builder<'a> {
    /// The storage and the producers at a level, followed by `rest`.
    fn realize(
        &mut self,
        demand: Demand,
        rest: impl FnOnce(&mut Self) -> Result<Vec<Stmt>>,
    ) -> Result<Vec<Stmt>> {
        let Demand { level, extents, .. } = demand;
        let graph = self.graph;
        let placement = self.placement;
        let present =
            || graph.computed().filter_map(|(id, node)| Some((id, node, extents[id].as_ref()?)));
        let mut stored = Vec::new();
        let mut outer = Vec::new();
        for (id, _, extent) in
            present().filter(|it| placement.stores(level, it.0) && it.1.parameter.is_none())
        {
            // An inline function may also have storage further out, for another consumer.
            let layouts = self.stored[id].layouts.clone();
            let mut region = extent.whole.clone();
            if placement.computes(level, id) {
                self.shorten(id, &mut region);
            }
            let own = Stored { region, layouts, allocations: Vec::new() };
            outer.push((id, std::mem::replace(&mut self.stored[id], own)));
            stored.push(id);
        }
        // Storage lives from the first step that uses it to the last.
        let mut lives: Vec<Option<(usize, usize)>> = vec![None; stored.len()];
        let mut steps: Vec<Vec<Stmt>> = Vec::new();
        let producers: Vec<NodeId> =
            present().map(|it| it.0).filter(|&id| placement.computes(level, id)).collect();
        let recalled = self.recall(demand, &producers)?;
        let batches = self.batches(demand, &producers)?;
        let mut ahead = Vec::new();
        let mut rest = Some(rest);
        for batch in batches.iter().map(Some).chain([None]) {
            let before: Vec<u32> = stored.iter().map(|&id| self.uses[id]).collect();
            steps.push(match (batch, rest.take_if(|_| batch.is_none())) {
                (Some(&Batch::Ahead(id)), _) => {
                    let body = self.group(demand, &[id], &recalled)?;
                    ahead.push(body);
                    Vec::new()
                }
                (Some(Batch::Beside(branches)), _) => self.branches(demand, branches, &recalled)?,
                (None, rest) => rest.map_or(Ok(Vec::new()), |rest| rest(self))?,
            });
            for ((life, &id), before) in lives.iter_mut().zip(&stored).zip(before) {
                if self.uses[id] != before {
                    life.get_or_insert((steps.len() - 1, 0)).1 = steps.len() - 1;
                }
            }
        }
        for (id, (first, last)) in
            stored.into_iter().zip(lives).filter_map(|(id, life)| Some((id, life?)))
        {
            let allocations = self.allocate(id);
            steps[first].splice(0..0, allocations);
            let layouts = self.stored[id].allocations.iter().flat_map(|(layouts, _)| layouts);
            steps[last].extend(layouts.map(|layout| Stmt::Free(layout.buffer)));
        }
        for (id, stored) in outer {
            self.stored[id] = stored;
        }
        self.ahead = ahead;
        Ok(recalled.around(steps.concat()))
    }

    fn serve(&mut self, service: Service, words: Vec<Term>, buffers: Vec<BufferId>) -> Stmt {
        self.services.all.push(service);
        Stmt::Serve(self.services.all.len() - 1, words, buffers)
    }

    /// Cuts a region down to what `bound_extent` allows, which changes only one that is refused.
    fn shorten(&mut self, id: NodeId, region: &mut Region) {
        for &(dimension, most) in &self.graph.nodes[id].extents {
            let span = &mut region[dimension];
            let last = self.terms.last(span.first, most);
            span.last = self.terms.min(span.last, last);
        }
    }

    fn reach(&self) -> Reach {
        let Machine { target, gpu, .. } = self.machine;
        let loops = || self.graph.computed().flat_map(|it| &it.1.stages).map(|it| &it.loops);
        let gpu = gpu.filter(|_| loops().any(|it| it.is_on_gpu()));
        let is_narrow = target.address_bits() < 64 || gpu.is_some_and(|it| it.address_bits < 64);
        match gpu {
            _ if is_narrow || loops().any(|it| it.is_remote) => Reach::Bytes,
            Some(_) => Reach::Elements,
            None => Reach::Anywhere,
        }
    }

    fn allocate(&mut self, id: NodeId) -> Vec<Stmt> {
        let node = &self.graph.nodes[id];
        let bytes = node.types.iter().map(|ty| ty.bytes()).max().unwrap_or(1);
        let (limit, amount) = self.reach().limit(bytes);
        let limit = self.terms.number(Type::I64, limit);
        let mut stmts = Vec::new();
        for (layouts, size) in self.stored[id].allocations.clone() {
            let fits = self.terms.le(size, limit);
            let message = || format!("{} needs storage of {amount} or more", node.name());
            stmts.extend(self.checks.check(self.terms, fits, code::TOO_LARGE, message));
            stmts.extend(layouts.iter().map(|layout| Stmt::Allocate(layout.buffer, size)));
            stmts.extend(self.count_storage(id, size));
        }
        stmts
    }

    /// Settles how a function lies in its storage, with any dimension that is folded to a length.
    fn lay_out(&mut self, id: NodeId, fold: Option<Fold>) {
        let node = &self.graph.nodes[id];
        let Stored { region, layouts, allocations } = &mut self.stored[id];
        let line = storage_alignment(&self.machine.target).into();
        let (axes, size) = lay_out(self.terms, node, region, fold, line);
        // The places that compute it run one after another, so they can use the same memory.
        let is_alike =
            |(known, elements): &&(Vec<Layout>, Term)| known[0].axes == axes && *elements == size;
        if let Some((known, _)) = allocations.iter().find(is_alike) {
            return layouts.clone_from(known);
        }
        let elements = self.terms.bits(size);
        let mut buffer = |ty| self.buffers.push(Buffer::storage(node.name(), ty, elements));
        *layouts = node
            .types
            .iter()
            .map(|&ty| Layout { buffer: buffer(ty), axes: axes.clone() })
            .collect();
        allocations.push((layouts.clone(), size));
    }

    fn produce(&mut self, demand: Demand, id: NodeId) -> Result<Produced> {
        let node = &self.graph.nodes[id];
        let extent = demand.extents[id].as_ref().expect("it is needed");
        let window = demand.windows[id].as_ref().unwrap_or(extent);
        let slide = demand.slides[id];
        let mut body = Vec::new();
        for &(dimension, most) in &node.extents {
            let needed = self.terms.length(window.whole[dimension]);
            let fits = self.terms.le(needed, most);
            let name = node.name();
            let message =
                || format!("{name} needs more of dimension {dimension} than its `bound_extent`");
            body.extend(self.checks.check(self.terms, fits, code::BOUNDS_TOO_SMALL, message));
        }
        if node.parameter.is_none() {
            let mut fold =
                slide.and_then(|it| Some(Fold { dimension: it.dimension, length: it.fold? }));
            if let Some((dimension, length)) = node.storage.fold {
                let Span { first, last } = match slide {
                    Some(slide) if slide.dimension == dimension => slide.held,
                    Some(_) => window.whole[dimension],
                    None => extent.whole[dimension],
                };
                let needed = self.terms.extent(first, last);
                let length = i64::from(length);
                let room = self.terms.int(length);
                let fits = self.terms.le(needed, room);
                let message = || {
                    format!(
                        "{} needs more than the {length} elements that dimension {dimension} is folded to",
                        node.name()
                    )
                };
                body.extend(self.checks.check(self.terms, fits, code::BAD_FOLD, message));
                fold = Some(Fold { dimension, length });
            }
            self.lay_out(id, fold);
        }
        let mut regions = extent.stages.clone();
        for region in &mut regions {
            if let Some(slide) = slide {
                region[slide.dimension].first = slide.first_new;
            }
            self.shorten(id, region);
        }
        let consumer = self.timed;
        body.extend(self.announce(demand.level, id, &regions[0]));
        let stages = regions.iter().enumerate().map(|(at, region)| self.stage(id, at, region));
        let stages = stages.collect::<Result<_>>()?;
        let after = self.resume(consumer).into_iter().collect();
        Ok(Produced { before: body, stages, after })
    }

    fn stage(&mut self, node: NodeId, at: usize, region: &Region) -> Result<BuiltStage> {
        let graph = self.graph;
        let placement = self.placement;
        let stage = &graph.nodes[node].stages[at];
        let level = |position| Level::Loop { node, stage: at, position };
        let outermost = stage.loops.nest.len() - 1;
        let inside = placement.inside(graph, level(outermost));
        let prefetches_at = |position| {
            stage.loops.prefetches.iter().any(|it| stage.loops.position(it.at) == Some(position))
        };
        let was_on_dsp = self.on_dsp;
        self.on_dsp |= stage.loops.is_remote;
        let setting = Setting {
            aligns_vectors: self.on_dsp
                && super::vector_unit(&self.machine.target).cpu_tuning().has_slow_unaligned_vectors,
            name: &stage_name(graph.nodes[node].name(), at),
            is_update: at > 0,
            in_lanes: self.in_lanes,
            has_rigid_producer: graph.computed().any(|(id, it)| {
                inside[id]
                    && it.storage.compute != crate::LoopLevel::Inline
                    && it.stages.iter().any(Stage::is_rigid)
            }),
            max_lanes: (4 * super::widest_vector(&self.machine.target)).max(64) as u16,
            has_gpu: self.machine.gpu.is_some(),
            in_blocks: self.in_blocks,
            is_busy: &|position| placement.is_used(level(position)) || prefetches_at(position),
        };
        let nest = Nest::new(self.terms, stage, region, &setting)?;
        let (point, _) = nest.cover(self.terms, 0);
        let mut point = Substitution::of(
            self.terms,
            stage.roots.iter().zip(point).map(|(&(root, _), at)| (root, at.first)),
        );
        let mut conditions: Vec<Term> =
            stage.conditions.iter().flat_map(|&it| self.terms.conjuncts(it)).collect();
        conditions.retain(|&condition| !self.terms[condition].reads);
        let conditions = conditions.into_iter().map(|it| point.apply(self.terms, it)).collect();
        let mut production = Production {
            stage: StageId { node, index: at },
            nest,
            point,
            conditions,
            guarded: Vec::new(),
        };
        self.check_devices(production.stage)?;
        self.summarize(production.stage);
        let mut body = self.nested(&mut production, outermost)?;
        self.on_dsp = was_on_dsp;
        if stage.loops.is_remote {
            let once = self.terms.int(1);
            body = Loop::counting(self.terms, once, LoopMode::Remote).around(self.terms, body);
        }
        Ok(BuiltStage::new(body, &production.nest, outermost))
    }

    /// Refuses what the processor that runs a stage cannot do.
    fn check_devices(&self, id: StageId) -> Result<()> {
        let node = &self.graph.nodes[id.node];
        let loops = &self.graph.stage(id).loops;
        let name = || self.graph.stage_name(id);
        let on_gpu = self.in_blocks || loops.nest.iter().any(|it| it.kind.is_gpu());
        ensure!(
            node.storage.undefined.is_empty()
                || !node.is_output()
                || !(on_gpu || self.on_dsp && !self.machine.target.is_dsp()),
            Schedule,
            "{} starts from `undef`, so it must be computed on the host, which has its old contents",
            node.name()
        );
        let Some(ops) = loops.shared_combiners() else { return Ok(()) };
        ensure!(
            !(self.on_dsp && loops.is_atomic()),
            Schedule,
            "{} is atomic, which a DSP cannot be: use rfactor",
            name()
        );
        let suits_gpu = |(&op, &ty)| rfactor::is_gpu_atomic(op, ty);
        ensure!(
            !on_gpu || ops.iter().zip(&node.types).all(suits_gpu),
            Schedule,
            "{} is atomic on a GPU, which adds float32s, or combines 32-bit integers by +, -, min, \
             max, &, | or ^",
            name()
        );
        Ok(())
    }

    /// The loop at `position` of a stage, with all that is in it.
    fn nested(&mut self, production: &mut Production<'a>, position: usize) -> Result<Vec<Stmt>> {
        let Some(mut own) = production.nest.loop_at(position).cloned() else {
            return self.nested(production, position - 1);
        };
        let mut is_loop = own.first != own.last;
        let (ranges, mut tests) = production.nest.cover(self.terms, position);
        tests.retain(|guard| !production.guarded.contains(guard));
        production.guarded.extend(&tests);
        let inner: Vec<&Loop> =
            (0..position).filter_map(|at| production.nest.loop_at(at)).collect();
        let is_ready = |condition: &mut Term| {
            !inner.iter().any(|it| it.first != it.last && self.terms.uses(*condition, it.counter))
        };
        tests.extend(production.conditions.extract_if(.., is_ready));
        // A test that bounds the counter shortens the loop.
        tests.retain(|&test| {
            // A guard compares offsets within the extent, so rearranging it cannot overflow.
            let is_guard = production.guarded.contains(&test);
            let sum = if is_guard { self.terms.excess(test) } else { self.terms.inequality(test) };
            match sum.filter(|_| is_loop).and_then(|sum| self.terms.solve(&sum, own.counter)) {
                Some(Bound::AtMost(bound)) => own.last = self.terms.min(own.last, bound),
                Some(Bound::AtLeast(bound)) => own.first = self.terms.max(own.first, bound),
                None => return true,
            }
            false
        });
        let test = self.terms.all(tests);

        let around = (self.in_lanes, self.in_blocks);
        self.in_blocks |= own.kind == LoopMode::Blocks;
        self.in_lanes |= matches!(own.kind, LoopMode::Strip { .. });

        let level = production.level(position);
        let slides_along = Some(&own).filter(|_| is_loop && !self.terms.uses(test, own.counter));
        let mut body = self.prefetches(production, position, &ranges)?;
        let rest = |this: &mut Self| match position {
            0 => Ok(this.store(production)),
            _ => this.nested(production, position - 1),
        };
        body.extend(self.level(level, &ranges, slides_along, rest)?);
        (self.in_lanes, self.in_blocks) = around;
        if let LoopMode::Strip { lanes, .. } = own.kind {
            self.summarize_vector(production.stage, &own, lanes, &body);
            let loops = &self.graph.stage(production.stage).loops;
            if loops.nest[position].ordered && loops.combiners.is_some() && !self.in_blocks {
                own.kind = LoopMode::Reduction { lanes, is_atomic: loops.is_atomic() };
            }
        }
        let ahead = std::mem::take(&mut self.ahead);
        if !ahead.is_empty() {
            let overlapped = self.overlap(level, &own, ahead, body)?;
            return Ok(branch(self.terms, test, overlapped, Vec::new()));
        }

        let body = branch(self.terms, test, body, Vec::new());
        if own.kind == LoopMode::Serial && self.accumulates(production, position) {
            own.kind = LoopMode::Accumulating;
        }
        if !is_loop && own.kind == LoopMode::Blocks {
            // Even one block runs on the device.
            own.counter = self.terms.counter(own.first, own.first);
            (own.last, is_loop) = (own.first, true);
        }
        Ok(if is_loop { own.around(self.terms, body) } else { body })
    }

    /// Whether each iteration of this loop updates the same elements, and reads no others.
    fn accumulates(&self, production: &Production, position: usize) -> bool {
        let stage = &self.graph.stage(production.stage);
        let is_fixed = |&at: &Term| {
            !self.terms[at].reads && !stage.fixed_roots().any(|(root, _)| self.terms.uses(at, root))
        };
        stage.loops.nest[position].ordered
            && stage.loops.shared_combiners().is_none()
            && stage.site.iter().all(is_fixed)
            && stage
                .calls_of(self.terms, production.stage.node)
                .all(|call| self.terms[call].args[..] == stage.site[..])
    }

    /// One iteration of a loop, in which the roots of its stage cover `ranges`.
    fn level(
        &mut self,
        level: Level,
        ranges: &Region,
        slides_along: Option<&Loop>,
        rest: impl FnOnce(&mut Self) -> Result<Vec<Stmt>>,
    ) -> Result<Vec<Stmt>> {
        let graph = self.graph;
        let placement = self.placement;
        let (Level::Loop { node, stage, .. }, true) = (level, placement.is_used(level)) else {
            return rest(self);
        };
        let inside = placement.inside(graph, level);
        let is_inside = |id| inside[id];
        let mut needs = Needs::new();
        self.bounds.add_reads(
            self.terms,
            StageId { node, index: stage },
            ranges,
            is_inside,
            &mut needs,
        )?;
        let windows = self.bounds.infer(
            self.terms,
            &mut needs.clone(),
            is_inside,
            is_inside,
            |_, _, _| {},
        )?;

        let mut slides: SecondaryMap<NodeId, Option<Slide>> = SecondaryMap::new();
        for (id, node) in graph
            .computed()
            .filter(|it| placement.computes(level, it.0) && !placement.stores(level, it.0))
        {
            slides[id] = slides_along
                .zip(windows[id].as_ref())
                .and_then(|(it, window)| Slide::find(self.terms, node, window, it));
        }
        if slides.values().all(Option::is_none) {
            let demand = Demand { level, windows: &windows, extents: &windows, slides: &slides };
            return self.realize(demand, rest);
        }
        // The producers of a sliding function need supply only its new part.
        let new_part = |terms: &mut Terms, id: NodeId, needed: &mut Region| {
            if let Some((slide, window)) = slides[id].zip(windows[id].as_ref()) {
                needed.clone_from(&window.stages[window.stages.len() - 1]);
                needed[slide.dimension].first =
                    terms.min(slide.first_new, needed[slide.dimension].last);
            }
        };
        let extents = self.bounds.infer(self.terms, &mut needs, is_inside, is_inside, new_part)?;
        self.realize(Demand { level, windows: &windows, extents: &extents, slides: &slides }, rest)
    }

    /// The stage's work at one point.
    fn store(&mut self, production: &mut Production) -> Vec<Stmt> {
        let stage = &self.graph.stage(production.stage);
        let layouts = &self.stored;
        let uses = &mut self.uses;
        let mut done = FxHashMap::default();
        let mut flatten = |terms: &mut Terms, term: Term| {
            let term = production.point.apply(terms, term);
            terms.rewrite(term, &mut done, &|it| it.reads, &mut |terms, term| {
                let Kind::Call(node, value) = terms[term].kind else { return term };
                let (layout, site): (&Layout, _) =
                    (&layouts[node].layouts[value], terms[term].args.clone());
                uses[node] += 1;
                let offset = layout.offset(terms, &site);
                terms.load(layout.buffer, terms[term].ty, offset)
            })
        };
        let mut tests: Vec<Term> =
            stage.conditions.iter().flat_map(|&it| self.terms.conjuncts(it)).collect();
        tests.retain(|&test| self.terms[test].reads);
        let [site, values, tests]: [Vec<Term>; 3] = [&stage.site, &stage.values, &tests]
            .map(|all| all.iter().map(|&it| flatten(self.terms, it)).collect());
        let mut body = Vec::new();
        for traced in observe::traced_accesses(self.terms, self.graph, production.stage) {
            let values = traced.values.iter().map(|&it| flatten(self.terms, it)).collect();
            body.push(Stmt::Print(traced.format.into(), values));
        }
        for effect in &stage.effects {
            let when = flatten(self.terms, effect.when);
            if effect.report.is_error {
                let holds = self.terms.not(when);
                let name = self.graph.nodes[production.stage.node].name();
                let message = || format!("in {name}, {}", effect.message(self.terms));
                body.extend(self.checks.check(
                    self.terms,
                    holds,
                    code::REQUIREMENT_FAILED,
                    message,
                ));
            } else {
                let values = effect.values.iter().map(|&it| flatten(self.terms, it)).collect();
                let print = Stmt::Print(effect.format(self.terms).into(), values);
                body.extend(branch(self.terms, when, vec![print], Vec::new()));
            }
        }
        self.uses[production.stage.node] += 1;
        let undefined = &self.graph.nodes[production.stage.node].storage.undefined;
        let write = |(at, (layout, mut value)): (usize, (&Layout, Term))| {
            let buffer = layout.buffer;
            let offset = layout.offset(self.terms, &site);
            let combines = stage.loops.shared_combiners().map(|ops| ops[at]);
            if let Some(op) = combines {
                // What is left without the old value is what the device combines with it.
                let ty = self.terms[value].ty;
                let identity = eval::identity(op, ty.in_register()).expect("a combiner has one");
                let old = self.terms.load(buffer, ty, offset);
                let none = self.terms.constant(ty, identity);
                let mut done = FxHashMap::from_iter([(old, none)]);
                value = self.terms.rewrite(value, &mut done, &|it| it.reads, &mut |_, term| term);
            }
            Write { buffer, offset, value, combines }
        };
        let writes = self.stored[production.stage.node]
            .layouts
            .iter()
            .zip(values)
            .enumerate()
            .filter(|(at, _)| production.stage.index > 0 || !undefined.contains(at))
            .map(write)
            .collect::<Vec<_>>();
        let test = self.terms.all(tests);
        body.extend((!writes.is_empty()).then_some(Stmt::Store(writes)));
        branch(self.terms, test, body, Vec::new())
    }
}
